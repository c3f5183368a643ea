"""Datasets from a list of files and a list of labels. Tables and `label_from` end here too."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.account import Account
from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.image_files import SPLITS, ImageFiles, Layout, class_names
from feedhorn.datasets.listed_targets import Found, find_targets
from feedhorn.datasets.listing import PREDICT, TRAIN, Listing
from feedhorn.datasets.paths import PathList, in_path_order
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.tables.table_rows import Rows
from feedhorn.datasets.tables.table_values import Values, several_classes
from feedhorn.datasets.tasks import Task, as_array, as_extras, as_targets, check_task, no_labels, text_array
from feedhorn.text import printable

_LEFT_OUT = -1


def list_files(paths: Iterable[StrPath], labels: Iterable[Any], classes: Sequence[str] | None = None) -> Layout:
    """Make a layout from files and their labels.

    Labels are all names or all class indices; -1 sends a file to predict. With names, `classes` sets their order or a
    subset; with indices, it names them. Training is ordered by path, and has a repeated file once. Predict keeps the
    order given.
    """
    return layout_of(listing_of(paths, labels), classes)


def listing_of(
    paths: Iterable[StrPath], labels: Any, task: Task | None = None, extra_columns: Mapping[str, Any] | None = None
) -> Listing:
    check_task(task)
    listing = unlabelled_listing(paths, extra_columns)
    labels = labels if hasattr(labels, "shape") else list(labels)
    if len(labels) != len(listing.paths):
        raise ValueError(f"There must be one label for each file: got {len(listing.paths)} and {len(labels)} labels.")
    listing.splits[:], listing.labels = TRAIN, _labels(labels, task, listing)
    return listing


def unlabelled_listing(paths: Iterable[StrPath], extra_columns: Mapping[str, Any] | None = None) -> Listing:
    if isinstance(paths, str | os.PathLike):
        raise TypeError(f"paths must be a list of files, got the single path {printable(paths)}.")
    given = [os.fspath(path) for path in paths]
    files = [os.path.abspath(os.path.expanduser(path)) for path in given]
    if not files:
        raise ValueError("There must be files, and the list is empty.")
    for path, file in zip(given, files, strict=True):
        if not (os.path.isfile(file) or os.path.islink(file)):
            raise FileNotFoundError(f"There is no file {printable(absolute(path))}. Correct the path, or leave it out.")
    names = paths.copy() if hasattr(paths, "iloc") else text_array(given)  # type: ignore[attr-defined]
    none, splits = Column([None], np.zeros(len(files), np.int64)), np.full(len(files), PREDICT)
    listing = Listing(files, none, splits, rows=Rows("path", names))
    listing.extras = as_extras(extra_columns, len(files), listing.where)
    return listing


def _labels(labels: Any, task: Task | None, listing: Listing) -> Column | Values:
    cells = list(labels) if len(getattr(labels, "shape", "1")) == 1 else []
    if task == "multilabel" and any(isinstance(cell, list | tuple | set) and str in map(type, cell) for cell in cells):
        return several_classes(Column.of([repr(sorted(map(str, cell))) for cell in cells]), None, listing.where)
    if task in (None, "multiclass") and cells and not np.shape(cells[0])[:1] > (1,):
        return Column.of([label.item() if hasattr(label, "item") else label for label in cells])
    task, array = task or "multiclass", as_array(labels)
    if task == "multiclass":
        return Column.of(as_targets(array, len(array), task, listing.where).tolist())
    array = as_targets(array, len(array), task, listing.where)
    names = getattr(labels, "columns", range(array.shape[1]) if array.ndim > 1 else ["target"])
    return Values(array.copy(), list(map(str, names)), task)


def layout_of(listing: Listing, classes: Sequence[str] | None = None, predict: Listing | None = None) -> Layout:
    """`predict` takes the place of the listing's own unlabelled files."""
    chosen = [] if classes is None else class_names(classes)
    account = Account(list(listing.account.notes), list(listing.account.left_out))
    listing = listing.packed()
    found = find_targets(listing, chosen, account)
    splits = found.splits
    _drop_repeats(listing, found)
    if listing.task == "multiclass":
        unwanted = (found.targets == -1) & (splits != PREDICT) & (splits != _LEFT_OUT)
        if (row := first(unwanted)) is not None:
            account.leave_out(listing.paths[row], int(unwanted.sum()), "whose labels are not in classes", asked=True)
            splits[unwanted] = _LEFT_OUT
    train, val, test, unlabelled = (
        _files(listing, np.flatnonzero(splits == split), found.targets, found.classes, listing.task, split == TRAIN)
        for split in range(4)
    )
    assert train is not None
    if predict is not None:
        if unlabelled:
            account.leave_out(unlabelled.paths[0], len(unlabelled), "that have no label, and are not in predict")
        unlabelled = predict_files(predict, found.classes, listing.task, found.targets.shape[1:])
    layout = Layout(found.classes, train, val, test, unlabelled, account).stored_in(listing.store)
    if predict is not None and unlabelled is not None:
        unlabelled.store = predict.store
        for name, column in listing.extras.items():  # the ages to predict from may all be whole by chance
            if column.dtype.kind == "f" and unlabelled.extra_columns[name].dtype.kind == "i":
                unlabelled.extra_columns[name] = unlabelled.extra_columns[name].astype(column.dtype)
    return layout


