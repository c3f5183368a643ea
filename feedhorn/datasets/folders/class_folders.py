"""Labels from the names of folders."""

import os
import re
from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from feedhorn.datasets.account import Account, ClassesInDoubt, LayoutInDoubt, NoLabelsError
from feedhorn.datasets.class_labels import tidy
from feedhorn.datasets.folders.split_folders import (
    EXPECTED,
    classes_line,
    held_out_folders,
    inner_names,
    leave_out_loose,
    refuse_other_folders,
    refuse_two_levels,
    split_folders,
    unwrapped,
    wraps,
)
from feedhorn.datasets.folders.split_names import name_splits, split_name
from feedhorn.datasets.folders.stray_masks import names_masks
from feedhorn.datasets.image_files import ImageFiles, Layout, unlabelled
from feedhorn.datasets.paths import PathList, composed
from feedhorn.datasets.walk import Folder
from feedhorn.text import printable, some

Classes = list[tuple[str, Folder]]  # a class may have several folders

# What people call the one folder that they put unlabelled images in, to satisfy torchvision.
_NO_CLASS = {"images", "unknown", "unlabeled", "unlabelled"}
# A folder that is one of the parts in which a set was shipped, or that holds all of its photos.
_STORAGE = re.compile(r"(.*[ _-])?(part|batch|shard|chunk|fold|images|imgs)[ _-]?\d+|(jpeg)?images|imgs", re.IGNORECASE)
_OTHER_LABELS = (
    'For labels in the file names, pass a pattern such as label_from=r"(.+)_\\d+\\.jpg", or a function of the path. '
    "For labels in a table, use ImageFolderDataModule.from_csv. For no labels, pass label_from=None."
)


def by_folder(top: Folder, chosen: list[str], account: Account, flat_val: dict[str, str] | None = None) -> Layout:
    """Read class folders. `flat_val` has the classes of a validation folder without them, by file name less suffix."""
    while not (splits := split_folders(top, chosen, account)) and wraps(top, chosen):
        leave_out_loose(top, account)
        top = top.folders[0]
    if not splits and (inside := _splits_inside_classes(top, chosen, account)):
        return inside
    held_out = {} if splits else held_out_folders(top, chosen)
    if held_out and chosen:  # `classes` says that these are no classes
        splits = {"train": top.without(held_out.values()), **held_out}
    account.notes += [f"{split}: the folder {folder.path}" for split, folder in splits.items()]
    train = unwrapped(splits["train"], chosen, account) if splits else top
    found = _class_folders(train, chosen, account)
    if not chosen and any(folder.has_images() for folder in train.folders):
        refuse_other_folders(train, held_out.values())
        refuse_two_levels(train)
    names = _training_classes(train, found, chosen, account)
    if not chosen:
        _refuse_lost_class(train, [unwrapped(folder, names) for folder in splits.values()], names)
    account.notes.append(f"labels: the names of the folders in {train.path}")
    files = _labelled(train, found, names, True, account)
    leave_out_loose(train, account)
    val = test = None
    if "val" in splits:
        val = _validation(top, unwrapped(splits["val"], names, account), names, bool(chosen), account, flat_val)
    loose = list(splits["predict"].full_paths()) if "predict" in splits else []
    if "test" in splits:
        folder = unwrapped(splits["test"], names, account)
        if _has_no_classes(folder, names):
            loose += folder.full_paths()
        else:
            test = _labelled(folder, _class_folders(folder, names, account), names, bool(chosen), account) or None
            loose += map(folder.path_of, folder.images)
    return Layout(names, files, val, test, unlabelled(loose, names), account)


def _class_folders(split: Folder, wanted: Collection[str], account: Account) -> Classes:
    """The subfolders; or theirs, where `wanted` names only those."""
    outer = [(composed(folder.name), folder) for folder in split.folders]
    inner = frozenset[str]().union(*map(inner_names, split.folders))
    named = [name in wanted for name, _ in outer]
    # Both levels may be numbers, as with patients 0 to 99 that each hold the classes 0 and 1.
    if inner.isdisjoint(wanted) or all(named) or (any(named) and inner != set(wanted)):
        return outer
    if any(named) and all(inner_names(folder).isdisjoint(wanted) for name, folder in outer if name in wanted):
        return outer  # it is some other folder that repeats them
    parents = [unwrapped(folder, wanted, account) for folder in split.folders]
    for parent in parents:
        leave_out_loose(parent, account)
    return [(composed(folder.name), folder) for parent in parents for folder in parent.folders]


def _splits_inside_classes(top: Folder, chosen: list[str], account: Account) -> Layout | None:
    """Read `<class>/{train,val,test}/`."""
    named = {folder: name_splits([inner.name for inner in folder.folders]) for folder in top.folders}
    divided = [folder for folder, found in named.items() if "train" in found.values() and len(set(found.values())) > 1]
    if not divided:
        return None
    parts: dict[str, Classes] = {"train": [], "val": [], "test": [], "predict": []}
    for folder, found in named.items():
        for inner in folder.folders:
            if inner.name in found:
                parts[found[inner.name]].append((composed(folder.name), inner))
            else:
                account.leave_out(inner.path, inner.count(), "in a folder that is not train, val or test")
        account.leave_out(folder.path, len(folder.images), "in no split folder")
    outer = any(composed(folder.name) in chosen for folder in top.folders)
    if not outer and (chosen or len(divided) == 1 or any(len(inner_names(f)) > 1 for _, f in parts["train"])):
        raise LayoutInDoubt(
            f"{top.describe()}, and {divided[0].describe()}, which are splits.\n"
            f"  To use that folder alone, pass {printable(divided[0].path)}.\n"
            f"  If the outer folders are the classes, pass {classes_line(top, top.folders)}."
        )
    names = _training_classes(top, parts["train"], chosen or [composed(f.name) for f in top.folders], account)
    account.notes += [f"labels: the names of the folders in {top.path}", "splits: the folders inside each class"]
    leave_out_loose(top, account)
    train, val, test = (_labelled(top, parts[split], names, True, account) for split in ("train", "val", "test"))
    loose = chain.from_iterable(folder.full_paths() for _, folder in parts["predict"])
    return Layout(names, train, val or None, test or None, unlabelled(loose, names), account)


