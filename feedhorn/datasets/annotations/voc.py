"""Pascal VOC's XML files, one for each image."""

import os
from typing import NamedTuple
from xml.etree import ElementTree

from feedhorn.datasets.annotations.box_table import BoxTable
from feedhorn.datasets.annotations.errors import fault, parsing
from feedhorn.datasets.annotations.pairing import (
    IMAGE_FOLDERS,
    by_stem,
    files_in,
    images_by_split,
    listed_splits,
    paired_folders,
)
from feedhorn.datasets.paths import composed
from feedhorn.datasets.walk import Folder

_FOLDERS = ("annotations", "annotation", "xmls", "xml", "labels")
_TRUTHS = {"false": 0, "unspecified": 0, "true": 1}
# Each image of a split, with its XML file if it has one.
Pairs = dict[str, str | None]


class Voc(NamedTuple):
    splits: dict[str, Pairs]
    orphans: list[str]  # XML files with no image.


def find_voc(top: Folder) -> Voc | None:
    """Files are matched by name, since the `filename` inside them is often wrong."""
    folders = paired_folders(top, IMAGE_FOLDERS, _FOLDERS)
    if "train" not in folders or not (folders["train"][1] or folders["train"][0].images):
        return None
    homes = {split: notes or images for split, (images, notes) in folders.items()}
    notes = {split: by_stem(home, files_in(home, ".xml")) for split, home in homes.items()}
    if not notes["train"]:
        return None
    splits = {
        split: {path: notes.get(split, notes["train"]).get(stem) for stem, path in images.items()}
        for split, images in images_by_split(folders, "Main").items()
    }
    if listed_splits(folders["train"][0], "Main"):  # Lists need not name every file.
        return Voc(splits, [])
    used = {path for pairs in splits.values() for path in pairs.values()}
    return Voc(splits, [path for found in notes.values() for path in found.values() if path not in used])


def read_voc(pairs: Pairs) -> BoxTable:
    """As pl_bolts does, take 1 from each coordinate, and call a `difficult` object a crowd."""
    names: dict[str, int] = {}
    sources, sizes, boxes = [], [], []
    for image, path in pairs.items():
        if path is None:
            wanted = os.path.splitext(os.path.basename(image))[0] + ".xml"
            raise fault(image, f"there is no {wanted} for it. Remove it, or add one: <annotation/> means no object.")
        with parsing(path, "a Pascal VOC annotation"):
            root = ElementTree.parse(path).getroot()
            if root.tag.lower() != "annotation":
                raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
            sizes.append([int(float(_text(root, f"size/{side}", "0"))) for side in ("height", "width")])
            # Only an object's own children are read: its `part`s have names and boxes too.
            boxes.append([_box(one, names) for one in root.findall("object")])
        sources.append(path)
    return BoxTable.of(list(pairs), sources, sizes, boxes, list(names))


def _box(element: ElementTree.Element, names: dict[str, int]) -> tuple[float, ...]:
    corners = (float(_text(element, f"bndbox/{name}")) - 1 for name in ("xmin", "ymin", "xmax", "ymax"))
    label = names.setdefault(composed(_text(element, "name")), len(names))
    difficult = _text(element, "difficult", "0").lower()
    return *corners, label, _TRUTHS[difficult] if difficult in _TRUTHS else int(difficult)


def _text(element: ElementTree.Element, name: str, default: str = "") -> str:
    if not (text := (element.findtext(name) or "").strip() or default):
        raise KeyError(name)
    return text
