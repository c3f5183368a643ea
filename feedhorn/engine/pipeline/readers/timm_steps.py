"""timm's crops, resizes, conversions and erasing."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torchvision import transforms as v1

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops import choice, fitting, geometry
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.timm_erase import EraseBoxes
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.feedhorn_steps import center_crop_or_pad
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step, drop, keep
from feedhorn.engine.pipeline.readers.program_building import then
from feedhorn.engine.pipeline.readers.registry import reads, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_fixed
from feedhorn.engine.pipeline.readers.torchvision_conversions import TO_TENSOR, to_float_tensor
from feedhorn.transforms.composing import CenterCropOrPad
from feedhorn.transforms.cover import covering

_MODULE = "timm.data.transforms"


def _interpolations(step: Step) -> list[Any]:
    """timm's "random" is a tuple. Its first, bilinear, is what timm itself takes where nothing may be random."""
    return list(step.interpolation) if isinstance(step.interpolation, tuple | list) else [step.interpolation]


def _resized(program: Program, step: Step, make: Callable[[int], Op]) -> Program:
    ops = [make(arguments.resize_method(each, True, program.form, is_v2=False)) for each in _interpolations(step)]
    op = ops[0] if len(ops) == 1 else choice.Choice(tuple((op,) for op in ops), (1,) * len(ops))
    return then(program, op, on_floats=True)


def _centre_resized(step: Step) -> list[Step]:
    return [covering(step.size, interpolation=_interpolations(step)[0]), v1.CenterCrop(step.size)]


@reads(Meaning(Role.SIZE, _centre_resized, resizes=True), f"{_MODULE}.RandomResizedCropAndInterpolation")
def _resized_crop(program: Program, step: Step, size: Any, scale: Any, ratio: Any, interpolation: Any) -> Program:
    box = arguments.size(size), arguments.span(scale, 0), arguments.ratio(step)
    return _resized(program, step, lambda method: geometry.RandomResizedCrop(*box, method))


def _keep_ratio_arguments(step: Step) -> dict[str, Any]:
    modes = _interpolations(step)
    return {**vars(step), "interpolation": modes[0].value if len(modes) == 1 else "random"}


def _keep_ratio_in_evaluation(step: Step) -> list[Step]:
    given = {**vars(step), "interpolation": _interpolations(step)[0].value}
    for name in ("random_scale", "random_aspect"):
        if given[f"{name}_prob"] < 1 or not is_fixed(given[f"{name}_range"]):
            given[f"{name}_prob"] = 0.0
    return [type(step)(**given)]


@reads(
    Meaning(Role.SIZE, _keep_ratio_in_evaluation, arguments=_keep_ratio_arguments, resizes=True),
    f"{_MODULE}.ResizeKeepRatio",
)
def _keep_ratio(
    program: Program,
    step: Step,
    size: Any,
    interpolation: Any,
    longest: float,
    random_scale_prob: float,
    random_scale_range: Any,
    random_scale_area: bool,
    random_aspect_prob: float,
    random_aspect_range: Any,
) -> Program:
    size, (longest, _) = arguments.size(size), arguments.span((longest, 1), 0)
    if random_scale_prob <= 0 and random_aspect_prob <= 0:
        return _resized(program, step, lambda method: fitting.ResizeKeepRatio(size, longest, method))
    scale = float(random_scale_prob), arguments.span(random_scale_range, 1e-3), bool(random_scale_area)
    aspect = float(random_aspect_prob), arguments.span(random_aspect_range, 1e-3)
    return _resized(program, step, lambda method: fitting.JitteredResize(size, longest, method, *scale, *aspect))


understands(Meaning(Role.SIZE, keep), f"{_MODULE}.CenterCropOrPad", reader=center_crop_or_pad)


@reads(
    Meaning(Role.SIZE, lambda step: [CenterCropOrPad(step.size, step.fill, step.padding_mode)]),
    f"{_MODULE}.RandomCropOrPad",
)
def _crop_or_pad(program: Program, step: Step, size: Any, fill: Any, padding_mode: str) -> Program:
    op = fitting.RandomCropOrPad(arguments.size(size), arguments.fill(step, program), arguments.pad_mode(padding_mode))
    return then(program, op, on_floats=padding_mode != "constant")


@reads(Meaning(Role.SIZE, keep), f"{_MODULE}.TrimBorder")
def _trim(program: Program, step: Step, border_size: int) -> Program:
    return then(program, fitting.Trim(*arguments.lengths(border_size, least=0)), on_floats=True)


@reads(TO_TENSOR, f"{_MODULE}.MaybeToTensor")
def _maybe_to_tensor(program: Program, step: Step) -> Program:
    return program if program.form.is_tensor else to_float_tensor(program)


@reads(Meaning(Role.CONVERSION, keep), f"{_MODULE}.MaybePILToTensor")
def _maybe_pil_to_tensor(program: Program, step: Step) -> Program:
    return program if program.form.is_tensor else replace(program, form=Form.BYTES)


@reads(
    Meaning(
        Role.CONVERSION, keep, lambda step, levels: levels.as_floats(False) if step.dtype.is_floating_point else levels
    ),
    f"{_MODULE}.ToTensor",
)
def _to_unscaled_tensor(program: Program, step: Step, dtype: torch.dtype) -> Program:
    if program.form is not Form.PIL:
        raise Unfusable("it needs a PIL image")
    return replace(program, form={torch.uint8: Form.BYTES, torch.float32: Form.FLOATS}[dtype])


understands(Meaning(Role.CONVERSION, keep), f"{_MODULE}.ToNumpy")


# `mode` has been read into two flags, and `num_splits` matters only to a whole batch.
@reads(Meaning(Role.COLOUR, drop), "timm.data.random_erasing.RandomErasing", ignored={"mode", "num_splits", "device"})
def _erasing(
    program: Program,
    step: Step,
    probability: float,
    min_area: float,
    max_area: float,
    log_aspect_ratio: Any,
    min_count: int,
    max_count: int,
    rand_color: bool,
    per_pixel: bool,
) -> Program:
    floats, noise = program.form is Form.FLOATS, per_pixel or rand_color
    if not floats and (noise or program.form is Form.PIL):
        raise Unfusable("it needs a float tensor")
    low, high = arguments.span(log_aspect_ratio)
    fewest, most = arguments.lengths((min_count, max_count))
    if most < fewest:
        raise ValueError(f"max_count={max_count}")
    shape = arguments.span((min_area, max_area), 0), (math.exp(-high), math.exp(-low))
    flat_channels = program.channels if rand_color and not per_pixel else 0
    op = EraseBoxes(
        float(probability), *shape, (0.0,), (1.0,) if noise else None, floats, (fewest, most), flat_channels
    )
    return replace(program, erasures=(*program.erasures, op)) if floats else then(program, op)
