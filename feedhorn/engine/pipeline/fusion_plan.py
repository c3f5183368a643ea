"""Dividing a pipeline into what runs fused and what runs per sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from feedhorn.engine.pipeline.flattening import flatten, is_multi_view, step_name
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.readers.registry import fuse
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable


@dataclass(frozen=True)
class View:
    """One output for each image: a fused program, then the user's steps, then a tail that may be fused again."""

    program: Program
    steps: Sequence[Callable[[Any], Any]] = ()
    tail: Sequence[Callable[[Any], Any]] = ()
    # The tail as a program, for each mode of PIL image that the user's steps may return.
    tails: dict[str, Program] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    """`cached` runs first, and the pixel cache may hold its result. `shared` runs once for all the views."""

    cached: tuple[Op, ...]
    shared: tuple[Op, ...]
    views: list[View]
    multi_view: Callable[[list[Any]], Any] | None  # What holds one image's views, where there are several.
    notes: list[str]

    @property
    def per_sample(self) -> bool:
        return any(view.steps for view in self.views)

    @property
    def only_converts(self) -> bool:
        return not (self.cached or self.shared or self.multi_view or self.per_sample or self.views[0].program.erasures)


def _fuse_all(steps: Sequence[Any], program: Program) -> tuple[Program, int, str]:
    """Fuse the longest run of steps from the start. Return it, its length, and why it ends."""
    certain, count = program, 0
    for number, step in enumerate(steps):
        try:
            program = fuse(step, program)
        except Unfusable as reason:
            why = str(reason) if count == number else "a v1 step decides the type that later code receives"
            return certain, count, why
        if program.wrapped is not None:
            certain, count = program, number + 1
    return program, len(steps), ""


def _fuse_tail(steps: Sequence[Any]) -> tuple[int, dict[str, Program]]:
    """Where the last steps can be fused again from a PIL image to a tensor, and as what."""
    for start in range(1, len(steps)):
        runs = {mode: _fuse_all(steps[start:], Program(channels)) for mode, channels in (("L", 1), ("RGB", 3))}
        if tails := {mode: run for mode, (run, _, why) in runs.items() if not why and run.form is not Form.PIL}:
            return start, tails
    return len(steps), {}


def _view(steps: Sequence[Any], start: Program) -> View:
    program, count, why = _fuse_all(steps, start)
    rest = steps[count:]
    tail, tails = _fuse_tail(rest)
    notes = [f"{step_name(step)}: fused" for step in steps[:count]]
    notes += [f"{step_name(step)}: per sample ({why})" for step in rest[:1]]
    notes += [f"{step_name(step)}: per sample (it follows {step_name(rest[0])})" for step in rest[1:tail]]
    notes += [f"{step_name(step)}: fused, where it gets an RGB or grey PIL image" for step in rest[tail:]]
    return View(program, rest[:tail], rest[tail:], tails, notes)


def make_plan(transform: Any, channels: int) -> Plan:
    steps = flatten(transform)
    head = _view(steps[:-1], Program(channels)) if steps and is_multi_view(steps[-1]) else None
    if head is not None and not head.steps and not head.program.erasures:
        views = [_view(flatten(view), replace(head.program, ops=())) for view in steps[-1].views]
        notes = [f"view {number}, {note}" for number, view in enumerate(views, 1) for note in view.notes]
        ops, notes, multi_view = head.program.ops, [*head.notes, *notes], steps[-1].container
    else:
        view = _view(steps, Program(channels))
        views = [replace(view, program=replace(view.program, ops=()))]
        ops, notes, multi_view = view.program.ops, list(view.notes), None
    cached = tuple(takewhile(lambda op: op.cacheable, ops))
    return Plan(cached, ops[len(cached) :], views, multi_view, notes)
