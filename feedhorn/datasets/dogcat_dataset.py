"""Dogs vs. Cats, in Kaggle's and Microsoft's layouts."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from feedhorn.datasets.archives import is_archive, unpacked
from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.decode import UnreadableImageError
from feedhorn.datasets.download import fetch_folder
from feedhorn.datasets.file_lists import labelled
from feedhorn.datasets.image_files import ImageFiles, Layout, Loader, class_names, unlabelled
from feedhorn.datasets.jpeg import load_array
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.walk import FileFilter, Folder, log, open_folder, split_of

BASE_URL = "https://download.microsoft.com/download/3/E/1/3E1C3F21-ECDB-4869-8368-6DEBA77B919F/"
ARCHIVE = "kagglecatsanddogs_5340.zip"
SHA256 = "b7974bd00a84a99921f36ee4403f089853777b5ae8d151c76a86e64900334af9"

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
    return Layout(names, **_splits(root, names, is_valid_file, needed=("train",)))


def download_dogcat(data_dir: StrPath) -> None:
    """Put Microsoft's photos, less the unreadable ones, in `data_dir/PetImages`, unless `data_dir` has the data."""
    root = absolute(data_dir)
    if root.exists() and not (root / ARCHIVE).exists():
        files = _files(Folder(open_folder(root, _EXPECTED)), None)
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
        log.warning("Left out %d unreadable files of %s: %s", len(dropped), ARCHIVE, ", ".join(dropped))


def _splits(
    root: StrPath, classes: list[str], is_valid_file: FileFilter | None, needed: tuple[str, ...]
) -> dict[str, ImageFiles]:
    top = Folder(open_folder(root, _EXPECTED), is_valid_file)
    label_of: dict[str, dict[str, int]] = {"train": {}, "val": {}, "test": {}}
    numbered = []
    for split, path in _files(top, is_valid_file):
        if animal := _animal(path):
            if animal in classes:
                label_of[split or "train"][path] = classes.index(animal)
        elif Path(path).stem.isdecimal():
            numbered.append(path)
        else:
            raise ValueError(f"Cannot tell whether {path} is a cat or a dog: rename it, or move it. {_EXPECTED}")
    found = {split: labelled(files, classes) for split, files in label_of.items()}
    found["predict"] = unlabelled(numbered, classes)
    if not any(found[split] for split in needed):
        raise FileNotFoundError(f"No cats or dogs to train on: {top.describe()}. {_EXPECTED}")
    return {split: files for split, files in found.items() if files}


def _animal(path: str) -> str | None:
    folder, name = os.path.split(path.lower())
    return _ANIMALS.get(re.split(r"[\W\d_]", name, maxsplit=1)[0]) or _ANIMALS.get(os.path.basename(folder))


def _files(folder: Folder, accept: FileFilter | None, split: str | None = None) -> Iterator[tuple[str | None, str]]:
    """Yield the split, if a folder names one, and the path of every image, in the dataset's own archives too."""
    folders, images, archives = folder.folders, folder.images, list(filter(is_archive, folder.others))
    if any(inner.name == "PetImages" for inner in folders):  # a download may share its folder with other datasets
        folders, images = [inner for inner in folders if inner.name == "PetImages" or split_of(inner.name)], []
    files = [(split, os.path.join(folder.path, name)) for name in images]
    for inner in folders:
        files += _files(inner, accept, split or split_of(inner.name))
    for name in archives:
        # An archive counts only while it is still packed, or its images would be there twice.
        if named := split_of(name.partition(".")[0]):
            packed = not any((found or ("train" if _animal(path) else "test")) == named for found, path in files)
        else:
            packed = not files and "cat" in name.lower() and "dog" in name.lower()
        if packed:
            files += _files(Folder(str(unpacked(Path(folder.path, name))), accept), accept, split or named)
    yield from files
