"""What each rank of `test_distributed` runs: `python -m tests.datamodules.ranks STRATEGY DEVICES NODES`."""

import logging
import os
import sys
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytorch_lightning import seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.strategies import DDPStrategy
from torch import distributed
from torch.utils import data
from torchmetrics import MeanMetric
from torchvision import transforms as T

from feedhorn.datamodules import CIFAR10DataModule, ImageFolderDataModule, VisionDataModule
from feedhorn.datasets import CIFAR10
from tests.datamodules import helpers
from tests.datamodules.helpers import CROP, Items, Recorder, assert_equal, folder, ids, ids_in, jitter, tensors
from tests.datasets.helpers import write
from tests.datasets.test_named_datasets import CASES, expect

START, DEVICES, NODES = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
RANKS = DEVICES * NODES
warnings.simplefilter("error")
HARMLESS = "LeafSpec|GPU available|fork|all_gather is deprecated|dirpath|Checkpoint directory|when using `ckpt_path`"
warnings.filterwarnings("ignore", f".*({HARMLESS})")
logging.disable(logging.INFO)


def trainer(**options):
    strategy = DDPStrategy(start_method=START, timeout=timedelta(seconds=60))
    return helpers.trainer(strategy=strategy, devices=DEVICES, num_nodes=NODES, **options)


def gather(value):
    values = [None] * RANKS
    distributed.all_gather_object(values, value)
    return values


def fit(module, loader=None, checkpoint=None, **options):
    model = Recorder()
    trainer(**options).fit(model, loader or module, ckpt_path=checkpoint)
    return model


def rank():
    return distributed.get_rank()


class Scorer(Recorder):
    """Logs the mean of the images' numbers, in three ways. The last hangs unless all ranks take as many steps."""

    def __init__(self):
        super().__init__()
        self.metric = MeanMetric()

    def validation_step(self, batch, index):
        numbers = torch.tensor(ids(batch[0])).float()
        self.metric.update(numbers)
        self.log("metric", self.metric)
        self.log("plain", numbers.mean(), sync_dist=True)
        self.log("stepwise", numbers.mean(), sync_dist=True, on_step=True, on_epoch=False)

    test_step = validation_step


def assert_mean(driver, numbers):
    found = [driver.callback_metrics[name].item() for name in ("metric", "plain")]
    assert found == pytest.approx([sum(numbers) / len(numbers)] * 2, rel=1e-6)


def training_is_the_one_device_epoch_dealt_out():
    for count, options in [
        (19, {}),
        (19, {"shuffle": False}),
        (19, {"sampler": "balanced"}),
        (19, {"sampler": lambda dataset: data.WeightedRandomSampler([1] * 19, 13, replacement=False)}),
        (19, {"drop_last": True}),
        (2, {}),
    ]:
        options = {"val_split": 0, "train_transforms": CROP, **options}
        torch.manual_seed(5 + int(os.environ.get("LOCAL_RANK", 0)) + int(os.environ["NODE_RANK"]))
        batches = gather(fit(tensors(count, batch_size=2, **options), max_epochs=2).seen["train"])
        assert len({tuple(len(labels) for _, labels in own) for own in batches}) == 1
        dealt = torch.stack([torch.cat([images for images, _ in own]) for own in batches], 1).flatten(0, 1)
        torch.manual_seed(5)
        alone = helpers.run(tensors(count, batch_size=count, **options), ["fit"], max_epochs=2)
        for found, (expected, _) in zip(dealt.chunk(2), alone.seen["train"], strict=True):
            shared = min(len(found), len(expected))
            assert_equal(found[:shared], expected[:shared])
            assert 0 <= len(found) - len(expected) < RANKS or ("drop_last" in options and len(found) % (2 * RANKS) == 0)


def batch_samplers_and_user_code_are_sharded():
    module = tensors(24, val_split=0, train_transforms=T.Compose([jitter, CROP]))
    module.sampler = lambda dataset: data.BatchSampler(data.RandomSampler(dataset), 4, False)
    torch.manual_seed(rank())
    model = fit(module)
    assert sorted(sum(gather(model.ids("train")), [])) == list(range(24))  # noqa: RUF017
    assert len(model.seen["train"]) == 6 // RANKS