def predict_files(listing: Listing, classes: list[str], task: Task, shape: tuple[int, ...]) -> ImageFiles | None:
    """All of a listing's files, with labels of the task's `shape` that stand for none."""
    rows = np.arange(len(listing.paths))
    return _files(listing.packed(), rows, no_labels(task, (len(rows), *shape)), classes, task)


def _drop_repeats(listing: Listing, found: Found) -> None:
    """A labelled file counts once. One to predict on stays, so that there is a result for each row."""
    assert isinstance(listing.paths, PathList)
    if len(set(names := listing.paths.names())) == len(names):
        return
    seen, splits = dict[str, int](), found.splits
    facts = {"extra values": list(listing.extras.values())}
    if listing.rows is not None:
        facts |= {name: [column] for name, column in vars(listing.rows).items() if name in ("folds", "groups")}
    for row, path in enumerate(names):
        if (before := seen.setdefault(path, row)) == row or splits[row] == splits[before] == PREDICT:
            continue
        if (found.meanings[row] != found.meanings[before]).any():
            raise two_labels(listing, before, row)
        if splits[row] != splits[before]:
            raise _clash(listing, before, row, "splits", SPLITS[splits[before]], SPLITS[splits[row]])
        for what, columns in facts.items():
            if any(column is not None and np.any(column[row] != column[before]) for column in columns):
                raise ValueError(f"{listing.where(row)} repeats {listing.where(before)} with other {what}. Keep one.")
        splits[row] = _LEFT_OUT


def two_labels(listing: Listing, before: int, row: int) -> ValueError:
    return _clash(listing, before, row, "labels", listing.label(before), listing.label(row))


def _clash(listing: Listing, before: int, row: int, what: str, earlier: object, later: object) -> ValueError:
    if listing.row_names is None:
        return ValueError(f"{printable(listing.paths[row])} has two {what}, {earlier!r} and {later!r}. Keep one.")
    place = printable(listing.row_names[before])
    return ValueError(
        f"{listing.where(row)}: {listing.name(row)!r} is {later!r} here and {earlier!r} in row {place}. Keep one."
    )


def _files(
    listing: Listing,
    rows: NDArray[np.int64],
    targets: np.ndarray,
    classes: list[str],
    task: Task,
    by_path: bool = False,
) -> ImageFiles | None:
    if not len(rows):
        return None
    assert isinstance(listing.paths, PathList)
    paths = list(map(listing.paths.names().__getitem__, rows.tolist()))
    if by_path:  # so that the order given does not move a seed's split
        order = in_path_order(paths)
        rows, paths = rows[order], list(map(paths.__getitem__, order))
    files = ImageFiles(listing.paths.among(paths), np.full(len(paths), -1), classes)
    files.task, files.item_labels = task, targets[rows]
    files.extra_columns = {name: column[rows] for name, column in listing.extras.items()}
    files.positions, files.rows = rows, listing.rows
    return files
