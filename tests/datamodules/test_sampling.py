"""Seeds, samplers and collate functions."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.utils import data
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn.datamodules import ImageFolderDataModule, TensorDataModule
from tests.datamodules.helpers import CROP, assert_equal, folder, ids, ids_in, jitter, numbered, own_code, run, tensors


def epochs(module, count=2):
    return [list(module.train_dataloader()) for _ in range(count)]


@pytest.mark.parametrize("transform", [CROP, T.Compose([jitter, CROP])], ids=["fused", "per sample"])
def test_seed_everything_repeats_a_run_and_varies_it_with_the_same_split(transform):
    def fit(seed):
        pl.seed_everything(seed, verbose=False)
        return run(tensors(batch_size=4, **own_code(transform)), ["fit"], max_epochs=2)

    first, again, other = fit(1), fit(1), fit(2)
    assert_equal(first.seen["train"], again.seen["train"])
    order = first.ids("train")
    assert order != other.ids("train") and order[:16] != order[16:] and order[16:] != other.ids("train")[:16]
    assert sorted(order) == sorted(other.ids("train")) and first.ids("val") == other.ids("val")
    plain = epochs(tensors(batch_size=4, train_transforms=transform))
    assert_equal(plain[0] + plain[1], other.seen["train"])


def test_draws_do_not_depend_on_the_batch_size():
    images = [torch.cat([x for x, _ in epochs(tensors(batch_size=n, train_transforms=CROP))[1]]) for n in (3, 16)]
    assert_equal(*images)


def test_a_sample_drawn_twice_is_augmented_differently():
    images, _ = next(iter(tensors(sampler=lambda _: [0] * 12, train_transforms=CROP).train_dataloader()))
    assert len(set(ids(images))) == 1 and len(images.unique(dim=0)) > 4


def test_loading_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    epochs(tensors(sampler="balanced", train_transforms=T.Compose([jitter, CROP]), num_workers=0))
    assert_equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("sampler", "share"), [("balanced", 0.5), ({1: 3}, 0.25), ({"1": 9, "0": 1}, 0.5), ({0: 0}, 1)]
)
def test_class_weights(sampler, share):
    module = TensorDataModule(numbered(200), np.arange(200) < 20, val_split=0, batch_size=200, sampler=sampler)
    batches = [batch for epoch in epochs(module, 20) for batch in epoch]
    assert all((np.array(ids(images)) < 20).tolist() == labels.bool().tolist() for images, labels in batches)
    assert torch.cat([labels for _, labels in batches]).double().mean().item() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("wrap", [lambda sampler: sampler, lambda sampler: lambda _: sampler])
def test_weights_land_on_their_own_samples_where_nothing_is_held_out(wrap):
    weights = [0] * 15 + [1] * 5
    module = tensors(val_split=0, sampler=wrap(data.WeightedRandomSampler(weights, 200)))
    assert set(ids_in(module.train_dataloader())) == set(range(15, 20))


def test_weights_decode_no_image(tmp_path):
    module = ImageFolderDataModule(folder(tmp_path), sampler="balanced", loader=lambda path: 1 / 0)
    assert len(list(module.train_dataloader().sampler)) == 20


def own_generator(dataset):
    return data.RandomSampler(dataset, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize(
    ("sampler", "places", "shuffled"),
    [
        (data.SequentialSampler, range(16), False),
        (data.RandomSampler, range(16), True),
        (own_generator, range(16), True),
        (lambda _: data.SubsetRandomSampler(range(3, 12)), range(3, 12), True),
        (lambda _: data.WeightedRandomSampler([0] * 6 + [1] * 10, 10, replacement=False), range(6, 16), True),
        (lambda _: data.WeightedRandomSampler([0, 1] + [0] * 14, 21), [1] * 21, False),
    ],
)
def test_torch_samplers(sampler, places, shuffled):
    module = tensors(sampler=sampler, batch_size=4)
    model = run(module, ["fit"], max_epochs=2)
    expected, found = [module.dataset_train.indices[place] for place in places], model.ids("train")
    first, second = found[: len(expected)], found[len(expected) :]
    assert sorted(first) == sorted(second) == sorted(expected)
    assert first != second if shuffled else first == second == expected
    assert model.ids("val") == module.dataset_val.indices * 2


def test_a_batch_sampler_makes_the_batches():
    module = tensors(sampler=lambda dataset: data.BatchSampler(data.RandomSampler(dataset), 7, False), batch_size=2)
    model = run(module, ["fit"])
    assert [len(labels) for _, labels in model.seen["train"]] == [7, 7, 2]
    assert sorted(model.ids("train")) == sorted(module.dataset_train.indices)


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        ({"zebra": 1}, "weight for 'zebra'"),
        ({0: -1}, "not negative"),
        (lambda _: [16], "from 0 to 15; got 16"),
        (lambda _: [], "got none"),
        (lambda _: data.WeightedRandomSampler([1] * 20, 16), "20 weights, but the training split has 16"),
        (data.WeightedRandomSampler([1] * 9, 16), "9 weights"),
        (lambda dataset: data.DistributedSampler(dataset, 2, 0), "sharded here"),
    ],
)
def test_bad_samplers(sampler, message):
    with pytest.raises((ValueError, IndexError), match=message):
        ids_in(tensors(sampler=sampler).train_dataloader())


@pytest.mark.parametrize("mixer", [v2.MixUp, v2.CutMix])
@pytest.mark.parametrize("steps", [[], [T.Lambda(lambda image: image)]], ids=["fused", "per sample"])
def test_mixup_and_cutmix(mixer, steps):
    def collate(samples):
        return mixer(num_classes=3)(*data.default_collate(samples))

    options = {"batch_size": 4, **own_code(*steps, T.ToTensor())}
    plain, mixed = run(tensors(**options), ["fit"]), run(tensors(collate_fn={"train": collate}, **options), ["fit"])
    assert_equal(mixed.seen["val"], plain.seen["val"])
    shares = set()
    for (images, labels), (found, weights) in zip(plain.seen["train"], mixed.seen["train"], strict=True):
        red, other = images[:, 0].mean((1, 2)), images.roll(1, 0)[:, 0].mean((1, 2))
        share = (found[:, 0].mean((1, 2)) - other) / (red - other)
        hot = torch.nn.functional.one_hot(labels, 3)
        torch.testing.assert_close(weights, share[0] * hot + (1 - share[0]) * hot.roll(1, 0), atol=1e-4, rtol=0)
        shares.add(round(share[0].item(), 3))
    assert len(shares) > 1
