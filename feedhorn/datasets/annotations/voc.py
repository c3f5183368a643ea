"""Pascal VOC's XML files, one for each image."""

import os
from xml.etree import ElementTree

from feedhorn.datasets.annotations.box_table import BoxTable
from feedhorn.datasets.annotations.errors import fault, parsing
from feedhorn.datasets.annotations.pairing import (
    IMAGE_FOLDERS,
    by_stem,
    files_in,
    images_by_split,
    paired_folders,
)
from feedhorn.datasets.paths import composed
from feedhorn.datasets.walk import Folder, log
from feedhorn.text import printable

_FOLDERS = ("annotations", "annotation", "xmls", "xml", "labels")
_TRUTHS = {"false": 0, "unspecified": 0, "true": 1}
# Each image of a split, with its XML file if it has one.
Pairs = dict[str, str | None]


def find_voc(top: Folder) -> dict[str, Pairs]:
    """Files are matched by name, since the `filename` inside them is often wrong."""
    folders = paired_folders(top, IMAGE_FOLDERS, _FOLDERS)
    if "train" not in folders or not (folders["train"][1] or folders["train"][0].images):
        return {}
    homes = {split: notes or images for split, (images, notes) in folders.items()}
    notes = {split: by_stem(home, files_in(home, ".xml")) for split, home in homes.items()}
    if not notes["train"]:
        return {}
    splits = images_by_split(folders, "Main")
    if splits.keys() == notes.keys():
        for split, found in notes.items():
            if spare := [path for stem, path in found.items() if stem not in splits[split]]:
                log.warning("%d XML file(s) have no image and are left out: see %s.", len(spare), printable(spare[0]))
    return {
        split: {path: notes.get(split, notes["train"]).get(stem) for stem, path in images.items()}
        for split, images in splits.items()
    }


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
