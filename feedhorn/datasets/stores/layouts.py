"""From the names and labels that a store holds, split by split, to datasets that share one class map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

import numpy as np

from feedhorn.datasets.class_labels import index_classes, tidy
from feedhorn.datasets.image_files import ImageFiles, Layout, class_names
from feedhorn.datasets.paths import PathList, composed
from feedhorn.datasets.stores.protocol import ByteStore
from feedhorn.datasets.walk import split_of
from feedhorn.text import printable

T = TypeVar("T")
Label = int | str | None
# Takes the user's `classes`.
Finder = Callable[[Sequence[str] | None], Layout]

_UNLABELLED = (None, -1, "")
_MOST_CLASSES = 1_000_000


@dataclass
class Rows:
    """One split's images. A label is a class's name, or its index in `classes` if the data records those."""

    store: ByteStore
    root: str
    names: list[str]
    labels: Sequence[Label]
    classes: list[str] | None = None

    def files(self, keep: np.ndarray, labels: np.ndarray, classes: list[str]) -> ImageFiles:
        paths = PathList(self.root, [("", list(compress(self.names, keep)))])
        files = ImageFiles(paths, labels[keep], classes)
        files.store = self.store
        return files

    def name(self, label: Label) -> str:
        """The first image that has this label, for an error message."""
        return printable(f"{self.root}/{self.names[self.labels.index(label)]}")


def by_split(parts: Mapping[str, T]) -> dict[str, T]:
    """Rename splits such as "validation" to ours."""
    found: dict[str, T] = {}
    for name, part in parts.items():
        split = "predict" if name == "predict" else split_of(str(name))
        if split is None:
            raise ValueError(
                f"It is not clear what the split {name!r} is for. Pass a dict of those that you want, with keys from "
                f"'train', 'val', 'test' and 'predict', such as {{'train': data['train'], 'val': data[{name!r}]}}."
            )
        if found.setdefault(split, part) is not part:
            raise ValueError(f"Two of the splits {list(parts)} are both for {split!r}. Keep one.")
    if "train" not in found:
        raise ValueError(f"None of the splits {list(parts)} is 'train'. Pass a dict such as {{'train': ...}}.")
    return found


def make_layout(splits: Mapping[str, Rows], classes: Sequence[str] | None) -> Layout:
    """Test images without a label are for predicting. `classes` sets the classes' order or a subset, or names them."""
    for split, rows in splits.items():
        if not rows.names:
            raise ValueError(f"The {split} split, {printable(rows.root)}, has no images.")
        if split in ("train", "val") and (bare := set(rows.labels).intersection(_UNLABELLED)):
            raise ValueError(
                f"{rows.name(bare.pop())} has no label, but is in the {split} split. "
                "Leave such images out, or pass the label_column that has their labels."
            )
    chosen = [] if classes is None else class_names(classes)
    labelled = {split: rows for split, rows in splits.items() if split != "predict"}
    names, indices = _class_map(labelled, chosen)
    found: dict[str, ImageFiles] = {}
    for split, rows in labelled.items():
        index = indices[split] | dict.fromkeys(_UNLABELLED, -1)
        labels = np.array([index.get(label, -2) for label in rows.labels])
        if not chosen and (labels == -2).any():
            label = rows.labels[int(labels.argmin())]
            raise ValueError(
                f"{rows.name(label)} has the label {_meaning(rows, label)!r}, which training lacks. "
                "Correct it, or choose the classes with classes=[...]."
            )
        if (labels >= 0).any():
            found[split] = rows.files(labels >= 0, labels, names)
        elif split != "test":
            raise ValueError(f"The {split} split has no images of the classes {chosen}.")
        if (labels == -1).any():
            found["predict"] = rows.files(labels == -1, labels, names)
    if "predict" in splits:
        count = len(splits["predict"].names)
        found["predict"] = splits["predict"].files(np.ones(count, bool), np.full(count, -1), names)
    return Layout(names, found["train"], found.get("val"), found.get("test"), found.get("predict"))


def whole_dataset(rows: Rows) -> ImageFiles:
    """Every row in its place, with the label -1 where it has none."""
    names, indices = _class_map({"train": rows}, [])
    labels = np.array([indices["train"].get(label, -1) for label in rows.labels], np.int64)
    return rows.files(np.ones(len(labels), bool), labels, names)


def _meaning(rows: Rows, label: Label) -> Label:
    if isinstance(label, str):
        return tidy(label)
    if rows.classes is None or label is None:
        return label
    if not 0 <= label < len(rows.classes):
        raise ValueError(f"{rows.name(label)} has the label {label}, but there are {len(rows.classes)} classes.")
    return composed(rows.classes[label])


def _class_map(splits: Mapping[str, Rows], chosen: list[str]) -> tuple[list[str], dict[str, dict[Label, int]]]:
    """Return the classes, and for each split the index of each of its labels that is among them."""
    meanings = {
        split: {label: _meaning(rows, label) for label in set(rows.labels).difference(_UNLABELLED)}
        for split, rows in splits.items()
    }
    everywhere = {meaning for found in meanings.values() for meaning in found.values()}
    if len(set(map(type, everywhere))) > 1:
        examples = list({type(meaning): meaning for meaning in everywhere}.values())
        raise ValueError(f"Labels must be all names or all integers, in every split; got {examples}.")
    recorded = splits["train"].classes
    if recorded is not None:
        known = list(map(composed, recorded))
        if absent := [name for name in chosen if name not in known]:
            raise ValueError(f"classes names {absent}, which the data lacks. Its classes are {known[:20]}.")
        if not chosen and all(rows.classes == recorded for split, rows in splits.items() if meanings[split]):
            # By index, since two classes may share a name, as ImageNet's cranes do.
            return known, {split: {label: label for label in range(len(known))} for split in splits}
        names = chosen or known
        index = {name: label for label, name in enumerate(names)}
    elif not everywhere:
        names, index = [], {}
    elif all(isinstance(meaning, int) for meaning in everywhere):
        if (largest := max(map(int, filter(None, everywhere)), default=0)) > max(_MOST_CLASSES, len(everywhere)):
            raise ValueError(f"The label {largest} is too large to be a class's index. Number the classes from 0.")
        names, index = index_classes(everywhere, chosen)
    else:
        names, index = index_classes(set(meanings["train"].values()), chosen)
    return names, {
        split: {label: index[meaning] for label, meaning in found.items() if meaning in index}
        for split, found in meanings.items()
    }
