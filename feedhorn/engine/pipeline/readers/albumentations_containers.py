"""Albumentations' steps that hold other steps."""

import warnings
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

from feedhorn.datasets.albumentations_calls import parts_of, takes_keywords
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops.choice import Choice
from feedhorn.engine.pipeline.readers.albumentations_arguments import (
    BOOKKEEPING,
    RELEASE,
    as_array,
    library,
    qualified,
    with_chance,
)
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step
from feedhorn.engine.pipeline.readers.program_building import branches
from feedhorn.engine.pipeline.readers.registry import attributes, reads, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.understanding import choice_in_evaluation, in_evaluation

# None of these changes what becomes of an image.
_IGNORED = BOOKKEEPING | {"is_check_args", "is_check_shapes", "check_each_transform", "main_compose"}
_IGNORED |= {"mask_interpolation", "save_applied_params"}


def _parts(step: Step) -> list[Step]:
    return list(step.transforms)


def _forced(step: Step) -> Step:
    """A step as it runs when a container has chosen it. One with p=0 still does nothing, and SomeOf still draws."""
    obeys = type(step) in (library.Compose, library.Sequential, library.OneOf)
    if obeys or (isinstance(step, library.BasicTransform) and step.p > 0):
        step = copy(step)
        step.p = 1
    return step


def _opens(step: Step) -> bool:
    """Whether calling each step on the image of the one before it comes to the same."""
    if library.__version__ != RELEASE or set(attributes(step, _IGNORED)) != {"transforms", "p", "replay_mode"}:
        return False
    _, *inside = parts_of(step)
    # Code that is not the library's may pass on more than an image, and a step by itself is never given a tensor.
    plain = all(type(part).__call__.__module__.startswith("albumentations.") for part in inside)
    plain &= not any(isinstance(part, library.ToTensorV2) for part in inside[:-1])
    return bool(inside) and plain and step.p >= 1 and not (step.replay_mode or step.save_applied_params)


def _arguments(step: Step) -> dict[str, Any]:
    found = {name: vars(step)[name] for name in ("transforms", "p", "n", "replace") if name in vars(step)}
    if isinstance(step, library.Compose) and step.main_compose:
        for name, processor in step.processors.items():
            found["bbox_params" if name == "bboxes" else "keypoint_params"] = processor.params.to_dict_private()
        found["additional_targets"] = dict(step.additional_targets) or None
        found |= {name: getattr(step, name) for name in ("is_check_shapes", "mask_interpolation")}
    return found


def _join(like: Step, steps: list[Step]) -> Step:
    if not all(map(takes_keywords, steps)):
        raise ValueError("a step is not Albumentations'")
    settings = _arguments(like) if isinstance(like, library.Compose) else {}
    # A Compose changes the steps that it is given, and warns where none of them moves boxes.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return library.Compose(**settings | {"transforms": deepcopy(steps), "p": 1.0})


def _sequence_in_evaluation(step: Step) -> list[Step]:
    if step.p < 1:
        return choice_in_evaluation(step, [_forced(step), None], [step.p, 1 - step.p])
    return in_evaluation(*step.transforms)


def _choices(step: Step) -> tuple[list[Step], list[float]]:
    """The steps that it chooses among, and their probabilities."""
    if isinstance(step, library.OneOrOther):
        return [_forced(step.transforms[0]), _forced(step.transforms[-1])], [step.p, 1 - step.p]
    return list(map(_forced, step.transforms)), [step.p * share for share in step.transforms_ps]


def _choice_in_evaluation(step: Step) -> list[Step]:
    steps, chances = _choices(step)
    return choice_in_evaluation(step, [*steps, None], [*chances, round(1 - sum(chances), 9)])


def _some_in_evaluation(step: Step) -> list[Step]:
    if step.p >= 1 and step.n == len(step.transforms) and not step.replace:
        return in_evaluation(*step.transforms)
    return choice_in_evaluation(step, [*step.transforms, None], [1] * (len(step.transforms) + 1))


def _entered(program: Program, replay_mode: bool) -> Program:
    if replay_mode:
        raise Unfusable("it replays earlier draws")
    return as_array(program)


_CHOICE = Meaning(Role.CONTAINER, _choice_in_evaluation, parts=_parts, arguments=_arguments, join=_join)
_SEQUENCE = replace(_CHOICE, evaluation=_sequence_in_evaluation, opens=_opens)


@reads(_SEQUENCE, *qualified("Compose Sequential"), ignored=_IGNORED)
def _sequence(program: Program, step: Step, transforms: Any, p: float, replay_mode: bool) -> Program:
    program = _entered(program, replay_mode)
    return with_chance(program, p, [op for ops in branches(program, transforms) for op in ops], on_floats=True)


@reads(_CHOICE, *qualified("OneOf OneOrOther"), ignored={*_IGNORED, "transforms_ps"})
def _choice(program: Program, step: Step, transforms: Any, p: float, replay_mode: bool) -> Program:
    program, (steps, chances) = _entered(program, replay_mode), _choices(step)
    if len(steps) != len(chances) or not 0 <= p <= 1:
        raise Unfusable("its probabilities do not fit its steps")
    op = Choice((*branches(program, steps), ()), (*chances, max(round(1 - sum(chances), 9), 0)))
    return with_chance(program, 1, [op], on_floats=True)


understands(replace(_CHOICE, evaluation=_some_in_evaluation), *qualified("SomeOf RandomOrder"))
