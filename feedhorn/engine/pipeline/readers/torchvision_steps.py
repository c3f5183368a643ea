"""Reading torchvision's transforms as operation records.

A reader's parameters are the attributes that it honours. A step with any other attribute is not fused, so an argument
that a later torchvision adds cannot be dropped unnoticed.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.engine.cpu.kernels.table import Floats
from feedhorn.engine.pipeline.flattening import flatten, has_hooks
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops import affine, choice, colour, geometry, policies
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.erase import Erase
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable

Reader = Callable[..., Program]
_READERS: dict[type, Reader] = {}
_signature = cache(inspect.signature)


def fuse(step: Any, program: Program) -> Program:
    """Extend a program by one step, or raise `Unfusable` with the reason."""
    reader = _READERS.get(type(step))
    if reader is None:
        known = type(step).__module__.startswith("torchvision.") and type(step).__name__ != "Lambda"
        raise Unfusable("no kernel does this" if known else "your own code")
    if has_hooks(step):
        raise Unfusable("it has forward hooks")
    attributes = {name: value for name, value in vars(step).items() if name[0] != "_" and name != "training"}
    attributes.update(getattr(step, "_modules", {}))
    try:
        _signature(reader).bind(program, step, **attributes)
        result = reader(program, step, **attributes)
    except (TypeError, ValueError) as error:
        # Where torchvision dislikes the argument too, it will say so in its own words.
        raise Unfusable(f"an argument that the kernel does not know ({error})") from error
    return replace(result, wrapped=None) if result.wrapped and not _is_v2(step) else result


def _reads(*names: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        _READERS.update({getattr(api, name): reader for name in names for api in (v1, v2) if hasattr(api, name)})
        return reader

    return register


def _is_v2(step: Any) -> bool:
    return isinstance(step, v2.Transform)


def _then(program: Program, *ops: Op, on_floats: bool = False) -> Program:
    """Append steps on bytes. `on_floats` says that they may be moved ahead of the conversion to floats."""
    if program.form is Form.FLOATS and (program.erasures or not on_floats):
        raise Unfusable("it comes after the conversion to floats; before it, it would be fused")
    return replace(program, ops=program.ops + ops)


def _sometimes(p: float, *ops: Op) -> Op:
    return choice.Choice((ops, ()), (min(max(p, 0), 1), min(max(1 - p, 0), 1)))


def _is_black(program: Program, fill: Sequence[int] = (0,)) -> bool:
    return not any(fill) and not any(program.offset)


@_reads("Resize")
def _resize(program: Program, step: Any, size: Any, interpolation: Any, max_size: Any, antialias: Any) -> Program:
    size = () if size is None else arguments.lengths(size)
    if max_size is not None and (len(size) == 2 or arguments.lengths(max_size) <= size):
        raise Unfusable(f"max_size={max_size} does not go with size={size}")
    method = arguments.resize_method(interpolation, antialias, program.form, _is_v2(step))
    return _then(program, geometry.Resize(size, max_size, method), on_floats=True)


@_reads("RandomResizedCrop")
def _resized_crop(
    program: Program, step: Any, size: Any, scale: Any, ratio: Any, interpolation: Any, antialias: Any
) -> Program:
    method = arguments.resize_method(interpolation, antialias, program.form, _is_v2(step))
    op = geometry.RandomResizedCrop(arguments.size(size), arguments.span(scale, 0), arguments.ratio(step), method)
    return _then(program, op, on_floats=True)


@_reads("CenterCrop")
def _center_crop(program: Program, step: Any, size: Any) -> Program:
    return _then(program, geometry.CenterCrop(arguments.size(size)), on_floats=_is_black(program))


@_reads("Pad")
def _pad(program: Program, step: Any, padding: Any, fill: Any, padding_mode: str) -> Program:
    op = geometry.Pad(arguments.borders(padding), arguments.fill(step, program), arguments.pad_mode(padding_mode))
    return _then(program, op, on_floats=_is_black(program, op.fill))


@_reads("RandomCrop")
def _crop(
    program: Program, step: Any, size: Any, padding: Any, pad_if_needed: bool, fill: Any, padding_mode: str
) -> Program:
    size, fill, mode = arguments.size(size), arguments.fill(step, program), arguments.pad_mode(padding_mode)
    if padding and _is_v2(step):
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    borders = arguments.borders(padding or 0)
    ops: list[Op] = []
    if any(borders) and not (pad_if_needed and _is_v2(step)):
        ops.append(geometry.Pad(borders, fill, mode))
        borders = (0, 0, 0, 0)
    if pad_if_needed:
        ops.append(geometry.PadToFit(size, borders, fill, mode))
    return _then(program, *ops, geometry.RandomCrop(size), on_floats=not ops or _is_black(program, fill))


@_reads("RandomHorizontalFlip", "RandomVerticalFlip")
def _flip(program: Program, step: Any, p: float) -> Program:
    return _then(program, geometry.Flip(float(p), vertical="Vertical" in type(step).__name__), on_floats=True)


@_reads("RandomRotation")
def _rotation(
    program: Program, step: Any, degrees: Any, interpolation: Any, expand: bool, center: Any, fill: Any
) -> Program:
    if expand:
        raise Unfusable("expand=True")
    low, high = arguments.span(degrees)
    return _then(program, affine.RandomAffine(arguments.warp(step, program), (-high, -low), center and tuple(center)))


@_reads("RandomAffine")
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
    return _then(program, affine.RandomAffine(warp, arguments.span(degrees), center, translate, *ranges))


@_reads("ColorJitter")
def _jitter(program: Program, step: Any, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> Program:
    ranges = tuple(bounds and arguments.span(bounds) for bounds in (brightness, contrast, saturation, hue))
    return _then(program, colour.ColorJitter(ranges, program.form is not Form.PIL))


@_reads("Grayscale")
def _grayscale(program: Program, step: Any, num_output_channels: int) -> Program:
    if num_output_channels not in (1, 3):
        raise Unfusable(f"num_output_channels={num_output_channels}")
    if program.channels < num_output_channels and program.form is not Form.PIL and not _is_v2(step):
        raise Unfusable("v1 does not add channels to a tensor")
    op = colour.Grayscale(num_output_channels, program.form is not Form.PIL)
    return replace(_then(program, op, on_floats=program.channels == 1), channels=num_output_channels)


@_reads("RandomGrayscale")
def _random_grayscale(program: Program, step: Any, p: float) -> Program:
    return _then(program, _sometimes(p, colour.Grayscale(program.channels, program.form is not Form.PIL)))


@_reads("RandomSolarize")
def _solarize(program: Program, step: Any, threshold: float, p: float) -> Program:
    return _then(program, _sometimes(p, colour.Solarize(float(threshold), program.form is not Form.PIL)))


@_reads("GaussianBlur")
def _blur(program: Program, step: Any, kernel_size: Any, sigma: Any) -> Program:
    width, height = arguments.size(kernel_size)
    return _then(program, colour.GaussianBlur((height // 2, width // 2), arguments.span(sigma, 0)))


@_reads("RandomErasing")
def _erasing(program: Program, step: Any, p: float, scale: Any, ratio: Any, value: Any, inplace: bool) -> Program:
    floats, noise = program.form is Form.FLOATS, value is None or isinstance(value, str)
    value = arguments.per_channel(0 if noise else value, program.channels)
    if not floats and (noise or not all(0 <= level <= 255 for level in value)):
        raise Unfusable("its value does not fit in a byte")
    if program.form is Form.PIL and not _is_v2(step):
        raise Unfusable("it needs a tensor")
    low, high = arguments.ratio(step)
    op = Erase(float(p), arguments.span(scale, 0), (1 / high, 1 / low), value, (1.0,) if noise else None, floats)
    return replace(program, erasures=(*program.erasures, op)) if floats else _then(program, op)


def _branches(program: Program, branches: Sequence[Any]) -> choice.Branches:
    start, found = replace(program, ops=()), []
    for branch in branches:
        inner = start
        for step in flatten(branch):
            try:
                inner = fuse(step, inner)
            except Unfusable as reason:
                raise Unfusable(f"{type(step).__name__} inside it: {reason}") from reason
        if replace(inner, ops=()) != start:
            raise Unfusable("a step inside it changes the channels or the type, or works on floats")
        found.append(inner.ops)
    return tuple(found)


@_reads("RandomApply")
def _apply(program: Program, step: Any, transforms: Any, p: float) -> Program:
    return _then(program, _sometimes(p, *_branches(program, [v1.Compose(list(transforms))])[0]), on_floats=True)


@_reads("RandomChoice")
def _choice(program: Program, step: Any, transforms: Any, p: Any) -> Program:
    weights = tuple(map(float, p or [1] * len(transforms)))
    if len(weights) != len(transforms) or min(weights) < 0 or not sum(weights) > 0:
        raise Unfusable(f"p={p}")
    return _then(program, choice.Choice(_branches(program, transforms), weights), on_floats=True)


@_reads("RandomOrder")
def _order(program: Program, step: Any, transforms: Any) -> Program:
    return _then(program, choice.Shuffle(_branches(program, transforms)), on_floats=True)


def _magnitudes(step: Any, bins: int, height: int, width: int) -> tuple[list[str], Floats]:
    """The operations that a policy draws from, and torchvision's own table of their magnitudes."""
    if _is_v2(step):
        space = {name: levels(bins, height, width) for name, (levels, _) in step._AUGMENTATION_SPACE.items()}
    else:
        size = () if isinstance(step, v1.TrivialAugmentWide) else ((height, width),)
        space = {name: levels for name, (levels, _) in step._augmentation_space(bins, *size).items()}
    table = np.zeros((len(policies.NAMES), bins))
    for name, levels in space.items():
        if levels is not None:
            table[policies.NAMES.index(name)] = levels.numpy()
    if _is_v2(step):
        table[policies.NAMES.index("Solarize")] *= 255
    return list(space), table


