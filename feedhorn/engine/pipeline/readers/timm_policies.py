"""timm's augmentation policies. Each operation is read from the functions that it holds, not from its name."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from feedhorn.engine.cpu.kernels import warp
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops.affine import Warp
from feedhorn.engine.pipeline.ops.pillow_blur import LARGEST_SIGMA
from feedhorn.engine.pipeline.ops.timm_mixture import AugMix
from feedhorn.engine.pipeline.ops.timm_policies import AutoAugment, Effect, Entry, Operations, RandAugment, Scale
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step, keep_if
from feedhorn.engine.pipeline.readers.program_building import then
from feedhorn.engine.pipeline.readers.registry import only_attributes, reads, registration
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.understanding import roles

_MODULE = "timm.data.auto_augment"
_OPERATION = f"{_MODULE}.AugmentOp"
_ATTRIBUTES = "name", "aug_fn", "level_fn", "prob", "magnitude", "hparams", "kwargs", "magnitude_std", "magnitude_max"
# By Pillow's codes for nearest, bilinear and bicubic.
_METHODS = {0: None, 2: warp.LINEAR, 3: warp.CUBIC}
_SCALES = {
    "rotate": Scale(30, sign=0),
    "shear": Scale(0.3, sign=0),
    "enhance": Scale(1.8, 0.1),
    "enhance_increasing": Scale(0.9, 1, sign=0, least=0.1),
    "posterize": Scale(4, whole=True),
    "posterize_increasing": Scale(4, 4, sign=-1, whole=True),
    "posterize_original": Scale(4, 4, whole=True),
    "solarize": Scale(256, whole=True, most=256),
    "solarize_increasing": Scale(256, 256, sign=-1, whole=True, least=0),
    "solarize_add": Scale(110, whole=True, most=128),
}


def _name(function: Any) -> str:
    if function.__module__ != _MODULE:
        raise ValueError(f"{function.__name__} is not timm's own")
    return str(function.__name__)


def _within(min_val: float = 0, max_val: float = 1) -> Scale:
    return Scale(max_val - min_val, min_val, least=min_val, most=max_val)


def _scale(function: Any, settings: dict[str, Any]) -> Scale:
    if function is None:
        return Scale()
    function, keywords = (function.func, function.keywords) if isinstance(function, partial) else (function, {})
    name = _name(function).removeprefix("_").removesuffix("_level_to_arg")
    if name == "minmax":
        return _within(**keywords)
    if name == "translate_abs":
        return Scale(float(settings["translate_const"]), sign=0)
    return Scale(float(settings.get("translate_pct", 0.45)), sign=0) if name == "translate_rel" else _SCALES[name]


def _entry(step: Step) -> Entry:
    found = registration(step)
    if found is None or found.name != _OPERATION:
        raise Unfusable("it holds an operation that is not timm's own")
    only_attributes(step, *_ATTRIBUTES)
    effect, scale = Effect[_name(step.aug_fn).upper()], _scale(step.level_fn, step.hparams)
    if (
        effect in (Effect.GAUSSIAN_BLUR, Effect.GAUSSIAN_BLUR_RAND)
        and not 0 <= scale.least <= scale.most <= LARGEST_SIGMA / 2
    ):
        raise ValueError("the radius of a blur")
    if effect is Effect.SOLARIZE_ADD and scale != _SCALES["solarize_add"]:
        raise ValueError("the amount of SolarizeAdd")
    return Entry(effect, step.prob, step.magnitude, max(step.magnitude_std, 0), step.magnitude_max or 10, scale)


def _warps(program: Program, fillcolor: Any, resample: Any) -> tuple[Warp, ...]:
    fill = arguments.lengths(fillcolor, least=0)
    if len(fill) != program.channels or max(fill) > 255:
        raise Unfusable(f"its fill {fillcolor} does not fit {program.channels} channel(s)")
    return tuple(Warp(_METHODS[code], fill, False) for code in arguments.lengths(resample, least=0))


def _operations(program: Program, steps: Sequence[Step]) -> Operations:
    """None among `steps` does nothing."""
    if program.form is not Form.PIL:
        raise Unfusable("it needs a PIL image")
    entries = [Entry() if step is None else _entry(step) for step in steps]
    moving = (step for step, entry in zip(steps, entries, strict=True) if entry.effect <= Effect.ROTATE)
    warps = {_warps(program, **step.kwargs) for step in moving}
    if len(warps) > 1:
        raise Unfusable("its operations differ in their fill or their interpolation")
    return Operations(entries, warps.pop() if warps else ())


def _is_certain(step: Step) -> bool:
    entry = Entry(Effect[_name(step.aug_fn).upper()], scale=_scale(step.level_fn, step.hparams))
    varies = step.level_fn and (step.magnitude_std > 0 or not entry.scale.sign)
    return step.prob >= 1 and not varies and entry.effect is not Effect.GAUSSIAN_BLUR_RAND


def _policy(parts: Any) -> Meaning:
    def evaluation(step: Step) -> list[Step]:
        roles(step)  # An operation of the user's own is not understood.
        return []

    return Meaning(Role.GEOMETRY, evaluation, parts=parts)


@reads(Meaning(Role.GEOMETRY, keep_if(_is_certain)), _OPERATION, ignored=_ATTRIBUTES)
def _operation(program: Program, step: Step) -> Program:
    return then(program, AutoAugment(_operations(program, [step]), 1))


@reads(_policy(lambda step: step.ops), f"{_MODULE}.RandAugment")
def _rand(program: Program, step: Step, ops: Any, num_layers: int, choice_weights: Any) -> Program:
    weights = None if choice_weights is None else np.array(choice_weights, float)
    if weights is not None and (weights.shape != (len(ops),) or weights.min() < 0 or (weights > 0).sum() < num_layers):
        raise ValueError(f"choice_weights={choice_weights}")
    (rounds,) = arguments.lengths(num_layers, least=0)
    return then(program, RandAugment(_operations(program, ops), rounds, weights)) if rounds else program


@reads(_policy(lambda step: [part for sequence in step.policy for part in sequence]), f"{_MODULE}.AutoAugment")
def _auto(program: Program, step: Step, policy: Any) -> Program:
    rounds = max(1, *map(len, policy))
    steps = [part for sequence in policy for part in [*sequence, *[None] * (rounds - len(sequence))]]
    return then(program, AutoAugment(_operations(program, steps), rounds))


@reads(_policy(lambda step: step.ops), f"{_MODULE}.AugMixAugment")
def _mix(program: Program, step: Step, ops: Any, alpha: float, width: int, depth: int, blended: bool) -> Program:
    width, rounds = arguments.lengths((width, depth if depth > 0 else 3))
    chain, (alpha, _) = RandAugment(_operations(program, ops), rounds, None), arguments.span((alpha, alpha), 1e-9)
    return then(program, AugMix(chain, width, depth <= 0, alpha, bool(blended)))
