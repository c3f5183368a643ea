"""torchvision's steps that resize, move or recolour an image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops import affine, colour, geometry
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.erase import Erase
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step, drop, keep, keep_if, keep_if_p_is_1
from feedhorn.engine.pipeline.readers.program_building import sometimes, then
from feedhorn.engine.pipeline.readers.registry import reads, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_fixed, is_v2, v1_and_v2
from feedhorn.transforms.composing import CenterCropOrPad
from feedhorn.transforms.cover import covering


def _centre_resized(step: Step) -> list[Step]:
    api = v2 if is_v2(step) else v1
    resize = covering(step.size, api.Resize, interpolation=step.interpolation, antialias=step.antialias)
    return [resize, api.CenterCrop(step.size)]


def _centre(step: Step) -> list[Step]:
    fills = step.fill.values() if isinstance(step.fill, dict) else [step.fill]
    black = step.padding_mode == "constant" and not any(np.any(fill) for fill in fills)
    if black or not (step.padding or step.pad_if_needed):
        return [(v2 if is_v2(step) else v1).CenterCrop(step.size)]
    return [CenterCropOrPad(step.size, step.fill, step.padding_mode)]


def _fixed_rotation(step: Step) -> list[Step]:
    return [step] if is_fixed(step.degrees) and step.degrees[0] else []


def _is_fixed_warp(step: Step) -> bool:
    shear = step.shear or ()
    moves = step.degrees[0] or any(shear) or (step.scale and step.scale[0] != 1)
    return bool(moves) and is_fixed(step.degrees, step.scale, shear[:2], shear[2:]) and not any(step.translate or ())


def _jitter_ranges(step: Step) -> dict[str, Any]:
    return {
        name: getattr(step, name) for name in ("brightness", "contrast", "saturation", "hue") if getattr(step, name)
    }


def _fixed_jitter(step: Step) -> list[Step]:
    """Each fixed factor as a step of its own, since one step would take them in a random order."""
    return [type(step)(**{name: bounds}) for name, bounds in _jitter_ranges(step).items() if is_fixed(bounds)]


def _is_black(program: Program, fill: Sequence[int] = (0,)) -> bool:
    return not any(fill) and not any(program.offset)


@reads(Meaning(Role.SIZE, keep, resizes=True), *v1_and_v2("Resize"))
def _resize(program: Program, step: Any, size: Any, interpolation: Any, max_size: Any, antialias: Any) -> Program:
    size = () if size is None else arguments.lengths(size)
    if max_size is not None and (len(size) == 2 or arguments.lengths(max_size) <= size):
        raise Unfusable(f"max_size={max_size} does not go with size={size}")
    method = arguments.resize_method(interpolation, antialias, program.form, is_v2(step))
    return then(program, geometry.Resize(size, max_size, method), on_floats=True)


@reads(Meaning(Role.SIZE, _centre_resized, resizes=True), *v1_and_v2("RandomResizedCrop"))
def _resized_crop(
    program: Program, step: Any, size: Any, scale: Any, ratio: Any, interpolation: Any, antialias: Any
) -> Program:
    method = arguments.resize_method(interpolation, antialias, program.form, is_v2(step))
    op = geometry.RandomResizedCrop(arguments.size(size), arguments.span(scale, 0), arguments.ratio(step), method)
    return then(program, op, on_floats=True)


@reads(Meaning(Role.SIZE, keep), *v1_and_v2("CenterCrop"))
def _center_crop(program: Program, step: Any, size: Any) -> Program:
    return then(program, geometry.CenterCrop(arguments.size(size)), on_floats=_is_black(program))


@reads(Meaning(Role.SIZE, keep), *v1_and_v2("Pad"))
def _pad(program: Program, step: Any, padding: Any, fill: Any, padding_mode: str) -> Program:
    op = geometry.Pad(arguments.borders(padding), arguments.fill(step, program), arguments.pad_mode(padding_mode))
    return then(program, op, on_floats=_is_black(program, op.fill))


@reads(Meaning(Role.SIZE, _centre), *v1_and_v2("RandomCrop"))
def _crop(
    program: Program, step: Any, size: Any, padding: Any, pad_if_needed: bool, fill: Any, padding_mode: str
) -> Program:
    size, fill, mode = arguments.size(size), arguments.fill(step, program), arguments.pad_mode(padding_mode)
    if padding and is_v2(step):
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    borders = arguments.borders(padding or 0)
    ops: list[Op] = []
    if any(borders) and not (pad_if_needed and is_v2(step)):
        ops.append(geometry.Pad(borders, fill, mode))
        borders = (0, 0, 0, 0)
    if pad_if_needed:
        ops.append(geometry.PadToFit(size, borders, fill, mode))
    return then(program, *ops, geometry.RandomCrop(size), on_floats=not ops or _is_black(program, fill))


@reads(Meaning(Role.GEOMETRY, keep_if_p_is_1), *v1_and_v2("RandomHorizontalFlip", "RandomVerticalFlip"))
def _flip(program: Program, step: Any, p: float) -> Program:
    return then(program, geometry.Flip(float(p), vertical="Vertical" in type(step).__name__), on_floats=True)


@reads(Meaning(Role.GEOMETRY, _fixed_rotation), *v1_and_v2("RandomRotation"))
def _rotation(
    program: Program, step: Any, degrees: Any, interpolation: Any, expand: bool, center: Any, fill: Any
) -> Program:
    if expand:
        raise Unfusable("expand=True")
    low, high = arguments.span(degrees)
    return then(program, affine.RandomAffine(arguments.warp(step, program), (-high, -low), center and tuple(center)))


@reads(Meaning(Role.GEOMETRY, keep_if(_is_fixed_warp)), *v1_and_v2("RandomAffine"))
def _affine(
    program: Program,
    step: Any,
    degrees: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any,
    fill: Any,
    center: Any,
) -> Program:
    shear = [*(shear or ()), 0, 0, 0, 0]
    ranges = (arguments.span(bounds) for bounds in (scale or (1, 1), shear[:2], shear[2:4]))
    warp, center, translate = arguments.warp(step, program), center and tuple(center), tuple(translate or (0, 0))
    return then(program, affine.RandomAffine(warp, arguments.span(degrees), center, translate, *ranges))


@reads(Meaning(Role.COLOUR, _fixed_jitter, arguments=_jitter_ranges), *v1_and_v2("ColorJitter"))
def _jitter(program: Program, step: Any, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> Program:
    ranges = tuple(bounds and arguments.span(bounds) for bounds in (brightness, contrast, saturation, hue))
    return then(program, colour.ColorJitter(ranges, program.form is not Form.PIL))


@reads(Meaning(Role.COLOUR, keep), *v1_and_v2("Grayscale"))
def _grayscale(program: Program, step: Any, num_output_channels: int) -> Program:
    if num_output_channels not in (1, 3):
        raise Unfusable(f"num_output_channels={num_output_channels}")
    if program.channels < num_output_channels and program.form is not Form.PIL and not is_v2(step):
        raise Unfusable("v1 does not add channels to a tensor")
    op = colour.Grayscale(num_output_channels, program.form is not Form.PIL)
    return replace(then(program, op, on_floats=program.channels == 1), channels=num_output_channels)


@reads(Meaning(Role.COLOUR, keep), *v1_and_v2("RGB"))
def _rgb(program: Program, step: Any) -> Program:
    if program.channels not in (1, 3):
        raise Unfusable(f"it is given {program.channels} channels")
    return program if program.channels == 3 else _grayscale(program, step, 3)


@reads(Meaning(Role.COLOUR, keep_if_p_is_1), *v1_and_v2("RandomGrayscale"))
def _random_grayscale(program: Program, step: Any, p: float) -> Program:
    return then(program, sometimes(p, colour.Grayscale(program.channels, program.form is not Form.PIL)))


@reads(Meaning(Role.COLOUR, keep_if_p_is_1), *v1_and_v2("RandomSolarize"))
def _solarize(program: Program, step: Any, threshold: float, p: float) -> Program:
    return then(program, sometimes(p, colour.Solarize(float(threshold), program.form is not Form.PIL)))


@reads(Meaning(Role.COLOUR, keep_if(lambda step: is_fixed(step.sigma))), *v1_and_v2("GaussianBlur"))
def _blur(program: Program, step: Any, kernel_size: Any, sigma: Any) -> Program:
    width, height = arguments.size(kernel_size)
    return then(program, colour.GaussianBlur((height // 2, width // 2), arguments.span(sigma, 0)))


@reads(Meaning(Role.COLOUR, drop), *v1_and_v2("RandomErasing"))
def _erasing(program: Program, step: Any, p: float, scale: Any, ratio: Any, value: Any, inplace: bool) -> Program:
    floats, noise = program.form is Form.FLOATS, value is None or isinstance(value, str)
    value = arguments.per_channel(0 if noise else value, program.channels)
    if not floats and (noise or not all(0 <= level <= 255 for level in value)):
        raise Unfusable("its value does not fit in a byte")
    if program.form is Form.PIL and not is_v2(step):
        raise Unfusable("it needs a tensor")
    low, high = arguments.ratio(step)
    op = Erase(float(p), arguments.span(scale, 0), (1 / high, 1 / low), value, (1.0,) if noise else None, floats)
    return replace(program, erasures=(*program.erasures, op)) if floats else then(program, op)


understands(Meaning(Role.GEOMETRY, drop), *v1_and_v2("ElasticTransform"))
understands(Meaning(Role.COLOUR, drop), *v1_and_v2("RandomChannelPermutation", "GaussianNoise"))
understands(Meaning(Role.COLOUR, keep_if(lambda step: is_fixed(step.quality))), *v1_and_v2("JPEG"))
