"""YOLO's text files, one for each image, and the YAML file that describes them."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

import yaml

from feedhorn.datasets.account import log
from feedhorn.datasets.annotations.box_table import BoxTable
from feedhorn.datasets.annotations.errors import fault, parsing, read_lines, read_text
from feedhorn.datasets.annotations.pairing import IMAGE_FOLDERS, files_in, paired_folders, split_name
from feedhorn.datasets.paths import composed
from feedhorn.datasets.walk import Folder
from feedhorn.text import printable

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Rounding and careless tools overshoot a little. Anything further is in pixels or in per cent.
_REACH = 1.5
_ROW = re.compile(r"\s*[\d.]+[ \t]+[-\d.]")


class Yolo(NamedTuple):
    splits: dict[str, dict[str, str | None]]  # Each split's images, each with its label file if it has one.
    names: dict[int, str] | None
    folders: list[str]  # The image folders that are used whole, and not through a list.
    keypoints: int = 0  # How many numbers follow each box in a pose dataset.

    def orphans(self) -> list[str]:
        """The label files with no image. Under another name, that image would pass for one with no object."""
        # Some file systems find a name in any case of letters.
        used = {composed(label).lower() for pairs in self.splits.values() for label in pairs.values() if label}
        homes = {home for folder in self.folders for home in _label_homes(folder) if os.path.isdir(home)}
        found = {path for home in homes for path in files_in(Folder(home), ".txt")}
        return sorted(path for path in found if composed(path).lower() not in used and _holds_rows(path))


def _holds_rows(path: str) -> bool:
    with open(path, encoding="utf-8-sig", errors="ignore") as file:
        return bool(_ROW.match(file.read(64).replace("\0", "")))


def find_yolo(top: Folder) -> Yolo | None:
    paths = [os.path.join(top.path, name) for name in top.others if name.lower().endswith((".yaml", ".yml"))]
    described = {path: config for path in paths if isinstance(config := _yaml(path), dict) and "names" in config}
    if len(described) > 1:
        raise fault(top.path, f"{' and '.join(described)} each describe a dataset. Pass one of them as data_dir.")
    if described:
        return describe_yolo(*described)
    found = _in_folders(top)
    homes = [top.path, *{os.path.dirname(label) for label in found.splits.get("train", {}).values() if label}]
    lists = [path for home in homes for name in _NAME_LISTS if os.path.isfile(path := os.path.join(home, name))]
    return found._replace(names=_listed_names(lists[0]) if lists else None) if len(homes) > 1 else None


def _listed_names(path: str) -> dict[int, str]:
    names = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if not all(names):
        raise fault(
            path, f"line {names.index('') + 1} is blank, and may or may not stand for a class. Fill or delete it"
        )
    return dict(enumerate(names))


def _in_folders(top: Folder) -> Yolo:
    folders = paired_folders(top, IMAGE_FOLDERS, ["labels"])
    if not any(labels or any(name.endswith(".txt") for name in one.others) for one, labels in folders.values()):
        return Yolo({}, None, [])
    used = {split: one for split, (one, labels) in folders.items() if labels or one.images}
    splits = {split: _labelled(list(files_in(one))) for split, one in used.items()}
    return Yolo(splits, None, [one.path for one in used.values()])


def _yaml(path: str) -> Any:
    try:
        # Every scalar stays text, so that a class called "no" or "007" keeps its name.
        return yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise fault(path, f"this is not YAML ({' '.join(str(error).split())}). Repair it.") from error


def describe_yolo(path: str) -> Yolo:
    """The dataset of one YAML file."""
    config, home = _yaml(path), os.path.dirname(path)
    with parsing(path, "a YOLO dataset's description"):
        names = config["names"]
        if isinstance(names, str):
            raise TypeError("names must be a list or a dict")
        names = {int(key): name for key, name in names.items()} if isinstance(names, dict) else dict(enumerate(names))
        splits: dict[str, dict[str, str | None]] = {}
        folders: list[str] = []
        for key, entries in config.items():
            if (split := split_name(key)) and entries not in ("", "null", "~"):
                places = [entries] if isinstance(entries, str) else entries
                found = [_resolve(home, config.get("path", ""), entry) for entry in places]
                if all(found):
                    splits[split] = _labelled([image for place in found for image in _images(place, home)])
                    folders += filter(os.path.isdir, found)
                    _refuse_original(path, [*found, *list(splits[split])[:: 1 + len(splits[split]) // 16]])
                elif split == "test":  # Roboflow names a test folder even where it exports none.
                    log.warning("%s names the test split %s, which is not there.", printable(path), printable(entries))
                else:
                    raise fault(path, f"{key} is {entries!r}, which is not there. Correct it, or `path`.")
        points, columns = map(int, config.get("kpt_shape") or (0, 0))
        dataset = Yolo(splits, None, folders) if splits else _in_folders(Folder(home))
        return dataset._replace(names={key: composed(names[key]) for key in sorted(names)}, keypoints=points * columns)


def _resolve(home: str, root: str, entry: str) -> str:
    """A place from `path` or from the YAML file. Roboflow's start with a `../` that leads nowhere."""
    entry = entry.replace("\\", "/")
    places = os.path.join(home, root, entry), os.path.join(home, entry.removeprefix("../")), os.path.join(home, entry)
    return next((os.path.normpath(place) for place in places[0 if root else 1 :] if os.path.exists(place)), "")


