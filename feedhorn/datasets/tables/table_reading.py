"""From a table's columns to files, targets and splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.account import Account
from feedhorn.datasets.class_labels import tidy
from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.file_lists import two_labels
from feedhorn.datasets.folders.split_names import splits_in_paths
from feedhorn.datasets.listing import PREDICT, TRAIN, VAL, Listing
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.stores.protocol import Tree
from feedhorn.datasets.tables.file_finder import FileFinder
from feedhorn.datasets.tables.table_rows import Rows, read_folds, read_groups
from feedhorn.datasets.tables.table_splits import IGNORE, find_split_column, holds_splits, row_splits
from feedhorn.datasets.tables.table_text import Table, TextTable, position_of, where
from feedhorn.datasets.tables.table_values import read_extras, read_labels
from feedhorn.datasets.tasks import Task, check_task
from feedhorn.datasets.walk import IMAGE_SUFFIXES, Folder, top_folder
from feedhorn.text import printable

Heading = str | int


@dataclass(frozen=True)
class Columns:
    """What a user says of a table's columns. None leaves the paths, the labels or the splits to be found."""

    path: Heading | None = None
    label: Heading | Sequence[Heading] | None = None
    split: Heading | Literal[False] | None = None
    task: Task | None = None
    separator: str | None = None
    fold: Heading | None = None
    group: Heading | None = None
    extra: Heading | Sequence[Heading] = ()

    @property
    def labels(self) -> list[str]:
        return _headings(self.label)

    @property
    def extras(self) -> list[str]:
        return _headings(self.extra)

    @property
    def named(self) -> list[str]:
        others = (name for one in (self.split, self.fold, self.group) for name in _headings(one))
        return [*_headings(self.path), *self.labels, *others, *self.extras]


def _headings(given: object) -> list[str]:
    if given is None or given is False:
        return []
    return list(map(str, given)) if _is_list(given) else [str(given)]  # type: ignore[call-overload]


def _is_list(given: object) -> bool:
    return hasattr(given, "__iter__") and not isinstance(given, str)


def read_table(
    table: StrPath,
    image_dir: StrPath | Tree,
    path_column: str | None = None,
    label_column: str | None = None,
    encoding: str = "utf-8",
) -> tuple[list[str], list[str]]:
    """Return the full path and the label, as text, of each file that a table lists, whatever its split.

    Args:
        table: Cells are separated by commas, semicolons, tabs, bars or a space.
        image_dir: The folder or archive that holds the images. A path may lack its extension, or its folder.
        path_column: The heading of the paths. A table of two columns needs neither name.
        label_column: The heading of the labels.
        encoding: That of the table.
    """
    columns = Columns(path_column, label_column, False, "multiclass")
    finder = FileFinder(image_folder(image_dir, encoding))
    listing = read_listing(TextTable(table, columns.named, encoding), finder, columns)
    labels, rows = listing.classes.map(tidy), dict[str, int]()
    for row, path in enumerate(listing.paths):
        if not labels[row]:
            raise ValueError(f"{listing.where(row)}: the label of {listing.name(row)!r} is empty. Fill it in.")
        if labels[before := rows.setdefault(path, row)] != labels[row]:
            raise two_labels(listing, before, row)
    return list(rows), [labels[row] for row in rows.values()]


def image_folder(image_dir: StrPath | Tree, encoding: str = "utf-8") -> Folder:
    # An archive comes from the same system as its table, but no archive has its names in the likes of UTF-16.
    encoding = encoding if "/".encode(encoding) == b"/" else "utf-8"
    return top_folder(image_dir, "image_dir must hold the images that the table lists.", encoding=encoding)


def read_listing(table: Table, finder: FileFinder, columns: Columns) -> Listing:
    check_task(columns.task)
    path_at, label_at, split_at = _choose_columns(table, columns, finder)
    if isinstance(table, TextTable) and not columns.named and _header_is_data(table, path_at, label_at[0], finder):
        table.take_header_as_row()
    listing = _files_of(table, path_at, finder, columns)
    listing.labels = read_labels(table, label_at, _is_list(columns.label), columns.task, columns.separator)
    listing.account.notes.append(f"labels: {[table.headings[at] for at in label_at]} in {table.name}")
    listing.splits = _splits(table, split_at, listing, finder, columns)
    assert listing.rows is not None
    for name in _headings(columns.fold):
        listing.splits[listing.splits == VAL] = TRAIN  # the folds say which rows validate
        folds = read_folds(table.column(_position(table, name)), listing.splits == TRAIN, listing.where)
        listing.rows = replace(listing.rows, folds=folds)
    for name in _headings(columns.group):
        groups, names = read_groups(table.column(_position(table, name)), listing.splits <= VAL, listing.where)
        listing.rows = replace(listing.rows, groups=groups, group_names=names)
    return listing


