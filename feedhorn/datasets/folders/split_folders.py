"""Whether a folder's subfolders are splits, classes or wrappers."""

import re
from collections import Counter
from collections.abc import Collection

from feedhorn.datasets.account import Account, LayoutInDoubt
from feedhorn.datasets.folders.split_names import name_splits, split_name
from feedhorn.datasets.paths import composed
from feedhorn.datasets.walk import Folder, split_of
from feedhorn.text import printable

EXPECTED = "Expected <root>/<class>/<image> or <root>/{train,val,test}/<class>/<image>, in a folder or an archive."
_COLLECTION = re.compile(r"images?|imgs|dataset|(?<![a-z])(data|sets?)(?![a-z])")
_UNLABELLED = re.compile(r"(un|not)[ _-]?labell?ed")
_BY_PATH = 'label_from=lambda path: "/".join(path.parts[-3:-1])'


def split_folders(top: Folder, chosen: Collection[str], account: Account, flat: bool = False) -> dict[str, Folder]:
    """Return the subfolders by split, or nothing if they are classes. With `flat`, no folder is a class."""
    named = _named(top, chosen, flat)
    if not named or any(composed(folder.name) in chosen for folder in named):
        return {}
    splits = {split: folder for folder, split in named.items()}
    rest = [folder for folder in top.folders if folder not in named and folder.has_images()]
    if rest:
        # Beside other images, "train" is a split if it is divided into classes and another split is there.
        train = splits.get("train")
        if train is None or any(composed(folder.name) in chosen for folder in rest) or (flat and len(splits) == 1):
            return {}
        if not (chosen or flat or (train.folders and len(splits) > 1)):
            if len(splits) == 1 and (train.images or not train.folders or len(rest) > 1):
                return {}
            raise _split_or_class(top, train)
    if len(splits) < len(named):
        raise _same_split(top)
    if "train" not in splits:
        raise FileNotFoundError(f"No training folder: {top.describe()}. {EXPECTED}")
    for folder in rest:
        account.leave_out(folder.path, folder.count(), "in a folder that is not train, val or test")
    leave_out_loose(top, account)
    return splits


def _named(top: Folder, chosen: Collection[str], flat: bool) -> dict[Folder, str]:
    """The subfolders that their names and their content mark as splits."""
    named = {folder: split for folder in top.folders if (split := split_of(folder.name))}
    filled = [folder for folder in top.folders if folder in named or folder.has_images()]
    hinted = {f: found.split for f in filled if (found := split_name(f.name)) and found.split not in named.values()}
    sure = name_splits([folder.name for folder in (*named, *hinted)])
    named |= {folder: split for folder, split in hinted.items() if folder.name in sure}
    doubtful = {folder: split for folder, split in hinted.items() if split not in named.values()}
    every = named | doubtful
    train = next((folder for folder, split in every.items() if split == "train"), None)
    if not doubtful or train is None or len(set(every.values())) < 2:
        return named
    # `test_tube` is a class beside `bus`, but `test_final` is a split beside a `train` that is divided as it is.
    rest, classes = [folder for folder in filled if folder not in every], inner_names(train)
    alike = len(classes) > 1 and any(classes & inner_names(folder) for folder in every if folder is not train)
    if len(named) > 1 or (not rest and (flat or alike or (train in named and classes))):
        return every
    if len(classes) > 1 and not any(len(inner_names(folder)) > 1 for folder in rest):
        if not chosen:
            raise _split_or_class(top, train)
        if not classes.isdisjoint(chosen):
            return every
    return named


def held_out_folders(top: Folder, chosen: Collection[str], flat: bool = False) -> dict[str, Folder]:
    """The validation, test and predict folders that lie beside classes or folds, where no folder is for training."""
    filled = [folder for folder in top.folders if folder.has_images()]
    named = {f: found for f in filled if (found := split_name(f.name)) and found.split != "train"}
    rest = [folder for folder in filled if folder not in named]
    if not named or not rest:
        return {}
    classes = set(chosen) or {composed(folder.name) for folder in rest}.union(*map(inner_names, rest))
    held: dict[str, Folder] = {}
    for folder, (split, words) in named.items():
        # `valid` is a class beside `invalid`, and `pred` beside `prey`.
        plain = not words and folder.name.lower() not in ("valid", "dev") and (flat or bool(chosen) or len(rest) > 1)
        if composed(folder.name) not in chosen and (plain or len(classes & inner_names(folder)) > 1):
            if split in held:
                raise _same_split(top)
            held[split] = folder
    return held


def _same_split(top: Folder) -> LayoutInDoubt:
    return LayoutInDoubt(
        f"{top.describe()}: two of these folders name the same split. Keep one, or pass a list to from_files. "
        f"If they are classes, pass {classes_line(top, top.folders)}."
    )


def _split_or_class(top: Folder, train: Folder) -> LayoutInDoubt:
    inner = unwrapped(train, ())
    as_split = f"pass {classes_line(inner, inner.folders)}" if inner.folders else f"pass {printable(train.path)} itself"
    return LayoutInDoubt(
        f"{top.describe()}: {train.name!r} could be a split or a class.\n"
        f"  If it is a split, {as_split}.\n  If it is a class, pass {classes_line(top, top.folders)}."
    )


