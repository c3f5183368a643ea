"""A run of fused steps, and the tensors or PIL images that it ends in."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from feedhorn.engine.buffers import address
from feedhorn.engine.draws import Draws
from feedhorn.engine.images import Images
from feedhorn.engine.kernels import move
from feedhorn.engine.kernels.table import ADDRESS, PLANE, ROW, STEP, WIDTH
from feedhorn.engine.ops.base import Op, run
from feedhorn.engine.ops.erase import Erase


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

    def stack(self, images: Images, rng: Draws, pin: bool) -> Any:
        """Finish images of one size as (N, C, H, W): a pinned tensor, or else an array."""
        shape = (len(images), self.channels, *images.sizes[0].tolist())
        dtype = self._dtype()
        size = shape[0] * shape[1] * shape[2] * shape[3] * dtype.itemsize
        if pin:
            # torch's allocator knows when a copy from the buffer has finished; the pool would not.
            pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
            self._write(images, rng, pinned.numpy())
            return pinned.view(torch.float32 if self.form is Form.FLOATS else torch.uint8).view(shape)
        return np.ndarray(shape, dtype, self._write(images, rng, None).holds)

    def samples(self, images: Images, rng: Draws) -> list[Any]:
        """Finish images of any sizes, each as the type that torchvision would have returned."""
        if self.form is Form.PIL:
            return _pil_images(images)
        result = self._write(images, rng, None)
        starts = (result.table[:, ADDRESS] - address(result.holds)).tolist()
        tensors = [
            torch.from_numpy(np.ndarray((self.channels, *size), self._dtype(), result.holds, start))
            for size, start in zip(result.sizes.tolist(), starts, strict=True)
        ]
        return [tensor.as_subclass(tv_tensors.Image) for tensor in tensors] if self.wrapped else tensors

    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.form is Form.FLOATS else np.uint8)

    def _write(self, images: Images, rng: Draws, memory: Any) -> Images:
        dtype, source = self._dtype(), images.table
        result = images.blank(images.sizes, dtype.itemsize, memory)
        scale, offset = np.full(self.channels, self.scale, dtype), np.full(self.channels, self.offset, dtype)
        move.convert(source, result.table, scale, offset)
        run(result.select(slice(None)), self.erasures, rng)
        return result


def as_tensor(part: Any) -> Tensor:
    """A slice of `Program.stack`'s result. An array's slice gets a storage of its own size, so it saves as itself."""
    return part if isinstance(part, Tensor) else torch.from_numpy(part)


def _pil_images(images: Images) -> list[Image.Image]:
    channels, source, result = images.channels, images.table.copy(), images.blank(images.sizes)
    target = result.table.copy()
    target[:, ROW] *= channels
    if (source[:, STEP] == channels).all() and (source[:, PLANE] == 1).all():
        # Interleaved already: copy each row as one run of bytes.
        source[:, WIDTH] *= channels
        source[:, STEP] = 1
        Images(source, 1, images.holds, images.buffers).copy_into(target)
    else:
        target[:, PLANE], target[:, STEP] = 1, channels
        images.copy_into(target)
    mode, memory = "RGB" if channels == 3 else "L", result.holds.data
    starts = (target[:, ADDRESS] - address(result.holds)).tolist()
    return [
        Image.frombytes(mode, (width, height), memory[start : start + height * width * channels])
        for (height, width), start in zip(result.sizes.tolist(), starts, strict=True)
    ]
