"""Writing finished images out: as stacked tensors, as arrays of any sizes, or as PIL images."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from feedhorn.engine.cpu.buffers import address, memory_at
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import move
from feedhorn.engine.cpu.kernels.bounds import readable_table
from feedhorn.engine.cpu.kernels.resized_stack import read_resize_and_stack, resize_and_stack
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, OWNED, PLANE, ROW, STEP, WIDTH

# Each channel's scale and offset, in the result's type.
Conversion = tuple[NDArray[Any], NDArray[Any]]
Share = Callable[[Callable[[slice], object], int], object]
# Makes an unwritten, contiguous tensor of a shape and a type.
Memory = Callable[[tuple[int, ...], torch.dtype], Tensor]


def pinned(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    # torch's allocator knows when a copy from the buffer has finished; the pool would not.
    return torch.empty(shape, dtype=dtype, pin_memory=True)


def _writer(images: Images, conversion: Conversion) -> Callable[[int, NDArray[Any]], object]:
    """It writes the images from some number on into a batch. The kernels' arguments are checked here, once."""
    if not images.waits_for_bilinear:
        return move.stack.bind(images, *conversion)
    unread, (source, axes) = images.unread, images.before_resize()
    in_one_go = (resize_and_stack if unread is None else read_resize_and_stack).bind(source, axes, *conversion)
    if unread is not None:
        in_one_go = partial(unread.stream, in_one_go, images.buffers)

    def write(first: int, batch: NDArray[Any]) -> None:
        if not in_one_go(first, batch):
            part = images.part(slice(first, first + len(batch)))
            part.fetch()
            (move.stack.bind(part, *conversion) if unread is None else _writer(part, conversion))(0, batch)

    return write


class Stacker:
    """Writes any run of some images of one size, as (N, C, H, W). Safe in threads."""

    def __init__(self, images: Images, size: tuple[int, int], conversion: Conversion, memory: Memory | None) -> None:
        self._write, self._memory = _writer(images, conversion), memory
        self.count, self._buffers = len(images), images.buffers
        self._shape, self._dtype = (images.channels, *size), conversion[0].dtype
        self.image_bytes = math.prod(self._shape) * self._dtype.itemsize

    def __call__(self, first: int, count: int, share: Share | None) -> Any:
        """A tensor where it was given `memory`, and otherwise an array."""
        if self._memory:
            result: Any = self._memory((count, *self._shape), getattr(torch, self._dtype.name))
            batch = result.numpy()
        else:
            memory, _ = self._buffers.take(count * self.image_bytes)
            result = batch = np.ndarray((count, *self._shape), self._dtype, memory)
        if share is None:
            self._write(first, batch)
        else:
            share(lambda part: self._write(first + part.start, batch[part]), count)
        return result


class Stack:
    """Some rows of a stacker, as tensors. What has not been written is written as it is asked for, in order."""

    def __init__(self, stacker: Stacker, rows: range | None = None, at_once: int = 0) -> None:
        rows = range(stacker.count) if rows is None else rows
        self._stacker: Stacker | None = stacker
        self._end, self._at_once = rows.stop, at_once or len(rows)
        self._start = self._stop = rows.start
        self._written: Any = None

    def __getitem__(self, rows: slice) -> Tensor:
        if rows.stop > self._stop:
            self.write(rows.start)
        whole = rows.stop - rows.start == self._stop - self._start
        part = self._written if whole else self._written[rows.start - self._start : rows.stop - self._start]
        # An array's slice gets a storage of its own size, so it saves as itself.
        return torch.from_numpy(part) if type(part) is np.ndarray else part

    def write(self, start: int, share: Share | None = None) -> Any:
        """`share(work, count)` may call `work` for slices of the images side by side. Return what was written."""
        assert self._stacker is not None, "Every image has been written."
        self._start, self._stop, self._written = start, min(start + self._at_once, self._end), None
        self._written = self._stacker(start, self._stop - start, share)
        if self._stop == self._end:
            self._stacker = None
        return self._written


def converted(images: Images, scale: NDArray[Any], offset: NDArray[Any]) -> Images:
    """`images * scale + offset` in the type of `scale`, as planar images of any sizes in one new buffer."""
    result = images.blank(images.sizes, scale.itemsize)
    move.convert(images, result, scale, offset)
    return result


def arrays_of(images: Images, dtype: np.dtype[Any]) -> list[NDArray[Any]]:
    """The result of `converted` as (C, H, W) arrays."""
    starts = (images.table[:, ADDRESS] - address(images.holds)).tolist()
    return [
        np.ndarray((images.channels, *size), dtype, images.holds, start)
        for size, start in zip(images.sizes.tolist(), starts, strict=True)
    ]


def _interleaved_rows(images: Images) -> Iterator[tuple[Any, int, int, int]]:
    """Each image's memory with the channels of a pixel side by side, its height and width, and the bytes of a row."""
    channels, table = images.channels, images.table
    interleaved = (table[:, STEP] == channels) & (table[:, ROW] > 0) & ((table[:, PLANE] == 1) | (channels == 1))
    images.change(~interleaved, _interleave)
    for start, height, width, row in readable_table(images)[:, [ADDRESS, HEIGHT, WIDTH, ROW]].tolist():
        yield memory_at(start, (height - 1) * row + width * channels), height, width, row


def pil_images(images: Images) -> list[Image.Image]:
    mode, found = "RGB" if images.channels == 3 else "L", _interleaved_rows(images)
    return [Image.frombytes(mode, (width, height), data, "raw", mode, row) for data, height, width, row in found]


def interleaved_arrays(images: Images) -> list[NDArray[np.uint8]]:
    """Copies of the images, as contiguous (H, W, C) arrays."""
    return [
        np.ndarray((height, width, images.channels), np.uint8, data, 0, (row, images.channels, 1)).copy()
        for data, height, width, row in _interleaved_rows(images)
    ]


def _interleave(images: Images) -> None:
    result = images.blank(images.sizes)
    result.table[:, ROW] *= images.channels
    result.table[:, [PLANE, STEP, OWNED]] = 1, images.channels, 0
    images.copy_into(result)
    images.become(result)
