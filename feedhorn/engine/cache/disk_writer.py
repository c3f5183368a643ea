"""Adding to the cache that lasts. Each process appends to files of its own, so none waits for another."""

import logging
import threading
import uuid
import weakref
from pathlib import Path
from typing import BinaryIO

from feedhorn.engine.cache.budgets import KEEP_FREE, disk_limit, free_space
from feedhorn.engine.cache.housekeeping import make_room, pixel_files, size_of
from feedhorn.engine.cache.sizes import size_text
from feedhorn.text import printable

# Space is freed a whole file at a time.
_FILE_BYTES = 4 << 30
# The most that is written before the whole cache is measured again, with what other processes have added.
_STRIDE = 64 << 20

log = logging.getLogger("feedhorn")


class DiskWriter:
    """A file is never reopened: if it is deleted, what is written meanwhile is merely lost.

    Args:
        root: The whole cache, which `cap` limits.
        folder: The recipe's folder in it.
        began: When this run began. Only folders that have been idle since then make way for it.
    """

    def __init__(self, root: Path, folder: Path, cap: int | None, began: float) -> None:
        self._root, self._folder, self._cap, self._began = root, folder, cap, began
        self._path: Path | None = None
        self._streams: list[BinaryIO] = []
        self._lock = threading.Lock()
        self._allowed = 0
        self.stopped = False

    @property
    def lost(self) -> bool:
        return self._path is not None and not self._path.exists()

    def append(self, header: bytes, pixels: memoryview, name: bytes) -> None:
        with self._lock:
            if self.stopped:
                return
            try:
                self._spend(len(header) + len(pixels))
                if not self._streams or self._streams[0].tell() > _FILE_BYTES:
                    self._open()
                images, names = self._streams
                if images.write(header) + images.write(pixels) < len(header) + len(pixels):
                    raise OSError("the disk is full")
                names.write(name)
            except OSError as error:
                self.stopped = True
                if not isinstance(error, FileNotFoundError):  # Deleting the cache is allowed.
                    log.warning("The pixel cache in %s stops growing: %s.", printable(self._root), printable(error))

    def _open(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._path, self._streams = self._folder / f"{uuid.uuid4().hex}.pixels", []
        for path in self._path, self._path.with_suffix(".names"):
            # Unbuffered, or a forked child could flush the parent's bytes a second time.
            self._streams.append(open(path, "xb", buffering=0))  # noqa: SIM115
            weakref.finalize(self, self._streams[-1].close)

    def _spend(self, size: int) -> None:
        if size > self._allowed:
            held = size_of(pixel_files(self._root))
            limit = disk_limit(self._root, self._cap, held)
            stride = min(_STRIDE, limit // 64)
            if held + size > limit:
                make_room(self._root, limit - size - stride, self._began)
                held = size_of(pixel_files(self._root))
            if free_space(self._root) < KEEP_FREE + size:
                raise OSError("the disk is nearly full")
            if held + size > limit:
                raise OSError(f"it has reached its limit of {size_text(limit)}, which cache_disk sets")
            self._allowed = max(size, min(stride, limit - held))
        self._allowed -= size
