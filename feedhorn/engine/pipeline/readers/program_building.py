"""What every library's readers do to a program."""

from collections.abc import Sequence
from dataclasses import replace

from feedhorn.engine.pipeline.flattening import flatten, step_name
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops import choice
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import fuse
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable


def then(program: Program, *ops: Op, on_floats: bool = False) -> Program:
    """Append steps on bytes. `on_floats` says that they may be moved ahead of the conversion to floats."""
    if program.form.is_float and (program.erasures or not on_floats):
        raise Unfusable("it comes after the conversion to floats; before it, it would be fused")
    return replace(program, ops=program.ops + ops)


def sometimes(p: float, *ops: Op) -> Op:
    return choice.Choice((ops, ()), (min(max(p, 0), 1), min(max(1 - p, 0), 1)))


def branches(program: Program, pipelines: Sequence[Step]) -> choice.Branches:
    """The operations of each pipeline that a container chooses among."""
    start, found = replace(program, ops=()), []
    for pipeline in pipelines:
        inner = start
        for step in flatten(pipeline):
            try:
                inner = fuse(step, inner)
            except Unfusable as reason:
                raise Unfusable(f"{step_name(step)} inside it: {reason}") from reason
        if replace(inner, ops=()) != start:
            raise Unfusable("a step inside it changes the channels or the type, or works on floats")
        found.append(inner.ops)
    return tuple(found)
