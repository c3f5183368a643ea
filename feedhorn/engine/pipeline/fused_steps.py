"""A run of fused steps, and the tensors or PIL images that it ends in."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from feedhorn.engine.cpu.buffers import address, memory_at
from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import move
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, OWNED, PLANE, ROW, STEP, WIDTH
from feedhorn.engine.pipeline.ops.base import Op, run
from feedhorn.engine.pipeline.ops.erase import Erase


class Form(Enum):
    """What torchvision would be holding at some point of a pipeline."""

    PIL = "a PIL image"
    BYTES = "a uint8 tensor"
    FLOATS = "a float tensor"


@dataclass(frozen=True)
class Program:
    """`ops` run on bytes. Floats are `bytes * scale + offset`, written once at the end, and then erased."""

    channels: int
    form: Form = Form.PIL
    # Whether the result is a `tv_tensors.Image`. None after a v1 step on one, where that differs from call to call.
    wrapped: bool | None = False
    ops: tuple[Op, ...] = ()
    scale: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)
    erasures: tuple[Erase, ...] = ()

    def conversion(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each channel's scale and offset, in the result's type."""
        dtype = np.float32 if self.form is Form.FLOATS else np.uint8
        return np.full(self.channels, self.scale, dtype), np.full(self.channels, self.offset, dtype)

    def samples(self, images: Images, rng: Draws) -> list[Any]:
        """Finish images of any sizes, each as the type that torchvision would have returned."""
        if self.form is Form.PIL:
            return _pil_images(images)
        scale, offset = self.conversion()
        result = images.blank(images.sizes, scale.itemsize)
        move.convert(images.table, result.table, 0, scale, offset)
        run(result.select(slice(None)), self.erasures, rng)
        starts = (result.table[:, ADDRESS] - address(result.holds)).tolist()
        tensors = [
            torch.from_numpy(np.ndarray((self.channels, *size), scale.dtype, result.holds, start))
            for size, start in zip(result.sizes.tolist(), starts, strict=True)
        ]
        return [tensor.as_subclass(tv_tensors.Image) for tensor in tensors] if self.wrapped else tensors


class Stack:
    """Images of one size as (N, C, H, W) tensors. What has not been written is written as it is asked for, in order."""

    def __init__(self, program: Program, images: Images, pin: bool, at_once: int) -> None:
        self._source, self._holds, self._buffers, self._pin = images.table, images.holds, images.buffers, pin
        self._conversion = program.conversion()
        self._shape = (program.channels, *images.sizes[0].tolist())
        first = images.select(slice(at_once))
        self._layout, self._size = first.layout(first.sizes, self._conversion[0].itemsize)
        self._start = self._stop = self._address = 0
        self._written: Any = None

    def __getitem__(self, rows: slice) -> Tensor:
        if rows.stop > self._stop:
            self.write(rows.start)
        part = self._written[rows.start - self._start : rows.stop - self._start]
        # An array's slice gets a storage of its own size, so it saves as itself.
        return part if self._pin else torch.from_numpy(part)

    def write(self, start: int) -> None:
        self._start, self._stop, self._written = start, start + len(self._layout), None
        source, (scale, offset) = self._source[start : self._stop], self._conversion
        shape = (len(source), *self._shape)
        if self._pin:
            # torch's allocator knows when a copy from the buffer has finished; the pool would not.
            self._written = torch.empty(shape, dtype=getattr(torch, scale.dtype.name), pin_memory=True)
            self._address = self._written.data_ptr()
        else:
            memory, self._address = self._buffers.take(self._size)
            self._written = np.ndarray(shape, scale.dtype, memory)
        move.convert(source, self._layout, self._address, scale, offset)
        if self._stop >= len(self._source):
            self._holds = None

    def written(self) -> Images:
        table = self._layout.copy()
        table[:, ADDRESS] += self._address
        return Images(table, self._shape[0], self._written, self._buffers)


def _pil_images(images: Images) -> list[Image.Image]:
    channels, table = images.channels, images.table
    interleaved = (table[:, STEP] == channels) & (table[:, ROW] > 0) & ((table[:, PLANE] == 1) | (channels == 1))
    images.change(~interleaved, _interleave)
    mode, result = "RGB" if channels == 3 else "L", []
    for start, height, width, row in images.table[:, [ADDRESS, HEIGHT, WIDTH, ROW]].tolist():
        data: Any = memory_at(start, (height - 1) * row + width * channels)
        result.append(Image.frombytes(mode, (width, height), data, "raw", mode, row))
    return result


def _interleave(images: Images) -> None:
    result = images.blank(images.sizes)
    result.table[:, ROW] *= images.channels
    result.table[:, [PLANE, STEP, OWNED]] = 1, images.channels, 0
    images.copy_into(result.table)
    images.become(result)
