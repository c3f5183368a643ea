"""From a folder in any of the three formats to splits that share one list of classes."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feedhorn.datasets.account import Account, log
from feedhorn.datasets.annotations.box_table import BoxTable, Ints
from feedhorn.datasets.annotations.coco import find_coco, read_coco
from feedhorn.datasets.annotations.errors import fault
from feedhorn.datasets.annotations.orientation import frames_by_split, upright_frames
from feedhorn.datasets.annotations.pairing import (
    IMAGE_FOLDERS,
    by_split,
    check_apart,
    check_orphans,
    child,
    files_in,
    inside_wrappers,
)
from feedhorn.datasets.annotations.scene_files import DetectionFiles
from feedhorn.datasets.annotations.voc import find_voc, read_voc
from feedhorn.datasets.annotations.yolo import Yolo, describe_yolo, find_yolo, read_yolo
from feedhorn.datasets.image_files import Layout, class_names
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.walk import Folder, open_folder
from feedhorn.text import printable, some

BACKGROUND = "__background__"
_FINDERS = {"coco": find_coco, "voc": find_voc, "yolo": find_yolo}
_EXPECTED = (
    "Expected COCO's annotations/instances_<split>.json or <split>/_annotations.coco.json, Pascal VOC's Annotations/ "
    "and JPEGImages/, or YOLO's YAML file with images/ and labels/."
)
_RESIZED = "If the image was resized, resize its boxes. If the boxes are right, pass check_sizes=False."
Tables = dict[str, BoxTable]


def scan_boxes(
    root: StrPath,
    classes: Sequence[str] | None = None,
    format: str | None = None,
    orientation: str | None = None,
    check_sizes: bool = True,
    skip_orphans: bool = False,
) -> Layout:
    """Read the annotations in a folder, in an archive, or of one YOLO YAML file, and each image's header."""
    chosen = None if classes is None else with_background(classes)[1:]
    format, tables = _read(root, format, chosen, skip_orphans)
    check_apart({split: table.paths for split, table in tables.items()})
    if "train" not in tables or not len(tables["train"].labels):
        raise fault(root, f"there are no training boxes in {format.upper()}'s format. {_EXPECTED}")
    tables = _one_class_list(tables, chosen)
    # YOLO's files give no sizes, and its tools turn every photo upright. So does a prediction.
    stated = {
        split: (table.paths, table.sizes * check_sizes, table.source)
        for split, table in tables.items()
        if split != "predict"
    }
    frames = frames_by_split(stated, orientation or ("upright" if format == "yolo" else None), _RESIZED)
    if table := tables.get("predict"):
        frames |= frames_by_split({"predict": (table.paths, table.sizes, table.source)}, "upright", _RESIZED)
    splits, first_id, account = dict[str, Any](), 0, Account([f"The boxes are in {format.upper()}'s format."])
    for split, table in tables.items():
        if table.image_ids is None:
            table = replace(table, image_ids=first_id + np.arange(len(table.paths)))
        first_id += len(table.paths)
        if check_sizes and format != "yolo" and len(table.labels):
            _check_units(table, frames[split].sizes, format == "coco")
        splits[split] = DetectionFiles(_within(table, frames[split].sizes, format == "yolo", account), frames[split])
    return Layout(list(tables["train"].names), **splits, account=account)


