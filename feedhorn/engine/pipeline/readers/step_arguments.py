"""torchvision's many spellings of an argument, each as one plain value. Strict, since kernels check no bounds."""

import math
import operator
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn.engine.cpu.kernels import resample
from feedhorn.engine.cpu.kernels import warp as warps
from feedhorn.engine.cpu.kernels.move import PAD_MODES
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops.affine import Warp
from feedhorn.engine.pipeline.ops.geometry import Range
from feedhorn.engine.pipeline.ops.pillow_blur import LARGEST_SIGMA, PillowBlur

_PILLOW_CODES = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class Unfusable(Exception):
    """A step must run as the user wrote it. The message says why."""


def v1_and_v2(*names: str) -> list[str]:
    return [f"torchvision.transforms.{api}{name}" for name in names for api in ("", "v2.")]


def is_v2(step: Any) -> bool:
    return isinstance(step, v2.Transform)


def is_fixed(*ranges: Any) -> bool:
    """Whether each range that is given leaves nothing to draw."""
    return all(len(set(bounds or ())) <= 1 for bounds in ranges)


def lengths(value: Any, least: int = 1) -> tuple[int, ...]:
    found = tuple(map(operator.index, value if isinstance(value, list | tuple) else [value]))
    if min(found) < least:
        raise Unfusable(f"{value} is below {least}")
    return found


def size(value: Any) -> tuple[int, int]:
    found = lengths(value)
    height, width = found * 2 if len(found) == 1 else found
    return height, width


def borders(padding: Any) -> tuple[int, ...]:
    """Top, left, bottom and right."""
    found = lengths(padding, least=0)
    left, top, right, bottom = found * (4 // len(found))
    return top, left, bottom, right


def pad_mode(mode: str) -> str:
    if mode not in PAD_MODES:
        raise Unfusable(f"padding_mode={mode!r}")
    return mode


def span(bounds: Any, least: float = -math.inf) -> Range:
    low, high = map(float, bounds)
    if not (least <= low <= high and math.isfinite(high - low)):
        raise Unfusable(f"the range {bounds}")
    return low, high


def ratio(step: Any) -> Range:
    bounds = span(step.ratio, least=1e-9)
    if is_v2(step) and not np.allclose(step._log_ratio, np.log(bounds), atol=1e-6):
        raise Unfusable("its ratio was changed after it was made")
    return bounds


def per_channel(values: Any, channels: int) -> tuple[float, ...]:
    found = np.array(values.tolist() if hasattr(values, "tolist") else values, float)
    if found.ndim > 1 or found.size not in (1, channels):
        raise Unfusable(f"{values} does not fit {channels} channel(s)")
    return tuple(found.ravel().tolist())


def _given_fill(step: Any, program: Program) -> Any:
    """v2 acts on `_fill`, which has a value for each type of input, and never reads `fill` again."""
    if not is_v2(step):
        return step.fill
    fills = step._fill
    if program.form is Form.PIL:
        certain = not any(isinstance(kind, type) and issubclass(kind, Image.Image) for kind in fills)
    else:
        certain = program.wrapped is not None or not {Tensor, tv_tensors.Image} & set(fills)
    if not certain:
        raise Unfusable("its fill depends on the input's type")
    kind = "others" if program.form is Form.PIL else tv_tensors.Image if program.wrapped else Tensor
    return fills[kind if kind in fills else "others"]


def fill(step: Any, program: Program) -> tuple[int, ...]:
    given = _given_fill(step, program)
    levels = per_channel(0 if given is None else given, program.channels)
    if not all(0 <= level <= 255 and level.is_integer() for level in levels):
        raise Unfusable(f"fill={given} is not a whole number from 0 to 255")
    return tuple(map(int, levels))


def _interpolation(value: Any) -> Any:
    return _PILLOW_CODES.get(value, value) if isinstance(value, int) else getattr(value, "value", value)


def resize_method(interpolation: Any, antialias: Any, form: Form, is_v2: bool) -> int:
    name = _interpolation(interpolation)
    if name in ("nearest", "nearest-exact"):
        on_tensors = resample.NEAREST_TORCH if name == "nearest" else resample.NEAREST_EXACT_TORCH
        return resample.NEAREST_PILLOW if form is Form.PIL else on_tensors
    if form is not Form.PIL and not antialias:
        raise Unfusable(f"antialias={antialias} on a tensor")
    if name == "bilinear":
        return resample.BILINEAR
    # Done in floats, as v1 does it for every tensor, bicubic overshoot is not clipped between the passes.
    if name == "bicubic" and (form is Form.PIL or (form is Form.BYTES and is_v2)):
        return resample.BICUBIC if form is Form.PIL else resample.BICUBIC_TORCH
    raise Unfusable(f"interpolation={name!r} on {form.value}")


def warp(step: Any, program: Program) -> Warp:
    name, tensor = _interpolation(step.interpolation), program.form is not Form.PIL
    methods = {"nearest": None, "bilinear": warps.LINEAR, "bicubic": warps.CUBIC}
    if tensor:
        methods = {
            "nearest": None,
            "bilinear": warps.LINEAR_TENSOR if _given_fill(step, program) is None else warps.LINEAR_TENSOR_FILLED,
        }
    if name not in methods:
        raise Unfusable(f"interpolation={name!r} on {program.form.value}")
    return Warp(methods[name], fill(step, program), tensor)


def pillow_blur(sigmas: Any) -> PillowBlur:
    bounds = span(sigmas, 0)
    if bounds[1] > LARGEST_SIGMA:
        raise Unfusable(f"a deviation above {LARGEST_SIGMA}")
    return PillowBlur(bounds)
