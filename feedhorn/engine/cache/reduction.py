"""How much of a large photo's detail a pipeline can use."""

import math

from feedhorn.datasets.jpeg import Reduction
from feedhorn.engine.cpu.kernels.resample import BICUBIC, BILINEAR
from feedhorn.engine.pipeline.fusion_plan import Plan
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Flip, RandomResizedCrop, Resize

# Decoded pixels along each pixel of the result. With the first, even a sharp photo's mean error is under a grey level.
# A random crop has the first at its mean area, and the second at its smallest.
_AMPLE, _LEAST = 2.9, 1.8


def _reduction(ops: tuple[Op, ...]) -> Reduction | None:
    """Only an antialiased resize that comes first hides the scale. Other steps count in the photo's own pixels."""
    op = next((op for op in ops if type(op) is not Flip), None)
    if type(op) is Resize and op.method in (BILINEAR, BICUBIC):
        return Reduction(math.ceil(_AMPLE * max(op.size or (op.max_size or 0,))), 0)
    if type(op) is RandomResizedCrop and op.method in (BILINEAR, BICUBIC) and min(*op.scale, *op.ratio) > 0:
        side, narrowest = max(op.size), min(*op.ratio, 1 / max(op.ratio))
        area = max(_LEAST**2 / min(op.scale), _AMPLE**2 / (sum(op.scale) / 2)) * side**2 / narrowest
        return Reduction(math.ceil(_AMPLE * side / math.sqrt(narrowest)), math.ceil(area))
    return None


def reduction_for(plan: Plan) -> Reduction | None:
    """None where photos must be decoded in full."""
    needs = [_reduction((*plan.cached, *plan.shared, *view.program.ops)) for view in plan.views]
    known = [need for need in needs if need]
    if not known or len(known) < len(needs):
        return None
    return Reduction(max(need.side for need in known), max(need.area for need in known))
