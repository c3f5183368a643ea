"""Reading cached pixels from files: only the rows that a pipeline keeps, and only when a kernel first needs them."""

import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.buffers import LARGE, Buffers
from feedhorn.engine.cpu.kernels.layout import place_reads
from feedhorn.engine.cpu.kernels.system_calls import read_spans
from feedhorn.engine.cpu.kernels.table import ACCESS, HIGH, LOW, Ints
from feedhorn.text import printable

# Direct transfers start and end on such a boundary, in the file and in memory.
PAGE = max(4096, mmap.PAGESIZE)


class PixelFile:
    """An open file, which it closes. It stays readable after it is deleted.

    While `direct` is set, reads go round the system's own cache. That takes a quarter of the processor's time, and
    loses nothing where the file is too large to stay there.
    """

    def __init__(self, descriptor: int, name: str, direct: bool = True) -> None:
        self.name, self.direct = name, direct
        self.descriptor = self.unbuffered = descriptor
        self.timed: Callable[[int, float], None] | None = None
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

    def read(self, memory: NDArray[np.uint8], spans: Ints, direct: bool) -> None:
        """The arguments are those of `read_spans`."""
        began = time.perf_counter()
        done = 0
        if sys.platform == "linux":
            done = read_spans(memory, spans, self.unbuffered if direct else self.descriptor)
        # An ordinary read goes on after a signal, and words an error.
        for start, offset, length, least in spans[done:].tolist():
            if self.read_into(memory.data[start : start + length], offset) < least:
                raise OSError(
                    f"The pixel cache {printable(self.name)} was cut short while in use. Start the run again."
                )
        if self.timed:
            self.timed(len(spans), time.perf_counter() - began)


def fetch(files: dict[int, PixelFile], buffers: Buffers, table: Ints, channels: int) -> object:
    """An `Images.fetch`, once the first two arguments are given."""
    columns = table.T.tolist()
    if not (numbers := {-access for access in columns[ACCESS] if access < 0}):
        return None
    size, first = sum(columns[HIGH]) - sum(columns[LOW]) + 3 * PAGE * len(table), 0
    memory, start = buffers.take(max(size, LARGE))
    for number in numbers:
        direct = files[number].direct
        spans = place_reads(table, channels, number, PAGE if direct else 1, start, first, size)
        files[number].read(memory, spans, direct)
        first = spans.item(-1, 0) + spans.item(-1, 2)
    return memory
