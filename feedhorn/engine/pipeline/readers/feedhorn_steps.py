"""feedhorn's own transforms."""

from typing import Any

from torchvision.transforms import v2

from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops import fitting, geometry
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step, keep
from feedhorn.engine.pipeline.readers.program_building import then
from feedhorn.engine.pipeline.readers.registry import reads, understands

understands(
    Meaning(Role.VIEWS, parts=lambda step: step.views, container=lambda step: step.container, subclasses=True),
    "feedhorn.transforms.MultiView",
)
understands(
    Meaning(Role.CONTAINER, parts=lambda step: step.transforms, opens=lambda step: True),
    "feedhorn.transforms.composing.Steps",
)
understands(Meaning(Role.COLOUR, keep), "feedhorn.transforms.composing.CheckUnitRange")


@reads(Meaning(Role.SIZE, keep), "feedhorn.transforms.composing.CenterCropOrPad")
def center_crop_or_pad(program: Program, step: Step, size: Any, fill: Any, padding_mode: str) -> Program:
    size, fill = arguments.size(size), arguments.fill(v2.Pad(0, fill), program)
    pad = fitting.PadEvenly(size, fill, arguments.pad_mode(padding_mode))
    return then(program, pad, geometry.CenterCrop(size), on_floats=padding_mode != "constant")


@reads(Meaning(Role.SIZE, keep, resizes=True), "feedhorn.transforms.ResizeToCover")
def _cover(program: Program, step: Step, size: Any, interpolation: Any, antialias: Any) -> Program:
    method = arguments.resize_method(interpolation, antialias, program.form, is_v2=True)
    return then(program, fitting.ResizeKeepRatio(arguments.size(size), 0, method), on_floats=True)
