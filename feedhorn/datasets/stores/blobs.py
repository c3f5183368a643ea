"""Large files that are read in parts, on a disk or at a URL."""

import io
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any, Protocol

from feedhorn.datasets.storage import StrPath, absolute, cache_home, is_writable
from feedhorn.datasets.stores.names import short_hash
from feedhorn.datasets.stores.per_process import PerProcess
from feedhorn.datasets.stores.protocol import StoreError
from feedhorn.datasets.stores.remote import Info, Options, Remote, version_of
from feedhorn.datasets.stores.urls import is_url
from feedhorn.text import printable

_BLOCK = 8 << 20


class Blob(Protocol):
    name: str  # Safe to show.
    size: int
    version: str  # Changes when the content does.

    @property
    def is_remote(self) -> bool: ...

    def read(self, start: int, size: int) -> bytes:
        """Return exactly these bytes, which must lie within the file."""

    def is_unchanged(self) -> bool:
        """Look at the file again. One at a URL with no ETag counts as unchanged."""

    def open(self) -> IO[bytes]:
        """Return a stream for jumping about in the file."""

    def open_whole(self) -> IO[bytes]:
        """Return a stream for one pass from the start to the end."""
        return self.open()


def blob_at(place: StrPath, options: Options) -> Blob:
    if isinstance(place, str) and is_url(place):
        return RemoteBlob(Remote(place, options))
    return LocalBlob(place)


def changed(blob: Blob) -> StoreError:
    return StoreError(f"{printable(blob.name)} has changed since it was indexed. Make the datamodule again.")


def check_unchanged(blob: Blob) -> None:
    if not blob.is_unchanged():
        raise changed(blob)


def kept_at(kind: str, blob: Blob, *details: object) -> Path:
    """Return the place in `cache_home()` for what is made from this version of a file."""
    key = short_hash(ascii((blob.name, blob.version, *details)))
    return cache_home() / kind / f"{os.path.basename(blob.name)[:40]}-{key:016x}"


def file_version(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


class LocalBlob(Blob):
    """Opened for each read: there may be more shards than a process may hold open."""

    def __init__(self, path: StrPath) -> None:
        self.name = str(absolute(path))
        status = os.stat(self.name)
        self.size, self.version = status.st_size, file_version(status)

    @property
    def is_remote(self) -> bool:
        return False

    def read(self, start: int, size: int) -> bytes:
        try:
            with open(self.name, "rb", buffering=0) as stream:
                stream.seek(start)
                content = stream.read(size)
                if len(content) == size and file_version(os.fstat(stream.fileno())) == self.version:
                    return content
        except OSError as error:
            raise StoreError(f"Cannot read {printable(self.name)}: {error.strerror}.") from error
        raise changed(self)

    def is_unchanged(self) -> bool:
        try:
            return file_version(os.stat(self.name)) == self.version
        except FileNotFoundError:
            return False

    def open(self) -> IO[bytes]:
        return open(self.name, "rb")


class RemoteBlob(Blob):
    """The file that `remote` names, or the one `below` it of which `info` is known."""

    def __init__(self, remote: Remote, below: str = "", info: Info | None = None) -> None:
        self._remote, self._below = remote, below
        self.name = f"{remote.name}/{below}" if below else remote.name
        info = info or remote.info()
        if info.get("size") is None or info["type"] == "directory":
            raise StoreError(f"{printable(self.name)} is no file of a known size, so it cannot be read in parts.")
        self.size, self.version = int(info["size"]), version_of(info)
        self._etag, self._copy = info.get("ETag"), _Copy()

    @property
    def is_remote(self) -> bool:
        return self._copy.filled < self.size

    def read(self, start: int, size: int) -> bytes:
        if start + size <= self._copy.filled:
            return self._copy.read(start, size)
        return self._remote.read(self._below, size, start) if size else b""

    def is_unchanged(self) -> bool:
        return not self._etag or self._remote.info(self._below).get("ETag", self._etag) == self._etag

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Stream(self))

    def open_whole(self) -> IO[bytes]:
        """Such a pass fetches every byte, so they are kept if there is room, and not fetched again."""
        if self._copy.reserve(self.size):
            for start in range(0, self.size, _BLOCK):
                self._copy.extend(self.read(start, min(_BLOCK, self.size - start)))
            return self.open()
        return io.BufferedReader(_Stream(self), _BLOCK)


class _Stream(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := (0, self._position, self._blob.size)[whence] + offset) < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._blob.size - self._position))
        buffer[:size] = self._blob.read(self._position, size)
        self._position += size
        return size


class _Scratch:
    """A file with no name, which vanishes with its last user. It takes up to a quarter of the disk's free space."""

    def __init__(self) -> None:
        cache_home().mkdir(parents=True, exist_ok=True)
        self.file = tempfile.TemporaryFile(dir=cache_home(), buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.used, self.limit = 0, shutil.disk_usage(cache_home()).free // 4


class _Copy:
    """A remote file's first `filled` bytes, in the scratch file. Forked workers read it too, and a pickle drops it."""

    _shared = PerProcess["tuple[threading.Lock, weakref.WeakSet[_Scratch]]"]()

    def __init__(self) -> None:
        self.filled = 0

    def reserve(self, size: int) -> bool:
        if not (hasattr(os, "pread") and is_writable(cache_home())):  # Windows has no `pread`.
            return False
        lock, living = self._shared.get(lambda: (threading.Lock(), weakref.WeakSet()))
        with lock:
            scratch = next(iter(living), None) or _Scratch()
            living.add(scratch)
            if scratch.used + size > scratch.limit:
                return False
            self._scratch, self._start, self.filled = scratch, scratch.used, 0
            scratch.used += size
            return True

    def extend(self, content: bytes) -> None:
        if os.pwrite(self._scratch.file.fileno(), content, self._start + self.filled) < len(content):
            raise StoreError(f"The disk of {cache_home()} is full. Make room, or set FEEDHORN_CACHE to another folder.")
        self.filled += len(content)

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._scratch.file.fileno(), size, self._start + start)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copy, ()
