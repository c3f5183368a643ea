"""Which rows of a table are for training, validation, testing and predicting."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.folders.split_names import split_name
from feedhorn.datasets.image_files import SPLITS
from feedhorn.datasets.tables.table_text import Table, where
from feedhorn.datasets.walk import IMAGE_SUFFIXES, split_of

_HEADING = re.compile(r"(data)?[ _]?(split|subset|partition)|train[ _]?test([ _]?split)?", re.IGNORECASE)
_FLAG = re.compile(r"(is|in|for)[ _]?(train|val|test).*|train(ing)?|val(idation)?|test", re.IGNORECASE)
# Beside `train` or `test`, these show that a column is about splits, though they do not say which.
_SPLIT_LIKE = re.compile(r"eval.*|validat.*|hold.?out|held.?out|query|gallery|unlabell?ed|extra|(fold.?)?-?\d+", re.I)
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no"}
_FEW = 12  # a column with more distinct values holds no splits
IGNORE = "To divide the rows without regard to that, pass split_column=False."


def find_split_column(table: Table, candidates: Iterable[int]) -> int | None:
    """The column that holds only split words. One that seems meant to, and does not, is an error."""
    columns = {at: table.column(at) for at in candidates if len(table.sample(at)) <= _FEW}
    columns = {at: column for at, column in columns.items() if 0 < len(column.values) <= _FEW}
    found = [at for at, column in columns.items() if _only_splits(column)]
    if len(found) > 1:
        names = [table.headings[at] for at in found]
        raise ValueError(f"{table.name} has splits in the columns {names}. Choose one: split_column={names[0]!r}.")
    for column in () if found else columns.values():
        named = {_split(cell) for cell in column.values} - {None}
        if _FLAG.fullmatch(column.name) and len(column.values) > 1 and _is_flag(column):
            raise ValueError(
                f"The column {column.name!r} of {table.name} may give the splits. "
                f"If it does, pass split_column={column.name!r}. {IGNORE}"
            )
        meant = _HEADING.fullmatch(column.name) and len(column.values) > 1
        like = any(map(split_of, column.values)) and any(map(_SPLIT_LIKE.fullmatch, column.values))
        if meant or like or ("train" in named and len(named) > 1):
            row_splits(table, column)  # raises
    return found[0] if found else None


def holds_splits(table: Table, position: int) -> bool:
    """Whether a column surely gives splits, and so is not the labels unless the user says that it is."""
    cells = Column.of(list(table.sample(position)))
    return len(cells.values) <= _FEW and _only_splits(cells) and len(set(map(_split, cells.values))) > 1


def row_splits(table: Table, column: Column) -> NDArray[np.int64]:
    """Each row's index into `SPLITS`. A flag such as `is_valid` gives the split that its heading names."""
    if (flagged := split_name(column.name)) and _is_flag(column):
        other = "test" if flagged.split == "train" else "train"
        return np.where(column.where(lambda cell: cell.lower() in _YES), *map(SPLITS.index, (flagged.split, other)))
    names = column.map(_split)
    if (row := first(names.where(lambda name: name is None))) is not None:
        raise ValueError(
            f"{where(table, row)}: {column[row]!r} in the column {column.name!r} names no split. "
            f"Write train, val, test or predict, or leave the row out. {IGNORE}"
        )
    return np.array(list(map(SPLITS.index, names.values)))[names.codes]


def _split(cell: str) -> str | None:
    found = None if cell.lower().endswith(IMAGE_SUFFIXES) else split_name(cell)
    return found.split if found else None


def _only_splits(column: Column) -> bool:
    """`steam train` and `toy train` are not splits, but `Training`, `PublicTest` and `PrivateTest` are."""
    splits = set(map(_split, column.values))
    bare = all((found := split_name(cell)) and not found.rest for cell in column.values)
    return None not in splits and (bare or len(splits) > 1)


def _is_flag(column: Column) -> bool:
    return {cell.lower() for cell in column.values} <= _YES | _NO
