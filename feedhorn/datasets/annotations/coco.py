"""COCO's JSON files."""

import gc
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np

from feedhorn.datasets.annotations.box_table import BoxTable, Ints
from feedhorn.datasets.annotations.errors import fault, parsing
from feedhorn.datasets.annotations.pairing import child, split_name
from feedhorn.datasets.paths import PathList, composed
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.walk import Folder

# Polygons are most of a file, and would take most of the time and the memory of parsing it.
_POLYGONS = re.compile(rb'"segmentation"\s*+:\s*+\[[-+.,\deE\s\[\]]*\]')
_IMAGES_KEY = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")


def find_coco(top: Folder) -> dict[str, tuple[str, str]]:
    """Each split's annotation file and image folder. A lone file that names no split is the training data."""
    homes = [top, *(one for one in top.folders if one.name.lower() == "annotations" or split_name(one.name))]
    files = [(home, name) for home in homes for name in home.others if _is_coco(home, name)]
    found: dict[str, tuple[str, str]] = {}
    for home, name in files:
        path, words = os.path.join(home.path, name), re.split(r"[ ._-]", name)
        inside = home is not top and split_name(home.name)
        word = home.name if inside else next(filter(split_name, words), "")
        split = split_name(word) or ("train" if len(files) == 1 else None)
        if split is None or split in found:
            rival = "names no split" if split is None else f"is for the same split as {found[split][0]}"
            raise fault(path, f"this file {rival}. Keep one for each, such as annotations/instances_train.json.")
        images = home if inside else _images_of(top, word)
        # CVAT names the images' folder in the file's name, as in instances_default.json.
        found[split] = (
            path,
            (images if word else next((one for one in images.folders if one.name in words[1:-1]), images)).path,
        )
    return found


def _is_coco(home: Folder, name: str) -> bool:
    if not name.lower().endswith(".json") or name.startswith(_OTHER_TASKS):
        return False
    if "instances" in name or "coco" in name.lower():
        return True
    with open(os.path.join(home.path, name), "rb") as file:
        return bool(_IMAGES_KEY.search(file.read(1 << 16).replace(b"\0", b"")))


def _images_of(top: Folder, word: str) -> Folder:
    for home in filter(None, (top, child(top, ("images", "jpegimages", "data")))):
        alike = [one for one in home.folders if word and split_name(one.name) == split_name(word)]
        if alike:
            return next((one for one in alike if one.name == word), alike[0])
    return home


def read_coco(path: StrPath, image_dir: StrPath) -> BoxTable:
    """Read an annotation file. No image is opened, and polygons are not kept."""
    path, image_dir = os.path.abspath(path), os.path.abspath(image_dir)
    with open(path, "rb") as file, parsing(path, "a COCO annotation file"), _no_collections():
        return _table(json.loads(_POLYGONS.sub(b'"":0', file.read())), path, image_dir)


def _table(document: Any, path: str, image_dir: str) -> BoxTable:
    images, notes, categories = document["images"], document.get("annotations", []), document["categories"]
    image_ids = [image["id"] for image in images]
    owners = _places(path, notes, "image_id", image_ids)
    categories = _real_categories(categories, notes)
    labels = _places(path, notes, "category_id", [category["id"] for category in categories])
    order = np.argsort(owners, kind="stable")
    boxes = _boxes(path, notes)[order]
    boxes[:, 2:] += boxes[:, :2]
    names = [image["file_name"].replace("\\", "/") for image in images]
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise fault(path, f"{twice} is listed twice among the images. Keep one entry, and give it all the boxes.")
    return BoxTable(
        _paths(image_dir, names),
        [path],
        np.array([(one.get("height") or 0, one.get("width") or 0) for one in images], np.int64).reshape(-1, 2),
        np.searchsorted(owners[order], np.arange(len(images) + 1)),
        boxes.astype(np.float32),
        labels[order],
        np.array([note.get("iscrowd") or 0 for note in notes], np.int64)[order] != 0,
        np.array([note.get("area") for note in notes], np.float32)[order],
        [composed(str(category["name"])) for category in categories],
        [int(category["id"]) for category in categories],
        np.array(image_ids, np.int64) if all(type(one) is int for one in image_ids) else None,
    )


@contextmanager
def _no_collections() -> Iterator[None]:
    """The collector would walk the growing document again and again, which doubles the time, and find no cycle."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _real_categories(categories: list[Any], notes: list[Any]) -> list[Any]:
    """In the order of their ids, less the unused parent of all the others that Roboflow puts first."""
    ordered = sorted(categories, key=lambda category: int(category["id"]))
    if len(ordered) > 1 and all(other.get("supercategory") == ordered[0]["name"] for other in ordered[1:]):
        used = ordered[0]["id"] in map(itemgetter("category_id"), notes)
        return ordered if used or ordered[0]["id"] != 0 else ordered[1:]
    return ordered


def _places(path: str, notes: list[Any], key: str, ids: list[Any]) -> Ints:
    """Where each annotation's `key` is among `ids`."""
    places = {one: place for place, one in enumerate(ids)}
    if len(places) < len(ids):
        raise fault(path, f"the {key} {Counter(ids).most_common(1)[0][0]!r} is defined twice. Give each its own.")
    wanted = list(map(itemgetter(key), notes))
    try:
        return np.fromiter(map(places.__getitem__, wanted), np.int64, len(notes))
    except KeyError as error:
        note = notes[wanted.index(error.args[0])]
        raise fault(path, f"annotation {note.get('id')} has the {key} {error}, which is not defined.") from None


def _boxes(path: str, notes: list[Any]) -> np.ndarray:
    try:
        return np.array(list(map(itemgetter("bbox"), notes)), float).reshape(len(notes), 4)
    except (KeyError, ValueError):
        for note in notes:
            if np.shape(box := note.get("bbox")) != (4,):
                raise fault(path, f"annotation {note.get('id')} has the bbox {box}, not four numbers.") from None
        raise


def _paths(image_dir: str, names: list[str]) -> PathList:
    """Exporters write names from the image folder, from a folder above it, or from a machine of their own."""
    if not names:
        return PathList(image_dir, [])
    above, inner = os.path.dirname(image_dir), os.path.join(image_dir, "images")
    sample = names[:: 1 + len(names) // 16]
    for folder in (image_dir, inner, os.path.join(image_dir, "data"), above, os.path.dirname(above)):
        if any(os.path.exists(os.path.join(folder, name)) for name in sample):
            if any(name.startswith(("/", ".")) or ":" in name for name in names):
                return PathList.of([os.path.normpath(os.path.join(folder, name)) for name in names])
            return PathList(folder, [("", names)])
    last = [name.rpartition("/")[2] for name in names]
    return (
        _paths(image_dir, last) if last != names and len(set(last)) == len(last) else PathList(image_dir, [("", names)])
    )
