"""Finding the folders of images and of their annotations, and matching the files by name."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from feedhorn.datasets.account import log
from feedhorn.datasets.annotations.errors import fault, read_lines
from feedhorn.datasets.paths import composed
from feedhorn.datasets.walk import IMAGE_SUFFIXES, Folder, split_of
from feedhorn.text import printable

T = TypeVar("T")
IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "img_dir", "photos")
# An image folder, and the folder of its annotations, if it has one.
Folders = tuple[Folder, Folder | None]


def split_name(name: str) -> str | None:
    """As `split_of`, with any year after the name, as in `train2017`."""
    return split_of(re.sub(r"[ _-]?\d{4}$", "", name))


def child(folder: Folder, names: Sequence[str]) -> Folder | None:
    """The first of these that is a subfolder in any case of letters, or the path of a folder."""
    for name in names:
        if found := next((one for one in folder.folders if one.name.lower() == name.lower()), None):
            return found
        if os.path.isdir(path := os.path.normpath(os.path.join(folder.path, name))):
            return Folder(path)
    return None


def inside_wrappers(top: Folder, find: Callable[[Folder], T]) -> T:
    """What `find` makes of a folder, or else of its only subfolder, such as `VOCdevkit/VOC2012`."""
    while not (found := find(top)) and len(top.folders) == 1:
        top = top.folders[0]
    return found


def by_split(folder: Folder) -> dict[str, Folder]:
    found: dict[str, Folder] = {}
    for one in folder.folders:
        if (split := split_name(one.name)) and found.setdefault(split, one) is not one:
            raise fault(one.path, f"this folder names the same split as {found[split].name}. Keep one.")
    return found


def paired_folders(top: Folder, image_names: Sequence[str], target_names: Sequence[str]) -> dict[str, Folders]:
    """Each split's folders. The two kinds may be above the splits, below them, beside them, or one folder."""
    images, targets = child(top, image_names), child(top, target_names)
    if images and targets and (splits := by_split(images)):
        return {split: (one, by_split(targets).get(split)) for split, one in splits.items()}
    if images and targets:
        return {"train": (images, targets)}
    found: dict[str, Folders] = {}
    for split, one in by_split(images or top).items():
        stem = re.sub(r"[ _-]?images$", "", one.name)
        beside = [stem + gap + name for name in target_names for gap in ("", "_", "-")]
        found[split] = child(one, image_names) or one, child(one, target_names) or child(top, beside)
    return found or {"train": (images or top, None)}


def files_in(folder: Folder, suffix: str | None = None, skip: Folder | None = None) -> Iterator[str]:
    """The paths of the images below a folder, or of its other files that end in `suffix`."""
    names = folder.images if suffix is None else [name for name in folder.others if name.lower().endswith(suffix)]
    yield from (os.path.join(folder.path, name) for name in names)
    for inner in folder.folders:
        if skip is None or inner.path != skip.path:
            yield from files_in(inner, suffix, skip)


def by_stem(folder: Folder, paths: Iterable[str]) -> dict[str, str]:
    """Files by their path below `folder`, without the extension."""
    found: dict[str, str] = {}
    start = len(os.path.join(folder.path, ""))
    for path in paths:
        stem = composed(os.path.splitext(path[start:])[0]).replace(os.sep, "/")
        if found.setdefault(stem, path) is not path:
            raise fault(path, f"{found[stem]} has the same name, so annotations cannot be matched. Rename one.")
    return found


def listed_splits(images: Folder, task: str) -> dict[str, list[str]]:
    """The stems in Pascal VOC's `ImageSets/<task>/<split>.txt`, beside the image folder."""
    home = os.path.join(os.path.dirname(images.path), "ImageSets", task)
    lists = {
        name: path for name in ("trainval", "train", "val", "test") if os.path.isfile(path := f"{home}/{name}.txt")
    }
    stems = {name: [_stem(line) for line in read_lines(path)] for name, path in lists.items()}
    if (both := stems.pop("trainval", None)) and not stems.get("train"):
        held_out = set(stems.get("val", ()))
        stems["train"] = [stem for stem in both if stem not in held_out]
    return {split: found for split, found in stems.items() if found}


def _stem(line: str) -> str:
    return composed(os.path.splitext(line)[0] if line.lower().endswith(IMAGE_SUFFIXES) else line)


def images_by_split(folders: dict[str, Folders], task: str) -> dict[str, dict[str, str]]:
    """Each split's images by stem, as the folders or else the lists divide them."""
    found = {split: by_stem(one, files_in(one, skip=other)) for split, (one, other) in folders.items()}
    if list(folders) != ["train"] or not (lists := listed_splits(folders["train"][0], task)):
        return found
    # A listed image that is missing stays in, and is reported as any other unreadable file is.
    home, images = folders["train"][0].path, found["train"]
    return {
        split: {stem: images.get(stem) or os.path.normpath(os.path.join(home, f"{stem}.jpg")) for stem in stems}
        for split, stems in lists.items()
    }


def check_orphans(annotations: Sequence[str], skip: bool) -> None:
    """Refuse annotations that have no image, since a download may have broken off, or the names may not match."""
    if annotations and not skip:
        raise fault(
            annotations[0],
            f"no image has this file's name ({len(annotations)} file(s) in all). Add the image or correct the name, "
            'or pass on_error="skip" to leave such files out.',
        )
    if annotations:
        log.warning("Left out %d annotation file(s) with no image: %s", len(annotations), printable(annotations[0]))


def check_apart(splits: dict[str, Iterable[str]]) -> None:
    """Refuse a file that two splits share."""
    seen: dict[str, str] = {}
    for split, paths in splits.items():
        for path in paths:
            if seen.setdefault(path, split) != split:
                raise fault(path, f"this image is in both the {seen[path]} and the {split} split. Take it out of one.")