def _read(root: StrPath, format: str | None, chosen: list[str] | None, skip_orphans: bool) -> tuple[str, Tables]:
    if os.fspath(root).lower().endswith((".yaml", ".yml")) and format in (None, "yolo"):
        return "yolo", _read_yolo(describe_yolo(str(absolute(root))), chosen, skip_orphans)
    top = Folder(open_folder(root, _EXPECTED))
    home, found = inside_wrappers(top, partial(_find, format)) or (top, {})
    if not found:
        raise FileNotFoundError(printable(f"No {format or 'box'} annotations: {top.describe()}. {_EXPECTED}"))
    if len(found) > 1:
        raise fault(home.path, f"it is annotated as {' and as '.join(found)}. Pass format={next(iter(found))!r}, say.")
    if "yolo" in found:
        return "yolo", _read_yolo(found["yolo"], chosen, skip_orphans)
    if "voc" in found:
        check_orphans(found["voc"].orphans, skip_orphans)
        splits = _with_predict(found["voc"].splits)
        return "voc", {
            split: _bare(pairs) if split == "predict" else read_voc(pairs) for split, pairs in splits.items()
        }
    tables = {split: read_coco(*found["coco"][split]) for split in ("train", "val", "test") if split in found["coco"]}
    if "test" in tables and not len(tables["test"].labels):
        tables["predict"] = tables.pop("test")
    elif "test" not in tables and (test := by_split(child(home, IMAGE_FOLDERS) or home).get("test")):
        tables["predict"] = _bare(list(files_in(test)))
    return "coco", {split: table for split, table in tables.items() if len(table.paths)}


def _find(format: str | None, folder: Folder) -> tuple[Folder, dict[str, Any]] | None:
    found = {name: what for name, find in _FINDERS.items() if format in (None, name) and (what := find(folder))}
    return (folder, found) if found else None


def _with_predict(splits: dict[str, dict[str, str | None]]) -> dict[str, dict[str, str | None]]:
    """The splits in their usual order. A test split with no annotation at all is for predicting."""
    ordered = {split: splits[split] for split in ("train", "val", "test") if splits.get(split)}
    if "test" in ordered and not any(ordered["test"].values()):
        ordered["predict"] = ordered.pop("test")
    return ordered


def _bare(images: Collection[str]) -> BoxTable:
    return BoxTable.of(list(images), list(images), [(0, 0)] * len(images), [[]] * len(images), [])


def without_boxes(images: Sequence[str], classes: Sequence[str], category_ids: Sequence[int]) -> DetectionFiles:
    table = replace(_bare(images), names=classes, category_ids=category_ids, image_ids=np.arange(len(images)))
    return DetectionFiles(table, upright_frames(images))


def _read_yolo(found: Yolo, chosen: list[str] | None, skip_orphans: bool) -> Tables:
    check_orphans(found.orphans(), skip_orphans)
    splits = _with_predict(found.splits)
    for split in ("val", "test"):
        if split in splits and splits[split] in [splits[other] for other in splits if other != split]:
            log.warning("The YOLO %s split is another split over again, so it is not used.", split)
            del splits[split]
    if "val" in splits and not any(splits["val"].values()):
        if not os.path.exists(first := next(iter(splits["val"]))):
            raise fault(first, "the validation list names this image, which is not there. Correct the list's paths.")
        raise fault(first, "no validation image has a label file. Expected labels/ beside images/.")
    names = found.names or (None if chosen is None else dict(enumerate(chosen)))
    tables = {split: read_yolo(pairs, names, found.keypoints) for split, pairs in splits.items()}
    if names is None:
        ids = range(1 + max((int(table.labels.max(initial=0)) for table in tables.values()), default=0))
        return {split: replace(one, names=list(map(str, ids)), category_ids=ids) for split, one in tables.items()}
    return tables


def with_background(classes: Sequence[str]) -> list[str]:
    return [BACKGROUND, *(name for name in class_names(classes) if not _is_background(name))]


def _is_background(name: str) -> bool:
    return name.strip("_ ").lower() == "background"


