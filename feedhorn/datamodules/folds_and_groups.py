"""The groups of a layout's files, and the folds that a table gives them."""

from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np

from feedhorn.datamodules.splits import Split
from feedhorn.datasets import ImageFiles, Layout
from feedhorn.datasets.columns import Column
from feedhorn.datasets.tables.table_rows import NO_FOLD, shared_group
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.text import printable


def folds_of(files: ImageFiles) -> Ints | None:
    """Each file's fold, where its table has a column of them."""
    return None if files.rows is None or files.rows.folds is None else files.rows.folds[files.positions]


def fold_numbers(folds: Ints) -> list[int]:
    return [fold for fold in np.unique(folds).tolist() if fold != NO_FOLD]


def by_folds(folds: Ints, fold: int, test: Ints) -> Split:
    rest = np.ones(len(folds), bool)
    rest[test] = False
    return Split(np.flatnonzero(rest & (folds != fold)), np.flatnonzero(rest & (folds == fold)), test)


def checked_groups(layout: Layout, train: ImageFiles, group_of: Callable[[Path], Hashable] | None) -> list[int] | None:
    """The groups of the training files, if there are groups. One that is in two splits or two folds is an error."""
    splits = {"train": train} | {name: files for name, files in layout.splits.items() if name in ("val", "test")}
    if (rows := train.rows) is not None and rows.groups is not None and rows.group_names is not None:
        if group_of is not None:
            raise ValueError("groups and group_column both give the groups. Leave one out.")
        codes = np.concatenate([rows.groups[files.positions] for files in splits.values()])
        groups = Column(rows.group_names.tolist(), codes)
    elif group_of is not None:
        groups = Column.of([group_of(Path(path)) for files in splits.values() for path in files.paths])
        if train.store is not None and train.store.numbered and len(set(groups.codes.tolist())) == len(groups.codes):
            raise ValueError(
                f"groups gives every row a group of its own. These rows have no folders, and names such as "
                f"{printable(train.paths[0])} hold their numbers. Take the group from path.name, or leave groups out."
            )
    else:
        return None
    ends = np.cumsum(list(map(len, splits.values())))
    # Folds are numbered from -1 up, and the other splits below them.
    parts = np.repeat(-2 - np.arange(len(splits)), np.diff([0, *ends]))
    if (folds := folds_of(train)) is not None:
        parts[: len(train)] = folds

    def place(row: int) -> tuple[str, str]:
        name, files = list(splits.items())[which := int(np.searchsorted(ends, row, "right"))]
        part = f"fold {parts[row]}" if parts[row] >= NO_FOLD else name
        return printable(files.paths[row - int(ends[which]) + len(files)]), part

    if pair := shared_group(groups.codes, parts):
        (other, there), (file, here) = map(place, pair)
        raise ValueError(
            f"The group {groups[pair[1]]!r} of {file} is in another split too: that file is in {here}, and {other} is "
            f"in {there}. Put all of the group's images in one."
        )
    return list(groups.codes[: len(train)].tolist())
