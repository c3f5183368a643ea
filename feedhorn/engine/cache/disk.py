"""The cache that lasts, which every rank and every later run reads."""

import ctypes
import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedhorn.datasets.jpeg import LARGE_PHOTO, Reduction, jpeg_size
from feedhorn.engine.cache.disk_format import Stored, entries_in, folder_of, header, key_of, name_record
from feedhorn.engine.cache.disk_writer import DiskWriter
from feedhorn.engine.cache.housekeeping import RECIPE, last_written, size_of, sweep
from feedhorn.engine.cache.pixel_file import PAGE, PixelFile
from feedhorn.engine.cache.stamps import NO_FILE
from feedhorn.engine.cache.store import Decoded, Store, scale_of
from feedhorn.engine.cpu.buffers import address, memory_at
from feedhorn.engine.cpu.kernels.entries import POSITION, SCALE, STAMP
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.machine import allow_open_files, memory_share, ranks_here
from feedhorn.engine.sources.files import Files

# For each file: an ordinary one, a direct one, and its map's.
_DESCRIPTORS = 3
_POPULATE_READ = 22
_advise = ctypes.CDLL(None).madvise if sys.platform == "linux" else None


class DiskStore(Store):
    """The other arguments are those of `DiskWriter`.

    Files that the system can keep in memory are mapped, which copies nothing. Larger ones are read explicitly: faulting
    their pages in is no quicker than decoding.
    """

    def __init__(self, source: Files, recipe: str, root: Path, cap: int | None, began: float) -> None:
        super().__init__(source, forks=False)
        self._recipe, self._root, self._cap, self._began = recipe, root, cap, began
        self._folder, self._size = folder_of(root, recipe), 0
        self._stored: dict[bytes, tuple[int, Stored]] = {}  # With the number of the file.
        self._read_to: dict[Path, tuple[int, int]] = {}  # The file's number, and where its next header is.
        self._fits, self._maps = True, list[np.ndarray]()
        self._mapped: dict[int, tuple[int, int]] = {}  # For a file's number, the address and length of its last map.
        self._written: set[bytes] = set()
        self._writers: dict[int, DiskWriter] = {}
        # A newer file may be another node's, whose own copies of the photos have the same paths and other times.
        sweep(path for path in self._folder.glob("*.pixels") if last_written([path]) < began)

    def begin(self, reduction: Reduction | None, count: int) -> bool:
        """Take in what any process has added since the last time."""
        paths = sorted(self._folder.glob("*.pixels"))
        if (size := size_of(paths)) != self._size:
            self._size, self._fits = size, size <= memory_share() * ranks_here() // 2
        # The space of a deleted file is freed only when it is closed.
        if not set(paths) >= set(self._read_to) or (self._maps and not self._fits):
            return False
        self._writers = {pid: writer for pid, writer in self._writers.items() if not writer.lost}
        self._written = set()
        with suppress(OSError):  # A cache may be read-only.
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / RECIPE).write_text(self._recipe, "utf-8", "backslashreplace")
        if new := len(paths) - len(self._read_to):
            allow_open_files(_DESCRIPTORS * new)
        for path in paths:
            with suppress(OSError):  # Deleted since.
                self._read(path)
        self.recheck()
        return True

    def _read(self, path: Path) -> None:
        if path not in self._read_to:
            file = PixelFile(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), str(path))
            self._read_to[path] = len(self._read_to) + 1, 0
            self.files.add(len(self._read_to), file)
        number, position = self._read_to[path]
        end = position
        for key, stored in entries_in(self.files[number], position):
            if stored.size == stored.height * stored.width * self.source.channels > 0:
                self._stored[key] = number, stored
            end = stored.offset + stored.size
        self._read_to[path] = number, end
        # Every map stays, and keeps a descriptor. So a growing file is mapped again only when it has doubled.
        _, length = self._mapped.get(number, (0, 0))
        if self._fits and end > 2 * length:
            mapped = mmap.mmap(self.files[number].descriptor, end, access=mmap.ACCESS_READ)
            self._maps.append(np.frombuffer(mapped, np.uint8))
            self._mapped[number] = address(self._maps[-1]), end

    def find(self, rows: Ints, reduction: Reduction | None) -> Ints:
        entries = super().find(rows, reduction)
        missing = np.flatnonzero((entries[:, POSITION] == 0) & (rows < len(self._table)))
        if len(missing) and self._stored:
            stamps = entries[missing, STAMP].tolist()
            for place, path, stamp in zip(missing.tolist(), self.source.paths_at(rows[missing]), stamps, strict=True):
                entries[place, : SCALE + 1] = self._look_up(path, stamp, reduction) or 0
            self._publish(rows[missing], entries[missing])
        return entries

    def _look_up(self, path: str, stamp: list[int], reduction: Reduction | None) -> tuple[int, ...] | None:
        scale = scale_of(reduction)
        found = self._stored.get(key_of(path, stamp, scale)) if reduction else None
        if found is None and (found := self._stored.get(key_of(path, stamp))):
            # These pixels come from a decoding at full size. Their own size is the photo's, unless steps have run.
            stored = found[1]
            if not stored.planar and stored.height * stored.width <= LARGE_PHOTO:
                scale = 0
            elif reduction and self._is_reduced(path, reduction):
                return None
        if found is None:
            return None
        number, stored = found
        start, length = self._mapped.get(number, (0, 0))
        start *= stored.offset + stored.size <= length
        if start:
            _map_in(start + stored.offset, stored.size)
        return start + stored.offset, stored.height, stored.width, stored.planar, 0 if start else number, scale

    def _is_reduced(self, path: str, reduction: Reduction) -> bool:
        """A file in a store may be, since its header is not worth a request."""
        return self.source.store is not None or reduction.factor(*(jpeg_size(path) or (0, 0))) > 1

    def keep(self, rows: Ints, entries: Ints, reduction: Reduction | None, decoder: Decoded | None) -> None:
        writer = self._writers.get(os.getpid()) or self._writers.setdefault(
            os.getpid(), DiskWriter(self._root, self._folder, self._cap, self._began)
        )
        if writer.stopped:
            return
        listed, local = rows < len(self._table), self.source.store is None
        for path, entry in zip(self.source.paths_at(rows[listed]), entries[listed].tolist(), strict=True):
            (start, height, width, planar), stamp = entry[:4], entry[STAMP]
            key = key_of(path, stamp, scale_of(reduction) if reduction and (entry[SCALE] or planar) else 0)
            if stamp[0] != NO_FILE and key not in self._written:
                self._written.add(key)
                size = height * width * self.source.channels
                name = name_record(path, stamp) if local else b""
                writer.append(header(key, size, height, width, planar), memory_at(start, size), name)


def _map_in(start: int, size: int) -> None:
    """One call takes the place of the page faults that an image's crops would meet over several epochs."""
    if _advise:
        _advise(ctypes.c_size_t(start - start % PAGE), ctypes.c_size_t(size + start % PAGE), _POPULATE_READ)
