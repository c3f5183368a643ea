"""Dividing samples among training, validation and test. For a given seed, nothing here may ever change."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
import torch

from feedhorn.datamodules.rebalancing import rebalanced
from feedhorn.datasets.imagenet_dataset import among_first
from feedhorn.engine.cpu.kernels.table import Ints


class Split(NamedTuple):
    train: Ints
    val: Ints
    test: Ints


def share_size(name: str, share: float, total: int) -> int:
    """The number of samples that `val_split` or `test_split` stands for."""
    size = int(share) if isinstance(share, Integral) else int(share * total)
    if size and size >= total:
        raise ValueError(f"{name} must leave something to train on: it is {share}, and there are {total} samples.")
    return size


def permutation(count: int, seed: int) -> Ints:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed), device="cpu").numpy()


def split_indices(
    total: int,
    seed: int,
    val_size: int,
    test_size: int = 0,
    folds: tuple[int, int] | None = None,
    labels: Ints | None = None,
    groups: Sequence[Hashable] | None = None,
    rebalance: bool = True,
) -> Split:
    """Cut one seeded order: test from its start, and validation from its end, or as fold `folds[0]` of `folds[1]`.

    `labels` makes every stretch of the order hold the classes in proportion. `groups` keeps each group together, and
    moves each cut to the nearest boundary between groups. With both, `rebalance` gives a part a class that it lacks.
    """
    numbers: dict[Hashable, int] = {}
    unit_of = np.arange(total) if groups is None else np.array([numbers.setdefault(g, len(numbers)) for g in groups])
    sizes = np.bincount(unit_of)
    units = permutation(len(sizes), seed)
    if labels is not None:
        unit_labels = labels if groups is None else _commonest(labels, unit_of)
        units = units[np.argsort(_place_in_class(unit_labels[units], sizes[units]), kind="stable")]
    order = units if groups is None else np.argsort(np.argsort(units)[unit_of], kind="stable")
    boundaries = np.concatenate([[0], sizes[units].cumsum()])

    pool = total - test_size
    ends = [total - val_size] if val_size else []
    if folds is not None:
        ends = [test_size + pool * number // folds[1] for number in range(1, folds[1])]
    wanted = ([test_size] if test_size else []) + ends
    if len(units) <= len(wanted) or (wanted and (np.diff([0, *wanted, total]) <= 0).any()):
        found = f"{total} samples" + ("" if groups is None else f" in {len(units)} groups")
        raise ValueError(f"{found} are too few for these val_split, test_split and num_folds: a part would be empty.")
    cuts, unit = [0] if not test_size else [], 0
    for later, target in enumerate(wanted, 1 - len(wanted)):
        unit = min(max(int(np.abs(boundaries - target).argmin()), unit + 1), len(units) - 1 + later)
        cuts.append(int(boundaries[unit]))
    test, *parts = np.split(order, cuts)
    if rebalance and labels is not None and groups is not None:
        if test_size:  # Settled first, so that all folds have the same test set.
            before, (test, _) = test, rebalanced([test, np.concatenate(parts)], [test_size, pool], labels, unit_of)
            parts = [part[~np.isin(part, test)] for part in parts]
            for given_up in (before[unit_of[before] == unit] for unit in np.setdiff1d(unit_of[before], unit_of[test])):
                shortest = int(np.argmax(np.diff([test_size, *ends, total]) - list(map(len, parts))))
                parts[shortest] = np.concatenate([parts[shortest], given_up])
        parts = rebalanced(parts, np.diff([test_size, *ends, total]).tolist(), labels, unit_of)
    if folds is None and not val_size:
        return Split(parts[0], order[:0], test)
    val = parts.pop(-1 - (folds[0] if folds else 0))
    return Split(np.concatenate(parts), val, test)


def _commonest(labels: Ints, unit_of: Ints) -> Ints:
    kinds, kind_of = np.unique(labels, return_inverse=True)
    pairs, counts = np.unique(unit_of * len(kinds) + kind_of, return_counts=True)  # Far quicker than rows of two.
    units, found = np.divmod(pairs[np.lexsort((-counts, pairs // len(kinds)))], len(kinds))
    return kinds[found[np.unique(units, return_index=True)[1]]]


def _place_in_class(labels: Ints, sizes: Ints) -> np.ndarray:
    """How far through its own class the middle of each unit lies, from 0 to 1."""
    by_class = np.argsort(labels, kind="stable")
    _, firsts, which = np.unique(labels[by_class], return_index=True, return_inverse=True)
    before = np.concatenate([[0], sizes[by_class].cumsum()])
    totals = np.diff(before[[*firsts, len(labels)]])
    places = np.empty(len(labels))
    places[by_class] = (before[:-1] - before[firsts][which] + sizes[by_class] / 2) / totals[which]
    return places


def last_of_each_class(labels: Ints, seed: int, count: int) -> Split:
    """Hold out exactly `count` samples of each class."""
    order = permutation(len(labels), seed)
    sizes = np.unique(labels, return_counts=True)[1]
    if count >= sizes.min():
        raise ValueError(f"num_imgs_per_val_class must be below {sizes.min()}, the smallest class's size; got {count}.")
    held = among_first(labels[order[::-1]], count)[::-1]
    return Split(order[~held], order[held], order[:0])
