"""A listing's labels, checked, as the targets of its task."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.account import Account, NoLabelsError
from feedhorn.datasets.class_labels import MISSING, as_number, index_classes, is_minus_one, tidy
from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.listing import PREDICT, TEST, TRAIN, Listing
from feedhorn.datasets.tables.table_values import Values
from feedhorn.datasets.tasks import check_values, no_labels, one_hot_classes
from feedhorn.text import printable


class Found(NamedTuple):
    classes: list[str]
    targets: np.ndarray  # -1 for a class that was not chosen
    splits: NDArray[np.int64]  # with the unlabelled files moved to predict
    meanings: np.ndarray  # equal for two rows that have the same label


def find_targets(listing: Listing, chosen: list[str], account: Account) -> Found:
    if isinstance(listing.labels, Values):
        return _from_values(listing, listing.labels, chosen)
    labels, splits = _class_labels(listing, chosen, account)
    _need_training(splits)
    names, index = index_classes(labels.among(splits != PREDICT), chosen)
    _check_classes(listing, labels, splits, index, chosen)
    targets = np.array([index.get(label, -1) for label in labels.values])[labels.codes]
    targets[splits == PREDICT] = -1
    return Found(names, targets, splits, labels.codes)


def _from_values(listing: Listing, values: Values, chosen: list[str]) -> Found:
    array, splits = values.array, listing.splits.copy()
    table = array.reshape(len(array), -1)
    # A test set whose labels are all blank is one to predict on.
    blank = np.isnan(table).all(1) | (values.task != "regression" and not table[splits == TEST].any())
    splits[blank & (splits == TEST)] = PREDICT
    _need_training(splits)
    if not values.names:
        raise NoLabelsError(f"No row of {listing.source or 'the labels'} has a class.")
    check_values(array, values.task, listing.where, values.names, splits != PREDICT)
    names, wanted = chosen or values.names, list(map(tidy, chosen)) or values.names
    unnamed = "".join(values.names).isdecimal() or array.ndim == 1
    if unnamed and set(wanted).isdisjoint(values.names) and len(wanted) == len(values.names):
        wanted = values.names  # `classes` gives them names
    if absent := [name for name in wanted if name not in values.names]:
        raise ValueError(f"classes names {absent}, which the labels lack. They are {values.names[:20]}.")
    if values.task == "multiclass":
        index = np.array([wanted.index(name) if name in wanted else -1 for name in values.names])
        targets = index[one_hot_classes(array, listing.where, splits != PREDICT)]
    else:
        targets = array.copy() if wanted == values.names else array[:, list(map(values.names.index, wanted))]
    targets[splits == PREDICT] = no_labels(values.task, ())
    return Found(names, targets, splits, table)


def _need_training(splits: NDArray[np.int64]) -> None:
    if not (splits == TRAIN).any():
        raise ValueError(
            "Every label is -1, or in another split, which leaves nothing to train on. "
            "To predict alone, use ImageFolderDataModule.for_prediction."
        )


def _class_labels(listing: Listing, chosen: list[str], account: Account) -> tuple[Column, NDArray[np.int64]]:
    """The labels, as tidy names or as indices, and the splits with the unlabelled files moved to predict."""
    named = set(map(tidy, chosen))
    by_name = any(map(is_minus_one, named))  # then integers are no indices
    labels, splits = listing.classes.map(lambda label: _plain(label, by_name)), listing.splits.copy()
    missing = labels.where(lambda label: label in MISSING and label not in named)
    splits[missing & (splits == TEST)] = PREDICT
    if (row := first(missing & (splits != PREDICT))) is not None:
        raise ValueError(
            f"{listing.where(row)}: the label is {'missing' if labels[row] else 'empty'}, got "
            f"{listing.classes[row]!r} for {printable(listing.paths[row])}. "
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