def evaluation_counts_each_sample_once():
    for count in (RANKS, 5, 2 * RANKS + 1, 11, 13):
        module, driver = tensors(20, count, val_split=count, batch_size=2), trainer(num_sanity_val_steps=1)
        for task, split in (("fit", "val"), ("validate", "val"), ("test", "test")):
            getattr(driver, task)(Scorer(), module, **{} if task == "fit" else {"verbose": False})
            assert_mean(driver, module.dataset_val.indices if split == "val" else range(201, 201 + count))


def evaluation_repeats_samples_only_when_asked():
    for count, options, advice in [(1, {}, "fewer devices"), (RANKS + 1, {"eval_batch_size": 1}, "2 or more")]:
        model = Recorder()
        with pytest.raises(ValueError, match=f"repeat samples.*{advice}"):
            trainer().test(model, tensors(20, count, **options), verbose=False)
        trainer().test(model, tensors(20, count, pad_eval=True, **options), verbose=False)
        assert {number for own in gather(model.ids("test")) for number in own} == set(range(201, 201 + count))


def pad_eval_lets_a_model_gather():
    class Gathering(Recorder):
        def test_step(self, batch, index):
            self.seen["all"] += ids(self.all_gather(batch[0]).flatten(0, 1))

    stream = VisionDataModule.from_datasets(test=Items(7), batch_size=2, pad_eval=True)
    for module, first in ((tensors(batch_size=2, pad_eval=True), 201), (stream, 0)):
        trainer().test(model := Gathering(), module, verbose=False)
        assert set(model.seen["all"]) == set(range(first, first + 7)) and len(model.seen["all"]) == 6 + RANKS


def predictions_go_back_in_file_order():
    for count in (RANKS, 5, 7, 8, 13):
        stream = VisionDataModule.from_datasets(predict=Items(count), batch_size=2)
        padded = tensors(20, count, batch_size=2, pad_eval=True)
        for module, first in ((tensors(20, count, batch_size=2), 201), (padded, 201), (stream, 0)):
            images, labels = module.in_file_order(trainer().predict(Recorder(), module))
            assert ids(images) == list(range(first, first + count)) and labels.tolist() == [n % 3 for n in range(count)]
    with pytest.warns(UserWarning, match="repeated"):
        predictions = trainer().predict(Recorder(), module := tensors(20, 1))
    assert ids(module.in_file_order(predictions)[0]) == [201]


def a_predictions_frame_has_each_row_once_on_every_rank():
    class Naming(Recorder):
        def predict_step(self, batch):
            return torch.tensor(ids(batch[0]))

    root = folder(Path(f"listed on {rank()}"), 18)
    table = pd.DataFrame({"id": range(18), "kind": list("ab") * 9}, range(100, 118)).sample(frac=1, random_state=0)
    train, test = table[:13].assign(fold=[0] * 7 + [1] * 6), table.iloc[[17, 13, 15, 13, 14]]
    for pad_eval in (False, True):
        options = {"fold_column": "fold", "predict": test, "image_size": 8, "batch_size": 2, "pad_eval": pad_eval}
        module = ImageFolderDataModule.from_dataframe(train, root, "id", "kind", **options)
        for split, rows, source in (("val", train[:7], module.val_dataloader()), ("predict", test, module)):
            frame = module.predictions_frame(trainer().predict(Naming(), source), split)
            assert list(frame.index) == list(rows.index)
            assert list(frame["id"]) == list(frame["prediction"]) == list(rows["id"])


def streams_are_divided_and_never_repeated():
    class Sharding(Items):
        def __iter__(self):
            return iter(list(super().__iter__())[rank() :: RANKS])

    torch.manual_seed(rank())
    for stream, sharded in ((Items(12, shuffle=True), False), (Sharding(12), True)):
        module = VisionDataModule.from_datasets(stream, batch_size=2, sharded_streams=sharded)
        assert sorted(number for own in gather(fit(module).ids("train")) for number in own) == list(range(12))
        with pytest.raises(ValueError, match="sharded_streams=True"):
            fit(VisionDataModule.from_datasets(stream, batch_size=2, sharded_streams=not sharded))
    for count in (RANKS, 7, 8, 13):
        (driver := trainer()).test(
            Scorer(), VisionDataModule.from_datasets(test=Items(count), batch_size=2), None, False
        )
        assert_mean(driver, range(count))


