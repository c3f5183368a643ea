"""torchvision's tone curves, sharpness, perspective, AugMix and fixed crops."""

from dataclasses import replace
from typing import Any

from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.engine.cpu.kernels import colour as curves
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops import colour, geometry
from feedhorn.engine.pipeline.ops.mixture import AugMix
from feedhorn.engine.pipeline.ops.perspective import RandomPerspective
from feedhorn.engine.pipeline.ops.policies import Policy
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step, drop, keep, keep_if_p_is_1
from feedhorn.engine.pipeline.readers.program_building import sometimes, then
from feedhorn.engine.pipeline.readers.registry import attributes, reads
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_v2, v1_and_v2
from feedhorn.engine.pipeline.readers.torchvision_policies import with_policy

_EFFECT = Meaning(Role.COLOUR, keep_if_p_is_1)
_WARP = Meaning(Role.GEOMETRY, drop)
_ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")
_DEEPEST_CHAIN = 3
# How far down and across each of the five crops lies.
_ANCHORS = ((0, 0), (0, 1), (1, 0), (1, 1), (0.5, 0.5))


def _with_curve(program: Program, p: float, curve: int, amount: int = 0) -> Program:
    return then(program, sometimes(p, colour.Curve(curve, program.form is not Form.PIL, amount)))


@reads(_EFFECT, *v1_and_v2("RandomInvert"))
def _invert(program: Program, step: Step, p: float) -> Program:
    return _with_curve(program, p, curves.SOLARIZE)


@reads(_EFFECT, *v1_and_v2("RandomPosterize"))
def _posterize(program: Program, step: Step, bits: int, p: float) -> Program:
    if not isinstance(bits, int) or not 0 <= bits <= 8:
        raise Unfusable(f"bits={bits}")
    return _with_curve(program, p, curves.POSTERIZE, bits)


@reads(_EFFECT, *v1_and_v2("RandomEqualize"))
def _equalize(program: Program, step: Step, p: float) -> Program:
    return _with_curve(program, p, curves.EQUALIZE)


@reads(_EFFECT, *v1_and_v2("RandomAutocontrast"))
def _autocontrast(program: Program, step: Step, p: float) -> Program:
    return _with_curve(program, p, curves.AUTOCONTRAST)


@reads(_EFFECT, *v1_and_v2("RandomAdjustSharpness"))
def _sharpness(program: Program, step: Step, sharpness_factor: float, p: float) -> Program:
    if not 0 <= sharpness_factor <= 1e6:
        raise Unfusable(f"sharpness_factor={sharpness_factor}")
    return then(program, sometimes(p, colour.Sharpness(float(sharpness_factor), program.form is not Form.PIL)))


@reads(_WARP, *v1_and_v2("RandomPerspective"))
def _perspective(
    program: Program, step: Step, distortion_scale: float, p: float, interpolation: Any, fill: Any
) -> Program:
    if not 0 <= distortion_scale <= 1:
        raise Unfusable(f"distortion_scale={distortion_scale}")
    return then(program, sometimes(p, RandomPerspective(arguments.warp(step, program), float(distortion_scale))))


@reads(_WARP, *v1_and_v2("AugMix"))
def _augmix(
    program: Program,
    step: Step,
    severity: int,
    mixture_width: int,
    chain_depth: int,
    alpha: float,
    all_ops: bool,
    interpolation: Any,
    fill: Any,
) -> Program:
    if not (alpha > 0 and severity > 0):
        raise Unfusable(f"alpha={alpha} with severity={severity}")

    def rounds(names: list[str]) -> list[list[tuple[str, int, int]]]:
        allowed = [name for name in names if all_ops or name not in _ENHANCEMENTS]
        choices = [(name, 1, level) for name in allowed for level in range(severity)]
        return [choices] * (chain_depth if chain_depth > 0 else _DEEPEST_CHAIN)

    # Whatever it is given, AugMix works on a plain tensor.
    (policy,) = with_policy(Program(program.channels, Form.BYTES), step, step._PARAMETER_MAX, rounds, False).ops
    assert isinstance(policy, Policy)
    return then(program, AugMix(policy, arguments.lengths(mixture_width)[0], chain_depth <= 0, float(alpha)))


class Crop(v2.Transform):
    """One of the results of a `FiveCrop` or a `TenCrop`."""

    def __init__(self, size: Any, number: int, vertical_flip: bool, version: int) -> None:
        super().__init__()
        self.size, self.number, self.vertical_flip, self.version = size, number, vertical_flip, version

    def forward(self, image: Any) -> Any:
        return (v2 if self.version == 2 else v1).TenCrop(self.size, self.vertical_flip)(image)[self.number]


def _each_crop(step: Step) -> list[Crop]:
    if unknown := attributes(step).keys() - {"size", "vertical_flip"}:
        raise TypeError(f"unknown attributes: {unknown}")
    count, vertical = (10, step.vertical_flip) if isinstance(step, v1.TenCrop | v2.TenCrop) else (5, False)
    return [Crop(step.size, number, vertical, 2 if is_v2(step) else 1) for number in range(count)]


@reads(Meaning(Role.VIEWS, keep, parts=_each_crop, container=lambda step: tuple), *v1_and_v2("FiveCrop", "TenCrop"))
def _crops(program: Program, step: Step, **_: object) -> Program:
    raise Unfusable("it is fused only as the last step")


@reads(Meaning(Role.SIZE, keep, library="torchvision"), f"{__name__}.Crop")
def _crop(program: Program, step: Step, size: Any, number: int, vertical_flip: bool, version: int) -> Program:
    flipped, place = divmod(number, len(_ANCHORS))
    flips = [geometry.Flip(1, bool(vertical_flip))] if flipped else []
    result = then(program, *flips, geometry.AnchoredCrop(arguments.size(size), _ANCHORS[place]), on_floats=True)
    return replace(result, wrapped=None) if result.wrapped and version == 1 else result
