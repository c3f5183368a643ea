"""lightly's transforms, which are mostly torchvision's steps in containers of its own."""

from typing import Any

from torchvision.transforms import v2

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.colour import Solarize
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step, keep_if
from feedhorn.engine.pipeline.readers.program_building import sometimes, then
from feedhorn.engine.pipeline.readers.registry import fuse, only_attributes, reads, understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_fixed


def _names(*names: str) -> list[str]:
    return [f"lightly.transforms.{name}" for name in names]


def _held(step: Step) -> list[Step]:
    return [only_attributes(step, "transform").transform]


understands(
    Meaning(Role.VIEWS, parts=lambda step: only_attributes(step, "transforms").transforms, subclasses=True),
    *_names("multi_view_transform.MultiViewTransform"),
)
# These return a list of one view.
understands(
    Meaning(Role.VIEWS, parts=_held, subclasses=True),
    *_names("mae_transform.MAETransform", "capi_transform.CAPITransform"),
)
understands(
    Meaning(Role.CONTAINER, parts=_held, opens=lambda step: True, subclasses=True),
    *_names(
        "byol_transform.BYOLView1Transform",
        "byol_transform.BYOLView2Transform",
        "dino_transform.DINOViewTransform",
        "ibot_transform.IBOTViewTransform",
        "ijepa_transform.IJEPATransform",
        "msn_transform.MSNViewTransform",
        "rotation.RandomRotateDegrees",
        "simclr_transform.SimCLRViewTransform",
        "simsiam_transform.SimSiamViewTransform",
        "smog_transform.SmoGViewTransform",
        "swav_transform.SwaVViewTransform",
        "torchvision_v2_compatibility.ToTensor",
        "vicreg_transform.VICRegViewTransform",
    ),
)


def _by_chance(program: Program, prob: float, op: Op) -> Program:
    if program.form is not Form.PIL:
        raise Unfusable("it is fused only on a PIL image")
    return program if prob <= 0 else then(program, op if prob >= 1 else sometimes(prob, op))


@reads(
    Meaning(Role.COLOUR, keep_if(lambda step: step.prob >= 1 and is_fixed(step.sigmas))),
    *_names("gaussian_blur.GaussianBlur"),
)
def _blur(program: Program, step: Step, prob: float, sigmas: Any) -> Program:
    return _by_chance(program, prob, arguments.pillow_blur(sigmas))


@reads(Meaning(Role.COLOUR, keep_if(lambda step: step.prob >= 1)), *_names("solarize.RandomSolarization"))
def _solarize(program: Program, step: Step, prob: float, threshold: float) -> Program:
    return _by_chance(program, prob, Solarize(float(threshold), False))


@reads(Meaning(Role.GEOMETRY, keep_if(lambda step: step.prob >= 1)), *_names("rotation.RandomRotate"))
def _rotate(program: Program, step: Step, prob: float, angle: float) -> Program:
    return fuse(v2.RandomApply([v2.RandomRotation((angle, angle))], min(prob, 1)), program) if prob > 0 else program
