"""Dividing a scene's pipeline into the steps that run fused, and the rest."""

from copy import copy
from dataclasses import dataclass, field, replace

from torchvision.transforms import v2

from feedhorn.datasets.annotations import SceneFiles
from feedhorn.engine.pipeline.chains import Chain, Run
from feedhorn.engine.pipeline.flattening import flatten, step_name
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.fusion_plan import Plan, View, _named
from feedhorn.engine.pipeline.ops import albumentations_geometry, geometry, rescaling
from feedhorn.engine.pipeline.ops.targets import MaskRule
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import fuse
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.scenes.following import FollowingBoxes, FollowingMasks
from feedhorn.engine.pipeline.scenes.joint import Joint, WithMask

# The pixel cache may hold the result of one of these, since the size of that result is all that targets need to know.
_RESIZES = geometry.Resize, rescaling.FitInto, albumentations_geometry.ScaleTo, albumentations_geometry.ScaleToFit


@dataclass(frozen=True)
class SceneView(View):
    """Once a step has run per sample, so do all that follow it, as `rest`."""

    joint: Joint = field(kw_only=True)
    rest: Joint = field(kw_only=True)

    def likely_runs(self) -> dict[int, Run]:
        return {}

    def notes(self) -> list[str]:
        whys = [self.why, *(f"it follows {step_name(self.steps[0])}" for _ in self.steps[1:])]
        rest = [f"{_named(step)}: per sample ({why})" for step, why in zip(self.steps, whys, strict=False)]
        return [f"{_named(step)}: fused" for step in self.leading] + rest


def scene_plan(dataset: SceneFiles) -> Plan:
    """Its `shared` holds only the rule by which masks follow `cached`."""
    assert dataset.adapt is not None
    joint = dataset.adapt(dataset.transform)
    steps = flatten(joint.pipeline) or [joint.pipeline]
    program, count, why = _leading(joint, steps, Program(dataset.channels))
    first = int(bool(program.ops) and isinstance(program.ops[0], MaskRule))
    cached = tuple(op for op in program.ops[first : first + 1] if type(op) in _RESIZES)
    rule = program.ops[:first] if cached else ()
    program = replace(program, ops=program.ops[len(rule + cached) :])
    rest = joint if count in (0, len(steps)) else replace(joint, pipeline=_with_steps(joint, steps[count:]))
    return Plan(
        cached, rule, [SceneView(program, steps[:count], Chain(steps[count:]), why, joint=joint, rest=rest)], None
    )


def _leading(joint: Joint, steps: list[Step], start: Program) -> Run:
    runs = [Run(start, 0)]
    try:
        program = replace(start, following=_following(joint))
        for step in steps:
            runs.append(Run(program := fuse(step, program), len(runs)))
        if program.form.is_tensor:
            return runs[-1]
        raise Unfusable("the steps do not end in a tensor")
    except Unfusable as reason:
        # Later steps get their targets afresh, so the steps that change the targets' types must be among them.
        retyping = (place for place, step in enumerate(steps) if _retypes(step) or joint.calling == "image")
        stop = min(next(retyping, len(steps)), len(runs) - 1, len(steps) - 1)
        late = stop < len(runs) - 1 < len(steps)
        return runs[stop]._replace(
            why=f"{step_name(steps[len(runs) - 1])} comes later: {reason}" if late else str(reason)
        )


def _retypes(step: Step) -> bool:
    return isinstance(step, v2.ToPureTensor) or (isinstance(step, v2.ToDtype) and isinstance(step.dtype, dict))


def _following(joint: Joint) -> FollowingMasks | FollowingBoxes | None:
    if joint.target_step is not None:
        raise Unfusable("the target has transforms of its own")
    if joint.calling == "image":
        return None
    processors = getattr(joint.pipeline, "processors", {}) if joint.calling == "keywords" else {}
    if set(processors) - (set() if isinstance(joint, WithMask) else {"bboxes"}):
        raise Unfusable("the pipeline expects targets of another kind")
    if isinstance(joint, WithMask):
        return FollowingMasks()
    return FollowingBoxes.of(processors["bboxes"].params) if processors else FollowingBoxes()


def _with_steps(joint: Joint, steps: list[Step]) -> Step:
    if joint.calling == "pair":
        return v2.Compose(steps)
    # A new Compose would change the user's steps, and a deep copy would lose their state.
    pipeline = copy(joint.pipeline)
    pipeline.transforms = steps
    return pipeline
