"""Dividing a pipeline into what runs fused and what runs per sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from feedhorn.engine.pipeline.chains import Chain, Kind, Run, inside, longest_run
from feedhorn.engine.pipeline.flattening import Views, flatten, library_of, step_name, views_of
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.held_pipelines import share_state
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Flip, RandomCrop, RandomResizedCrop, Resize
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.wrapper_probe import look_through


@dataclass(frozen=True)
class View:
    """One output for each image: the fused steps `leading` as `program`, and then the chain's steps, if any."""

    program: Program
    leading: Sequence[Step]
    chain: Chain
    why: str  # What ended the leading steps.

    @property
    def steps(self) -> Sequence[Step]:
        return self.chain.steps

    def likely_runs(self) -> dict[int, Run]:
        """The chain's fused runs by position, if each step that runs per sample returns an 8-bit image."""
        runs, position, last = {}, 1, self.program
        while position < len(self.steps):
            likely = [Kind(last.channels, last.form)] if not last.form.is_float else []
            kinds = [*likely, Kind(3), Kind(1), Kind(3, Form.ARRAY), Kind(3, Form.BYTES)]
            # What follows floats gets floats, unless it turns them into something else.
            plausible = not last.form.is_float or any("PIL" in step_name(step) for step in self.steps[:position])
            if run := next(filter(None, (self.chain.run_from(position, kind) for kind in kinds if plausible)), None):
                runs[position], position, last = run, run.stop, run.program
            position += 1
        return runs

    def notes(self) -> list[str]:
        notes, runs = [f"{_named(step)}: fused" for step in self.leading], self.likely_runs()
        resumed = {position for start, run in runs.items() for position in range(start, run.stop)}
        reasons = {0: self.why} | {run.stop: run.why for run in runs.values()}
        for position, step in enumerate(self.steps):
            if position in resumed:
                notes.append(f"{_named(step)}: fused, where it gets an 8-bit RGB or grey image")
                continue
            why = reasons.get(position) or longest_run([step], 0, replace(self.program, erasures=())).why
            notes.append(f"{_named(step)}: per sample ({why or f'it follows {step_name(self.steps[position - 1])}'})")
        return notes


@dataclass(frozen=True)
class Plan:
    """`cached` runs first, and the pixel cache may hold its result. `shared` runs once for all the views."""

    cached: tuple[Op, ...]
    shared: tuple[Op, ...]
    views: list[View]
    multi_view: Callable[[list[Any]], Any] | None  # What holds one image's views, where there are several.
    before_views: Sequence[Step] = ()

    def without_resuming(self) -> "Plan":
        """For a step that sets a generator: the steps after it obey only if they run as written."""
        return replace(self, views=[replace(view, chain=Chain(view.steps, resumes=False)) for view in self.views])

    @cached_property
    def per_sample(self) -> bool:
        return any(view.steps for view in self.views)

    @property
    def only_converts(self) -> bool:
        program = self.views[0].program
        return not any((self.cached, self.shared, self.multi_view, self.per_sample, program.erasures, program.patches))

    @property
    def only_moves(self) -> bool:
        """Whether no pixel is touched between the cache and the batch, unless by one resize."""
        kinds = [type(op) for op in (*self.shared, *self.views[0].program.ops) if type(op) not in (Flip, RandomCrop)]
        return not (self.multi_view or self.per_sample) and kinds in ([], [Resize], [RandomResizedCrop])

    @property
    def fuses_nothing(self) -> bool:
        fused = self.before_views or any(view.leading or view.likely_runs() for view in self.views)
        return self.per_sample and not fused

    @property
    def notes(self) -> list[str]:
        """A line for each step."""
        if not self.multi_view:
            return self.views[0].notes()
        notes = [f"view {number}, {note}" for number, view in enumerate(self.views, 1) for note in view.notes()]
        return [*(f"{_named(step)}: fused" for step in self.before_views), *notes]


def _named(step: Step) -> str:
    library = library_of(step)
    return f"{library} {step_name(step)}" if library else step_name(step)


def _opened(transform: Any, start: Program) -> list[Step]:
    """The steps of a pipeline, with each wrapper that only passes the image on replaced by what it holds."""
    steps: list[Step] = []
    waiting = flatten(transform)[::-1]
    while waiting:
        step, inner = waiting.pop(), None
        if look_through(step) or look_through(step, 1):
            before = longest_run(steps, 0, start)
            inner = inside(step, before.program if before.stop == len(steps) else None)
        if inner is None:
            steps.append(step)
        else:
            waiting += inner[::-1]
    return steps


def _view(steps: Sequence[Step], start: Program) -> View:
    program, count, why = longest_run(steps, 0, start)
    # A fused run between two steps puts a whole batch through the first before any sample meets the second.
    return View(program, steps[:count], Chain(steps[count:], only_last=share_state(steps[count:])), why)


def _views(step: Step, head: Program) -> Views | None:
    passed = look_through(step, head.channels)
    if passed and passed.container and passed.suits(head):
        return Views(passed.views, passed.container)
    return views_of(step)


def make_plan(transform: Any, channels: int) -> Plan:
    steps = _opened(transform, Program(channels))
    view = _view(steps, Program(channels))
    head = view.program
    several = _views(steps[-1], head) if len(view.steps) == 1 and not (head.erasures or head.patches) else None
    if several:
        start, ops = replace(head, ops=()), head.ops
        made = {key: _view(_opened(one, start), start) for key, one in {id(p): p for p in several.pipelines}.items()}
        views = [made[id(one)] for one in several.pipelines]
    else:
        views, ops = [replace(view, program=replace(view.program, ops=()))], view.program.ops
    cached = tuple(takewhile(lambda op: op.cacheable, ops))
    return Plan(cached, ops[len(cached) :], views, several and several.container, steps[:-1] if several else ())