def _one_class_list(tables: Tables, chosen: list[str] | None) -> Tables:
    """Number the classes from 1. Splits are matched by name, since exporters number each file by itself."""
    train = tables["train"]
    declared = train.category_ids is not None
    used = {train.names[label] for label in np.unique(train.labels).tolist()}
    if declared and len(set(train.names)) < len(train.names):
        twice = next(name for name in train.names if train.names.count(name) > 1)
        raise fault(train.source(0), f"two classes are called {twice!r}. Rename one.")
    if unknown := [name for name in chosen or () if declared and name not in train.names]:
        raise ValueError(printable(f"classes has {unknown}, but the annotations have {some(train.names, 20)}."))
    own = [name for name in train.names if name in used or not _is_background(name)] if declared else sorted(used)
    names = own if chosen is None else chosen
    places = {name: place for place, name in enumerate(names, 1)}
    # A declared class that was not chosen is left out. Any other may be a slip of the keyboard.
    places |= {name: 0 for name in own if declared and name not in places}
    result = {}
    for split, table in tables.items():
        labels = np.array([places.get(name, -1) for name in table.names], np.int64)[table.labels]
        for box in np.flatnonzero(labels < 0)[:1].tolist():
            (source, image), name = table.place(box), table.names[table.labels[box]]
            cause = f"{image} has the class {name!r}, which is not among {some(names, 20)}."
            raise fault(source, f"{cause} Correct it, or add it to {'the training file' if declared else 'classes'}.")
        numbered = table if table.category_ids else train
        ids = dict(zip(train.names, train.category_ids or (), strict=False))
        ids |= zip(numbered.names, numbered.category_ids or (), strict=False)
        category_ids = [-1, *(ids.get(name, places[name]) for name in names)]
        result[split] = replace(table, labels=labels, names=[BACKGROUND, *names], category_ids=category_ids)
    return {split: table.only(table.labels > 0) for split, table in result.items()}


def _check_units(table: BoxTable, sizes: Ints, from_sides: bool) -> None:
    """Refuse a split whose boxes are all in another format's terms, as a home-made converter leaves them."""
    limits, starts, ends = sizes[table.owners, ::-1], table.corners[:, :2], table.corners[:, 2:]
    known, sides = limits.all(axis=1), ends - starts
    beyond = known & (ends > limits + 2).any(axis=1)
    if (ends <= 2).all() and (sides > 0).any():
        cause = "are fractions of their images' sides, and must be in pixels"
    elif from_sides and beyond.mean() > 0.25 and ((starts <= sides) & (sides <= limits + 2))[known].all():
        cause = "fit their images only as left, top, right and bottom, and must be left, top, width and height"
    else:
        return
    raise fault(table.place(0)[0], f"the boxes {cause}. Convert them, or pass check_sizes=False if they are right.")


def _within(table: BoxTable, sizes: Ints, fractions: bool, account: Account) -> BoxTable:
    """The boxes in pixels, clipped to their images, less those with no area."""
    limits = np.tile(sizes[table.owners, ::-1], 2).astype(np.float32)
    corners = table.corners * limits if fractions else table.corners
    sound = np.isfinite(corners).all(axis=1) & (table.corners[:, 2:] >= table.corners[:, :2]).all(axis=1)
    for box in np.flatnonzero(~sound)[:1].tolist():
        source, image = table.place(box)
        raise fault(source, f"a box of {image} has a negative size, or a coordinate that is no number. Correct it.")
    clipped = corners.clip(0, limits)
    sides = clipped[:, 2:] - clipped[:, :2]
    # An image of unknown size cannot be read, and is reported as that.
    kept, known = (sides > 0).all(axis=1), limits.all(axis=1)
    _report(account, table, known & ~kept, "have no area in their image, and are left out")
    _report(
        account, table, kept & (abs(clipped - corners) > 2).any(axis=1), "reach beyond their image, and are clipped"
    )
    areas = np.where(table.areas > 0, table.areas, sides.prod(axis=1))
    return replace(table, corners=clipped, areas=areas, sizes=sizes).only(kept)


def _report(account: Account, table: BoxTable, chosen: np.ndarray, what: str) -> None:
    if len(boxes := np.flatnonzero(chosen)):
        places = dict.fromkeys(f"{image} in {source}" for source, image in map(table.place, boxes[:3].tolist()))
        account.notes.append(printable(f"{len(boxes)} box(es) {what}: see {', '.join(places)}."))
        log.warning("%s", account.notes[-1])
