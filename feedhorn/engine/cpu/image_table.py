"""A batch on its way through the kernels: a table of views, and the memory that they point into."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import PIL
from numpy.typing import NDArray

from feedhorn.engine.cpu.buffers import Buffers, address
from feedhorn.engine.cpu.kernels import move, opencv_taps, resample, transposing
from feedhorn.engine.cpu.kernels.layout import lay_out, measure, rows_like, table_of
from feedhorn.engine.cpu.kernels.resample import FLIPPED, FULL, KEPT, SOURCE, START
from feedhorn.engine.cpu.kernels.table import (
    ADDRESS,
    COLUMNS,
    HEIGHT,
    OWNED,
    PADDED,
    PLANE,
    READABLE,
    ROW,
    SIZE,
    SLOT,
    STEP,
    WIDTH,
    WRITABLE,
    Floats,
    Ints,
)
from feedhorn.engine.cpu.overlay import Overlay

# Writes a warp, given the source, the result and the matrices.
Sampler = Callable[["Images", "Images", Floats], object]

# From this version on, Pillow resizes vertically first where an image loses over twice as many rows as columns.
_PILLOW_CHOOSES_ORDER = int(PIL.__version__.split(".")[0]) >= 13


class GeometryError(ValueError):
    """A step does not fit one image, which `slot` identifies within its job."""

    slot = 0


class Unread(Protocol):
    """The files that some of a table's pixels are still in."""

    def fetch(self, table: Ints, channels: int, buffers: Buffers) -> object:
        """Read them, rewrite their rows, and return the memory that they are in."""

    def stream(self, kernel: Callable[..., Any], buffers: Buffers, *arguments: Any) -> bool:
        """Call a kernel that reads them by itself, and say whether it has done its work."""


class _Resize(NamedTuple):
    """A resize that waits for crops and flips, so that only the pixels that are kept get computed, in their order."""

    method: int
    axes: Ints  # (N, 2, 5): for each image, a row of `resample`'s axes down and one across.
    size: tuple[int, int] | None  # What is kept of every image, where that is known to be the same.


