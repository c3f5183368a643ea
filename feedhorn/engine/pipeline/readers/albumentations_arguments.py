"""What the readers of Albumentations' steps share: their registration, and OpenCV's constants as plain values."""

import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from feedhorn.engine.cpu.kernels import opencv_taps, opencv_warp
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops.albumentations_geometry import Sampling, Scaling
from feedhorn.engine.pipeline.ops.albumentations_warps import BORDERS
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.readers import step_arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step
from feedhorn.engine.pipeline.readers.program_building import sometimes, then
from feedhorn.engine.pipeline.readers.registry import Reader, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_fixed

# Earlier releases, and the successor that has the same name, give the same attributes other meanings.
RELEASE = "2.0.8"
# The user has imported it: readers load when one of its objects is first met.
library: Any = sys.modules["albumentations"]

# Its generators and records, and what concerns only masks, boxes and keypoints.
BOOKKEEPING = {"seed", "py_random", "random_generator", "params", "processors", "invalid_args"}
_FOR_TARGETS = {"fill_mask", "mask_interpolation", "rotate_method", "keypoint_remapping_method"}

# By OpenCV's numbers. Its exact linear method differs from the plain one by less than a level.
_RESIZES = {0: opencv_taps.NEAREST, 1: opencv_taps.LINEAR, 2: None, 3: opencv_taps.AREA, 5: opencv_taps.LINEAR}
_WARPS = {0: opencv_warp.NEAREST, 1: opencv_warp.LINEAR, 2: opencv_warp.CUBIC, 3: opencv_warp.LINEAR}

Evaluation = Callable[[Step], Sequence[Step]]
Ops = Sequence[Op]


def qualified(names: str) -> list[str]:
    return [f"albumentations.{name}" for name in names.split()]


def if_certain(evaluation: Evaluation) -> Evaluation:
    """A step that is sometimes left out in training is always left out in evaluation."""
    return lambda step: evaluation(step) if step.p >= 1 else []


def if_fixed(*ranges: str) -> Evaluation:
    """For a step whose only draws come from the attributes of these names."""
    return lambda step: [step] if is_fixed(*(getattr(step, name) for name in ranges)) else []


def keywords(step: Step) -> dict[str, Any]:
    """What builds a step again. The library's own list includes arguments that only a base class takes."""
    taken = inspect.signature(type(step).__init__).parameters
    return {name: value for name, value in step.get_transform_init_args().items() if name in taken} | {"p": step.p}


def meaning(role: Role, evaluation: Evaluation, resizes: bool = False) -> Meaning:
    return Meaning(role, if_certain(evaluation), arguments=keywords, resizes=resizes)


def as_array(program: Program) -> Program:
    """The program as a step receives it: a PIL image is given to it as an array."""
    if library.__version__ != RELEASE:
        raise Unfusable(f"only Albumentations {RELEASE} is fused, and this is {library.__version__}")
    if program.form.is_tensor or program.channels not in (1, 3):
        raise Unfusable("it needs a grey or RGB image, as a PIL image or an array")
    return replace(program, form=Form.ARRAY) if program.form is Form.PIL else program


def reads_program(meant: Meaning, names: str, ignored: Collection[str] = ()) -> Callable[[Reader], Reader]:
    """Register `reader(program, **attributes) -> Program`."""

    def register(reader: Reader) -> Reader:
        def read(program: Program, step: Step, /, **attributes: Any) -> Program:
            return reader(as_array(program), **attributes)

        understands(meant, *qualified(names), reader=read, ignored={*BOOKKEEPING, *_FOR_TARGETS, *ignored})
        return reader

    return register


def reads_ops(
    meant: Meaning, names: str, ignored: Collection[str] = (), on_floats: bool = False
) -> Callable[[Callable[..., Ops]], Callable[..., Ops]]:
    """Register `reader(channels, **attributes) -> operations`, which run with the step's probability."""

    def register(reader: Callable[..., Ops]) -> Callable[..., Ops]:
        @reads_program(meant, names, ignored)
        def read(program: Program, /, p: float, **attributes: Any) -> Program:
            return with_chance(program, p, reader(program.channels, **attributes), on_floats)

        return reader

    return register


def with_chance(program: Program, p: float, ops: Ops, on_floats: bool) -> Program:
    return then(program, *(ops if p >= 1 else [sometimes(p, *ops)]), on_floats=on_floats) if p > 0 else program


def scaling(interpolation: int, area_for_downscale: str | None) -> Scaling:
    if interpolation not in _RESIZES or area_for_downscale not in (None, "image", "image_mask"):
        raise Unfusable(f"interpolation={interpolation} with area_for_downscale={area_for_downscale!r}")
    return Scaling(_RESIZES[interpolation], area_for_downscale is not None)


def levels(fill: Any, channels: int) -> tuple[int, ...]:
    """A float is every channel's level. OpenCV gives an int to the first channel alone, and the others 0."""
    values = [fill] * channels if isinstance(fill, float) else [fill] if isinstance(fill, int) else list(fill)
    found = step_arguments.per_channel([*values, 0, 0][:channels], channels)
    if len(values) > 4 or not all(0 <= level <= 255 for level in found):
        raise Unfusable(f"fill={fill} does not fit in bytes")
    return tuple(map(round, found))


def pad_mode(border_mode: int) -> str:
    return step_arguments.pad_mode(dict(enumerate(BORDERS))[border_mode])


def sampling(channels: int, interpolation: int, border_mode: int, fill: Any) -> Sampling:
    if interpolation not in _WARPS or border_mode not in range(len(BORDERS)):
        raise Unfusable(f"interpolation={interpolation} with border_mode={border_mode}")
    return Sampling(_WARPS[interpolation], int(border_mode), levels(fill, channels))
