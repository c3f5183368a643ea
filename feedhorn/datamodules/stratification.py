"""Stratified splits where the targets are several labels, or numbers. For a given seed, nothing here may change."""

from collections.abc import Hashable, Sequence

import numpy as np

from feedhorn.datamodules.splits import Split, permutation, split_indices
from feedhorn.datasets.tasks import task_of
from feedhorn.engine.cpu.kernels.table import Ints

_MOST_STRATA, _LEAST_STRATUM, _MOST_TARGETS = 50, 10, 3


def split_by_targets(
    total: int,
    seed: int,
    val_size: int,
    test_size: int = 0,
    folds: tuple[int, int] | None = None,
    labels: np.ndarray | None = None,
    groups: Sequence[Hashable] | None = None,
    rebalance: bool = True,
) -> Split:
    """`split_indices`, for the labels of any task."""
    if labels is None or (task := task_of(labels)) == "multiclass":
        return split_indices(total, seed, val_size, test_size, folds, labels, groups, rebalance)
    numbers: dict[Hashable, int] = {}
    unit_of = None if groups is None else np.array([numbers.setdefault(group, len(numbers)) for group in groups])
    if task == "regression":
        strata = _quantiles(labels.reshape(total, -1), unit_of, seed)
        return split_indices(total, seed, val_size, test_size, folds, strata, groups, rebalance=False)
    plain = split_indices(total, seed, val_size, test_size, folds, None, groups)  # It refuses sizes that cannot be.
    if len(plain.train) == total:
        return plain
    order, pool = permutation(total, seed), total - test_size
    sizes = np.diff(pool * np.arange(folds[1] + 1) // folds[1]) if folds else np.array([pool - val_size, val_size])
    test = order[:0]
    if test_size:  # Settled first, so that it does not move with val_split or num_folds.
        test, order = _parts(order, np.array([test_size, pool]), labels, unit_of, reserve=int(np.count_nonzero(sizes)))
    parts = _parts(order, sizes, labels, unit_of)
    val = parts.pop(folds[0] if folds else 1)
    return Split(order[~np.isin(order, val)], val, test)


def _quantiles(values: np.ndarray, unit_of: Ints | None, seed: int) -> Ints:
    """Strata of equal size by the first target, each divided again by the next. A group goes by its mean."""
    values = values[:, :_MOST_TARGETS]
    if unit_of is not None:
        values = np.stack([np.bincount(unit_of, column) for column in values.T], 1) / np.bincount(unit_of)[:, None]
    count = len(values)
    ways = max(2, int(min(_MOST_STRATA, count // _LEAST_STRATUM) ** (1 / values.shape[1])))
    strata, shuffled = np.zeros(count, np.int64), permutation(count, seed)  # Ties fall at random.
    for column in values.T:
        order = shuffled[np.lexsort((column[shuffled], strata[shuffled]))]
        sizes, own = np.bincount(strata), strata[order]
        strata[order] = own * ways + (np.arange(count) - (sizes.cumsum() - sizes)[own]) * ways // sizes[own]
    return strata if unit_of is None else strata[unit_of]


def _parts(rows: Ints, sizes: Ints, labels: np.ndarray, unit_of: Ints | None, reserve: int = 1) -> list[Ints]:
    has = labels[rows] > 0
    part = _by_sample(has, sizes) if unit_of is None else _by_group(has, sizes, unit_of[rows], reserve)
    return [rows[part == number] for number in range(len(sizes))]


def _by_sample(has: np.ndarray, sizes: Ints) -> Ints:
    """Iterative stratification: the label with the fewest samples left is dealt to the parts that most lack it."""
    by_label, left = np.ascontiguousarray(has.T), has.sum(0)
    wanted, room = np.outer(sizes / len(has), left), sizes.copy()
    part = np.full(len(has), -1)
    while left.any():
        label = int(np.where(left > 0, left, len(has) + 1).argmin())
        rows = np.flatnonzero(by_label[label] & (part < 0))
        counts = _deal(len(rows), wanted[:, label], room)
        for number, taken in enumerate(np.split(rows, counts.cumsum()[:-1])):
            part[taken], gained = number, has[taken].sum(0)
            wanted[number] -= gained
            left -= gained
        room -= counts
    part[part < 0] = np.repeat(np.arange(len(room)), room)
    return part


def _deal(count: int, wanted: np.ndarray, room: Ints) -> Ints:
    """How many each part gets, if each sample goes to the one that wants it most and has room; on a tie, most room."""
    most = np.minimum(room, count)
    owner = np.repeat(np.arange(len(room)), most)
    already = np.arange(len(owner)) - np.repeat(most.cumsum() - most, most)
    need = (wanted + 1e-6 * room / room.sum())[owner] - already
    return np.bincount(owner[np.argsort(-need, kind="stable")[:count]], minlength=len(room))


def _by_group(has: np.ndarray, sizes: Ints, groups: Ints, reserve: int) -> Ints:
    """Groups that hold most of some label go first, each to the part that most lacks what it holds.

    No part is left empty, and the last keeps `reserve` groups, for dividing further.
    """
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    counts = [np.bincount(group_of, column) / column.sum() for column in has.T if column.any()]
    # The size counts as much as all the labels together.
    shares = np.stack([*counts, np.bincount(group_of) / len(has)], 1)
    weights = np.array([*[1] * len(counts), max(1, len(counts))])
    open_parts = np.flatnonzero(sizes)
    target = (sizes[open_parts] / sizes.sum())[:, None]
    filled, lacking = np.zeros((len(open_parts), shares.shape[1])), [1] * (len(open_parts) - 1) + [reserve]
    part = np.zeros(len(shares), np.int64)
    for done, group in enumerate(np.lexsort((firsts, -shares.max(1))).tolist()):
        share = shares[group]
        # How much the squared distances from the parts' targets would grow.
        cost = ((filled + share / 2) / target) @ (share * weights)
        chosen = int(np.argmax(lacking) if len(shares) - done <= sum(lacking) else cost.argmin())
        filled[chosen] += share
        part[group], lacking[chosen] = open_parts[chosen], max(0, lacking[chosen] - 1)
    return part[group_of]
