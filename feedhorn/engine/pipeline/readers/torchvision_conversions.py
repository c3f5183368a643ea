"""torchvision's steps that change an image's type, or the scale of its values."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Levels, Meaning, NotUnderstood, Role, Step, keep
from feedhorn.engine.pipeline.readers.registry import reads, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_v2, v1_and_v2


def _to_byte_tensor(step: Step) -> list[Step]:
    # Unlike PILToTensor, ToImage also takes the arrays that ToTensor takes.
    return [v2.ToImage(), v2.ToPureTensor()]


def _to_dtype_in_bytes(step: Step) -> list[Step]:
    if not isinstance(step.dtype, dict):
        return []
    return [v2.ToDtype({**step.dtype, tv_tensors.Image: torch.uint8}, True) if torch.Tensor not in step.dtype else step]


def _normalize_levels(step: Step, levels: Levels) -> Levels:
    # It takes only floats. If none were seen being made, the user's own code made them.
    return levels.as_floats(divide=True).normalise(step.mean, step.std)


def _to_dtype_levels(step: Step, levels: Levels) -> Levels:
    dtype, scale = step.dtype, step.scale if type(step).__name__ == "ToDtype" else True
    if isinstance(dtype, dict):
        # Which type the image has here is not known, so every type that it may have must agree.
        (dtype,) = {dtype[kind] for kind in (tv_tensors.Image, torch.Tensor) if kind in dtype} or {dtype["others"]}
    if dtype is None:
        return levels
    if dtype.is_floating_point:
        return levels.as_floats(divide=scale)
    if dtype is not torch.uint8:
        raise ValueError(f"dtype={dtype}")
    return levels.as_bytes(multiply=scale)


def _as_floats(program: Program, scale: float) -> Program:
    return replace(program, form=Form.FLOATS, scale=(scale,))


def to_float_tensor(program: Program) -> Program:
    """What `ToTensor` makes of a PIL image or an array."""
    if torch.get_default_dtype() is not torch.float32:
        raise Unfusable(f"torch's default type is {torch.get_default_dtype()}")
    return replace(program, form=Form.FLOATS) if program.form.is_float else _as_floats(program, 1 / 255)


TO_TENSOR = Meaning(
    Role.CONVERSION,
    keep,
    lambda step, levels: levels.as_floats(divide=True),
    in_bytes=_to_byte_tensor,
    takes_arrays=True,
)


@reads(TO_TENSOR, *v1_and_v2("ToTensor"))
def _to_tensor(program: Program, step: Any) -> Program:
    if program.form.is_tensor and not is_v2(step):
        raise Unfusable("it needs a PIL image")
    return program if program.form.is_tensor else to_float_tensor(program)


@reads(Meaning(Role.CONVERSION, keep), *v1_and_v2("PILToTensor"))
def _pil_to_tensor(program: Program, step: Any) -> Program:
    if program.form.is_tensor and not is_v2(step):
        raise Unfusable("it needs a PIL image")
    return program if program.form.is_tensor else replace(program, form=Form.BYTES)


@reads(Meaning(Role.CONVERSION, keep, takes_arrays=True), *v1_and_v2("ToImage"))
def _to_image(program: Program, step: Any) -> Program:
    return replace(program, form=Form.FLOATS if program.form.is_float else Form.BYTES, wrapped=True)


@reads(
    Meaning(Role.CONVERSION, keep, lambda step, levels: levels.as_bytes(multiply=True), takes_arrays=True),
    *v1_and_v2("ToPILImage"),
)
def _to_pil_image(program: Program, step: Any, mode: str | None) -> Program:
    if program.form not in (Form.BYTES, Form.ARRAY) or program.channels not in (1, 3) or mode is not None:
        raise Unfusable("it is fused only for grey or RGB bytes, and with no mode")
    return replace(program, form=Form.PIL, wrapped=False)


@reads(Meaning(Role.CONVERSION, keep), *v1_and_v2("ToPureTensor"))
def _to_pure_tensor(program: Program, step: Any) -> Program:
    return replace(program, wrapped=False)


@reads(
    Meaning(Role.CONVERSION, keep, _to_dtype_levels, in_bytes=_to_dtype_in_bytes),
    *v1_and_v2("ToDtype", "ConvertImageDtype"),
)
def _to_dtype(program: Program, step: Any, dtype: Any, scale: bool = True) -> Program:
    if isinstance(dtype, dict) and program.form.is_tensor and program.wrapped is not None:
        kind = tv_tensors.Image if program.wrapped else torch.Tensor
        if (dtype := dtype[kind if kind in dtype else "others"]) is None:
            return program
    if (program.form, dtype) in ((Form.BYTES, torch.uint8), (Form.FLOATS, torch.float32)):
        return program
    if program.form is Form.BYTES and dtype is torch.float32:
        return _as_floats(program, 1 / 255 if scale else 1.0)
    raise Unfusable(f"from {program.form.value} to {dtype}")


@reads(
    Meaning(Role.NORMALISATION, keep, _normalize_levels),
    *v1_and_v2("Normalize"),
)
def _normalize(program: Program, step: Any, mean: Any, std: Any, inplace: bool) -> Program:
    mean, std = (np.array(arguments.per_channel(values, program.channels)) for values in (mean, std))
    if program.form is not Form.FLOATS or not std.all():
        raise Unfusable("it needs a float tensor, and deviations other than zero")
    scale, offset = 1 / std, -mean / std
    return replace(
        program,
        scale=tuple(scale * program.scale),
        offset=tuple(scale * program.offset + offset),
        erasures=tuple(erase.rescaled(scale, offset) for erase in program.erasures),
    )


def _mixes_values(step: Step, levels: Levels) -> Levels:
    raise NotUnderstood(step, "it mixes the values of different pixels")


understands(Meaning(Role.NORMALISATION, keep, _mixes_values), *v1_and_v2("LinearTransformation"))