def read_unlabelled(table: Table, finder: FileFinder, columns: Columns) -> Listing:
    """A table to predict on, which needs only its paths and the extra columns."""
    return _files_of(table, _position(table, str(columns.path)), finder, columns, labelled=False)


def _files_of(table: Table, path_at: int, finder: FileFinder, columns: Columns, labelled: bool = True) -> Listing:
    if isinstance(table, TextTable):
        table.refuse_surplus_cells()
    if not (count := len(table.row_names)):
        raise ValueError(f"{table.name} has no rows below its header, {table.headings}.")
    return Listing(
        _find_files(table, path_at, finder, columns, labelled),
        Column([None], np.zeros(count, np.int64)),
        np.full(count, PREDICT),
        Account(),
        table.name,
        table.row_names,
        finder.root.tree,
        Rows(table.headings[path_at], table.as_given(path_at)),
        read_extras(table, {name: _position(table, name) for name in columns.extras}),
    )


def _splits(
    table: Table, position: int | None, listing: Listing, finder: FileFinder, columns: Columns
) -> NDArray[np.int64]:
    found = None
    if position is not None:
        found = row_splits(table, table.column(position)), f"splits: the column {table.headings[position]!r}"
    elif columns.split is None and not finder.is_flat:
        labels = set(listing.labels.values) if isinstance(listing.labels, Column) else ()
        found = splits_in_paths(listing.paths, finder.root.path, labels, IGNORE)
    listing.account.notes += found[1:] if found else ()
    return found[0] if found else np.full(len(listing.paths), TRAIN)


def _position(table: Table, name: str) -> int:
    at = position_of(table.headings, name)
    if at is None:
        raise ValueError(f"{table.name} has no column {name!r}. Its columns are {table.headings}.")
    if table.headings.count(table.headings[at]) > 1:
        raise ValueError(f"{table.name} has several columns named {name!r}. Rename all but one.")
    return at


def _choose_columns(table: Table, columns: Columns, finder: FileFinder) -> tuple[int, list[int], int | None]:
    find = partial(_position, table)
    path_at, split_at = (next(map(find, _headings(name)), None) for name in (columns.path, columns.split))
    label_at, extra_at = list(map(find, columns.labels)), list(map(find, columns.extras))
    if len({path_at, *label_at}) <= len(label_at) or (columns.label is not None and not label_at):
        raise ValueError(f"path_column and label_column must differ, got {columns.path!r} and {columns.label!r}.")
    taken = set(map(find, columns.named))
    free = [at for at, name in enumerate(table.headings) if name and at not in taken]
    if columns.split is None:
        spare = len(free) > (path_at is None) + (not label_at)
        split_at = find_split_column(table, [*(free if spare else ()), *extra_at])
        free = [at for at in free if at != split_at]
    if path_at is None and (label_at or len(free) == 2):
        # Labels such as 0 and 1 may name files too, but fewer distinct ones than the paths do.
        hits = [sum(bool(_fits(table, at, cell, finder)) for cell in table.sample(at)) for at in free]
        if len(free) == 1 or sum(map(bool, hits)) == 1 or (not label_at and (hits[0] != hits[1] or not hits[0])):
            path_at = free.pop(hits.index(max(hits)))
    if not label_at and path_at is not None and len(free) == 1 and not holds_splits(table, free[0]):
        label_at = free
    if path_at is None or not label_at:
        raise ValueError(f"{table.name} has the columns {table.headings}. Pass path_column and label_column.")
    return path_at, label_at, split_at


def _header_is_data(table: TextTable, path_at: int, label_at: int, finder: FileFinder) -> bool:
    """Whether the first row is a sample, in a table with no header."""
    name, label = table.headings[path_at], table.headings[label_at]
    if _fits(table, path_at, name, finder) or name.lower().endswith(IMAGE_SUFFIXES):
        return True
    return label in table.sample(label_at) and name not in table.sample(path_at)


def _fits(table: Table, position: int, cell: str, finder: FileFinder) -> list[str]:
    """A column of numbers has lost the zeros in front of its ids."""
    return finder.find(cell) or (finder.find_number(cell) if table.holds_numbers(position) else [])


def _find_files(table: Table, position: int, finder: FileFinder, columns: Columns, labelled: bool) -> list[str]:
    names = table.column(position)
    found = Column(finder.find_all(names.values, table.holds_numbers(position)), names.codes)
    if None not in found.values:
        return found.cells()
    row = first(found.where(lambda path: path is None)) or 0
    place, name = where(table, row), names[row]
    if files := _fits(table, position, name, finder):
        raise ValueError(f"{place}: {name!r} could be any of {files[:5]}. Add its folder or its extension.")
    hint = "" if row or columns.named else " If this row is the header, pass path_column and label_column."
    if not labelled:
        hint = " If these images are in a folder of their own, pass it as predict_dir."
    root = printable(finder.root.path)
    raise FileNotFoundError(f"{place}: no image {name!r} in {root}. Correct the row or image_dir.{hint}")