def refuse_two_levels(split: Folder) -> None:
    """Raise if the subfolders' own subfolders could be the classes, as they are in folds, sites and groups."""
    filled = [folder for folder in split.folders if folder.has_images()]
    inner = [inner_names(folder) for folder in filled]
    times = Counter(name for names in inner for name in names)
    most, shared = max(1, len(filled) / 2), sum(count > 1 for count in times.values())
    usual, count = Counter(inner).most_common(1)[0]
    same = len(usual) > 1 and count > most
    # Names that differ only in their numbers, such as fold_0 and fold_1, need less to be in doubt.
    series = len({"".join(filter(str.isalpha, folder.name)).lower() for folder in filled}) == 1
    folds = series and all(inner) and len(times) > 1 and 2 * shared >= len(times)
    # As alphabets of different lengths all hold `character01` and `character02`.
    overlap = sum(count > most for count in times.values()) > 1 and not any(folder.images for folder in filled)
    if same or folds or overlap or (len(times) > len(filled) > 1 and all(map(_is_group, filled, inner))):
        first = unwrapped(max(filled, key=lambda folder: len(inner_names(folder))), ())
        inner_line = f"classes={sorted(times)}" if len(times) <= 20 else classes_line(first, first.folders)
        if all(composed(folder.name) in times for folder in filled) or len(times) > max(20, len(first.folders)):
            depth = next((place.count("/") for place, names in first.walk() if place and names), 1)
            inner_line = f"label_from=lambda path: path.parts[-{depth + 1}]"
        raise LayoutInDoubt(
            f"{split.describe()}, and {first.describe()}. Either level could be the classes.\n"
            f"  For the outer one, pass {classes_line(split, filled)}.\n  For the inner one, pass {inner_line}.\n"
            f"  To make each folder of images a class of its own, pass {_BY_PATH}."
        )


def _is_group(folder: Folder, inner: Collection[str]) -> bool:
    """Whether a folder only gathers named things, as in `a/abbey`, `lung/lung_benign` and `image_set/Greek`.

    Subfolders with numbers in their names are taken for the patients, videos or dates of one class.
    """
    outer = composed(folder.name).lower()
    collection = _COLLECTION.search(outer)
    names = [one.name for one in folder.folders] if collection else inner
    words = [name.lower() for name in names if not any(map(str.isdecimal, name))]
    named = 2 * len(words) > len(names) and not folder.images
    return named and bool(collection or all(word.startswith(outer) for word in words))


def refuse_other_folders(split: Folder, held_out: Collection[Folder]) -> None:
    """Raise if some subfolders are `held_out`, are called unlabelled, or hold the others over again."""
    inside = {composed(folder.name): inner_names(folder) for folder in split.folders}
    copies = [folder for folder in split.folders if _repeats(inside[composed(folder.name)], inside)]
    bare = [f for f in split.folders if _UNLABELLED.match(f.name.lower()) and len(split.folders) > 1]
    if odd := [*held_out, *copies, *bare]:
        rest = [folder for folder in split.folders if folder not in odd]
        inner = unwrapped(rest[0], ()) if rest else split
        line = classes_line(split, rest)
        if held_out and inner_names(inner) & inner_names(odd[0]):
            line = classes_line(inner, inner.folders)
        what = "a split" if held_out else "a second copy of the classes beside it" if copies else "images with no label"
        raise LayoutInDoubt(
            f"{split.describe()}: {odd[0].name!r} could be {what}, or a class.\n"
            f"  If it is no class, pass {line}.\n  If it is a class, pass {classes_line(split, split.folders)}."
        )


def _repeats(names: frozenset[str], inside: dict[str, frozenset[str]]) -> bool:
    """Whether `names` are those of most of the folders, which are not divided in that way themselves."""
    most = len(names) > 1 and 2 * len(names) >= len(inside)
    return most and all(name in inside and names.isdisjoint(inside[name]) for name in names)


def classes_line(parent: Folder, folders: list[Folder]) -> str:
    """The argument that makes these folders the classes."""
    if len(folders) <= 20:
        return f"classes={sorted(composed(folder.name) for folder in folders)}"
    others = sorted({folder.name for folder in parent.folders + parent.masks} - {folder.name for folder in folders})
    but = f" and p.name not in {others}" if others else ""
    return f"classes=sorted(p.name for p in Path({parent.path!r}).glob('[!.]*') if p.is_dir(){but})"


def inner_names(folder: Folder) -> frozenset[str]:
    return frozenset(composed(inner.name) for inner in unwrapped(folder, ()).folders)


def wraps(folder: Folder, classes: Collection[str]) -> bool:
    """Whether the only subfolder is one that unzipping added, and not a class."""
    if len(folder.folders) != 1:
        return False
    inner = folder.folders[0]
    if inner.images and len(inner.folders) == 1 and not inner.folders[0].folders:  # one class with a subfolder
        return False
    return bool(inner.folders) and composed(inner.name) not in classes


def unwrapped(folder: Folder, classes: Collection[str], account: Account | None = None) -> Folder:
    while wraps(folder, classes):
        if account is not None:
            leave_out_loose(folder, account)
        folder = folder.folders[0]
    return folder


def leave_out_loose(folder: Folder, account: Account) -> None:
    if folder.images:
        account.leave_out(folder.path_of(folder.images[0]), len(folder.images), "in no class folder")
