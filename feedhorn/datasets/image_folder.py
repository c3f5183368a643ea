"""Folders with one subfolder for each class, with or without split folders."""

import os
from collections.abc import Sequence
from itertools import chain

import numpy as np

from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.image_files import ImageFiles, Layout, Loader, class_names, unlabelled
from feedhorn.datasets.paths import PathList, composed
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.walk import FileFilter, Folder, log, open_folder, split_of

_EXPECTED = "Expected <root>/<class>/<image> or <root>/{train,val,test}/<class>/<image>, in a folder or an archive."
# What people call the one folder that they put unlabelled images in, to satisfy torchvision.
_NO_CLASS = {"images", "unknown", "unlabeled", "unlabelled"}


class ImageFolder(ImageFiles):
    """The images in `root/<class>/`, or in `root/train/<class>/` where `root` has split folders.

    The arguments are torchvision's. `classes` sets the order of the classes, or a subset.
    """

    def __init__(
        self,
        root: StrPath,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Loader | None = None,
        is_valid_file: FileFilter | None = None,
        *,
        classes: Sequence[str] | None = None,
    ) -> None:
        found = scan_folder(root, classes, is_valid_file).train
        super().__init__(found.paths, found.item_labels, found.classes, transform, target_transform, loader)


def scan_folder(root: StrPath, classes: Sequence[str] | None = None, is_valid_file: FileFilter | None = None) -> Layout:
    """Find the classes and the splits in a folder or an archive. No image is opened."""
    chosen = [] if classes is None else class_names(classes)
    top = Folder(open_folder(root, _EXPECTED), is_valid_file)
    while not (splits := _split_folders(top, chosen)) and _wraps(top, chosen):
        top = _step_in(top)
    train = _unwrapped(splits["train"], chosen) if splits else top
    names = _training_classes(train, chosen)
    layout = Layout(names, _labelled(train, names, subset=True))
    _report_loose(train)
    if "val" in splits:
        val = _unwrapped(splits["val"], names)
        layout.val = _labelled(val, names, subset=bool(chosen))
        if not layout.val:
            raise FileNotFoundError(f"No validation images in class folders: {val.describe()}. Sort them, or move it.")
        _report_loose(val)
    if "test" in splits:
        test = _unwrapped(splits["test"], names)
        inner = [composed(folder.name) for folder in test.folders]
        if all(name not in names and (name.lower() in _NO_CLASS or split_of(name)) for name in inner):
            layout.predict = unlabelled(test.full_paths(), names)
        else:
            layout.test = _labelled(test, names, subset=bool(chosen)) or None
            layout.predict = unlabelled((os.path.join(test.path, name) for name in test.images), names)
    return layout


def _split_folders(top: Folder, chosen: list[str]) -> dict[str, Folder]:
    """Return the subfolders by split, or nothing if they are classes."""
    named = [(split, folder) for folder in top.folders if (split := split_of(folder.name))]
    if not named or any(folder.name in chosen for _, folder in named):
        return {}
    splits = dict(named)
    rest = [folder for folder in top.folders if not split_of(folder.name) and folder.has_images()]
    if rest:
        # Beside other images, "train" is a split if it is divided into classes and another split is there.
        train = splits.get("train")
        if train is None or any(composed(folder.name) in chosen for folder in rest):
            return {}
        if not (chosen or (train.folders and len(splits) > 1)):
            if len(splits) == 1 and (train.images or not train.folders or len(rest) > 1):
                return {}
            raise ValueError(
                f"{top.describe()}: {train.name!r} could be a split or a class. "
                f"Pass {train.path} itself, or name the classes with classes=[...]."
            )
    if len(splits) < len(named):
        raise ValueError(f"{top.describe()}: two of these folders name the same split. Keep one.")
    if "train" not in splits:
        raise FileNotFoundError(f"No training folder: {top.describe()}. {_EXPECTED}")
    for folder in rest:
        log.warning("%s is not a train, val or test folder, so its images are left out.", folder.path)
    _report_loose(top)
    return splits


def _wraps(folder: Folder, classes: list[str]) -> bool:
    """Whether the only subfolder is one that unzipping added, and not a class."""
    if len(folder.folders) != 1:
        return False
    inner = folder.folders[0]
    if inner.images and len(inner.folders) == 1 and not inner.folders[0].folders:  # one class with a subfolder
        return False
    return bool(inner.folders) and composed(inner.name) not in classes


def _unwrapped(folder: Folder, classes: list[str]) -> Folder:
    while _wraps(folder, classes):
        folder = _step_in(folder)
    return folder


def _step_in(wrapper: Folder) -> Folder:
    _report_loose(wrapper)
    return wrapper.folders[0]


def _report_loose(folder: Folder) -> None:
    if names := folder.images:
        log.warning(
            "%s has %d images in no class folder, such as %s. They are left out.", folder.path, len(names), names[0]
        )


def _training_classes(train: Folder, chosen: list[str]) -> list[str]:
    filled = {composed(folder.name) for folder in train.folders if folder.has_images()}
    if not filled:
        hint = (
            " Loose images take their labels from a table: see ImageFolderDataModule.from_csv." if train.images else ""
        )
        raise FileNotFoundError(f"No images in class folders: {train.describe()}. {_EXPECTED}{hint}")
    names = chosen or sorted({composed(folder.name) for folder in train.folders})
    if empty := [name for name in names if name not in filled]:
        raise FileNotFoundError(
            f"No training images of the classes {empty}: {train.describe()}. "
            "Add some, or choose the others with classes=[...]."
        )
    return names


def _labelled(split: Folder, classes: list[str], subset: bool) -> ImageFiles:
    """Collect a split's class folders. With `subset`, those outside `classes` are left out."""
    index = {name: label for label, name in enumerate(classes)}
    known = []
    for folder in split.folders:
        if composed(folder.name) in index:
            known.append(folder)
        elif not subset and folder.has_images():
            raise ValueError(
                f"{folder.path} is the class {folder.name!r}, which training lacks. "
                "Rename the folder, or choose the classes with classes=[...]."
            )
    paths = PathList(split.path, chain.from_iterable(folder.walk(folder.name + "/") for folder in known))
    labels = np.repeat([index[composed(folder.name)] for folder in known], [folder.count() for folder in known])
    return ImageFiles(paths, labels, classes)
