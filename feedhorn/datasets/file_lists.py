"""Datasets from a list of files and a list of labels."""

import os
import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from feedhorn.datasets.image_files import ImageFiles, Layout, class_names, unlabelled
from feedhorn.datasets.paths import PathList, composed, path_order
from feedhorn.datasets.storage import StrPath

_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def list_files(paths: Iterable[StrPath], labels: Iterable[Any], classes: Sequence[str] | None = None) -> Layout:
    """Make a layout from files and their labels, in an order that does not depend on the order given.

    Labels are all names or all class indices; the index -1 sends a file to predict. With names, `classes` sets their
    order or a subset; with indices, it names them. A file that is listed twice counts once.
    """
    if isinstance(paths, str | os.PathLike):
        raise TypeError(f"paths must be a list of files, got the single path {paths}.")
    files = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    values = [label.item() if hasattr(label, "item") else label for label in labels]
    if len(files) != len(values) or not files:
        raise ValueError(f"There must be files, and one label for each: got {len(files)} and {len(values)} labels.")
    kind = str if isinstance(values[0], str) else Integral
    label_of: dict[str, Any] = {}
    for file, value in zip(files, values, strict=True):
        if not isinstance(value, kind) or value == "":
            raise ValueError(f"Labels must be all names or all integers, got {value!r} for {file}.")
        if not (os.path.isfile(file) or os.path.islink(file)):
            raise FileNotFoundError(f"There is no file {file}. Correct the path, or leave it out.")
        label = composed(value) if isinstance(value, str) else int(value)
        if label_of.setdefault(file, label) != label:
            raise ValueError(f"{file} has two labels, {label_of[file]!r} and {label!r}. Keep one.")
    chosen = [] if classes is None else class_names(classes)
    found = set(label_of.values())
    names, index = _by_name(found, chosen) if kind is str else _by_index(found, chosen)
    train = labelled({file: index[label] for file, label in label_of.items() if label in index}, names)
    if train is None:
        raise ValueError("Every label is -1, which leaves nothing to train on.")
    return Layout(names, train, predict=unlabelled((file for file, label in label_of.items() if label == -1), names))


def labelled(label_of: dict[str, int], classes: Sequence[str]) -> ImageFiles | None:
    """Return a split for these absolute paths, ordered by path, or None if there are none."""
    ordered = sorted(label_of, key=path_order)
    return ImageFiles(PathList.of(ordered), [label_of[path] for path in ordered], classes) if ordered else None


def _by_index(found: set[int], chosen: list[str]) -> tuple[list[str], dict[Any, int]]:
    names = chosen or [str(label) for label in range(max(found) + 1)]
    if outside := sorted(label for label in found if not -1 <= label < len(names)):
        raise ValueError(f"Labels must be -1 or index the {len(names)} classes, got {outside[:5]}.")
    return names, {label: label for label in found if label >= 0}


def _by_name(found: set[str], chosen: list[str]) -> tuple[list[str], dict[Any, int]]:
    if chosen and found.isdisjoint(chosen) and all(name.isdecimal() for name in found):  # a table of indices
        return _by_index({int(name) for name in found}, chosen)[0], {name: int(name) for name in found}
    if absent := [name for name in chosen if name not in found]:
        raise ValueError(f"No file has the labels {absent}, which classes names. The labels are {sorted(found)[:20]}.")
    names = chosen or _sorted_names(found)
    return names, {name: label for label, name in enumerate(names)}


def _sorted_names(found: set[str]) -> list[str]:
    """Sort numbers by value, so that "10" keeps the index 10, and refuse what looks like one label typed two ways."""
    numeric = all(_NUMBER.fullmatch(name) for name in found)
    seen: dict[Any, str] = {}
    for name in sorted(found):
        if (first := seen.setdefault(float(name) if numeric else name.casefold(), name)) != name:
            raise ValueError(
                f"The labels {first!r} and {name!r} look like one class. Spell them alike, or list both in classes."
            )
    return sorted(found, key=float) if numeric else sorted(found)
