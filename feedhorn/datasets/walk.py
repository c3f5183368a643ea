"""Listing folders: which entries are images, which are junk, and which name a split."""

import copy
import os
import posixpath
import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from feedhorn.datasets.archives import MAX_DEPTH, is_archive, unpacked
from feedhorn.datasets.paths import PathList, composed
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.stores.protocol import Tree
from feedhorn.text import printable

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
_MAX_LINKS = 1000


def split_of(name: str) -> str | None:
    """Return "train", "val" or "test" if a folder of this name holds that split."""
    match = _SPLIT.fullmatch(name)
    return match.lastgroup if match else None


def open_folder(root: StrPath, expected: str, encoding: str = "utf-8") -> str:
    """Return the absolute path of a folder, or of the unpacked copy of an archive whose names are in `encoding`."""
    path = absolute(root)
    if path.is_file() and is_archive(path.name):
        return str(unpacked(path, encoding))
    if not path.is_dir():
        problem = "is neither a folder nor a zip or tar archive" if path.exists() else "does not exist"
        raise FileNotFoundError(f"{printable(path)} {problem}. {expected}")
    return os.path.realpath(path) if ".." in path.parts else str(path)


def top_folder(
    root: StrPath | Tree, expected: str, is_valid_file: FileFilter | None = None, encoding: str = "utf-8"
) -> "Folder":
    if isinstance(root, str | os.PathLike):
        return Folder(open_folder(root, expected, encoding), is_valid_file)
    return Folder(root.root, is_valid_file, tree=root)


class Folder:
    """A folder's images and subfolders, sorted and free of junk, listed when first asked for.

    With a `tree`, it lies in that and not in the file system.
    """

    def __init__(self, path: str, is_valid_file: FileFilter | None = None, *, tree: Tree | None = None) -> None:
        self.path, self.name, self.tree = path, os.path.basename(path), tree
        self.is_valid_file = is_valid_file
        self.masks: list[Folder] = []  # the subfolders that were taken out of `folders`, for holding masks
        self._depth = 0
        self._link_sites: tuple[Path, ...] = ()  # the real folders from which links led here
        self._links_to = Counter[Path]()  # shared by all the folders of one walk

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

    def below(self) -> Iterator["Folder"]:
        """Yield this folder and every one in it. Subfolders that the caller removes meanwhile are not entered."""
        yield self
        for folder in self.folders:
            yield from folder.below()

    def at(self, relative: str) -> "Folder | None":
        """Return the folder that a path with forward slashes leads to from here, if there is one."""
        if self.tree is not None:
            inner = posixpath.normpath(relative.removeprefix(self.path + "/"))
            return self if inner == "." else Folder(os.path.join(self.path, *inner.split("/")), tree=self.tree)
        path = os.path.normpath(os.path.join(self.path, relative))
        return self if path == self.path else Folder(path) if os.path.isdir(path) else None

    def without(self, folders: Collection["Folder"]) -> "Folder":
        """Return this folder, less some of its subfolders."""
        rest = copy.copy(self)
        rest._listing = self.images, [folder for folder in self.folders if folder not in folders], self.others
        return rest

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def read(self, name: str) -> bytes:
        path = self.path_of(name)
        return Path(path).read_bytes() if self.tree is None else self.tree.read(path)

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
        return printable(f"{self.path} holds {', '.join(names[:6]) or 'nothing'}{more}")

    @cached_property
    def _listing(self) -> tuple[list[str], list["Folder"], list[str]]:
        if self._depth > MAX_DEPTH:
            raise ValueError(
                f"Folders are nested more than {MAX_DEPTH} deep, which is the limit, at {printable(self.path[:200])}. "
                "Move the images up, or remove that folder."
            )
        if self.tree is None:
            files, folders = self._scan()
        else:
            files, names = self.tree.listing(self.path)
            folders = {name: self._inner(name) for name in filterfalse(_is_junk, names)}
        images, others = self._sift(_ordered(files))
        return images, [folders[name] for name in _ordered(list(folders))], others

    def _scan(self) -> tuple[list[str], dict[str, "Folder"]]:
        files, folders = [], {}
        with _entries(self.path) as entries:
            for entry in entries:
                try:
                    if entry.is_file():
                        files.append(entry.name)
                        continue
                except OSError:  # a link to itself
                    pass
                if _is_junk(entry.name):
                    continue
                if not os.path.isdir(path := self.path_of(entry.name)):
                    files.append(entry.name)  # a dead link too, so that loading reports it
                    _refuse_lost_folder(path)
                elif not entry.is_symlink():
                    folders[entry.name] = self._inner(entry.name)
                elif linked := self._follow(entry.name):
                    folders[entry.name] = linked
        return files, folders

    def _inner(self, name: str) -> "Folder":
        inner = Folder(self.path_of(name), self.is_valid_file, tree=self.tree)
        inner._depth, inner._link_sites, inner._links_to = self._depth + 1, self._link_sites, self._links_to
        return inner

    def _follow(self, link: str) -> "Folder | None":
        sites, target = (*self._link_sites, Path(self.path).resolve()), Path(self.path, link).resolve()
        if any(site.is_relative_to(target) for site in sites):  # it would lead back here
            return None
        self._links_to[target] += 1
        if self._links_to[target] > _MAX_LINKS:  # links to folders of links multiply without bound
            raise ValueError(
                f"Links lead to {printable(target)} in more than {_MAX_LINKS:,} ways, which is the limit. Remove them."
            )
        inner = self._inner(link)
        inner._link_sites = sites
        return inner

    def _sift(self, files: list[str]) -> tuple[list[str], list[str]]:
        """Part the images from the other files, and drop the junk."""
        accept = self.is_valid_file
        if files and not accept:
            # Most folders hold one kind of image and nothing else, which one search shows for all the names.
            suffix, text = os.path.splitext(files[0])[1], "/".join(["", *files, ""])
            if suffix.lower() in IMAGE_SUFFIXES and text.count(suffix + "/") == len(files) and "/." not in text:
                return files, []
        images: list[str] = []
        others: list[str] = []
        for name in filterfalse(_is_junk, files):
            is_image = accept(self.path_of(name)) if accept else name.lower().endswith(IMAGE_SUFFIXES)
            (images if is_image else others).append(name)
        return images, others


@contextmanager
def _entries(path: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """By descriptor where the system can, which saves making a full path for each entry."""
    with ExitStack() as stack:
        place: int | str = path
        if os.scandir in os.supports_fd:
            place = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, place)
        yield stack.enter_context(os.scandir(place))


def _is_junk(name: str) -> bool:
    return name[0] == "." or name.lower() in _JUNK


def _ordered(names: list[str]) -> list[str]:
    names.sort()
    return names if "".join(names).isascii() else sorted(names, key=composed)


def _refuse_lost_folder(path: str) -> None:
    """Without a class whose disk is not mounted, every later class would get another number."""
    try:
        os.stat(path)
    except FileNotFoundError:
        if not re.search(r"\.\w{1,4}$", path):
            raise FileNotFoundError(
                f"{printable(path)} is a dead link, and may have led to a folder of images. Mend it, or delete it."
            ) from None
    except OSError:  # a link to itself
        pass