def _training_classes(train: Folder, found: Classes, chosen: list[str], account: Account) -> list[str]:
    filled = {name for name, folder in found if folder.has_images()}
    if not filled:
        hint = f" {_OTHER_LABELS}" if train.images else ""
        raise NoLabelsError(f"No images in class folders: {train.describe()}. {EXPECTED}{hint}")
    if not chosen and len(filled) == 1:
        gone = some([f"{one.path}, {one.reason}" for one in account.left_out], 2)
        gone = gone and printable(f" Left out: {gone}. A class folder that was left out must be named in classes.")
        raise ClassesInDoubt(
            f"There is only one class, {min(filled)!r}: {train.describe()}.{gone} {_OTHER_LABELS} "
            f"If one class is what you want, pass classes={list(filled)}."
        )
    if not chosen and (stores := sorted(filter(_STORAGE.fullmatch, filled))):
        raise ClassesInDoubt(
            f"{train.describe()}, and {stores[0]!r} looks like no class. {_OTHER_LABELS} "
            f"If the folders are classes, pass {classes_line(train, train.folders)}."
        )
    names = chosen or sorted({name for name, _ in found})
    if empty := [name for name in names if name not in filled]:
        raise FileNotFoundError(
            f"No training images of the classes {empty}: {train.describe()}. "
            "Add some, or choose the others with classes=[...]."
        )
    seen: dict[str, str] = {}
    for name in () if chosen else names:
        if (other := seen.setdefault(tidy(name), name)) != name:
            raise LayoutInDoubt(
                f"The folders {other!r} and {name!r} look like one class. Merge them, or list both in classes."
            )
    return names


def _refuse_lost_class(train: Folder, splits: list[Folder], names: list[str]) -> None:
    """Raise if a folder that was taken for masks lies where a class would, with only twin names to go by."""
    doubtful = [one for one in train.masks if one.images and not any(map(names_masks, one.images))]
    if lost := doubtful + [one for split in splits for one in split.masks if composed(one.name) in names]:
        raise LayoutInDoubt(
            f"{lost[0].describe()}, as the folders beside it do. These could be masks, or a class.\n"
            f"  If they are masks, pass {classes_line(train, [f for f in train.folders if f.name != lost[0].name])}.\n"
            f"  If they are a class, pass {classes_line(train, train.folders + doubtful)}."
        )


def _validation(
    top: Folder, val: Folder, names: list[str], subset: bool, account: Account, flat_val: dict[str, str] | None
) -> ImageFiles:
    if not _has_no_classes(val, names):
        if files := _labelled(val, _class_folders(val, names, account), names, subset, account):
            leave_out_loose(val, account)
            return files
    elif flat_val is not None and val.has_images():
        return _looked_up(val.full_paths(), flat_val, names, subset)
    tables = [name for folder in (val, top) for name in folder.others if name.lower().endswith((".txt", ".csv"))]
    tables = [name for name in tables if name in val.others or "val" in name.lower()]
    source = printable(f"Their labels may be in {some(tables, 3)}. " if tables else "")
    raise FileNotFoundError(
        f"No validation images in class folders: {val.describe()}. {source}Pass label_from=, a function that returns "
        "the class of any training or validation file's Path; or sort them into class folders; or move the folder."
    )


def _looked_up(paths: PathList, class_of: dict[str, str], names: list[str], subset: bool) -> ImageFiles:
    index, kept, labels = {name: label for label, name in enumerate(names)}, [], []
    for path in paths:
        name = class_of.get(os.path.splitext(os.path.basename(path))[0])
        if name is None or not (subset or name in index):
            raise ValueError(f"The validation labels give {printable(path)} no class that training has, got {name!r}.")
        if name in index:
            kept.append(path)
            labels.append(index[name])
    return ImageFiles(PathList.of(kept), labels, names)


def _has_no_classes(split: Folder, classes: Collection[str]) -> bool:
    inner = [composed(folder.name) for folder in split.folders]
    return all(name not in classes and (name.lower() in _NO_CLASS or split_name(name)) for name in inner)


def _labelled(split: Folder, found: Classes, classes: Sequence[str], subset: bool, account: Account) -> ImageFiles:
    """Collect a split's class folders. With `subset`, those outside `classes` are left out."""
    index = {name: label for label, name in enumerate(classes)}
    for name, folder in found:
        if name not in index and folder.has_images():
            if not subset:
                raise ValueError(
                    f"{printable(folder.path)} is the class {name!r}, which training lacks. "
                    "Rename the folder, or choose the classes with classes=[...]."
                )
            account.leave_out(folder.path, folder.count(), "whose class is not in classes", asked=True)
    known, start = [(index[name], folder) for name, folder in found if name in index], len(split.path_of(""))
    runs = chain.from_iterable(folder.walk(folder.path[start:].replace(os.sep, "/") + "/") for _, folder in known)
    labels = np.repeat([label for label, _ in known], [folder.count() for _, folder in known])
    return ImageFiles(PathList(split.path, runs), labels, classes)
