"""The steps that torchvision's recipes for detection and segmentation add, and `Letterbox`."""

import math
from dataclasses import replace
from typing import Any

from torchvision.transforms import v2

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops import photometric, rescaling, targets
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step, drop, keep
from feedhorn.engine.pipeline.readers.program_building import sometimes, then
from feedhorn.engine.pipeline.readers.registry import reads
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.scenes.checks import is_xyxy
from feedhorn.engine.pipeline.scenes.following import FollowingBoxes

_V2 = "torchvision.transforms.v2."


def _method(program: Program, interpolation: Any, antialias: Any) -> int:
    return arguments.resize_method(interpolation, antialias, program.form, is_v2=True)


def _need_boxes(program: Program) -> None:
    if not isinstance(program.following, FollowingBoxes):
        raise Unfusable("it needs boxes")


def _unjittered(step: Step) -> list[Step]:
    return [v2.ScaleJitter(step.target_size, (1, 1), step.interpolation, step.antialias)]


def _largest(step: Step) -> list[Step]:
    return [v2.RandomShortestSize(max(step.min_size), step.max_size, step.interpolation, step.antialias)]


def _middle(step: Step) -> list[Step]:
    return [v2.Resize((step.min_size + step.max_size) // 2, step.interpolation, antialias=step.antialias)]


def _iou_crop_arguments(step: Step) -> dict[str, Any]:
    names = "min_scale", "max_scale", "min_aspect_ratio", "max_aspect_ratio", "trials"
    return {name: getattr(step, name) for name in names} | {"sampler_options": step.options}


@reads(Meaning(Role.SIZE, keep, resizes=True), "feedhorn.transforms.Letterbox")
def _letterbox(program: Program, step: Step, size: Any, fill: Any) -> Program:
    size = arguments.size(size)
    fit = rescaling.FitInto(size, _method(program, "bilinear", True))
    return then(program, fit, rescaling.PadAfter(size, arguments.fill(step, program)))


@reads(Meaning(Role.SIZE, _unjittered, resizes=True), _V2 + "ScaleJitter")
def _scale_jitter(program: Program, step: Step, target_size: Any, scale_range: Any, **how: Any) -> Program:
    # torchvision takes the first of the two for the width.
    width, height = arguments.size(target_size)
    op = rescaling.ScaleJitter(_method(program, **how), (height, width), arguments.span(scale_range, 0))
    return then(program, op, on_floats=True)


@reads(Meaning(Role.SIZE, _largest, resizes=True), _V2 + "RandomShortestSize")
def _shortest(program: Program, step: Step, min_size: Any, max_size: int | None, **how: Any) -> Program:
    longest = math.inf if max_size is None else float(max_size)
    op = rescaling.RandomShortestSize(_method(program, **how), arguments.lengths(min_size), longest)
    return then(program, op, on_floats=True)


@reads(Meaning(Role.SIZE, _middle, resizes=True), _V2 + "RandomResize")
def _random_resize(program: Program, step: Step, min_size: int, max_size: int, **how: Any) -> Program:
    if min_size >= max_size:
        raise Unfusable("min_size must be below max_size")
    op = rescaling.RandomResize(_method(program, **how), arguments.size((min_size, max_size)))
    return then(program, op, on_floats=True)


@reads(Meaning(Role.SIZE, drop), _V2 + "RandomZoomOut")
def _zoom_out(program: Program, step: Step, p: float, fill: Any, side_range: Any) -> Program:
    op = rescaling.ZoomOut(arguments.span(side_range, 1), arguments.fill(step, program))
    return then(program, sometimes(p, op), on_floats=not any(op.fill) and not any(program.offset))


@reads(Meaning(Role.SIZE, drop, arguments=_iou_crop_arguments), _V2 + "RandomIoUCrop")
def _iou_crop(
    program: Program,
    step: Step,
    min_scale: float,
    max_scale: float,
    min_aspect_ratio: float,
    max_aspect_ratio: float,
    options: Any,
    trials: int,
) -> Program:
    _need_boxes(program)
    if max_scale > 1 or max(options) < 1:
        raise Unfusable("its windows may be larger than the image, or it never gives up")
    scale, ratio = arguments.span((min_scale, max_scale), 0), arguments.span((min_aspect_ratio, max_aspect_ratio))
    op = targets.IoUCrop(scale, ratio, tuple(map(float, options)), *arguments.lengths(trials))
    return then(program, op, on_floats=True)


@reads(Meaning(Role.COLOUR, drop), _V2 + "RandomPhotometricDistort")
def _distort(
    program: Program, step: Step, brightness: Any, contrast: Any, saturation: Any, hue: Any, p: float
) -> Program:
    ranges = (*(arguments.span(bounds, 0) for bounds in (brightness, contrast, saturation)), arguments.span(hue, -0.5))
    if max(hue) > 0.5:
        raise Unfusable(f"hue={hue}")
    return then(program, photometric.PhotometricDistort(ranges, float(p), program.form is not Form.PIL))


# Evaluation keeps every box, however small: a metric needs them all.
@reads(Meaning(Role.COLOUR, drop), _V2 + "SanitizeBoundingBoxes")
def _sanitize(program: Program, step: Step, min_size: float, min_area: float, labels_getter: Any) -> Program:
    _need_boxes(program)
    if labels_getter != "default":
        raise Unfusable("its labels_getter is your own code; the default filters iscrowd and area too")
    # It leaves the image alone, so it may come anywhere.
    return replace(program, ops=(*program.ops, targets.FilterBoxes(min_size, min_size, min_area)))


@reads(Meaning(Role.COLOUR, keep), _V2 + "ClampBoundingBoxes")
def _clamp(program: Program, step: Step, clamping_mode: Any = "auto") -> Program:
    return program  # Every fused step that moves boxes has clipped them.


@reads(Meaning(Role.COLOUR, keep), _V2 + "ConvertBoundingBoxFormat")
def _convert(program: Program, step: Step, format: Any) -> Program:
    if not is_xyxy(format):
        raise Unfusable("boxes are fused as XYXY")
    return program