def _policy(program: Program, step: Any, bins: int, rounds: Callable[[list[str]], Any], one_choice: bool) -> Program:
    read = lru_cache(maxsize=4096)(partial(_magnitudes, step, bins))
    entries = [
        [(policies.NAMES.index(name), p, range(bins)[level or 0]) for name, p, level in choices]
        for choices in rounds(read(1, 1)[0])
    ]
    if not entries:
        return program
    op = policies.Policy(
        np.array(entries, float), one_choice, lambda *size: read(*size)[1], arguments.warp(step, program)
    )
    return _then(program, op)


@_reads("TrivialAugmentWide")
def _trivial(program: Program, step: Any, num_magnitude_bins: int, interpolation: Any, fill: Any) -> Program:
    bins = num_magnitude_bins
    return _policy(program, step, bins, lambda names: [[(name, 1, i) for name in names for i in range(bins)]], False)


@_reads("RandAugment")
def _rand(
    program: Program, step: Any, num_ops: int, magnitude: int, num_magnitude_bins: int, interpolation: Any, fill: Any
) -> Program:
    if magnitude >= num_magnitude_bins:
        raise Unfusable(f"magnitude={magnitude} is beyond the last bin")
    return _policy(
        program, step, num_magnitude_bins, lambda names: [[(n, 1, magnitude) for n in names]] * num_ops, False
    )


