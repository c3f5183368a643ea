"""A run of fused steps, and the tensors, arrays or PIL images that it ends in."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.output import arrays_of, converted, pil_images
from feedhorn.engine.pipeline.ops.albumentations_colour import Holes
from feedhorn.engine.pipeline.ops.base import Op, run
from feedhorn.engine.pipeline.ops.erase import Erase
from feedhorn.engine.pipeline.ops.patches import Patches


class Form(Enum):
    """What the steps' own library would be holding at some point of a pipeline."""

    PIL = "a PIL image"
    BYTES = "a uint8 tensor"
    FLOATS = "a float tensor"
    # Height by width by channels, or height by width for grey images.
    ARRAY = "a uint8 array"
    FLOAT_ARRAY = "a float array"

    @property
    def is_float(self) -> bool:
        return self in (Form.FLOATS, Form.FLOAT_ARRAY)

    @property
    def is_tensor(self) -> bool:
        return self in (Form.BYTES, Form.FLOATS)

    @property
    def is_array(self) -> bool:
        return self in (Form.ARRAY, Form.FLOAT_ARRAY)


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
    erasures: tuple[Erase | Holes, ...] = ()
    patches: Patches | None = None  # Cut last of all, so no step is fused after it.
    # Where masks or boxes lie on the images: gets each step, with the program before and after it, and adds their part.
    following: Callable[[Any, "Program", "Program"], "Program"] | None = None

    @cached_property
    def conversion(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each channel's scale and offset, in the result's type."""
        dtype = np.float32 if self.form.is_float else np.uint8
        return np.full(self.channels, self.scale, dtype), np.full(self.channels, self.offset, dtype)

    def samples(self, images: Images, rng: Draws) -> list[Any]:
        """Finish images of any sizes, each as the type that its library would have returned."""
        if self.form is Form.PIL:
            return pil_images(images)
        result = converted(images, *self.conversion)
        run(result.select(slice(None)), self.erasures, rng)
        arrays = arrays_of(result, self.conversion[0].dtype)
        if self.form.is_array:
            return [planes[0] if len(planes) == 1 else np.stack(list(planes), axis=2) for planes in arrays]
        tensors = list(map(torch.from_numpy, arrays))
        if self.patches:
            return [self.patches.cut(tensor[None])[0] for tensor in tensors]
        return [tensor.as_subclass(tv_tensors.Image) for tensor in tensors] if self.wrapped else tensors