class Images:
    """Images of any sizes with one channel count. `holds` keeps alive whatever the table points into."""

    # What lies on the images. It is told once of each crop, flip, transpose, resize, pad and warp.
    overlay: Overlay | None = None
    unread: Unread | None = None

    def __init__(self, table: Ints, channels: int, holds: Any, buffers: Buffers) -> None:
        self._table = table
        self._resize: _Resize | None = None
        self.channels = channels
        self.holds = holds
        self.buffers = buffers

    @classmethod
    def of_rows(cls, pixels: NDArray[np.uint8], rows: Ints, buffers: Buffers) -> "Images":
        """Some rows of an (N, C, H, W) array with any strides."""
        start, spans = address(pixels), [(n - 1) * step for n, step in zip(pixels.shape, pixels.strides, strict=True)]
        low = start + sum(span for span in spans if span < 0)
        high = low + sum(map(abs, spans)) + 1 if pixels.size else low
        first = start, *pixels.shape[2:], *pixels.strides[1:], 0, 0, low, high, READABLE
        return cls(rows_like(np.array(first), rows, pixels.strides[0]), pixels.shape[1], pixels, buffers)

    @classmethod
    def of_entries(cls, entries: Ints, slots: Ints, channels: int, holds: Any, buffers: Buffers) -> "Images":
        """Contiguous images, each given as its address, height, width, and 1 if it is planar or 0 if interleaved.

        A fifth column, where it is not 0, is the number of a file, in which the address is an offset: see `unread`.
        """
        return cls(table_of(entries, slots, channels), channels, holds, buffers)

    @classmethod
    def of_arrays(cls, arrays: Sequence[NDArray[np.uint8]], slots: Ints, buffers: Buffers) -> "Images":
        """(H, W, C) arrays of bytes, of any sizes."""
        arrays = [np.ascontiguousarray(pixels) for pixels in arrays]
        if any(pixels.dtype != np.uint8 or pixels.shape[2:] != arrays[0].shape[2:] for pixels in arrays):
            raise ValueError("A table's arrays must be uint8, with one channel count.")
        entries = np.array([(address(pixels), *pixels.shape[:2], 0) for pixels in arrays], np.int64)
        return cls.of_entries(entries, slots, arrays[0].shape[2], arrays, buffers)

    @staticmethod
    def of_batch(batch: NDArray[Any], slots: Ints, buffers: Buffers) -> "Images":
        """A contiguous (N, C, H, W) array of any type, for steps that change it in place."""
        assert batch.flags.carray
        sizes, channels = np.tile(batch.shape[2:], (len(batch), 1)), batch.shape[1]
        table = _laid_out(slots, sizes, channels, batch.itemsize, address(batch), batch.nbytes, WRITABLE)
        return Images(table, channels, batch, buffers)

    @classmethod
    def join(cls, parts: Sequence["Images"]) -> "Images":
        if len(parts) == 1:
            return parts[0]
        table = np.concatenate([part.table for part in parts])
        return cls(table, parts[0].channels, [part.holds for part in parts], parts[0].buffers)

    def __len__(self) -> int:
        return len(self._table)

    @property
    def sizes(self) -> Ints:
        """(N, 2): each image's height and width now. Later steps do not change this array."""
        # Column by column, NumPy copies and compares it several times faster.
        return (self._table[:, SIZE] if self._resize is None else self._resize.axes[:, :, KEPT]).copy(order="F")

    @property
    def extent(self) -> tuple[tuple[int, int] | None, int]:
        """The height and width that all the images have, if they are alike, and their pixels in all."""
        if self._resize is None:
            height, width, pixels = measure(self._table, HEIGHT, WIDTH)
        elif (size := self._resize.size) and len(self):
            return size, size[0] * size[1] * len(self)
        else:
            height, width, pixels = measure(self._resize.axes.reshape(-1, 10), KEPT, 5 + KEPT)
        return (height, width) if height >= 0 else None, pixels

    @property
    def slots(self) -> Ints:
        return self._table[:, SLOT]

    @property
    def table(self) -> Ints:
        """The table, with no work pending. Until it is asked for, crops narrow what is read and what is resized."""
        self._settle()
        if self.unread is not None:
            self.fetch()
        return self._table

    def fetch(self) -> None:
        """Read the pixels that are still in files. A resize goes on waiting."""
        if self.unread is not None:
            table = self._table.copy()  # A read may fail.
            self.holds = self.holds, self.unread.fetch(table, self.channels, self.buffers)
            self._table, self.unread = table, None

    def _settle(self) -> None:
        if self._resize is not None:
            # The overlay has heard of this resize, and must not hear of the steps that carry it out.
            overlay, self.overlay = self.overlay, None
            self._run_resize(self._resize)
            self.overlay = overlay

    def require(self, fits: Any, requirement: str) -> None:
        if not fits.all():
            height, width = self.sizes[place := np.argmin(fits)]
            error = GeometryError(f"{requirement}, but the image is {height} by {width} (height by width)")
            error.slot = int(self.slots[place])
            raise error

    def select(self, rows: Any) -> "Images":
        """Some of the images, over the same pixels."""
        self._settle()
        return self.part(rows)

    def part(self, rows: Any) -> "Images":
        """As `select`, but each part does its own share of the work that is pending. Safe in threads."""
        part = Images(self._table[rows].copy(), self.channels, self.holds, self.buffers)
        part.overlay, part.unread = self.overlay, self.unread
        if self._resize is not None:
            part._resize = self._resize._replace(axes=self._resize.axes[rows].copy())
        return part

    def borrow(self) -> "Images":
        """The same images, for a pipeline that must leave these pixels as they are."""
        table = self.table.copy()
        table[:, OWNED] = 0
        return Images(table, self.channels, self.holds, self.buffers)

    def change(self, chosen: Any, work: Callable[..., object], *arguments: Any) -> None:
        """Call `work(images, *arguments)` for the chosen images alone."""
        count = np.count_nonzero(chosen)
        if count == len(self):
            work(self, *arguments)
        elif count:
            part = self.select(chosen)
            work(part, *arguments)
            self._table[chosen] = part.table
            self.holds = (self.holds, part.holds)

    def blank(self, sizes: Ints, itemsize: int = 1) -> "Images":
        """Unwritten planar images in a new buffer, which is their `holds`."""
        size = max(int(sizes[:, 0] @ sizes[:, 1]) * self.channels * itemsize, 0)
        memory, start = self.buffers.take(size)
        table = _laid_out(self.slots, sizes, self.channels, itemsize, start, size, PADDED)
        return Images(table, self.channels, memory, self.buffers)

    def become(self, other: "Images") -> None:
        self._table, self.holds, self._resize, self.unread = other._table, other.holds, None, other.unread

    def copy_into(self, target: "Images") -> None:
        move.convert(self, target, np.ones(self.channels, np.uint8), np.zeros(self.channels, np.uint8))

    @property
    def is_settled(self) -> bool:
        return self._resize is None and self.unread is None

    @property
    def waits_for_bilinear(self) -> bool:
        return self._resize is not None and self._resize.method == resample.BILINEAR

    def before_resize(self) -> tuple["Images", Ints]:
        """For the kernels of `resized_stack`: the images as they lie, in memory or in files, and the waiting axes."""
        assert self._resize is not None
        return Images(self._table.copy(), self.channels, self.holds, self.buffers), self._resize.axes

    def copy(self) -> "Images":
        result = self.blank(self.sizes)
        self.copy_into(result)
        return result

    def own(self) -> "Images":
        """Make every image contiguous, planar and free to change in place."""
        self.change(self.table[:, OWNED] == 0, lambda part: part.become(part.copy()))
        return self

    def crop(self, corners: Ints, sizes: Ints | tuple[int, int]) -> None:
        """Keep a window of each image."""
        table = self._table
        if self._resize is None:
            table[:, ADDRESS] += corners[:, 0] * table[:, ROW] + corners[:, 1] * table[:, STEP]
            table[:, OWNED], table[:, SIZE] = 0, sizes
        else:
            axes = self._resize.axes
            axes[:, :, START] += np.where(axes[:, :, FLIPPED], axes[:, :, KEPT] - sizes - corners, corners)
            axes[:, :, KEPT] = sizes
            self._resize = self._resize._replace(size=None)
        if self.overlay is not None:
            self.overlay.crop(self.slots, corners, self.sizes)

    def flip(self, chosen: NDArray[np.bool_], vertical: bool) -> None:
        if self.overlay is not None:
            self.overlay.flip(self.slots[chosen], vertical)
        if self._resize is not None:
            self._resize.axes[:, 0 if vertical else 1, FLIPPED] ^= chosen
            return
        table = self._table
        length, stride = (table[:, HEIGHT], table[:, ROW]) if vertical else (table[:, WIDTH], table[:, STEP])
        moved = stride * chosen
        table[:, ADDRESS] += (length - 1) * moved
        stride -= 2 * moved
        table[:, OWNED] &= ~chosen

    def transpose(self, chosen: NDArray[np.bool_]) -> None:
        # Reading down columns is slow, so only the smallest images are left as views.
        small = chosen & (self.sizes < transposing.SMALLEST).any(axis=1)
        self.change(chosen & ~small, _transpose)
        if small.any():
            table = self.table
            rows = np.flatnonzero(small)[:, None]
            table[rows, [HEIGHT, WIDTH, ROW, STEP]] = table[rows, [WIDTH, HEIGHT, STEP, ROW]]
            table[:, OWNED] &= ~small
        if self.overlay is not None:
            self.overlay.transpose(self.slots[chosen])

    def pad(self, borders: Ints, fill: tuple[int, ...], mode: str) -> None:
        """`borders` are each image's top, left, bottom and right. `mode` is one of `PAD_MODES`."""
        padded = self.blank(self.sizes + borders[:, :2] + borders[:, 2:])
        inside = padded.borrow()
        inside.crop(borders[:, :2], self.sizes)
        if (edges := move.PAD_MODES[mode]) is None:
            move.fill(padded, np.full(self.channels, fill, np.uint8))
        self.copy_into(inside)
        if edges is not None:
            move.extend_edges(padded, self.channels, borders, edges)
        self.become(padded)
        if self.overlay is not None:
            self.overlay.pad(self.slots, borders, mode)

    def warp(self, matrices: Floats, sampler: Sampler, sizes: Ints | None = None, mode: str = "constant") -> None:
        """A matrix takes a place in the result to its place in the source. `mode` is the sampler's way with borders."""
        result = self.blank(self.sizes if sizes is None else sizes)
        sampler(self.own(), result, matrices)
        self.become(result)
        if self.overlay is not None:
            self.overlay.warp(self.slots, matrices, self.sizes, mode)

    def resize(self, sizes: Ints | tuple[int, int], method: int) -> None:
        self._settle()
        axes = np.zeros((len(self), 2, 5), np.int64)
        axes[:, :, SOURCE], axes[:, :, FULL], axes[:, :, KEPT] = self._table[:, SIZE], sizes, sizes
        self._resize = _Resize(method, axes, sizes if type(sizes) is tuple else None)
        if self.overlay is not None:
            self.overlay.resize(self.slots, self.sizes)

    def _run_resize(self, pending: _Resize) -> None:
        self._resize = None
        method, axes, _ = pending
        before, after, corners, sizes, flipped = axes.transpose(2, 0, 1)
        if (before == after).all():
            self.crop(corners, sizes)
            self.flip(flipped[:, 0] == 1, vertical=True)
            self.flip(flipped[:, 1] == 1, vertical=False)
            return
        if method == resample.BICUBIC and _PILLOW_CHOOSES_ORDER:
            # The order of the passes decides where overshoot is clipped. Bilinear has none, and stays within a level.
            loss = before - after
            tall = (loss[:, 0] > np.maximum(2 * loss[:, 1], 0)) & (loss[:, 1] != 0)
            self.change(tall, _shorten, after[tall, 0])
        method = resample.BICUBIC if method == resample.BICUBIC_TORCH else method
        step, plane = self._table[:, STEP], self._table[:, PLANE]
        readable = (step == 1) | ((step == self.channels) & (plane == 1))
        self.change(~readable, lambda part: part.become(part.copy()))
        axes[:, :, SOURCE] = self._table[:, SIZE]
        taps = opencv_taps.resize_taps if method in opencv_taps.METHODS else resample.resize_taps
        vertical, horizontal = (taps(method, axis) for axis in axes.transpose(1, 0, 2))
        result, exact = self.blank(sizes), method == resample.BICUBIC
        resample.filter_images(self, result, self.channels, *vertical, *horizontal, exact)
        self.become(result)


def _transpose(images: Images) -> None:
    result = images.blank(images.sizes[:, ::-1])
    transposing.transpose(images.own(), result, images.channels)
    images.become(result)


def _laid_out(slots: Ints, sizes: Ints, channels: int, itemsize: int, start: int, size: int, access: int) -> Ints:
    table = np.empty((len(sizes), COLUMNS), np.int64)
    table[:, SLOT] = slots
    lay_out(table, sizes, channels, itemsize, start, size, access)
    return table


def _shorten(images: Images, heights: Ints) -> None:
    images.resize(np.stack([heights, images.sizes[:, 1]], axis=1), resample.BICUBIC)
    images.own()
