"""What a table says of its rows besides their targets: their names, folds and groups."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.class_labels import MISSING, tidy
from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.paths import natural_order
from feedhorn.datasets.tasks import RowName, text_array
from feedhorn.datasets.walk import split_of

NO_FOLD = -1


@dataclass(frozen=True)
class Rows:
    """Each array has an entry for every row, in the order given. A split's `positions` index them."""

    heading: str  # of the paths
    names: Any  # the paths as they were given: an array, or a pandas Series with the table's index
    folds: NDArray[np.int64] | None = None
    groups: NDArray[np.int64] | None = None
    group_names: np.ndarray | None = None


def read_folds(column: Column, needed: NDArray[np.bool_], where: RowName) -> NDArray[np.int64]:
    """Whole numbers are the folds' own. Other names are numbered from 0, in order."""
    _refuse_missing(column, needed, where)
    names = sorted(column.among(needed), key=natural_order)
    if len(names) > 2 and (held := [name for name in names if split_of(name) == "test"]):
        raise ValueError(
            f"The column {column.name!r} has {held[0]!r} among its folds, and the other folds would train on those "
            "rows. Leave them out, or mark them in a split_column."
        )
    numbered = all(re.fullmatch(r"(-1|\d{1,9})(\.0*)?", name) for name in names)
    index = {name: int(float(name)) if numbered else place for place, name in enumerate(names)}
    if len(set(index.values()) - {NO_FOLD}) < 2:
        raise ValueError(f"The column {column.name!r} must give at least two folds; it has {names}.")
    return np.where(needed, np.array([index.get(name, NO_FOLD) for name in column.values])[column.codes], NO_FOLD)


def read_groups(column: Column, needed: NDArray[np.bool_], where: RowName) -> tuple[NDArray[np.int64], np.ndarray]:
    """Each row's group as a number, and the groups' names."""
    _refuse_missing(column, needed, where)
    column = column if "".join(column.values).isascii() else column.map(tidy)
    return column.codes, text_array(column.values)


def shared_group(groups: NDArray[np.int64], parts: NDArray[np.int64]) -> tuple[int, int] | None:
    """The places of two samples of one group that lie in different parts, if there are any."""
    firsts = np.zeros(groups.max(initial=0) + 1, np.int64)
    firsts[groups[::-1]] = np.arange(len(groups))[::-1]
    row = first(parts != parts[firsts[groups]])
    return None if row is None else (int(firsts[groups[row]]), row)


def _refuse_missing(column: Column, needed: NDArray[np.bool_], where: RowName) -> None:
    if (row := first(needed & column.where(MISSING.__contains__))) is not None:
        raise ValueError(f"{where(row)}: {column.name!r} is missing. Fill it in, or leave the row out.")
