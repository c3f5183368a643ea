"""The files that a user's code has asked for, read through the loader's threads and its cache."""

import mmap
import os
import stat
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import get_worker_info

from feedhorn.engine.cache.growing_paths import GrowingPaths
from feedhorn.engine.cache.tiles import Tiles, tiles_for
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.output import interleaved_arrays
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.fusion_plan import make_plan
from feedhorn.engine.sources import files
from feedhorn.transforms.composing import Steps

# `load_image`'s keywords, or none for torchvision's way of reading.
Reading = tuple[tuple[str, Any], ...]
TORCHVISION: Reading = ()
USUAL: Reading = (("channels", 3), ("max_side", None))

# The stamp of a file that has changed since it was first read. The cache may hold its old pixels.
_UNSTEADY = -1
# File times come from a clock that lags by up to this much.
_TICK_NS = 10_000_000


class _Record:
    """For each path, the stamp of the file when it was read, and its height and width. Forked workers share it."""

    def __init__(self, expected: int) -> None:
        self.paths, self.shared = GrowingPaths(expected), False
        self.read = np.frombuffer(mmap.mmap(-1, 24 * self.paths.capacity), np.int64).reshape(-1, 3)


# A record lasts as long as the cache whose rows it numbers, which may serve many loaders.
_records: "weakref.WeakKeyDictionary[object, dict[tuple[str, Reading], _Record]]" = weakref.WeakKeyDictionary()


@dataclass(eq=False, slots=True)
class File:
    """One call of `load_image`."""

    shelf: "Shelf"
    reading: Reading
    path: str
    stamp: int
    decode: Callable[[], Image.Image] | None = None  # The call as it was written.
    known_size: tuple[int, int] | None = None  # Known once this very file has been read, in any epoch.
    held: NDArray[np.uint8] | None = None
    images: list[weakref.ref[Image.Image]] | None = None
    failures: list[Exception] | None = None

    @property
    def channels(self) -> int:
        return int(self.reading[0][1]) if self.reading else 3

    @property
    def mode(self) -> str:
        return "RGB" if self.channels == 3 else "L"

    def watch(self, image: Image.Image) -> None:
        if self.images is not None:
            self.images.append(weakref.ref(image))

    def size(self) -> tuple[int, int]:
        """Height and width."""
        if self.known_size is None:
            self.pixels()
        assert self.known_size is not None
        return self.known_size

    def pixels(self, cached: bool = True) -> NDArray[np.uint8]:
        if self.held is None:
            try:
                (tile,) = self.shelf.tiles([self], cached)
            except Exception as error:
                # The user's code may catch this here, though it could not have where it called `load_image`.
                if self.failures is not None:
                    self.failures.append(error)
                raise
            self.held = interleaved_arrays(tile)[0]
        return self.held

    def image(self) -> Image.Image:
        if self.reading == TORCHVISION and self.decode is not None:
            return self.decode()  # With the file's metadata, which `load_image` drops.
        pixels = self.pixels()
        return Image.frombytes(self.mode, (pixels.shape[1], len(pixels)), pixels.data)


class Shelf:
    """One pass's way to the files."""

    def __init__(self, options: Options, buffers: Buffers, expected: int) -> None:
        self._options, self._buffers, self._expected = options, buffers, expected
        self._records = _records.setdefault(options.cache or buffers, {})
        self._opened: dict[tuple[Reading, bool, bool], Tiles] = {}
        self._began, self._opening = time.time_ns() - _TICK_NS, threading.Lock()

    def _record(self, reading: Reading) -> _Record:
        name = self._options.split, reading
        return self._records.get(name) or self._records.setdefault(name, _Record(self._expected))

    def share(self, reading: Reading) -> None:
        """Before a fork, open a store for the pixels that the workers need themselves."""
        self._record(reading).shared = True
        self._tiles(reading, shared=True)

    def _tiles(self, reading: Reading, shared: bool = False, cached: bool = True) -> Tiles:
        """The caller has a store of its own, since memory that is not shared is quicker to read."""
        if (reading, shared, cached) not in self._opened:
            options, source = self._options, files.from_paths(self._record(reading).paths, **dict(reading))
            if reading == TORCHVISION:
                source = replace(source, decode=files.as_torchvision_reads, recipe="torchvision under ")
            # The user's code may ask for the size, so nothing is decoded at a reduced scale.
            source, plan = replace(source, decode_reduced=None), make_plan(Steps([]), source.channels)
            guard = Guard(self._expected, lambda _: None, 0, options.split == "predict")
            cache, name = options.cache if cached else None, (options.split, reading, shared)
            self._opened[reading, shared, cached] = tiles_for(
                source, None, plan, self._buffers, guard, cache, name, forks=shared, local_ranks=options.local_ranks
            )
        return self._opened[reading, shared, cached]

    def file(self, path: Any, reading: Reading) -> File | None:
        """None for a file that must be read at once: it may be a scratch file, which is written for each sample."""
        try:
            name = os.fspath(path)
            status = os.stat(name)
        except (OSError, TypeError, ValueError):
            return None
        if type(name) is not str or status.st_ctime_ns >= self._began or not stat.S_ISREG(status.st_mode):
            return None
        name = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
        stamp = abs(hash((status.st_mtime_ns, status.st_size, status.st_ino))) or 1
        record = self._record(reading)
        row = int(record.paths.rows([name])[0])
        read, height, width = record.read[row].tolist() if row < len(record.read) else (0, 0, 0)
        if read not in (0, stamp):
            record.read[row, 0] = _UNSTEADY
            return None
        return File(self, reading, name, stamp, known_size=(height, width) if read else None)

    def tiles(self, wanted: Sequence[File], cached: bool = True) -> Iterator[Images]:
        """The images of files that are read in one way. A slot is a place in `wanted`."""
        record, in_worker, cache = self._record(wanted[0].reading), get_worker_info() is not None, self._options.cache
        # A store that a worker made for itself would be gone with it.
        cached = cached and bool(cache and (cache.folder or record.shared or not in_worker))
        with self._opening:
            tiles = self._tiles(wanted[0].reading, in_worker and record.shared, cached)
        rows, stamps = record.paths.rows([file.path for file in wanted]), np.array([file.stamp for file in wanted])
        for tile in tiles(Job(rows.copy(), rows, [0, len(rows)])):
            listed = rows[tile.slots] < len(record.read)
            slots = tile.slots[listed]
            record.read[rows[slots], 1:] = tile.sizes[listed]
            record.read[rows[slots], 0] = stamps[slots]
            for slot, (height, width) in zip(tile.slots.tolist(), tile.sizes.tolist(), strict=True):
                wanted[slot].known_size = height, width
            yield tile
