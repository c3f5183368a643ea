"""What each of two ranks runs under Fabric, Accelerate and a loop of its own."""

import sys
import traceback
import warnings

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from lightning_fabric import Fabric
from lightning_fabric.strategies import DDPStrategy
from pytorch_lightning import strategies
from torch import distributed
from torch.utils import data
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datamodules import VisionDataModule
from feedhorn.datasets import ArrayDataset
from tests.datamodules.helpers import CROP, Items, Recorder, assert_equal, ids, ids_in, numbered, tensors, trainer

ALL = list(range(12))
PEERS = property(lambda _: {"num_replicas": 1, "rank": 0})


def gather(value):
    values = [None, None]
    distributed.all_gather_object(values, value)
    return values


def together(numbers):
    return sorted(number for own in gather(numbers) for number in own)


def module(**options):
    return tensors(12, **{"val_split": 0, "batch_size": 2, "train_transforms": CROP} | options)


def loaders():
    yield module().train_dataloader()
    yield module(sampler=lambda _: data.SubsetRandomSampler(ALL)).train_dataloader()
    yield module(sampler=lambda dataset: data.BatchSampler(data.RandomSampler(dataset), 3, False)).train_dataloader()
    yield DataLoader(ArrayDataset(numbered(12), ALL, CROP), 2, shuffle=True)


def forbid_torchvision(patch):
    """Only the fused path works after this."""
    patch.setattr(T.RandomCrop, "get_params", staticmethod(lambda *_: 1 / 0))


def a_loader_by_itself_gives_everything_and_asks_no_other_rank(fabric):
    if fabric.global_rank == 0:
        assert sorted(ids_in(module().train_dataloader())) == ALL
        assert ids_in(module().test_dataloader()) == list(range(201, 208))
        assert ids_in(VisionDataModule.from_datasets(Items(12)).train_dataloader()) == ALL


def a_distributed_sampler_shards_and_the_ranks_draw_apart(fabric):
    torch.manual_seed(0)
    dataset = ArrayDataset(numbered(1).repeat(12, 0), ALL, CROP)
    loader = DataLoader(dataset, 6, sampler=data.DistributedSampler(dataset))
    (images, labels), (again, same) = next(iter(loader)), next(iter(loader))
    assert together(labels.tolist()) == ALL and not torch.equal(*gather(images))
    assert torch.equal(labels, same) and not torch.equal(images, again)  # As under torch, without set_epoch.


def fabric_shards_once_and_stays_fused(fabric):
    with pytest.MonkeyPatch.context() as patch:
        forbid_torchvision(patch)
        for loader in loaders():
            if fabric.global_rank == 0:
                next(iter(loader))
            loader = fabric.setup_dataloaders(loader)
            first, second = ids_in(loader), ids_in(loader)
            assert together(first) == together(second) == ALL and first != second


def fabric_resumes_from_every_step(fabric):
    def resumable():
        yield (loader := fabric.setup_dataloaders(module().train_dataloader())), loader
        yield fabric.setup_dataloaders((dm := module()).train_dataloader()), dm
        own = DataLoader(ArrayDataset(numbered(12), ALL, CROP), 2, shuffle=True, seed=1)
        yield fabric.setup_dataloaders(own), own

    for number, (loader, holder) in enumerate(resumable()):
        torch.manual_seed(0)
        whole, states = zip(*((batch, holder.state_dict()) for _ in range(3) for batch in loader), strict=True)
        torch.manual_seed(1)
        for done, state in enumerate(states, 1):
            resumed, holder = list(resumable())[number]
            holder.load_state_dict(state)
            assert_equal([batch for _ in range(3) for batch in resumed][: 9 - done], list(whole[done:]))


def predictions_go_back_in_order_under_fabric(fabric):
    dm = module()
    assert ids(dm.in_file_order(list(fabric.setup_dataloaders(dm.predict_dataloader())))[0]) == list(range(201, 208))


def tensor_parallel_peers_get_the_same_batches(fabric):
    warnings.filterwarnings("ignore", ".*(does not have many workers|no `val_dataloader`)")
    with pytest.MonkeyPatch.context() as patch:
        for strategy in (DDPStrategy, strategies.DDPStrategy):
            patch.setattr(strategy, "distributed_sampler_kwargs", PEERS)
        for loader in loaders():
            assert_equal(*gather(batches := list(fabric.setup_dataloaders(loader))))
            assert sorted(ids_in(batches)) == ALL
        for given in (module(), module().train_dataloader()):
            trainer(strategy="ddp", devices=2).fit(model := Recorder(), given)
            assert_equal(*gather(model.seen["train"]))
            assert sorted(model.ids("train")) == ALL
        predictions = trainer(strategy="ddp", devices=2).predict(Recorder(), dm := module())
        assert ids(dm.in_file_order(predictions)[0]) == list(range(201, 208))
        predictions_go_back_in_order_under_fabric(fabric)


def accelerate_shards_once_stays_fused_and_keeps_the_batchs_form(fabric):
    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == 2
    with pytest.MonkeyPatch.context() as patch:
        forbid_torchvision(patch)
        for loader in (*loaders(), module(num_workers=1).train_dataloader()):
            loader = accelerator.prepare(loader)
            first, second = ids_in(loader), ids_in(loader)
            assert together(first) == together(second) == ALL and first != second
        dm = module(collate_fn=lambda samples: ids(torch.stack([x for x, _ in samples])), batch_transform=sorted)
        batches = list(accelerator.prepare(dm.train_dataloader()))
        assert together([n for batch in batches for n in batch]) == ALL and batches == list(map(sorted, batches))
        for batch in accelerator.prepare(module(batch_format="dict").train_dataloader()):
            assert ids(batch["inputs"][0]) == batch["data_samples"]["index"].tolist()
    loader = DataLoader(dataset := ArrayDataset(numbered(12), ALL, CROP), 5)
    assert isinstance(loader.dataset, ArrayDataset) and loader.dataset.transform is dataset.transform
    assert ids_in(loader) == ids_in(data.DataLoader(loader.dataset, 5)) == ALL
    stream = DataLoader(Items(12), 2, batch_transform=lambda batch: ids(batch[0]))
    assert [number for batch in stream for number in batch] == ALL
    AcceleratorState._reset_state(True)


SCENARIOS = [
    a_loader_by_itself_gives_everything_and_asks_no_other_rank,
    a_distributed_sampler_shards_and_the_ranks_draw_apart,
    fabric_shards_once_and_stays_fused,
    fabric_resumes_from_every_step,
    predictions_go_back_in_order_under_fabric,
    tensor_parallel_peers_get_the_same_batches,
    accelerate_shards_once_stays_fused_and_keeps_the_batchs_form,
]

if __name__ == "__main__":
    launcher, failed = Fabric(accelerator="cpu", strategy="ddp", devices=2), []
    launcher.launch()
    for scenario in SCENARIOS:
        torch.manual_seed(launcher.global_rank)  # As in a script that seeds nothing.
        try:
            scenario(launcher)
        except Exception:
            failed.append(scenario.__name__)
            traceback.print_exc(-4)
    failed = [name for own in gather(failed) for name in own]
    distributed.destroy_process_group()
    sys.exit(f"Failed: {failed}" if failed else 0)
