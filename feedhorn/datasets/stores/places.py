"""From what a user gives as a path, a pattern or a URL, to what lies there."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

from feedhorn.datasets.archives import is_archive
from feedhorn.datasets.paths import natural_order
from feedhorn.datasets.storage import StrPath, absolute, cache_entry
from feedhorn.datasets.stores.blobs import Blob, LocalBlob, RemoteBlob, blob_at
from feedhorn.datasets.stores.names import as_path
from feedhorn.datasets.stores.protocol import Tree
from feedhorn.datasets.stores.remote import Options, Remote
from feedhorn.datasets.stores.tars import NotInPlace
from feedhorn.datasets.stores.trees import RemoteFolder, Tar, Zip
from feedhorn.datasets.stores.urls import is_url, public, revealed
from feedhorn.text import printable

T = TypeVar("T")
U = TypeVar("U")
Patterns = StrPath | Iterable[StrPath]

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_FILES = 1_000_000
_REMOTE_AT_ONCE = 16


def in_place(root: StrPath, options: Options = None, unpack: bool = False) -> Tree | StrPath:
    """Return a tree for a URL, a zip or a plain tar; or a path, for a folder or an archive that has to be unpacked.

    `unpack` says that the caller needs real files.
    """
    root = _plain(root)
    if isinstance(root, str) and is_url(root):
        return _remote_tree(root, options, unpack)
    path = absolute(root)
    if unpack or not (path.is_file() and path.suffix.lower() in (".zip", ".tar")) or _is_unpacked(path):
        return root
    try:
        return _archive(LocalBlob(path))
    except NotInPlace:
        return root


def read_bytes(place: StrPath, options: Options = None) -> bytes:
    """Return all of one file."""
    blob = blob_at(_plain(place), options)
    return blob.read(0, blob.size)


def find_files(patterns: Patterns, suffix: str, options: Options) -> list[Blob]:
    """Return the files that paths, URLs, folders, wildcards and braces name, in their order."""
    given = [patterns] if isinstance(patterns, str | os.PathLike) else list(patterns)
    places = [place for pattern in given for place in islice(_expanded(_plain(pattern)), _MOST_FILES + 1)]
    if not 0 < len(places) <= _MOST_FILES:
        raise ValueError(f"Name from 1 to {_MOST_FILES:,} {suffix} files; got {'more' if places else 'none'}.")
    found = for_each(lambda place: _matches(place, suffix, options), places, any(map(is_url, places)))
    blobs: dict[str, Blob] = {}
    for blob in (blob for matches in found for blob in matches):
        if blobs.setdefault(blob.name, blob) is not blob:
            raise ValueError(f"{printable(blob.name)} is named twice, so its images would count twice. Name it once.")
    return list(blobs.values())


def for_each(work: Callable[[T], U], items: Sequence[T], remote: bool) -> list[U]:
    """Return the results in order. Work that waits for a network runs on threads."""
    if not remote:
        return list(map(work, items))
    with ThreadPoolExecutor(_REMOTE_AT_ONCE, "store-reader") as pool:
        return list(pool.map(work, items))


def common_folder(blobs: Iterable[Blob]) -> str:
    # `commonpath` would turn "s3://" into "s3:/".
    return os.path.dirname(os.path.commonprefix([blob.name for blob in blobs]))  # noqa: RUF071


def _plain(place: StrPath) -> StrPath:
    if not isinstance(place, str | os.PathLike):
        raise TypeError(f"Expected a path or a URL; got a {type(place).__name__}.")
    if isinstance(place, os.PathLike) and (scheme := re.match(r"(\w\w+):[/\\]", os.fspath(place))):
        raise ValueError(f"Give a URL as a string: a Path turns {scheme[1]}:// into {scheme[1]}:/.")
    return place.removeprefix("file://") if isinstance(place, str) and place.startswith("file://") else place


def _is_unpacked(archive: Path) -> bool:
    """A copy that is already there is used, because a pixel cache may know its files."""
    status = archive.stat()
    return cache_entry("archives", archive, status.st_size, status.st_mtime_ns).exists()


def _archive(blob: Blob) -> Tree:
    return Zip(blob) if blob.name.lower().endswith(".zip") else Tar(blob)


def _remote_tree(url: str, options: Options, unpack: bool) -> Tree:
    remote = Remote(url, options)
    name = printable(remote.name)
    if unpack:
        raise ValueError(f"loader, is_valid_file and encoding need local files. Leave them out, or download {name}.")
    if not is_archive(remote.name) or remote.name.startswith(("zip:", "tar:")):  # With these, fsspec looks inside.
        return RemoteFolder(remote)
    try:
        if not remote.name.lower().endswith((".zip", ".tar")):
            raise NotInPlace("it is compressed")
        return _archive(RemoteBlob(remote))
    except NotInPlace as error:
        raise ValueError(f"{name} cannot be read in place, because {error}. Download it, and pass its path.") from None


def _expanded(pattern: StrPath) -> Iterator[str]:
    """Expand `{000..127}` and `{a,b}` as a shell does."""
    text = revealed(os.fspath(pattern))
    if (braces := _BRACES.search(text)) is None or os.path.exists(text):
        yield text
        return
    first, last, listed = braces.groups()
    width = len(first) if first and first.startswith("0") else 0
    for piece in listed.split(",") if listed else (f"{n:0{width}}" for n in range(int(first), int(last) + 1)):
        yield from _expanded(text[: braces.start()] + piece + text[braces.end() :])


def _matches(place: str, suffix: str, options: Options) -> list[Blob]:
    found = _remote_matches(place, suffix, options) if is_url(place) else _local_matches(place, suffix)
    if not found:
        raise FileNotFoundError(f"There is no {suffix} file at {printable(public(place))}.")
    return sorted(found, key=lambda blob: natural_order(blob.name))


def _local_matches(place: str, suffix: str) -> list[Blob]:
    path = str(absolute(place))
    if os.path.isfile(path):
        return [LocalBlob(path)]
    pattern = os.path.join(glob.escape(path), "**", "*" + suffix) if os.path.isdir(path) else path
    return [LocalBlob(match) for match in glob.glob(pattern, recursive=True) if not os.path.isdir(match)]


def _remote_matches(url: str, suffix: str, options: Options) -> list[Blob]:
    from fsspec.utils import glob_translate

    name = public(url)
    if "*" in name:
        pattern = name[name.rindex("/", 0, name.index("*")) + 1 :]
        remote = Remote(url.replace("/" + pattern, "", 1), options)
    else:
        pattern, remote = "**/*" + suffix, Remote(url, options)
        if name.endswith(suffix) or (not name.endswith("/") and remote.info()["type"] != "directory"):
            return [RemoteBlob(remote)]
    wanted = re.compile(glob_translate(pattern))
    return [
        RemoteBlob(remote, key, info)
        for key, info in remote.files().items()
        if wanted.match(path := as_path(key)) and "/." not in "/" + path and not key.endswith("/")
    ]
