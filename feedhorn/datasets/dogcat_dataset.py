"""Dogs vs. Cats, in Kaggle's and Microsoft's layouts."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from feedhorn.datasets.account import Account, log
from feedhorn.datasets.archives import is_archive, size_limit, unpacked
from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.decode import UnreadableImageError
from feedhorn.datasets.download import fetch_folder
from feedhorn.datasets.image_files import ImageFiles, Layout, Loader, class_names, labelled, unlabelled
from feedhorn.datasets.jpeg import load_array
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.walk import FileFilter, Folder, open_folder, split_of
from feedhorn.text import printable

BASE_URL = "https://download.microsoft.com/download/3/E/1/3E1C3F21-ECDB-4869-8368-6DEBA77B919F/"
ARCHIVE = "kagglecatsanddogs_5340.zip"
SHA256 = "b7974bd00a84a99921f36ee4403f089853777b5ae8d151c76a86e64900334af9"

_MAX_NESTING = 3
_ANIMALS = {"cat": "cat", "cats": "cat", "dog": "dog", "dogs": "dog"}
_EXPECTED = (
    "Expected files such as cat.1.jpg and dog.1.jpg, or cat/ and dog/ folders, with or without train/ and test/ above "
    "them. DogCatDataModule(download=True) fetches Microsoft's copy."
)


class DogCat(ImageFiles):
    """The training images under `root`, cats as 0 and dogs as 1; or, if it has only unlabelled ones, those as -1."""

    def __init__(
        self,
        root: StrPath,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Loader | None = None,
        is_valid_file: FileFilter | None = None,
    ) -> None:
        splits = _splits(root, ["cat", "dog"], is_valid_file, needed=("train", "predict"))
        found = splits.get("train") or splits["predict"]
        super().__init__(found.paths, found.item_labels, found.classes, transform, target_transform, loader)


def scan_dogcat(root: StrPath, classes: Sequence[str] | None = None, is_valid_file: FileFilter | None = None) -> Layout:
    """Find the splits of Dogs vs. Cats in a folder or an archive. No image is opened."""
    names = ["cat", "dog"] if classes is None else class_names(classes)
    if not set(names) <= {"cat", "dog"}:
        raise ValueError(f"classes must be chosen from 'cat' and 'dog', got {classes!r}.")
    found = _splits(root, names, is_valid_file, needed=("train",))
    account = Account(["labels: cat or dog, from each file's name or its folder's"])
    return Layout(names, found["train"], found.get("val"), found.get("test"), found.get("predict"), account)


def download_dogcat(data_dir: StrPath) -> None:
    """Put Microsoft's photos, less the unreadable ones, in `data_dir/PetImages`, unless `data_dir` has the data."""
    root = absolute(data_dir)
    if root.exists() and not (root / ARCHIVE).exists():
        files = _all_files(root, Folder(open_folder(root, _EXPECTED)))
        if any(_animal(path) for _, path in files):
            return
    if not (root / "PetImages").exists():
        fetch_folder(root / "PetImages", "DogCat", BASE_URL, ARCHIVE, SHA256, _drop_unreadable)


def _drop_unreadable(folder: Path) -> None:
    dropped = []
    for path in tqdm(Folder(str(folder)).full_paths(), desc="Checking the photos", unit=" files"):
        try:
            load_array(path)
        except UnreadableImageError:
            os.unlink(path)
            dropped.append(Path(path).relative_to(folder).as_posix())
    if dropped:
        log.warning("Left out %d unreadable files of %s: %s", len(dropped), ARCHIVE, printable(", ".join(dropped)))


def _splits(
    root: StrPath, classes: list[str], is_valid_file: FileFilter | None, needed: tuple[str, ...]
) -> dict[str, ImageFiles]:
    top = Folder(open_folder(root, _EXPECTED), is_valid_file)
    label_of: dict[str, dict[str, int]] = {"train": {}, "val": {}, "test": {}}
    numbered = []
    for split, path in _all_files(absolute(root), top):
        if animal := _animal(path):
            if animal in classes:
                label_of[split or "train"][path] = classes.index(animal)
        elif Path(path).stem.isdecimal():
            numbered.append(path)
        else:
            raise ValueError(f"Cannot tell whether {printable(path)} is a cat or a dog: rename or move it. {_EXPECTED}")
    found = {split: labelled(files, classes) for split, files in label_of.items()}
    found["predict"] = unlabelled(numbered, classes)
    if not any(found[split] for split in needed):
        raise FileNotFoundError(f"No cats or dogs to train on: {top.describe()}. {_EXPECTED}")
    return {split: files for split, files in found.items() if files}


def _animal(path: str) -> str | None:
    folder, name = os.path.split(path.lower())
    return _ANIMALS.get(re.split(r"[\W\d_]", name, maxsplit=1)[0]) or _ANIMALS.get(os.path.basename(folder))


def _all_files(root: Path, top: Folder) -> Iterator[tuple[str | None, str]]:
    return _files(top, None, (_share(top, size_limit(root.stat().st_size)),) if root.is_file() else ())


def _share(copy: Folder, limit: int) -> int:
    """The archives inside an archive divide its limit among them, or nesting would multiply it."""
    return limit // max(1, sum(is_archive(name) for folder in copy.below() for name in folder.others))


def _files(folder: Folder, split: str | None, limits: tuple[int, ...]) -> Iterator[tuple[str | None, str]]:
    """Yield the split, if a folder names one, and the path of every image, in the dataset's own archives too.

    `limits` has an entry for each archive that `folder` lies in: what one archive inside that may unpack to.
    """
    folders, images, archives = folder.folders, folder.images, list(filter(is_archive, folder.others))
    if any(inner.name == "PetImages" for inner in folders):  # a download may share its folder with other datasets
        folders, images = [inner for inner in folders if inner.name == "PetImages" or split_of(inner.name)], []
    files = [(split, os.path.join(folder.path, name)) for name in images]
    for inner in folders:
        files += _files(inner, split or split_of(inner.name), limits)
    for name in archives:
        # An archive counts only while it is still packed, or its images would be there twice.
        if named := split_of(name.partition(".")[0]):
            packed = not any((found or ("train" if _animal(path) else "test")) == named for found, path in files)
        else:
            packed = not files and "cat" in name.lower() and "dog" in name.lower()
        if packed:
            archive = Path(folder.path, name)
            if len(limits) == _MAX_NESTING:
                raise ValueError(
                    f"Archives are nested more than {_MAX_NESTING} deep, which is the limit, at {printable(archive)}. "
                    "If you trust them, unpack them yourself and pass the folder."
                )
            limit = limits[-1] if limits else size_limit(archive.stat().st_size)
            copy = Folder(str(unpacked(archive, limit=limit)), folder.is_valid_file)
            files += _files(copy, split or named, (*limits, _share(copy, limit)))
    yield from files
