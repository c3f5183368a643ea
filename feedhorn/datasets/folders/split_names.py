"""Words that name a split, in a folder's name, a table's cell or a path."""

import os
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.columns import Column
from feedhorn.datasets.folders.stray_masks import names_masks
from feedhorn.datasets.image_files import SPLITS
from feedhorn.datasets.walk import split_of
from feedhorn.text import printable, some

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_HINT = re.compile("train|val|test|dev|pred", re.IGNORECASE)
_TRAIN_AND_VAL = re.compile(r"^train[ _+-]?val$", re.IGNORECASE)
_MORE_WORDS = {"dev": "val", "pred": "predict", "predict": "predict", "prediction": "predict", "predictions": "predict"}
_FILLERS = {"set", "data", "images"}


class SplitName(NamedTuple):
    split: str
    rest: tuple[str, ...]  # the name's other words


def split_name(name: str) -> SplitName | None:
    """Read a name that has a word for one split among its words, as `scene_train` and `PublicTest` have."""
    if not _HINT.search(name):
        return None
    words = [word.lower() for word in _WORD.findall(_TRAIN_AND_VAL.sub("train", name))]
    found = {word: split for word in words if (split := split_of(word) or _MORE_WORDS.get(word))}
    # `train_seg` holds the masks of `train`, but `seg_train` holds photos.
    if len(splits := set(found.values())) != 1 or names_masks(name.lower().removeprefix("seg_")):
        return None
    return SplitName(splits.pop(), tuple(word for word in words if word not in found and word not in _FILLERS))


def name_splits(names: Collection[str]) -> dict[str, str]:
    """The split of each name that surely gives one: `bullet_train` does only beside the likes of `bullet_test`."""
    read = {name: found for name in names if (found := split_name(name))}
    splits_by_rest: dict[tuple[str, ...], set[str]] = {}
    for split, rest in read.values():
        splits_by_rest.setdefault(rest, set()).add(split)
    return {name: split for name, (split, rest) in read.items() if split_of(name) or len(splits_by_rest[rest]) > 1}


def splits_in_paths(
    paths: Sequence[str], root: str, labels: Collection[str], remedy: str
) -> tuple[NDArray[np.int64], str] | None:
    """Each path's split, as an index into `SPLITS`, and a note on it, if folders below `root` give them."""
    folders = Column.of([path.rpartition(os.sep)[0] for path in paths])
    if not any(map(split_name, {name for folder in folders.values for name in folder.split(os.sep)})):
        return None
    parts = [(folder + os.sep).removeprefix(os.path.join(root, "")).split(os.sep)[:-1] for folder in folders.values]
    for depth in range(max(map(len, parts))):
        level = [names[depth] if depth < len(names) else "" for names in parts]
        names = set(level)
        read = {name: found.split for name in names if (found := split_name(name))}
        named = read if len(read) == len(names) else name_splits(names)
        if "train" not in named.values() or len(set(named.values())) < 2 or all(name in labels for name in named):
            continue
        if others := sorted(names - named.keys()):
            raise ValueError(
                printable(
                    f"Some of the images are in the split folders {some(sorted(named), 6)}, and others are not: see "
                    f"{folders.values[level.index(others[0])]}. {remedy}"
                )
            )
        splits = np.array([SPLITS.index(named[name]) for name in level])[folders.codes]
        return splits, f"splits: the folders {some(sorted(named), 6)}"
    return None