def files_that_one_rank_cannot_read():
    root = folder(Path(f"damaged on {rank()}"), 40)
    options = {"image_size": 8, "batch_size": 2, "val_split": 13, "shuffle": False}
    intact = ImageFolderDataModule(root, **options)
    intact.setup()
    train, val = ([ids(image) for image, _ in split] for split in (intact.dataset_train, intact.dataset_val))
    bad = train[1::RANKS][:3] + val[1::RANKS][:1]
    for number in bad if rank() == 1 else ():
        next(root.glob(f"*/{number:03}.png")).write_bytes(b"")
    for on_error in ("skip", "replace"):
        module, driver, model = ImageFolderDataModule(root, on_error=on_error, **options), trainer(), Scorer()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Left out the unreadable")
            driver.fit(model, module)
        assert len(set(gather(len(model.seen["train"])))) == 1
        assert len(module.bad_files) == 4 * (rank() == 1) and set(model.ids("train")) <= set(train)
        assert set(train) - set(bad) <= {number for own in gather(model.ids("train")) for number in own}
        assert_mean(driver, set(val) - set(bad))


def each_node_downloads_into_a_folder_of_its_own():
    archives, here = CASES["CIFAR10"][0], Path(f"node {os.environ['NODE_RANK']}")
    with pytest.MonkeyPatch.context() as patch:
        expect(patch, CIFAR10, archives)
        patch.setenv("FEEDHORN_MIRROR", str(write(Path(f"mirror of {rank()}"), archives)))
        model = fit(module := CIFAR10DataModule(here, 10, batch_size=5))
    assert len(list(Path().glob("node */CIFAR10/complete/training.pt"))) == NODES
    found = torch.cat([images for own in gather(model.seen["train"]) for images, _ in own])
    expected = CIFAR10(here, download=False).images[module.dataset_train.indices]
    assert len(found) == 90
    assert_equal((found * 255).round().byte().unique(dim=0), expected.unique(dim=0))


def ranks_must_have_the_same_split():
    class OwnSetup(ImageFolderDataModule):
        def setup(self, stage):
            self.dataset_train = self._make_dataset("train")

    root = folder(Path(f"copy on {rank()}"))
    more = folder(Path(f"more on {rank()}"), 24 + rank())
    for module in (ImageFolderDataModule(root, seed=rank()), ImageFolderDataModule(more), OwnSetup(more)):
        with pytest.raises(ValueError, match="Every rank needs the same files"):
            fit(module)


