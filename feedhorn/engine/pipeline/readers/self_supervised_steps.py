"""The steps of feedhorn's CPC, AMDIM and MoCo transforms."""

from dataclasses import replace
from operator import index
from typing import Any

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops.geometry import ReflectedShift
from feedhorn.engine.pipeline.ops.patches import Patches
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step, drop, keep, keep_if
from feedhorn.engine.pipeline.readers.program_building import then
from feedhorn.engine.pipeline.readers.registry import reads, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_fixed

_HOME = "feedhorn.transforms.self_supervised"

understands(
    Meaning(Role.CONTAINER, parts=lambda step: step.steps, opens=lambda step: True, subclasses=True),
    f"{_HOME}.amdim_transforms.FlipThen",
)


@reads(Meaning(Role.GEOMETRY, drop), f"{_HOME}.ssl_transforms.RandomTranslateWithReflect")
def _translate(program: Program, step: Step, max_translation: int) -> Program:
    if max_translation < 0 or program.form is not Form.PIL or program.following:
        raise Unfusable("it is fused only on a PIL image that has no masks or boxes")
    return then(program, ReflectedShift(index(max_translation)))


@reads(Meaning(Role.CONVERSION, keep), f"{_HOME}.ssl_transforms.Patchify")
def _patchify(program: Program, step: Step, patch_size: int, overlap_size: int) -> Program:
    if not program.form.is_tensor or program.following or not 0 < patch_size > overlap_size:
        raise Unfusable("it is fused only on a tensor that has no masks or boxes")
    return replace(program, patches=Patches(index(patch_size), index(patch_size - overlap_size)), wrapped=False)


@reads(Meaning(Role.COLOUR, keep_if(lambda step: is_fixed(step.sigma))), f"{_HOME}.moco_transforms.GaussianBlur")
def _blur(program: Program, step: Step, sigma: Any) -> Program:
    if program.form is not Form.PIL:
        raise Unfusable("it is fused only on a PIL image")
    return then(program, arguments.pillow_blur(sigma))
