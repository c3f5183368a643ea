"""Labels from each file's name, from a function, from a metadata file beside the images, or from nowhere."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.account import Account
from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.file_lists import layout_of
from feedhorn.datasets.folders.split_folders import EXPECTED, held_out_folders, split_folders
from feedhorn.datasets.folders.split_names import split_name, splits_in_paths
from feedhorn.datasets.image_files import SPLITS, ImageFiles, Layout, unlabelled
from feedhorn.datasets.listing import PREDICT, TEST, TRAIN, VAL, Listing
from feedhorn.datasets.paths import PathList
from feedhorn.datasets.tables.file_finder import FileFinder
from feedhorn.datasets.tables.table_reading import Columns, read_listing
from feedhorn.datasets.tables.table_text import TextTable
from feedhorn.datasets.walk import Folder
from feedhorn.text import printable

LabelFrom = str | re.Pattern[str] | Callable[[Path], Any] | None

_METADATA = ("metadata.csv", "metadata.jsonl")


def label_reader(label_from: LabelFrom) -> Callable[[str], Any]:
    """Turn a pattern or a function of a `Path` into a function of a path, which gives None for no label."""
    if callable(label_from):
        return lambda path: label.item() if hasattr(label := label_from(Path(path)), "item") else label
    with suppress(re.error, TypeError):
        if (pattern := re.compile(label_from)).groups:  # type: ignore[type-var]
            return lambda path: match[1] if (match := pattern.search(os.path.basename(path))) else None
    raise ValueError(
        'label_from must be "folder", a regular expression whose first group is the label, a function of a Path, '
        f"or None; got {label_from!r}."
    )


def by_file(top: Folder, label_from: LabelFrom, chosen: list[str], account: Account) -> Layout:
    paths, splits = _files_by_split(top, account)
    read = label_reader(label_from)
    labels = Column.of([None if split == PREDICT else read(path) for path, split in zip(paths, splits, strict=True)])
    if (row := first(labels.where(lambda label: label is None) & (splits <= VAL))) is not None:
        raise ValueError(
            f"label_from gives no label for {printable(paths[row])}. Change label_from, or move the file, or leave it "
            "out with is_valid_file. Only a test folder may hold files without labels."
        )
    account.notes.append(f"labels: label_from={getattr(label_from, '__name__', label_from)!r}")
    return _layout(Listing(paths, labels, splits, account), chosen)


def without_labels(top: Folder, chosen: list[str], account: Account) -> Layout:
    """Every label is -1. Predict has the images of the test and predict folders, or else all of them."""
    try:
        paths, splits = _files_by_split(top, found := Account())
        account.notes += found.notes
        account.left_out += found.left_out
    except (ValueError, FileNotFoundError):  # with no labels, folders that make no set of splits are just folders
        paths = _all_files(top)
        splits = np.full(len(paths), TRAIN)
    account.notes.append("labels: none")
    parts = [[paths[row] for row in np.flatnonzero(splits == split).tolist()] for split in range(4)]
    train, val, test = (ImageFiles(PathList.of(part), np.full(len(part), -1), chosen) for part in parts[:3])
    predict = unlabelled(parts[TEST] + parts[PREDICT] or paths, chosen)
    return Layout(chosen, train, val or None, test or None, predict, account)


def by_metadata(top: Folder, chosen: list[str], account: Account, encoding: str) -> Layout | None:
    """Read the `metadata.csv` or `metadata.jsonl` files of a Hugging Face folder, unless class folders say as much."""
    tables = [
        read_listing(TextTable(folder.path_of(name), columns.named, encoding, content), FileFinder(folder), columns)
        for columns in [Columns("file_name", "label", task="multiclass")]
        for folder in top.below()
        for name in _METADATA
        if name in folder.others and _gives_labels(content := folder.read(name), encoding)
    ]
    rows: dict[str, tuple[str, int]] = {}
    for table in tables:
        for row, (path, *said) in enumerate(
            zip(table.paths, table.classes.cells(), table.splits.tolist(), strict=True)
        ):
            if said[0].startswith(("[", "{")):
                raise ValueError(f"{table.where(row)}: the label is not one class, got {said[0]!r}. Use from_csv.")
            if rows.setdefault(path, (said[0], said[1])) != tuple(said):
                raise ValueError(f"{table.where(row)}: {printable(path)} has two labels or two splits. Keep one.")
    if not rows or _folders_agree(rows):
        return None
    account.notes += dict.fromkeys(note for table in tables for note in table.account.notes)
    paths, splits = _files_by_split(top, account)
    said_splits = np.array([rows[path][1] if path in rows else TRAIN for path in paths])
    splits = np.where(said_splits == TRAIN, splits, said_splits)
    unlisted = np.array([path not in rows for path in paths]) & (splits <= VAL)
    if (stray := first(unlisted)) is not None:
        if not (splits[~unlisted] == splits[stray]).any():
            raise ValueError(
                f"No metadata file lists the {SPLITS[splits[stray]]} split's images, such as "
                f"{printable(paths[stray])}. Add one to their folder, or move the folder."
            )
        account.leave_out(paths[stray], int(unlisted.sum()), "that no metadata file lists")
        paths, splits = [path for path, out in zip(paths, unlisted, strict=True) if not out], splits[~unlisted]
    labels = Column.of([rows[path][0] if path in rows else None for path in paths])
    return _layout(Listing(paths, labels, splits, account), chosen)


def _gives_labels(content: bytes, encoding: str) -> bool:
    """Whether a metadata file is Hugging Face's, with labels and not only captions or boxes."""
    start = content[:10_000].decode(encoding, "replace").lstrip("\ufeff \r\n").splitlines()[:1]
    return all(re.search(rf'(^|[,;\t"]) ?{name}([,;\t"]|$)', "".join(start)) for name in ("file_name", "label"))


