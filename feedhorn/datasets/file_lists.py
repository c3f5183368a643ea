"""Datasets from a list of files and a list of labels. Tables and `label_from` end here too."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.account import Account, NoLabelsError
from feedhorn.datasets.class_labels import MISSING, as_number, index_classes, is_minus_one, tidy
from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.image_files import SPLITS, ImageFiles, Layout, class_names
from feedhorn.datasets.paths import PathList, path_order
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.stores.protocol import ByteStore
from feedhorn.text import printable

TRAIN, VAL, TEST, PREDICT = range(4)
_LEFT_OUT = -1


@dataclass
class Listing:
    """Files that exist, in the order given, with what is known of each."""

    paths: Sequence[str]
    labels: Column
    splits: NDArray[np.int64]  # indices into SPLITS
    account: Account = field(default_factory=Account)
    source: str = ""  # the table
    row_names: np.ndarray | None = None  # its line numbers, or its index
    store: ByteStore | None = None
    names: Sequence[Any] | None = None  # the paths as the user gave them

    def packed(self) -> "Listing":
        """The same in flat arrays, for keeping."""
        return replace(self, paths=PathList.of(self.paths), names=None)

    def name(self, row: int) -> Any:
        return (self.paths if self.names is None else self.names)[row]

    def where(self, row: int) -> str:
        """A row, for an error message."""
        return printable(self.paths[row] if self.row_names is None else f"{self.source}, row {self.row_names[row]}")


def list_files(paths: Iterable[StrPath], labels: Iterable[Any], classes: Sequence[str] | None = None) -> Layout:
    """Make a layout from files and their labels.

    Labels are all names or all class indices; -1 sends a file to predict. With names, `classes` sets their order or a
    subset; with indices, it names them. Training is ordered by path, and has a repeated file once. Predict keeps the
    order given.
    """
    return layout_of(listing_of(paths, labels), classes)


def listing_of(paths: Iterable[StrPath], labels: Iterable[Any]) -> Listing:
    files = existing_files(paths)
    values = [label.item() if hasattr(label, "item") else label for label in labels]
    if len(files) != len(values) or not files:
        raise ValueError(f"There must be files, and one label for each: got {len(files)} and {len(values)} labels.")
    return Listing(files, Column.of(values), np.full(len(files), TRAIN))


def existing_files(paths: Iterable[StrPath]) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        raise TypeError(f"paths must be a list of files, got the single path {printable(paths)}.")
    files = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    for file in files:
        if not (os.path.isfile(file) or os.path.islink(file)):
            raise FileNotFoundError(f"There is no file {printable(file)}. Correct the path, or leave it out.")
    return files


def layout_of(listing: Listing, classes: Sequence[str] | None = None) -> Layout:
    chosen = [] if classes is None else class_names(classes)
    account = Account(list(listing.account.notes), list(listing.account.left_out))
    listing = replace(listing, paths=list(listing.paths))
    labels, splits = _class_labels(listing, chosen, account)
    if not (splits == TRAIN).any():
        raise ValueError(
            "Every label is -1, or in another split, which leaves nothing to train on. "
            "To predict alone, use ImageFolderDataModule.for_prediction."
        )
    names, index = index_classes(labels.among(splits != PREDICT), chosen)
    _check_classes(listing, labels, splits, index, chosen)
    targets = np.array([index.get(label, -1) for label in labels.values])[labels.codes]
    targets[splits == PREDICT] = -1
    _drop_repeats(listing, labels, splits)
    unwanted = (targets == -1) & (splits != PREDICT) & (splits != _LEFT_OUT)
    if (row := first(unwanted)) is not None:
        account.leave_out(listing.paths[row], int(unwanted.sum()), "whose labels are not in classes", asked=True)
        splits[unwanted] = _LEFT_OUT
    train, *others = (_files(listing, np.flatnonzero(splits == at), at, targets, names) for at in range(4))
    assert train is not None
    return Layout(names, train, others[0], others[1], others[2], account).stored_in(listing.store)


def _class_labels(listing: Listing, chosen: list[str], account: Account) -> tuple[Column, NDArray[np.int64]]:
    """The labels, as tidy names or as indices, and the splits with the unlabelled files moved to predict."""
    named = set(map(tidy, chosen))
    by_name = any(map(is_minus_one, named))  # then integers are no indices
    labels, splits = listing.labels.map(lambda label: _plain(label, by_name)), listing.splits.copy()
    missing = labels.where(lambda label: label in MISSING and label not in named)
    splits[missing & (splits == TEST)] = PREDICT
    if (row := first(missing & (splits != PREDICT))) is not None:
        raise ValueError(
            f"{listing.where(row)}: the label is {'missing' if labels[row] else 'empty'}, got "
            f"{listing.labels[row]!r} for {printable(listing.paths[row])}. "
            "Fill it in, or leave the file out, or write -1 to predict on it. A class of that name must be in classes."
        )
    if not by_name and (unlabelled := labels.where(is_minus_one)).any():
        splits[unlabelled] = PREDICT
        account.notes.append(f"predict: the {unlabelled.sum():,} files whose label is -1")
    used = splits != PREDICT
    if (row := first(used & labels.where(lambda label: label not in named and _is_fraction(label)))) is not None:
        raise ValueError(
            f"{listing.where(row)}: the label {labels[row]!r} is a fractional number, and so no class. "
            'Pass task="regression" to predict numbers, or list the classes in classes.'
        )
    if used.any():
        kind = str if isinstance(labels[int(used.argmax())], str) else int
        if (row := first(used & labels.where(lambda label: not isinstance(label, kind)))) is not None:
            raise ValueError(f"Labels must be all names or all integers, got {labels[row]!r} for {listing.where(row)}.")
    return labels, splits


def _plain(label: Any, as_text: bool) -> Any:
    if isinstance(label, str):
        return tidy(label)
    if label is None or (isinstance(label, Real) and math.isnan(label)):
        return ""
    if isinstance(label, Real) and float(label).is_integer():
        return str(int(label)) if as_text else int(label)  # type: ignore[call-overload]
    return label


def _is_fraction(label: Any) -> bool:
    number = as_number(label) if isinstance(label, str) else label
    return isinstance(number, float) and not number.is_integer()


def _check_classes(
    listing: Listing, labels: Column, splits: NDArray[np.int64], index: dict[Any, int], chosen: list[str]
) -> None:
    trained = index.keys() & labels.among(splits == TRAIN)
    minus_one = first((splits == PREDICT) & labels.where(is_minus_one)) is not None
    if not trained:
        raise ValueError(f"No training file has one of the classes {chosen[:20]}, which leaves nothing to train on.")
    if len(trained) == 1 and (not chosen or (minus_one and len(chosen) > 1)):
        only = str(trained.pop())
        meaning = (
            f" The label -1 means no label, and sends a file to predict. If it is a class, pass classes={['-1', only]}."
        )
        raise NoLabelsError(
            f"There is only one class to train on, {only!r}.{meaning if minus_one else ''} "
            f"If one class is what you want, pass classes={[only]}."
        )
    unseen = labels.where(lambda label: isinstance(label, str) and label not in trained)
    if not chosen and (row := first(unseen & (splits != PREDICT))) is not None:
        raise ValueError(
            f"{listing.where(row)} has the class {labels[row]!r}, which training lacks. "
            "Correct the label, or choose the classes with classes=[...]."
        )


def _drop_repeats(listing: Listing, labels: Column, splits: NDArray[np.int64]) -> None:
    """A labelled file counts once. One to predict on stays, so that there is a result for each row."""
    if len(set(listing.paths)) == len(listing.paths):
        return
    seen: dict[str, int] = {}
    for row, path in enumerate(listing.paths):
        if (before := seen.setdefault(path, row)) == row:
            continue
        if labels.codes[row] != labels.codes[before]:
            raise two_labels(listing, before, row)
        if splits[row] != splits[before]:
            raise _clash(listing, before, row, "splits", SPLITS[splits[before]], SPLITS[splits[row]])
        if splits[row] != PREDICT:
            splits[row] = _LEFT_OUT


def two_labels(listing: Listing, before: int, row: int) -> ValueError:
    return _clash(listing, before, row, "labels", listing.labels[before], listing.labels[row])


def _clash(listing: Listing, before: int, row: int, what: str, earlier: object, later: object) -> ValueError:
    if listing.row_names is None:
        return ValueError(f"{listing.where(row)} has two {what}, {earlier!r} and {later!r}. Keep one.")
    place = printable(listing.row_names[before])
    return ValueError(
        f"{listing.where(row)}: {listing.name(row)!r} is {later!r} here and {earlier!r} in row {place}. Keep one."
    )


def _files(
    listing: Listing, rows: NDArray[np.int64], split: int, targets: np.ndarray, classes: list[str]
) -> ImageFiles | None:
    if not len(rows):
        return None
    paths = list(map(listing.paths.__getitem__, rows.tolist()))
    if split == TRAIN:  # so that the order given does not move a seed's split
        order = sorted(range(len(paths)), key=list(map(path_order, paths)).__getitem__)
        rows, paths = rows[order], list(map(paths.__getitem__, order))
    files = ImageFiles(PathList.of(paths), targets[rows], classes)
    files.positions = rows
    return files
