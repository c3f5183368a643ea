"""Listing folders: which entries are images, which are junk, and which name a split."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from feedhorn.datasets.archives import is_archive, unpacked
from feedhorn.datasets.paths import composed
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

    def walk(self, prefix: str = "") -> Iterator[str]:
        """Yield `prefix` and the relative path of every image below, ordered folder by folder."""
        folders = {folder.name: folder for folder in self.folders}
        for name in _ordered([*self.images, *folders]) if folders else self.images:
            if name in folders:
                yield from folders[name].walk(f"{prefix}{name}/")
            else:
                yield prefix + name

    def full_paths(self) -> Iterator[str]:
        return (os.path.join(self.path, path.replace("/", os.sep)) for path in self.walk())

    def has_images(self) -> bool:
        return bool(self.images) or any(folder.has_images() for folder in self.folders)

    def describe(self) -> str:
        """Say what is here, for an error message."""
        names = [folder.name + "/" for folder in self.folders] + self.images + self.others
        more = f" and {len(names) - 6} more" if len(names) > 6 else ""
        return f"{self.path} holds {', '.join(names[:6]) or 'nothing'}{more}"

    @cached_property
    def _listing(self) -> tuple[list[str], list["Folder"], list[str]]:
        images, folders, others = [], {}, []
        accept = self._is_valid_file
        with os.scandir(self.path) as entries:
            for entry in entries:
                name = entry.name
                if name[0] == "." or (lower := name.lower()) in _JUNK:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders[name] = Folder(entry.path, accept, self._link_sites)
                elif entry.is_symlink() and os.path.isdir(entry.path):
                    sites, target = (*self._link_sites, Path(self.path).resolve()), Path(entry.path).resolve()
                    if not any(site.is_relative_to(target) for site in sites):  # or it would lead back here
                        folders[name] = Folder(entry.path, accept, sites)
                elif accept(entry.path) if accept else lower.endswith(IMAGE_SUFFIXES):
                    images.append(name)  # a dead link too, so that loading reports it
                else:
                    others.append(name)
                    if entry.is_symlink() and not os.path.exists(entry.path):
                        log.warning("%s is a dead link. If it led to a folder, its images are missing.", entry.path)
        return _ordered(images), [folders[name] for name in _ordered(list(folders))], sorted(others)


def _ordered(names: list[str]) -> list[str]:
    names.sort()
    return names if "".join(names).isascii() else sorted(names, key=composed)