def _folders_agree(rows: dict[str, tuple[str, int]]) -> bool:
    """Whether each label has a folder name of its own, and the tables give no splits that the folders do not."""
    pairs = {(os.path.basename(os.path.dirname(path)), label) for path, (label, _) in rows.items()}
    folders, labels = map(set, zip(*pairs, strict=True))
    one_to_one = len(pairs) == len(folders) == len(labels) > 1 and not all(map(split_name, folders))
    return one_to_one and all(split == TRAIN for _, split in rows.values())


def _layout(listing: Listing, chosen: list[str]) -> Layout:
    """A folder's order is nobody's choice, so its predict split is in natural order, as it is with class folders."""
    layout = layout_of(listing, chosen or None)
    predict = unlabelled(layout.predict.paths, layout.classes) if layout.predict else None
    return Layout(layout.classes, layout.train, layout.val, layout.test, predict, layout.account)


def _all_files(top: Folder) -> list[str]:
    if not (paths := list(top.full_paths())):
        raise FileNotFoundError(f"No images: {top.describe()}. {EXPECTED}")
    return paths


def _files_by_split(top: Folder, account: Account) -> tuple[list[str], NDArray[np.int64]]:
    inner = top
    while not (folders := split_folders(inner, (), account, flat=True)) and not inner.images:
        if len(filled := [folder for folder in inner.folders if folder.has_images()]) != 1:
            break
        inner = filled[0]
    if not folders and (held_out := held_out_folders(inner, (), flat=True)):
        folders = {"train": inner.without(held_out.values()), **held_out}
    if folders:
        account.notes += [f"{split}: the folder {folder.path}" for split, folder in folders.items()]
        parts = [
            _all_files(folder) if split == "train" else list(folder.full_paths()) for split, folder in folders.items()
        ]
        splits = np.repeat(list(map(SPLITS.index, folders)), list(map(len, parts)))
        return [path for part in parts for path in part], splits
    paths = _all_files(top)
    if found := splits_in_paths(paths, top.path, (), "Move them into one, or pass a list to from_files."):
        account.notes.append(found[1])
    return paths, found[0] if found else np.full(len(paths), TRAIN)
