"""Folders of images and masks."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice, takewhile
from operator import methodcaller
from typing import Any

import numpy as np

from feedhorn.datasets.annotations.errors import fault
from feedhorn.datasets.annotations.mask_coding import MaskCoding, MaskValues, choose_coding, stored_values
from feedhorn.datasets.annotations.mask_files import survey
from feedhorn.datasets.annotations.orientation import frames_by_split, upright_frames
from feedhorn.datasets.annotations.pairing import (
    IMAGE_FOLDERS,
    by_stem,
    check_apart,
    check_orphans,
    files_in,
    images_by_split,
    inside_wrappers,
    listed_splits,
    paired_folders,
)
from feedhorn.datasets.annotations.scene_files import SegmentationFiles
from feedhorn.datasets.image_files import Layout
from feedhorn.datasets.paths import PathList
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.walk import Folder, open_folder
from feedhorn.text import printable

_MASK_FOLDERS = (
    "masks", "mask", "segmentationclass", "labels", "label", "annotations", "annot", "ann_dir", "gt", "segmentations",
)  # fmt: skip
_MASK_NAME = re.compile(r".*[ ._-](mask|seg|segmentation|label|gt)", re.IGNORECASE)
_EXPECTED = (
    "Expected images/ and masks/, above or below any train, val and test folders. Name other folders with image_dir "
    "and mask_dir, or list the files with from_files."
)
# Each split's images and their masks. Those of "predict" have none.
Pairs = dict[str, tuple[Sequence[str], Sequence[str]]]


def find_masks(
    root: StrPath, image_dir: StrPath | None = None, mask_dir: StrPath | None = None, skip_orphans: bool = False
) -> Pairs:
    """Match images and masks by name. No file is opened."""
    top = Folder(open_folder(root, _EXPECTED))
    if not (found := inside_wrappers(top, partial(_pairs, image_dir, mask_dir, skip_orphans))):
        named = "".join(
            f" {name} is {given}." for name, given in [("image_dir", image_dir), ("mask_dir", mask_dir)] if given
        )
        raise FileNotFoundError(printable(f"No training images with masks: {top.describe()}.{named} {_EXPECTED}"))
    return found


def listed_pairs(images: Iterable[StrPath], masks: Iterable[StrPath | None]) -> Pairs:
    """Files that the user has matched. An image with no mask is for predicting."""
    paths, found = ([one and os.path.abspath(os.path.expanduser(one)) for one in given] for given in (images, masks))
    if len(paths) != len(found) or not any(found):
        raise ValueError(f"Give one mask for each image; got {len(paths)} images and {len(found)} masks.")
    pairs = [(str(image), str(mask)) for image, mask in zip(paths, found, strict=True) if mask]
    # Two folders that were listed and not sorted pair every image with another's mask, and nothing else would show it.
    stems = [[os.path.splitext(os.path.basename(path))[0] for path in side] for side in zip(*pairs, strict=True)]
    # So do two sorted lists, since 1.jpg comes before 10.jpg, and 1_mask.png after 10_mask.png.
    cores = list(map(_without_affixes, stems))
    stems = cores if sorted(cores[0]) == sorted(cores[1]) else stems
    names = set(stems[0])
    for (image, mask), image_stem, mask_stem in zip(pairs, *stems, strict=True):
        if not os.path.lexists(mask):
            raise fault(mask, f"this mask of {image} does not exist. Add it, or take the pair out.")
        if mask_stem != image_stem and mask_stem in names:
            raise fault(
                mask, f"it is given for {image}, but has another image's name. Make each mask's path from its image's."
            )
    bare = [str(image) for image, mask in zip(paths, found, strict=True) if not mask]
    train = [image for image, _ in pairs], [mask for _, mask in pairs]
    return {"train": train, "predict": (bare, [])} if bare else {"train": train}


def _without_affixes(names: list[str]) -> list[str]:
    """Less the start and the end that they all share."""
    for _ in range(2):
        shared = len(os.path.commonprefix(names))  # noqa: RUF071 - these are names, not paths
        names = [name[shared:][::-1] for name in names]
    return names


def _pairs(image_dir: StrPath | None, mask_dir: StrPath | None, skip_orphans: bool, top: Folder) -> Pairs:
    image_names = IMAGE_FOLDERS if image_dir is None else [os.path.expanduser(image_dir)]
    folders = paired_folders(top, image_names, _MASK_FOLDERS if mask_dir is None else [os.path.expanduser(mask_dir)])
    if "train" not in folders or not (folders["train"][1] or (folders["train"][0].images and mask_dir is None)):
        return {}
    splits, found = images_by_split(folders, "Segmentation"), Pairs()
    for split in filter(splits.get, ("train", "val", "test")):
        images, (home, mask_home) = splits[split], folders.get(split, folders["train"])
        if mask_home is None or mask_home.path == home.path:
            masks = {stem: path for stem, path in images.items() if _MASK_NAME.fullmatch(stem)}
            images = {stem: path for stem, path in images.items() if stem not in masks}
        else:
            masks = by_stem(mask_home, files_in(mask_home))
        if split == "train" and not (masks and images):
            return {}
        suffix = _suffix(images, masks)
        missing = [stem for stem in images if stem + suffix not in masks]
        if split == "test" and len(missing) == len(images) and (not masks or split not in folders):
            found["predict"] = list(images.values()), []
            continue
        if missing:
            raise fault(
                images[missing[0]],
                f"there is no mask {missing[0] + suffix}.* for it in {(mask_home or home).path} ({len(missing)} of "
                f"{len(images)} images have none). Add it, remove the image, or list the pairs with from_files.",
            )
        found[split] = list(images.values()), [masks.pop(stem + suffix) for stem in images]
        if not listed_splits(home, "Segmentation"):
            check_orphans(sorted(masks.values()), skip_orphans)
    return found


def _suffix(images: dict[str, str], masks: dict[str, str]) -> str:
    """What the masks' names have after their images', such as `_mask`."""
    ordered, endings = sorted(masks), {""}
    for stem in islice(images, 20):
        longer = takewhile(methodcaller("startswith", stem), ordered[bisect_left(ordered, stem) :])
        endings.update(islice((end for name in longer if (end := name[len(stem) :])[:1] in tuple(" ._-")), 8))
    counts = {end: sum(stem + end in masks for stem in images) for end in sorted(endings)}
    best = [end for end, count in counts.items() if count == max(counts.values())]
    if len(best) > 1:
        kinds = " and ".join(map(repr, best))
        raise fault(masks[ordered[0]], f"each image has masks that end in {kinds}. List one kind with from_files.")
    return best[0]


def mask_layout(
    pairs: Pairs,
    classes: Sequence[str] | None = None,
    ignore_index: int = 255,
    mask_values: MaskValues | None = None,
    orientation: str | None = None,
) -> Layout:
    """Read every mask and every image's header, so that what is wrong with them shows before training."""
    check_apart({split: images for split, (images, _) in pairs.items()})
    masks = {split: PathList.of(paths) for split, (_, paths) in pairs.items() if paths}
    found = {split: survey(paths) for split, paths in masks.items()}
    seen = {path: one for split in masks for path, one in zip(masks[split], found[split], strict=True)}
    if all(one.unreadable for one in seen.values()):
        raise fault(masks["train"][0], f"{found['train'][0].unreadable}. No other mask can be read either.")
    coding = choose_coding(seen, classes, ignore_index, mask_values)
    stated = {
        split: (pairs[split][0], np.array([one.size for one in found[split]], np.int64), masks[split].__getitem__)
        for split in masks
    }
    frames = frames_by_split(stated, orientation, "A mask must have its image's size.")
    splits: dict[str, Any] = {}
    for split, paths in masks.items():
        present, unreadable = [], {}
        for row, (path, one) in enumerate(zip(paths, found[split], strict=True)):
            labels = coding.decode(path, stored_values(one, coding.by_colour))
            present.append([label for label in labels if label != ignore_index])
            if one.unreadable:
                unreadable[row] = printable(f"its mask {path} cannot be read: {one.unreadable}")
        splits[split] = SegmentationFiles(
            PathList.of(pairs[split][0]), paths, frames[split], coding, present, unreadable
        )
    if "predict" in pairs:
        splits["predict"] = without_masks(pairs["predict"][0], coding)
    return Layout(list(coding.classes), **splits)


def without_masks(images: Sequence[str], coding: MaskCoding) -> SegmentationFiles:
    return SegmentationFiles(PathList.of(images), None, upright_frames(images), coding)