@_reads("AutoAugment")
def _auto(program: Program, step: Any, policy: Any, interpolation: Any, fill: Any, policies: Any = None) -> Program:
    return _policy(program, step, 10, lambda _: zip(*(policies or step._policies), strict=True), True)


def _as_floats(program: Program, scale: float) -> Program:
    return replace(program, form=Form.FLOATS, scale=(scale,))


@_reads("ToTensor", "PILToTensor")
def _to_tensor(program: Program, step: Any) -> Program:
    if program.form is not Form.PIL:
        if _is_v2(step):
            return program
        raise Unfusable("it needs a PIL image")
    if type(step).__name__ == "PILToTensor":
        return replace(program, form=Form.BYTES)
    if torch.get_default_dtype() is not torch.float32:
        raise Unfusable(f"torch's default type is {torch.get_default_dtype()}")
    return _as_floats(program, 1 / 255)


@_reads("ToImage")
def _to_image(program: Program, step: Any) -> Program:
    return replace(program, form=Form.BYTES if program.form is Form.PIL else program.form, wrapped=True)


@_reads("ToPureTensor")
def _to_pure_tensor(program: Program, step: Any) -> Program:
    return replace(program, wrapped=False)


@_reads("ToDtype", "ConvertImageDtype")
def _to_dtype(program: Program, step: Any, dtype: Any, scale: bool = True) -> Program:
    if (program.form, dtype) in ((Form.BYTES, torch.uint8), (Form.FLOATS, torch.float32)):
        return program
    if program.form is Form.BYTES and dtype is torch.float32:
        return _as_floats(program, 1 / 255 if scale else 1.0)
    raise Unfusable(f"from {program.form.value} to {dtype}")


@_reads("Normalize")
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