def _refuse_original(path: str, places: list[str]) -> None:
    """Raise if a YAML file leads out of its folder to what that folder has too, as one in a copied dataset does."""
    home = os.path.dirname(path)
    for place in (PurePath(place) for place in places if os.path.exists(place)):
        for start in () if place.is_relative_to(home) else range(1, len(place.parts) - 1):
            twin = os.path.join(home, *place.parts[start:])
            if os.path.exists(twin) and not os.path.samefile(twin, place):
                raise fault(
                    path,
                    f"it leads to {place}, but {twin} is beside it, so this folder may be a copy. To read this folder, "
                    "write `path: .` and make the splits' paths relative. To read the other, move the YAML file there.",
                )


def _images(place: str, home: str) -> list[str]:
    if os.path.isdir(place):
        return list(files_in(Folder(place)))
    folder = os.path.dirname(place)
    return [_resolve(home, folder, line) or os.path.normpath(os.path.join(folder, line)) for line in read_lines(place)]


def _label_homes(folder: str) -> list[str]:
    """A label file is where the last `images` of the path becomes `labels`, or else beside the image."""
    parts = PurePath(folder).parts
    last = [place for place, part in enumerate(parts) if part.lower() in IMAGE_FOLDERS][-1:]
    return [*(os.path.join(*parts[:at], "labels", *parts[at + 1 :]) for at in last), folder]


def _labelled(images: list[str]) -> dict[str, str | None]:
    homes = {folder: _label_homes(folder) for folder in set(map(os.path.dirname, images))}
    found = {}
    for image in images:
        folder, name = os.path.split(image)
        places = (os.path.join(home, os.path.splitext(name)[0] + ".txt") for home in homes[folder])
        found[image] = next(filter(os.path.lexists, places), None)
    return found


def read_yolo(pairs: dict[str, str | None], names: dict[int, str] | None, keypoints: int) -> BoxTable:
    """Corners are fractions of the image's sides. Without `names`, a label is the number in the file."""
    places = None if names is None else {number: place for place, number in enumerate(names)}
    boxes = [[] if path is None else _rows(path, places, keypoints) for path in pairs.values()]
    sources = [path or image for image, path in pairs.items()]
    table = BoxTable.of(list(pairs), sources, [(0, 0)] * len(pairs), boxes, list((names or {}).values()))
    return replace(table, category_ids=list(names or ()))


def _rows(path: str, places: dict[int, int] | None, keypoints: int) -> list[Sequence[float]]:
    rows: list[Sequence[float]] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        with parsing(f"{path}, line {number}", "a row of `class x y width height`, or a class and a polygon"):
            label, *values = map(float, line.split())
            values = values[:4] if len(values) == 4 + keypoints else values
            if not all(1 - _REACH <= value <= _REACH for value in values):
                raise ValueError("its numbers must be fractions of the image's sides, from 0 to 1")
            if len(values) == 4:
                x, y, width, height = values
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            elif len(values) >= 6 and len(values) % 2 == 0:
                corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
            else:
                raise ValueError(f"it has {len(values) + 1} numbers")
            if not (label.is_integer() and 0 <= label < 1 << 16):
                raise ValueError(f"{label:g} is no class's number")
        if places is not None and label not in places:
            raise fault(path, f"line {number} has the class {label:g}, but only {len(places)} are named, from 0.")
        rows.append((*corners, label if places is None else places[int(label)], 0))
    return rows
