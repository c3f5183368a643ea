"""torchvision's steps that change an image's type, or the scale of its values."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Levels, Meaning, Role, Step, keep
from feedhorn.engine.pipeline.readers.registry import reads, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_v2, v1_and_v2


def _to_tensor_levels(step: Step, levels: Levels) -> Levels:
    return levels if type(step).__name__ == "PILToTensor" else levels.as_floats(divide=True)


def _to_dtype_levels(step: Step, levels: Levels) -> Levels:
    dtype, scale = step.dtype, step.scale if type(step).__name__ == "ToDtype" else True
    if isinstance(dtype, dict):
        dtype = dtype[tv_tensors.Image if tv_tensors.Image in dtype else "others"]
    if dtype is None:
        return levels
    if dtype.is_floating_point:
        return levels.as_floats(divide=scale)
    if dtype is not torch.uint8:
        raise ValueError(f"dtype={dtype}")
    return levels.as_bytes(multiply=scale)


def _as_floats(program: Program, scale: float) -> Program:
    return replace(program, form=Form.FLOATS, scale=(scale,))


@reads(Meaning(Role.CONVERSION, keep, _to_tensor_levels), *v1_and_v2("ToTensor", "PILToTensor"))
def _to_tensor(program: Program, step: Any) -> Program:
    if program.form is not Form.PIL:
        if is_v2(step):
            return program
        raise Unfusable("it needs a PIL image")
    if type(step).__name__ == "PILToTensor":
        return replace(program, form=Form.BYTES)
    if torch.get_default_dtype() is not torch.float32:
        raise Unfusable(f"torch's default type is {torch.get_default_dtype()}")
    return _as_floats(program, 1 / 255)


@reads(Meaning(Role.CONVERSION, keep), *v1_and_v2("ToImage"))
def _to_image(program: Program, step: Any) -> Program:
    return replace(program, form=Form.BYTES if program.form is Form.PIL else program.form, wrapped=True)


@reads(Meaning(Role.CONVERSION, keep), *v1_and_v2("ToPureTensor"))
def _to_pure_tensor(program: Program, step: Any) -> Program:
    return replace(program, wrapped=False)


@reads(Meaning(Role.CONVERSION, keep, _to_dtype_levels), *v1_and_v2("ToDtype", "ConvertImageDtype"))
def _to_dtype(program: Program, step: Any, dtype: Any, scale: bool = True) -> Program:
    if (program.form, dtype) in ((Form.BYTES, torch.uint8), (Form.FLOATS, torch.float32)):
        return program
    if program.form is Form.BYTES and dtype is torch.float32:
        return _as_floats(program, 1 / 255 if scale else 1.0)
    raise Unfusable(f"from {program.form.value} to {dtype}")


@reads(
    Meaning(Role.NORMALISATION, keep, lambda step, levels: levels.normalise(step.mean, step.std)),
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


understands(Meaning(Role.CONVERSION, keep, lambda step, levels: levels.as_bytes(True)), *v1_and_v2("ToPILImage"))
