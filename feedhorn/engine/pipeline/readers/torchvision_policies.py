"""torchvision's automatic augmentation policies."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from torchvision import transforms as v1

from feedhorn.engine.cpu.kernels.table import Floats
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops import policies
from feedhorn.engine.pipeline.readers import step_arguments as arguments
from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, drop
from feedhorn.engine.pipeline.readers.program_building import then
from feedhorn.engine.pipeline.readers.registry import reads
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_v2, v1_and_v2

_POLICY = Meaning(Role.GEOMETRY, drop)


def _magnitudes(step: Any, bins: int, height: int, width: int) -> tuple[list[str], Floats]:
    """The operations that a policy draws from, and torchvision's own table of their magnitudes."""
    if is_v2(step):
        space = {name: levels(bins, height, width) for name, (levels, _) in step._AUGMENTATION_SPACE.items()}
    else:
        size = () if isinstance(step, v1.TrivialAugmentWide) else ((height, width),)
        space = {name: levels for name, (levels, _) in step._augmentation_space(bins, *size).items()}
    table = np.zeros((len(policies.NAMES), bins))
    for name, levels in space.items():
        if levels is not None:
            table[policies.NAMES.index(name)] = levels.numpy()
    if is_v2(step):
        table[policies.NAMES.index("Solarize")] *= 255
    return list(space), table


def with_policy(
    program: Program, step: Any, bins: int, rounds: Callable[[list[str]], Any], one_choice: bool
) -> Program:
    read = lru_cache(maxsize=4096)(partial(_magnitudes, step, bins))
    entries = [
        [(policies.NAMES.index(name), p, range(bins)[level or 0]) for name, p, level in choices]
        for choices in rounds(read(1, 1)[0])
    ]
    if not entries:
        return program
    op = policies.Policy(
        np.array(entries, float), one_choice, lambda *size: read(*size)[1], arguments.warp(step, program)
    )
    return then(program, op)


@reads(_POLICY, *v1_and_v2("TrivialAugmentWide"))
def _trivial(program: Program, step: Any, num_magnitude_bins: int, interpolation: Any, fill: Any) -> Program:
    bins = num_magnitude_bins
    return with_policy(
        program, step, bins, lambda names: [[(name, 1, i) for name in names for i in range(bins)]], False
    )


@reads(_POLICY, *v1_and_v2("RandAugment"))
def _rand(
    program: Program, step: Any, num_ops: int, magnitude: int, num_magnitude_bins: int, interpolation: Any, fill: Any
) -> Program:
    if magnitude >= num_magnitude_bins:
        raise Unfusable(f"magnitude={magnitude} is beyond the last bin")
    return with_policy(
        program, step, num_magnitude_bins, lambda names: [[(n, 1, magnitude) for n in names]] * num_ops, False
    )


@reads(_POLICY, *v1_and_v2("AutoAugment"))
def _auto(program: Program, step: Any, policy: Any, interpolation: Any, fill: Any, policies: Any = None) -> Program:
    return with_policy(program, step, 10, lambda _: zip(*(policies or step._policies), strict=True), True)
