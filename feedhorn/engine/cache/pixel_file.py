"""Reading cached pixels from files: only the rows that a pipeline keeps, and only when a kernel first needs them."""

import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from feedhorn.engine.cache.read_queues import queues
from feedhorn.engine.cpu.buffers import LARGE, Buffers
from feedhorn.engine.cpu.kernels.reading import place_reads, read_spans, unread_bytes
from feedhorn.engine.cpu.kernels.system_calls import Bytes
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.text import printable

# Direct transfers start and end on such a boundary, in the file and in memory.
PAGE = max(4096, mmap.PAGESIZE)

# For a kernel that reads as it works. Only the part that is written takes memory.
_STREAMING_BYTES = 32 << 20


class PixelFile:
    """An open file, which it closes. It stays readable after it is deleted."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self.descriptor = self.unbuffered = descriptor
        self._seeking = threading.Lock()
        weakref.finalize(self, os.close, descriptor)
        with suppress(OSError, AttributeError):  # Not every system and file system can do these.
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
            access = os.O_RDWR if os.fstat(descriptor).st_nlink == 0 else os.O_RDONLY
            self.unbuffered = os.open(f"/proc/self/fd/{descriptor}", access | os.O_DIRECT)
            weakref.finalize(self, os.close, self.unbuffered)

    def read_into(self, target: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self.descriptor, [target], offset)
        with self._seeking, open(self.descriptor, "rb", buffering=0, closefd=False) as stream:
            stream.seek(offset)
            return stream.readinto(target) or 0


class PixelFiles:
    """A store's files by number, and the `Unread` of its images.

    Attributes:
        timed: Is told how many images a disk has served, and the seconds that were spent on them.
    """

    def __init__(self) -> None:
        self.timed: Callable[[int, float], None] | None = None
        self._files: dict[int, PixelFile] = {}
        self._table = np.zeros((1, 3), np.int64)

    def __getitem__(self, number: int) -> PixelFile:
        return self._files[number]

    def add(self, number: int, file: PixelFile, direct: bool = True, on_disk: bool = True) -> None:
        """Direct reads go round the system's own cache.

        That takes a quarter of the processor's time, and loses nothing where the file is too large to stay there.
        """
        # A new table, since other threads may be reading by the old one.
        table = np.pad(self._table, ((0, max(number + 1 - len(self._table), 0)), (0, 0)))
        table[number] = (file.unbuffered, PAGE, on_disk) if direct else (file.descriptor, 1, on_disk)
        self._files[number], self._table = file, table

    def fetch(self, table: Ints, channels: int, buffers: Buffers) -> object:
        if not (size := unread_bytes(table)):
            return None
        files, (memory, _) = self._table, buffers.take(max(size + 3 * PAGE * len(table), LARGE))
        spans = place_reads(table, channels, files, memory)
        if not self._read(read_spans, spans, memory, files):
            self._read_plainly(spans, memory)
        return memory

    def stream(self, kernel: Callable[..., Any], buffers: Buffers, *arguments: Any) -> bool:
        return self._read(kernel, *arguments, buffers.take(_STREAMING_BYTES)[0], self._table)

    def _read(self, kernel: Callable[..., Any], *arguments: Any) -> bool:
        if sys.platform != "linux":
            return False
        done, reads, nanoseconds = queues.run(kernel, *arguments)
        if reads and self.timed:
            self.timed(reads, nanoseconds / 1e9)
        return done

    def _read_plainly(self, spans: Ints, memory: Bytes) -> None:
        """An ordinary read works on any system, goes on after a signal, and words an error."""
        began = time.perf_counter()
        for start, offset, length, least, number in spans.tolist():
            if self[number].read_into(memory.data[start : start + length], offset) < least:
                name = printable(self[number].name)
                raise OSError(f"The pixel cache {name} was cut short while in use. Start the run again.")
        if self.timed:
            self.timed(len(spans), time.perf_counter() - began)
