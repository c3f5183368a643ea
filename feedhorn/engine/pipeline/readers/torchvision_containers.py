"""torchvision's steps that hold other steps."""

from dataclasses import replace
from typing import Any

from torchvision import transforms as v1

from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops import choice
from feedhorn.engine.pipeline.readers.meaning import (
    Meaning,
    Role,
    Step,
)
from feedhorn.engine.pipeline.readers.program_building import branches, sometimes, then
from feedhorn.engine.pipeline.readers.registry import reads, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, v1_and_v2
from feedhorn.engine.pipeline.understanding import choice_in_evaluation, in_evaluation


def _parts(step: Step) -> list[Step]:
    return list(step.transforms)


def _apply_in_evaluation(step: Step) -> list[Step]:
    return choice_in_evaluation(step, [v1.Compose(_parts(step)), None], [step.p, 1 - step.p])


def _choice_in_evaluation(step: Step) -> list[Step]:
    return choice_in_evaluation(step, step.transforms, step.p or [1] * len(step.transforms))


_SEQUENCE = Meaning(Role.CONTAINER, parts=_parts, opens=lambda step: True)
understands(replace(_SEQUENCE, subclasses=True), "torchvision.transforms.Compose")
understands(_SEQUENCE, "torchvision.transforms.v2.Compose")
understands(replace(_SEQUENCE, parts=list), "torch.nn.Sequential")
understands(replace(_SEQUENCE, parts=lambda step: []), "torch.nn.Identity", *v1_and_v2("Identity"))


@reads(Meaning(Role.CONTAINER, _apply_in_evaluation, parts=_parts), *v1_and_v2("RandomApply"))
def _apply(program: Program, step: Any, transforms: Any, p: float) -> Program:
    return then(program, sometimes(p, *branches(program, [v1.Compose(list(transforms))])[0]), on_floats=True)


@reads(Meaning(Role.CONTAINER, _choice_in_evaluation, parts=_parts), *v1_and_v2("RandomChoice"))
def _choice(program: Program, step: Any, transforms: Any, p: Any) -> Program:
    weights = tuple(map(float, p or [1] * len(transforms)))
    if len(weights) != len(transforms) or min(weights) < 0 or not sum(weights) > 0:
        raise Unfusable(f"p={p}")
    return then(program, choice.Choice(branches(program, transforms), weights), on_floats=True)


@reads(Meaning(Role.CONTAINER, lambda step: in_evaluation(*step.transforms), parts=_parts), *v1_and_v2("RandomOrder"))
def _order(program: Program, step: Any, transforms: Any) -> Program:
    return then(program, choice.Shuffle(branches(program, transforms)), on_floats=True)
