"""From a table's columns to files, labels and splits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from feedhorn.datasets.account import Account
from feedhorn.datasets.class_labels import tidy
from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.file_finder import FileFinder
from feedhorn.datasets.file_lists import TRAIN, Listing, two_labels
from feedhorn.datasets.split_names import splits_in_paths
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.stores.protocol import Tree
from feedhorn.datasets.table_splits import IGNORE, find_split_column, row_splits
from feedhorn.datasets.table_text import Table, TextTable, position_of, where
from feedhorn.datasets.walk import IMAGE_SUFFIXES, Folder, top_folder
from feedhorn.text import printable


@dataclass(frozen=True)
class Columns:
    """What a user says of a table's columns. None leaves one to be found."""

    path: str | None = None
    label: str | None = None
    split: str | Literal[False] | None = None

    @property
    def named(self) -> list[str]:
        return [name for name in (self.path, self.label, self.split) if isinstance(name, str)]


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
    columns = Columns(path_column, label_column, False)
    listing = read_listing(TextTable(table, columns.named, encoding), image_folder(image_dir, encoding), columns)
    label_of = _label_of(listing)
    return list(label_of), list(label_of.values())


def _label_of(listing: Listing) -> dict[str, str]:
    labels, rows = listing.labels.map(tidy), dict[str, int]()
    for row, path in enumerate(listing.paths):
        if not labels[row]:
            raise ValueError(
                f"{listing.where(row)}: the label of {listing.name(row)!r} is empty. Fill it in, or remove the row."
            )
        if labels[before := rows.setdefault(path, row)] != labels[row]:
            raise two_labels(listing, before, row)
    return {path: labels[row] for path, row in rows.items()}


def image_folder(image_dir: StrPath | Tree, encoding: str = "utf-8") -> Folder:
    # An archive comes from the same system as its table, but no archive has its names in the likes of UTF-16.
    encoding = encoding if "/".encode(encoding) == b"/" else "utf-8"
    return top_folder(image_dir, "image_dir must hold the images that the table lists.", encoding=encoding)


def read_listing(table: Table, images: Folder, columns: Columns) -> Listing:
    finder = FileFinder(images)
    path_at, label_at, split_at = _choose_columns(table, columns, finder)
    if isinstance(table, TextTable):
        if not columns.named and _header_is_data(table, path_at, label_at, finder):
            table.take_header_as_row()
        table.refuse_surplus_cells()
    if not len(table.row_names):
        raise ValueError(f"{table.name} has no rows below its header, {table.headings}.")
    names, labels = table.column(path_at), table.column(label_at)
    paths = _find_files(table, names, finder, columns)
    account = Account([f"labels: column {label_at + 1} ({labels.name!r}) of {table.name}"])
    found = None
    if split_at is not None:
        found = row_splits(table, table.column(split_at)), f"splits: the column {table.headings[split_at]!r}"
    elif columns.split is None:
        found = splits_in_paths(paths, images.path, set(labels.values), IGNORE)
    account.notes += found[1:] if found else ()
    splits = found[0] if found else np.full(len(paths), TRAIN)
    return Listing(paths, labels, splits, account, table.name, table.row_names, images.tree, names.cells())


def _position(table: Table, name: str) -> int:
    at = position_of(table.headings, name)
    if at is None:
        raise ValueError(f"{table.name} has no column {name!r}. Its columns are {table.headings}.")
    if table.headings.count(table.headings[at]) > 1:
        raise ValueError(f"{table.name} has several columns named {name!r}. Rename all but one.")
    return at


def _choose_columns(table: Table, columns: Columns, finder: FileFinder) -> tuple[int, int, int | None]:
    path_at, label_at, split_at = (
        _position(table, name) if isinstance(name, str) else None
        for name in (columns.path, columns.label, columns.split)
    )
    if path_at is not None and path_at == label_at:
        raise ValueError(f"path_column and label_column must differ, got {columns.path!r} for both.")
    free = [at for at, name in enumerate(table.headings) if name and at not in (path_at, label_at, split_at)]
    needed = (path_at is None) + (label_at is None)
    if columns.split is None and len(free) > needed and (split_at := find_split_column(table, free)) is not None:
        free.remove(split_at)
    if path_at is None and len(free) == needed:
        # Labels such as 0 and 1 may name files too, but fewer distinct ones than the paths do.
        hits = [sum(bool(finder.find(cell)) for cell in table.sample(at)) for at in free]
        if hits.count(max(hits)) == 1 or not any(hits):
            path_at = free.pop(hits.index(max(hits)))
    if label_at is None and path_at is not None and len(free) == 1:
        label_at = free[0]
    if path_at is None or label_at is None:
        raise ValueError(f"{table.name} has the columns {table.headings}. Pass path_column and label_column.")
    return path_at, label_at, split_at


def _header_is_data(table: TextTable, path_at: int, label_at: int, finder: FileFinder) -> bool:
    """Whether the first row is a sample, in a table with no header."""
    name, label = table.headings[path_at], table.headings[label_at]
    if finder.find(name) or name.lower().endswith(IMAGE_SUFFIXES):
        return True
    return label in table.sample(label_at) and name not in table.sample(path_at)


def _find_files(table: Table, names: Column, finder: FileFinder, columns: Columns) -> list[str]:
    found = Column(finder.find_all(names.values), names.codes)
    if None not in found.values:
        return found.cells()
    row = first(found.where(lambda path: path is None)) or 0
    place, name = where(table, row), names[row]
    if files := finder.find(name):
        raise ValueError(f"{place}: {name!r} could be any of {files[:5]}. Add its folder or its extension.")
    hint = "" if row or columns.path else " If this row is the header, pass path_column and label_column."
    root = printable(finder.root.path)
    raise FileNotFoundError(f"{place}: no image {name!r} in {root}. Correct the row or image_dir.{hint}")
