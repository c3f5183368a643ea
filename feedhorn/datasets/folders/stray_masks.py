"""Masks that lie among the photos of a classification set. Twin file names are the evidence."""

import re
from collections.abc import Collection, Iterable

from feedhorn.datasets.account import Account, LayoutInDoubt
from feedhorn.datasets.paths import composed
from feedhorn.datasets.walk import Folder

_MASK = re.compile(
    r"masks?|annot(?:ations?)?|trimaps?|segment(?:ations?|ed)?|ground.?truths?|gtfine"
    r"|(?<![a-z])(?:labels?|segs?|gt|anns?|anno)(?![a-z])"
)
_HINTS = ("mask", "ann", "trimap", "seg", "truth", "gt", "label")  # far quicker to search for
_PHOTO = re.compile(r"(?:jpeg|png)?images?|imgs?|photos?|pictures?|frames?|rgb|inputs?|originals?")
_NOT_ID = re.compile(rf"{_MASK.pattern}|{_PHOTO.pattern}|[\W_]+")
_AFTER_ID = re.compile(rf"(?:{_MASK.pattern})[ _-]?\d$")  # the 1 of scan7_mask_1
_JPEG = (".jpg", ".jpeg")
_FEW = 8  # among more folders than this, masks are looked for only beside one that is named for photos
_REASON = "that are masks, with the names of the photos beside them"


def names_masks(name: str) -> bool:
    return _MASK.search(name.lower()) is not None


def leave_out_masks(top: Folder, classes: Collection[str], account: Account) -> None:
    """Remove masks from the listings under `top`. A folder that `classes` names is never taken for masks."""
    for folder in top.below():
        for masks in _mask_folders(folder, classes):
            account.leave_out(masks.path, masks.count(), _REASON)
            folder.folders.remove(masks)
            folder.masks.append(masks)
        text = _letters(folder.images)
        if any(hint in text for hint in _HINTS) and (found := _mask_files(folder.images)):
            account.leave_out(folder.path_of(min(found)), len(found), _REASON)
            folder.images[:] = [name for name in folder.images if name not in found]
        elif ".png" in text and ".jp" in text and folder.is_valid_file is None:
            _refuse_pairs(folder)


def _letters(names: list[str]) -> str:
    """The names as one text to search. Most folders' names differ only in their digits, and then one stands for all."""
    text = "/".join([*names, ""]).encode("ascii", "ignore").translate(None, b"0123456789")
    one = text[: text.find(b"/") + 1]
    return (one if text == one * len(names) else text).decode().lower()


def _mask_folders(parent: Folder, classes: Collection[str]) -> list[Folder]:
    if not parent.folders:
        return []
    plain = [folder for folder in parent.folders if not names_masks(folder.name)]
    photos = [folder for folder in plain if _PHOTO.fullmatch(folder.name.lower())]
    suspects = [f for f in parent.folders if names_masks(f.name) or (photos and f not in photos)]
    suspects = [folder for folder in suspects if composed(folder.name) not in classes]
    if not suspects or (len(plain) > _FEW and not photos):
        return []
    beside = [_names(folder) for folder in photos or plain]
    ids = [_ids(names) for names in beside]
    everything = _ids(parent.images).union(*ids)
    # Classes that are numbered alike, or that show the same people, are twins of one another too.
    all_twins = not photos and len(ids) > 1 and not any(map(_holds_a_split, plain)) and _twins(ids[0], ids[1])
    photos_are_jpeg = all(map(_all_jpeg, beside))
    found = []
    for folder in suspects:
        names = _names(folder)
        if not names_masks(folder.name):
            likely = photos_are_jpeg and not any(name.lower().endswith(_JPEG) for name in names)
        elif photos or parent.images or (photos_are_jpeg and not _all_jpeg(names)):
            likely = True
        else:
            counted = _counted(_ids(names))
            may_be_class = counted or _all_jpeg(names) or "mask" in folder.name.lower()
            likely = not (all_twins and may_be_class) and not (_all_jpeg(names) and counted)
        if likely and _twins(_ids(names), everything):
            found.append(folder)
    return found


def _mask_files(names: list[str]) -> set[str]:
    """Those such as `7_mask.png` or `7_mask_2.png` beside `7.png`, or beside `7_sat.jpg`."""
    marked = {name for name in names if names_masks(name)}
    photos = _ids(name for name in names if name not in marked)
    if marked and not any(name.lower().endswith(_JPEG) for name in marked):
        photos |= _ids(name.rpartition("_")[0] + ".jpg" for name in names if "_" in name and _all_jpeg([name]))
    return {name for name in marked if not photos.isdisjoint(_ids([name, _AFTER_ID.sub("", _stem(name)) + ".png"]))}


def _refuse_pairs(folder: Folder) -> None:
    jpegs = {_stem(name) for name in folder.images if name.lower().endswith(_JPEG)}
    if len(jpegs) > 2 and jpegs == {_stem(name) for name in folder.images if name.lower().endswith(".png")}:
        raise LayoutInDoubt(
            f"{folder.describe()}: each JPEG has a PNG of the same name, which may be its mask. To leave the PNGs "
            'out, pass is_valid_file=lambda path: path.lower().endswith((".jpg", ".jpeg")). To keep them, add ".png".'
        )


def _holds_a_split(folder: Folder) -> bool:
    return re.search("train|val|test", folder.name.lower()) is not None


def _names(folder: Folder) -> list[str]:
    return [name for _, names in folder.walk() for name in names]


def _stem(name: str) -> str:
    return name.rpartition(".")[0].lower()


def _ids(names: Iterable[str]) -> set[str]:
    """What is left of each name without its extension and the words that say what kind of file it is."""
    return {_NOT_ID.sub("", _stem(name)) for name in names}


def _twins(ids: set[str], others: set[str]) -> bool:
    return 2 * len(ids & others) > len(ids)


def _counted(ids: set[str]) -> bool:
    return all(name.isdecimal() and int(name) <= len(ids) for name in ids)


def _all_jpeg(names: list[str]) -> bool:
    return all(name.lower().endswith(_JPEG) for name in names)
