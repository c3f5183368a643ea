"""Splits are pl_bolts', disjoint and complete, and never move."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import random_split

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datamodules.splits import last_of_each_class, split_indices
from tests.datamodules.helpers import folder, ids_in, tensors


def patient(path):
    return int(path.stem) // 2


@pytest.mark.parametrize(("val_split", "held_out"), [(0.2, 4), (0.29, 6), (5, 5), (1, 1), (np.int64(22), 22)])
@pytest.mark.parametrize("seed", [42, 0, 2**40])
def test_equals_random_split(val_split, held_out, seed):
    train, val = random_split(range(23), [23 - held_out, held_out], torch.Generator().manual_seed(seed))
    module = tensors(23, val_split=val_split, seed=seed, shuffle=False)
    assert (ids_in(module.train_dataloader()), ids_in(module.val_dataloader())) == (train.indices, val.indices)


def test_cifar_validation_starts_as_in_pl_bolts():
    assert split_indices(50_000, 42, 10_000).val[:5].tolist() == [4938, 8171, 41491, 25867, 39987]


PINNED = [
    ({"stratify": False, "val_split": 7}, [23, 17, 14, 21, 10, 2, 0], []),
    ({"val_split": 7}, [17, 13, 14, 21, 10, 2, 0], []),
    ({"seed": 1}, [4, 0, 11, 1], []),
    ({"test_split": 0.25}, [21, 10, 2, 0], [6, 18, 7, 22, 11, 20]),
    ({"num_folds": 4, "fold": 1}, [1, 3, 23, 4, 15, 17], []),
    ({"groups": patient, "stratify": False}, [15, 14, 10, 11], []),
    ({"groups": patient, "test_split": 4, "num_folds": 3, "fold": 2}, [3, 2, 21, 20, 16, 17], [18, 4, 19, 5]),
]


@pytest.mark.parametrize(("options", "val", "test"), PINNED)
def test_pinned(photos, options, val, test):
    module = ImageFolderDataModule(photos, image_size=8, **options)
    found = ids_in(module.val_dataloader()), ids_in(module.test_dataloader()) if "test_split" in options else []
    assert found == (val, test)
    assert sorted(ids_in(module.train_dataloader()) + val + test) == list(range(24))


def test_pinned_for_imagenet():
    assert last_of_each_class(np.arange(12) % 3, 42, 2).val.tolist() == [10, 11, 4, 3, 5, 9]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("stratified", [False, True])
def test_any_combination_is_disjoint_and_complete(grouped, stratified):
    for seed in range(150):
        random = np.random.default_rng(seed)
        total, count = int(random.integers(40, 200)), int(random.integers(2, 6))
        labels = random.choice(4, total, p=[0.6, 0.25, 0.1, 0.05])
        groups = random.integers(0, 25, total) if grouped else np.arange(total)
        sizes = int(random.integers(0, total // 3)), int(random.integers(0, total // 3)) * (seed % 2)
        options = {"labels": labels if stratified else None, "groups": groups.tolist() if grouped else None}
        single = split_indices(total, seed, *sizes, **options)
        folds = [split_indices(total, seed, 0, sizes[1], (fold, count), **options) for fold in range(count)]
        for parts in (single, *folds):
            assert sorted(np.concatenate(parts)) == list(range(total))
            assert sum(len(set(groups[part])) for part in parts) == len(set(groups))
            assert parts.test.tolist() == single.test.tolist()
            for part in parts if stratified and not grouped else ():
                expected = np.bincount(labels, minlength=4) * len(part) / total
                assert np.abs(np.bincount(labels[part], minlength=4) - expected).max() < 3
        assert sorted(np.concatenate([single.test, *(parts.val for parts in folds)])) == list(range(total))
        slack = np.bincount(groups).max() - 1
        assert abs(len(single.val) - sizes[0]) <= slack and abs(len(single.test) - sizes[1]) <= slack
        assert bool(len(single.val)) == bool(sizes[0])


def test_stratify_and_groups_through_the_module(tmp_path):
    root = folder(tmp_path, 60, classes="aaaab")
    module = ImageFolderDataModule(root, 10, image_size=8, test_split=5)
    for loader, size in ((module.val_dataloader(), 2), (module.test_dataloader(), 1)):
        assert Counter(next(iter(loader))[1].tolist()) == {0: 4 * size, 1: size}
    module.groups = lambda path: int(path.stem) // 5
    sides = [{number // 5 for number in ids_in(getattr(module, f"{s}_dataloader")())} for s in ("train", "val", "test")]
    assert list(map(len, sides)) == [9, 2, 1] and set.union(*sides) == set(range(12))


def test_a_group_in_two_split_folders_is_an_error(tmp_path):
    folder(tmp_path / "train", 7), folder(tmp_path / "val", 3, first=7)
    with pytest.raises(ValueError, match=r"group 3 of .*007\.png is in another split"):
        ImageFolderDataModule(tmp_path, groups=patient).setup()


@pytest.mark.parametrize(
    "options", [{"val_split": 24}, {"val_split": 12, "test_split": 12}, {"num_folds": 25}, {"groups": lambda _: 0}]
)
def test_an_empty_part_is_an_error(photos, options):
    with pytest.raises(ValueError, match=r"val_split.* 24 samples|24 samples.*val_split"):
        ImageFolderDataModule(photos, **options).setup()


def test_every_fold_gets_a_rare_class_where_its_groups_allow_it():
    repaired = 0
    for seed in range(60):
        random = np.random.default_rng(seed)
        groups, labels = np.repeat(np.arange(40), 5), np.zeros(200, np.int64)
        for group in random.choice(40, 8, replace=False):  # 16 positives, a minority in each of their groups.
            labels[5 * group : 5 * group + 2] = 1
        options = {"test_size": 25 * (seed % 2), "labels": labels, "groups": groups.tolist()}
        before, after = (
            [split_indices(200, seed, 0, folds=(fold, 5), rebalance=rebalance, **options) for fold in range(5)]
            for rebalance in (False, True)
        )
        assert all(labels[part].any() for parts in after for part in parts if len(part))
        assert [len(parts.val) for parts in after] == [len(parts.val) for parts in before]
        if all(labels[part].any() for parts in before for part in parts if len(part)):
            assert all(
                np.array_equal(a, b) for pair in zip(before, after, strict=True) for a, b in zip(*pair, strict=True)
            )
        else:
            repaired += 1
    assert 10 < repaired < 60
