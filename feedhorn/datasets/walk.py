"""Listing folders: which entries are images, which are junk, and which name a split."""

import logging
import os
import re
from bisect import bisect
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from feedhorn.datasets.archives import is_archive, unpacked
from feedhorn.datasets.paths import PathList, composed
from feedhorn.datasets.storage import StrPath, absolute

FileFilter = Callable[[str], bool]

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".png", ".jpe", ".jfif", ".mpo", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff",
    ".avif", ".avifs", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".psd",
)  # fmt: skip
_JUNK = {
    "__macosx", "__pycache__", "@eadir", "#recycle", "$recycle.bin", "system volume information", "lost+found",
    "thumbs.db", "desktop.ini",
}  # fmt: skip
_SPLIT = re.compile(
    r"(?:(?P<train>train|training)|(?P<val>val|valid|validation)|(?P<test>test1?|testing))"
    r"(?:[ _-]?(?:set|data|images))?",
    re.IGNORECASE,
)

log = logging.getLogger("feedhorn")


def split_of(name: str) -> str | None:
    """Return "train", "val" or "test" if a folder of this name holds that split."""
    match = _SPLIT.fullmatch(name)
    return match.lastgroup if match else None


def open_folder(root: StrPath, expected: str) -> str:
    """Return the absolute path of a folder, or of the unpacked copy of an archive."""
    path = absolute(root)
    if path.is_file() and is_archive(path.name):
        return str(unpacked(path))
    if not path.is_dir():
        problem = "is neither a folder nor a zip or tar archive" if path.exists() else "does not exist"
        raise FileNotFoundError(f"{path} {problem}. {expected}")
    return os.path.realpath(path) if ".." in path.parts else str(path)


class Folder:
    """A folder's images and subfolders, sorted and free of junk, listed when first asked for."""

    def __init__(self, path: str, is_valid_file: FileFilter | None = None, link_sites: tuple[Path, ...] = ()) -> None:
        self.path, self.name = path, os.path.basename(path)
        self._is_valid_file = is_valid_file
        self._link_sites = link_sites  # the real folders from which links led here

    @property
    def images(self) -> list[str]:
        return self._listing[0]

    @property
    def folders(self) -> list["Folder"]:
        return self._listing[1]

    @property
    def others(self) -> list[str]:
        return self._listing[2]

    def walk(self, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
        """Yield every image below, ordered folder by folder, in runs of `(prefix + relative folder, names)`."""
        start = 0
        for folder in self.folders:
            end = bisect(self.images, composed(folder.name), key=composed)
            yield prefix, self.images[start:end]
            yield from folder.walk(f"{prefix}{folder.name}/")
            start = end
        yield prefix, self.images[start:]

    def count(self) -> int:
        return sum(len(names) for _, names in self.walk())

    def full_paths(self) -> PathList:
        return PathList(self.path, self.walk())

    def has_images(self) -> bool:
        return bool(self.images) or any(folder.has_images() for folder in self.folders)

    def describe(self) -> str:
        """Say what is here, for an error message."""
        names = [folder.name + "/" for folder in self.folders] + self.images + self.others
        more = f" and {len(names) - 6} more" if len(names) > 6 else ""
        return f"{self.path} holds {', '.join(names[:6]) or 'nothing'}{more}"

    @cached_property
    def _listing(self) -> tuple[list[str], list["Folder"], list[str]]:
        files, folders = [], {}
        with os.scandir(self.path) as entries:
            for entry in entries:
                try:
                    if entry.is_file():
                        files.append(entry.name)
                        continue
                except OSError:  # a link to itself
                    pass
                if _is_junk(entry.name):
                    continue
                if not os.path.isdir(entry.path):
                    files.append(entry.name)  # a dead link too, so that loading reports it
                    if not (entry.name.lower().endswith(IMAGE_SUFFIXES) or os.path.exists(entry.path)):
                        log.warning("%s is a dead link. If it led to a folder, its images are missing.", entry.path)
                elif not entry.is_symlink():
                    folders[entry.name] = Folder(entry.path, self._is_valid_file, self._link_sites)
                else:
                    sites, target = (*self._link_sites, Path(self.path).resolve()), Path(entry.path).resolve()
                    if not any(site.is_relative_to(target) for site in sites):  # or it would lead back here
                        folders[entry.name] = Folder(entry.path, self._is_valid_file, sites)
        images, others = self._sift(_ordered(files))
        return images, [folders[name] for name in _ordered(list(folders))], others

    def _sift(self, files: list[str]) -> tuple[list[str], list[str]]:
        """Part the images from the other files, and drop the junk."""
        accept = self._is_valid_file
        if files and not accept:
            # Most folders hold one kind of image and nothing else, which one search shows for all the names.
            suffix, text = os.path.splitext(files[0])[1], "/".join(["", *files, ""])
            if suffix.lower() in IMAGE_SUFFIXES and text.count(suffix + "/") == len(files) and "/." not in text:
                return files, []
        images: list[str] = []
        others: list[str] = []
        for name in filterfalse(_is_junk, files):
            is_image = accept(os.path.join(self.path, name)) if accept else name.lower().endswith(IMAGE_SUFFIXES)
            (images if is_image else others).append(name)
        return images, others


def _is_junk(name: str) -> bool:
    return name[0] == "." or name.lower() in _JUNK


def _ordered(names: list[str]) -> list[str]:
    names.sort()
    return names if "".join(names).isascii() else sorted(names, key=composed)
