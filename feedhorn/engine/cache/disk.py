"""The pixel cache on disk.

Each writing process appends to a file of its own, so no process waits for another and nothing is ever overwritten. A
file is a run of images, each a header and then its bytes. A header is keyed by the image's path, size and times, so an
edited image misses. A reader stops at the first header that is damaged or whose bytes are not all there.
"""

import logging
import mmap
import os
import shutil
import struct
import threading
import uuid
import weakref
import zlib
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from feedhorn.engine.cpu.buffers import address, memory_at
from feedhorn.engine.cpu.kernels.table import Ints

FORMAT = "pixels-v1"
# The key, the length in bytes, the height, the width, and whether the cacheable steps are applied; then their CRC-32.
_FIELDS = struct.Struct("<16sQIII")
_HEADER = struct.Struct(f"<{_FIELDS.size}sI")
# Left for checkpoints and logs.
_KEEP_FREE = 1 << 30
_MISSING = (0, 0, 0, 0)

log = logging.getLogger("feedhorn")


class _Writer:
    """One process's file. It is never reopened: if it is deleted, what is written meanwhile is merely lost."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{uuid.uuid4().hex}.pixels"
        self.stream: BinaryIO | None = None
        self._lock = threading.Lock()
        self._failed = False

    def append(self, header: bytes, pixels: Any) -> None:
        with self._lock:
            if self._failed:
                return
            try:
                if self.stream is None:
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    # Unbuffered, or a forked child could flush the parent's bytes a second time.
                    self.stream = open(self.path, "xb", buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self.stream.close)
                if shutil.disk_usage(self.path.parent).free < _KEEP_FREE + len(pixels):
                    raise OSError("the disk is nearly full")
                if any(self.stream.write(part) < len(part) for part in (header, pixels)):
                    raise OSError("the disk is full")
            except OSError as error:
                self._failed = True
                if not isinstance(error, FileNotFoundError):  # Deleting the cache is allowed.
                    log.warning("The pixel cache in %s stops growing: %s.", self.path.parent, error)


class DiskStore:
    """See `feedhorn.engine.cache.memory.Store`."""

    def __init__(self, root: Path, paths: Sequence[str], recipe: str) -> None:
        self._folder = root / FORMAT / blake2b(recipe.encode(errors="surrogatepass"), digest_size=12).hexdigest()
        self._paths = paths
        self._entries: dict[bytes, tuple[int, ...]] = {}
        self._keys: dict[int, bytes] = {}  # Of misses, as they were before the file was read.
        self._read_to: dict[Path, int] = {}
        self._maps: list[Any] = []
        self._writers: dict[int, _Writer] = {}

    def refresh(self) -> None:
        """Take in what any process has added since the last time."""
        self._writers = {pid: w for pid, w in self._writers.items() if w.stream is None or w.path.exists()}
        self._entries = {key: entry for key, entry in self._entries.items() if entry is not _MISSING}
        for path in self._folder.glob("*.pixels"):
            with suppress(OSError, ValueError):  # Deleted, or still empty.
                self._read(path)

    def _read(self, path: Path) -> None:
        position, found = self._read_to.get(path, 0), {}
        with open(path, "rb", buffering=0) as stream:
            end = os.fstat(stream.fileno()).st_size
            while position + _HEADER.size <= end:
                stream.seek(position)
                fields, checksum = _HEADER.unpack(stream.read(_HEADER.size))
                key, size, *shape = _FIELDS.unpack(fields)
                if zlib.crc32(fields) != checksum or position + _HEADER.size + size > end:
                    break
                found[key] = position + _HEADER.size, shape
                position += _HEADER.size + size
            if found:
                self._maps.append(
                    np.frombuffer(mmap.mmap(stream.fileno(), position, access=mmap.ACCESS_READ), np.uint8)
                )
                start = address(self._maps[-1])
                self._entries.update({key: (start + offset, *shape) for key, (offset, shape) in found.items()})
                self._read_to[path] = position

    def find(self, rows: Ints) -> Ints:
        return np.array([self._find(row) for row in rows.tolist()], np.int64)

    def _find(self, row: int) -> tuple[int, ...]:
        path = self._paths[row]
        try:
            status = os.stat(path)
        except OSError:
            return _MISSING  # The decoder will say what is wrong.
        stamp = f"\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
        key = blake2b(os.fsencode(path) + stamp, digest_size=16).digest()
        if key not in self._entries:
            self._keys[row] = key
        return self._entries.get(key, _MISSING)

    def room(self, row: int, size: int) -> None:
        return None

    def put(self, row: int, entry: tuple[int, int, int, int], size: int) -> int:
        if key := self._keys.pop(row, None):
            self._entries.setdefault(key, _MISSING)  # Written once, though it is drawn again in this epoch.
            fields = _FIELDS.pack(key, size, *entry[1:])
            writer = self._writers.get(os.getpid()) or self._writers.setdefault(os.getpid(), _Writer(self._folder))
            writer.append(_HEADER.pack(fields, zlib.crc32(fields)), memory_at(entry[0], size))
        return 0
