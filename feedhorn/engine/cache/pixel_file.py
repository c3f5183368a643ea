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

from feedhorn.engine.cpu.buffers import memory_at
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.system_calls import read_spans
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, HIGH, LOW, PLANE, ROW, STEP, WIDTH, Ints
from feedhorn.text import printable

# Direct transfers start and end on such a boundary, in the file and in memory.
PAGE = max(4096, mmap.PAGESIZE)


def whole_pages(sizes: Ints) -> Ints:
    return (sizes + PAGE - 1) // PAGE * PAGE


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

    def read(self, addresses: Ints, offsets: Ints, sizes: Ints) -> None:
        """Each address is as far into its page as its offset is, and the rest of its pages may be overwritten."""
        began, direct = time.perf_counter(), self.direct
        lead = offsets % PAGE * direct
        needed, lowest = sizes + lead, int(addresses.min()) - PAGE
        lengths = whole_pages(needed) if direct else needed
        memory = memory_at(lowest, int((addresses + lengths).max()) - lowest)
        spans = np.stack([addresses - lead - lowest, offsets - lead, lengths, needed], axis=1)
        done = 0
        if sys.platform == "linux":
            done = read_spans(np.frombuffer(memory, np.uint8), spans, self.unbuffered if direct else self.descriptor)
        # An ordinary read goes on after a signal, and words an error.
        for start, offset, length, least in spans[done:].tolist():
            if self.read_into(memory[start : start + length], offset) < least:
                raise OSError(
                    f"The pixel cache {printable(self.name)} was cut short while in use. Start the run again."
                )
        if self.timed:
            self.timed(len(spans), time.perf_counter() - began)


class UnreadImages(Images):
    """Images with room for pixels that are still in files. Until they are read, crops and flips narrow what will be."""

    # Each file with the images that it holds, and the offsets of all the images.
    unread: tuple[list[tuple[PixelFile, Ints]], Ints] | None = None

    @property
    def table(self) -> Ints:
        if self.unread is not None:
            (files, offsets), table = self.unread, self._table
            steps = np.stack([table[:, HEIGHT] - 1, table[:, WIDTH] - 1, np.full(len(table), self.channels - 1)])
            reach = steps * table[:, [ROW, STEP, PLANE]].T
            # A view that strays from its image is refused later, by the check before each kernel.
            first = (table[:, ADDRESS] + np.minimum(reach, 0).sum(axis=0)).clip(table[:, LOW], table[:, HIGH])
            end = (table[:, ADDRESS] + np.maximum(reach, 0).sum(axis=0) + 1).clip(first, table[:, HIGH])
            for file, held in files:
                file.read(first[held], (offsets + first - table[:, LOW])[held], (end - first)[held])
            self.unread = None
        return super().table
