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
from feedhorn.engine.cpu.kernels.resized_stack import resize_and_stack
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, OWNED, PLANE, ROW, STEP, WIDTH

# Each channel's scale and offset, in the result's type.
Conversion = tuple[NDArray[Any], NDArray[Any]]
Share = Callable[[Callable[[slice], object], int], object]
# Makes an unwritten, contiguous tensor of a shape and a type.
Memory = Callable[[tuple[int, ...], torch.dtype], Tensor]


def pinned(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    # torch's allocator knows when a copy from the buffer has finished; the pool would not.
    return torch.empty(shape, dtype=dtype, pin_memory=True)


def _resized(images: Images, conversion: Conversion, first: int, batch: NDArray[Any]) -> None:
    part = images.part(slice(first, first + len(batch)))
    if not part.resize_with(resize_and_stack, batch, *conversion):
        move.stack.bind(part, *conversion)(0, batch)


class Stack:
    """Images of one size as (N, C, H, W) tensors. What has not been written is written as it is asked for, in order."""

    def __init__(
        self, images: Images, size: tuple[int, int], conversion: Conversion, memory: Memory | None, at_once: int
    ) -> None:
        self._convert: Callable[..., None] | None = (
            partial(_resized, images, conversion) if images.waits_for_bilinear else move.stack.bind(images, *conversion)
        )
        self._slots, self._buffers, self._memory, self._at_once = images.slots, images.buffers, memory, at_once
        self._shape, self._dtype = (images.channels, *size), conversion[0].dtype
        self._image_bytes = math.prod(self._shape) * self._dtype.itemsize
        self._start = self._stop = 0
        self._written: Any = None

    def __getitem__(self, rows: slice) -> Tensor:
        if rows.stop > self._stop:
            self.write(rows.start)
        if self._memory and rows.stop - rows.start == len(self._written):
            return self._written
        part = self._written[rows.start - self._start : rows.stop - self._start]
        # An array's slice gets a storage of its own size, so it saves as itself.
        return part if self._memory else torch.from_numpy(part)

    def write(self, start: int, share: Share | None = None) -> None:
        """`share(work, count)` may call `work` for slices of the images side by side."""
        convert, count = self._convert, min(self._at_once, len(self._slots) - start)
        assert convert is not None, "Every image has been written."
        self._start, self._stop, self._written = start, start + self._at_once, None
        if self._memory:
            self._written = self._memory((count, *self._shape), getattr(torch, self._dtype.name))
            batch = self._written.numpy()
        else:
            memory, _ = self._buffers.take(count * self._image_bytes)
            self._written = batch = np.ndarray((count, *self._shape), self._dtype, memory)
        if share is None:
            convert(start, batch)
        else:
            share(lambda part: convert(start + part.start, batch[part]), len(batch))
        if self._stop >= len(self._slots):
            self._convert = None

    def written(self) -> Images:
        """What the last `write` wrote, for steps that work on it in place."""
        batch = self._written.numpy() if self._memory else self._written
        return Images.of_batch(batch, self._slots[self._start : self._stop], self._buffers)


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