def resuming_from_every_step():
    def make():
        return tensors(6 * RANKS + 2, val_split=3, batch_size=2, train_transforms=CROP)

    torch.manual_seed(rank())
    saver = ModelCheckpoint("steps", "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = fit(make(), max_epochs=3, callbacks=[saver], enable_checkpointing=True).seen["train"]
    assert len(whole) == 9
    for done in range(1, 9):
        torch.manual_seed(10 + rank())
        assert_equal(fit(make(), None, f"steps/step={done}.ckpt", max_epochs=3).seen["train"], whole[done:])


def loaders_without_their_datamodule():
    warnings.filterwarnings("ignore", "You defined a `validation_step`|.*does not have many workers")
    torch.manual_seed(rank())
    module = tensors(12, val_split=0, batch_size=2)
    seen = fit(None, module.train_dataloader(), limit_val_batches=0, max_epochs=1).ids("train")
    assert sorted(number for own in gather(seen) for number in own) == list(range(12))
    fit(module)
    assert sorted(ids_in(module.train_dataloader())) == list(range(12))
    seen = fit(None, module.train_dataloader(), limit_val_batches=0).ids("train")
    assert sorted(number for own in gather(seen) for number in own) == list(range(12))


def a_callbacks_own_loop_on_one_rank_sees_the_whole_split():
    class Looking(Recorder):
        def on_train_epoch_start(self):
            if self.global_rank == 0:
                self.seen["whole"] = ids_in(self.trainer.datamodule.val_dataloader())

    for module in (tensors(val_split=6), VisionDataModule.from_datasets(Items(12), Items(6))):
        trainer().fit(model := Looking(), module)
        assert len(set(gather(model.seen["whole"])[0])) == 6


def use_distributed_sampler_false_shards_nothing():
    for module in (tensors(12, val_split=0), VisionDataModule.from_datasets(Items(12))):
        assert sorted(fit(module, use_distributed_sampler=False).ids("train")) == list(range(12))
    module = tensors(12, val_split=0, sampler=lambda dataset: data.DistributedSampler(dataset))
    seen = fit(module, use_distributed_sampler=False).ids("train")
    assert sorted(number for own in gather(seen) for number in own) == list(range(12))


def later_calls_draw_anew_though_the_strategy_reseeds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PL_GLOBAL_SEED", "3")
        module = tensors(18, val_split=0)
        assert len({tuple(fit(module).ids("train")) for _ in range(3)}) == 3


def overfit_batches_are_sharded():
    module = tensors(batch_size=2)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You requested to overfit")
        seen = gather(fit(module, overfit_batches=1, max_epochs=2).ids("train"))
    assert all(own[:2] == own[2:] for own in seen) and len({number for own in seen for number in own}) == 2 * RANKS


class Checked(Scorer):
    """For strategies whose ranks end with each call: it checks from inside."""

    def on_train_end(self):
        seen = [number for own in gather(self.ids("train")) for number in own]
        assert sorted(seen) == sorted(list(map(ids, (x for x, _ in self.trainer.datamodule.dataset_train))) * 2)

    def on_predict_epoch_end(self):
        images, _ = self.trainer.datamodule.in_file_order(self.seen["predict"])
        torch.save(ids(images), f"predicted {self.global_rank}.pt")


def in_new_processes():
    module = ImageFolderDataModule(folder(Path("photos"), 27), 5, batch_size=2, image_size=8, test_split=4)
    held, val = iter(module.train_dataloader()), ids_in(module.val_dataloader())
    next(held)  # Threads, a filling cache and a begun epoch must all survive the launch.
    (driver := trainer(max_epochs=2)).fit(Checked(), module)
    assert_mean(driver, val)
    if START == "fork" or RANKS == 2:  # Spawning is slow.
        trainer().predict(Checked(), module)
        assert sorted(torch.load("predicted 0.pt")) == sorted(ids_in(module.test_dataloader()))
        assert torch.load("predicted 1.pt") == [int(Path(path).stem) for path in module.predict_paths]
    if START == "fork" and RANKS == 2:
        later_launches_draw_anew_and_repeat_under_seed_everything()


class Ordering(Recorder):
    def on_train_end(self):
        torch.save(self.ids("train"), f"order {self.global_rank}.pt")


def later_launches_draw_anew_and_repeat_under_seed_everything():
    module, orders = tensors(18, val_split=0), []
    for seeded in (True, False, True):
        if seeded:
            seed_everything(3)
        trainer().fit(Ordering(), module)
        orders.append(torch.load("order 0.pt"))
    assert orders[1] != orders[0] == orders[2]


SCENARIOS = [
    training_is_the_one_device_epoch_dealt_out,
    batch_samplers_and_user_code_are_sharded,
    evaluation_counts_each_sample_once,
    evaluation_repeats_samples_only_when_asked,
    pad_eval_lets_a_model_gather,
    predictions_go_back_in_file_order,
    a_predictions_frame_has_each_row_once_on_every_rank,
    streams_are_divided_and_never_repeated,
    files_that_one_rank_cannot_read,
    each_node_downloads_into_a_folder_of_its_own,
    ranks_must_have_the_same_split,
    resuming_from_every_step,
    loaders_without_their_datamodule,
    a_callbacks_own_loop_on_one_rank_sees_the_whole_split,
    use_distributed_sampler_false_shards_nothing,
    later_calls_draw_anew_though_the_strategy_reseeds,
    overfit_batches_are_sharded,
]

if __name__ == "__main__":
    failed = []
    for scenario in SCENARIOS if START == "popen" else [in_new_processes]:
        try:
            with warnings.catch_warnings():
                scenario()
        except (Exception, pytest.fail.Exception):
            failed.append(scenario.__name__)
            traceback.print_exc(-3)
    if START == "popen":
        failed = [name for own in gather(failed) for name in own]
        distributed.destroy_process_group()  # Or gloo's threads may abort the process as it exits.
    sys.exit(f"Failed: {failed}" if failed else 0)
