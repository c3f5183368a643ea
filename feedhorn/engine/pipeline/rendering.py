"""Running a plan over a job's tiles."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import Draws, recurring_mix
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.cpu.output import Memory, Share, Stack, Stacker
from feedhorn.engine.cpu.unwritten import Unwritten
from feedhorn.engine.loader.threads import Task, Threads, results_of
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.chains import Pixels, Run, images_of, pixels_of
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.fusion_plan import Plan
from feedhorn.engine.pipeline.ops.base import run
from feedhorn.engine.pipeline.ops.patches import PatchStack

# About what stays in a processor's cache while it is written and read.
_WARM_BYTES = 4 << 20
# Less than this is done sooner than handed to another thread.
SHARE_BYTES = 1 << 20

Tiles = Callable[[Job, slice], Iterable[Images]]
# The height and width of a program's results, if they can be stacked, and their bytes.
Measured = tuple[tuple[int, int] | None, int]


class Piece(NamedTuple):
    """One tile after the leading fused steps. A view that has steps still to run is a list of samples."""

    slots: Ints
    views: list[Any]
    size: int


class _Resumed(NamedTuple):
    """Some of a view's samples after a fused run: as samples, or as images if the run was the view's last."""

    view: int
    slots: list[int]
    run: Run
    result: Any


def finished(
    images: Images,
    program: Program,
    rng: Draws,
    memory: Memory | None,
    threads: Threads,
    ways: int,
    measured: Measured | None = None,
) -> Any:
    """What a program returns, once its operations have run: a `Stack` where that can be, or else a list."""
    shape, size = measured or _measured(images, program)
    if shape is None:
        return program.samples(images, rng)
    stack = Stack(Stacker(images, shape, program.conversion, None if program.patches else memory))
    written = stack.write(0, _sharing(threads, ways, size))
    if program.erasures:
        run(Images.of_batch(np.asarray(written), images.slots, images.buffers), program.erasures, rng)
    return PatchStack(stack, program.patches, memory) if program.patches else stack


def _sharing(threads: Threads, ways: int, size: int) -> Share | None:
    return partial(threads.share, ways=min(ways, size // (4 * SHARE_BYTES))) if ways > 1 else None


def _measured(images: Images, program: Program) -> Measured:
    shape, pixels = images.extent
    return shape if program.form.is_tensor else None, pixels * program.channels * (4 if program.form.is_float else 1)


def warm(plan: Plan, buffers: Buffers) -> None:
    """Load a plan's kernels. Forked workers would otherwise each load them, in every epoch."""
    slots = np.arange(16)
    for view in {id(view): view for view in plan.views}.values():
        leading = replace(view.program, ops=plan.cached + plan.shared + view.program.ops)
        for program in (leading, *(later.program for later in view.likely_runs().values())):
            with suppress(Exception):  # A real fault will come again, in its turn.
                images = Images.of_arrays(
                    [np.zeros((256, 256, program.channels), np.uint8)] * len(slots), slots, buffers
                )
                run(images, program.ops, Draws(slots, 0))
                finished(images.own(), program, Draws(slots, 0), None, Threads(), 1)


@dataclass
class Renderer:
    """Its results are the slots that have an image, and each view's images: stacked, or in a list."""

    plan: Plan
    seed: int
    buffers: Buffers
    memory: Memory | None  # Where batches are written, if not in `buffers`.
    threads: Threads = field(default_factory=Threads)
    mixed: bool = False  # Whether a batch of floats may be left `Unwritten`, for a mixer.

    @property
    def leaves_unwritten(self) -> bool:
        program = self.plan.views[0].program
        return self.mixed and program.form is Form.FLOATS and not (program.erasures or program.patches)

    def __call__(self, job: Job, tiles: Tiles, ways: int = 1) -> tuple[Ints, list[Any]]:
        """Run a plan that is fully fused, on up to `ways` threads."""
        if job.draft is not None:
            slots, rows = np.arange(len(job.indices)), slice(job.drafted.start, job.drafted.stop)
            return slots, [self._finish(job, slots, 0, job.draft.images.part(rows), ways)]
        parts = self.threads.share(lambda part: list(self.lead(job, tiles(job, part))), len(job.indices), ways)
        pieces = [piece for part in parts for piece in part]
        return self._gather(job, [piece.slots for piece in pieces], [piece.views for piece in pieces], ways)

    def draft(self, job: Job, images: Images) -> tuple[Images, Stacker | None]:
        """Run a plan that only moves pixels, for many jobs at once. A stacker, if any, is all that they need."""
        images, program = next(self.lead(job, [images])).views[0], self.plan.views[0].program
        shape, _ = _measured(images, program)
        # Any other stacker would start by resizing or reading all of them.
        lazy = images.waits_for_bilinear or images.is_settled
        if shape and lazy and not (program.erasures or program.patches or self.leaves_unwritten):
            return images, Stacker(images, shape, program.conversion, self.memory)
        return images, None

    def lead(self, job: Job, tiles: Iterable[Images]) -> Iterator[Piece]:
        """Run the leading fused steps. No code of the user's runs."""
        for tile in tiles:
            slots, views, size = tile.slots.copy(), list[Any](), 0
            rng = Draws(job.keys[slots], self.seed)
            run(tile, self.plan.shared, rng)
            for number, view in enumerate(self.plan.views):
                images = tile.borrow() if self.plan.multi_view else tile
                run(images, view.program.ops, rng.branch(slice(None)))
                if self.plan.per_sample:
                    size += _measured(images, view.program)[1]
                if view.steps:
                    views.append(view.program.samples(images, self._draws(job, slots, number, "erase")))
                else:
                    # Owning them lets go of the decoded files.
                    views.append(images.own() if len(slots) < len(job.indices) else images)
            yield Piece(slots, views, size)

    def follow(self, job: Job, pieces: Iterable[Piece]) -> tuple[Ints, list[Any]]:
        """Run the rest of a plan that has steps to call per sample. They are called here, and in order."""
        chained = [number for number, view in enumerate(self.plan.views) if view.steps]
        # For each of those views, the samples that are finished, and the images that a last fused run has left.
        samples: dict[int, dict[int, Any]] = {number: {} for number in chained}
        endings: dict[int, list[_Resumed]] = {number: [] for number in chained}
        slots, fused, tasks = [], [], []
        for piece in pieces:
            slots.append(piece.slots)
            fused.append([None if number in samples else view for number, view in enumerate(piece.views)])
            # Image by image, so that the user's draws do not depend on where a tile ends.
            places = enumerate(piece.slots.tolist())
            turns = [(slot, number, 0, piece.views[number][place]) for place, slot in places for number in chained]
            tasks += self._take_turns(job, turns, samples)
        while tasks:
            turns = []
            for resumed in results_of(tasks):
                if isinstance(resumed.result, Images):
                    endings[resumed.view].append(resumed)
                else:
                    pairs = zip(resumed.slots, resumed.result, strict=True)
                    turns += [(slot, resumed.view, resumed.run.stop, sample) for slot, sample in pairs]
            tasks = self._take_turns(job, sorted(turns, key=lambda turn: turn[:2]), samples)
        present, views = self._gather(job, slots, fused, self.threads.number)
        for number in chained:
            views[number] = self._join(job, number, samples[number], endings[number])
        return present, views

    def _take_turns(
        self, job: Job, turns: list[tuple[int, int, int, Any]], samples: dict[int, dict[int, Any]]
    ) -> list[Task[_Resumed]]:
        """Take each sample as far as the next fused run, and start those runs."""
        waiting: dict[tuple[int, int, int], tuple[Run, dict[int, Pixels]]] = {}
        for slot, view, start, given in turns:
            sample, position, resumed = self.plan.views[view].chain.advance(given, start)
            if resumed is None:
                samples[view][slot] = sample
            else:
                waiting.setdefault((view, position, id(resumed)), (resumed, {}))[1][slot] = pixels_of(sample)
        return [
            self.threads.start(partial(self._resume, job, view, position, *group))
            for (view, position, _), group in waiting.items()
        ]

    def _resume(self, job: Job, view: int, position: int, steps: Run, inputs: dict[int, Pixels]) -> _Resumed:
        slots, last = np.array(list(inputs)), steps.stop == len(self.plan.views[view].steps)
        images = images_of(list(inputs.values()), slots, self.buffers)
        inputs.clear()
        rng = self._draws(job, slots, view, "tail" if last else f"from {position}")
        run(images, steps.program.ops, rng)
        return _Resumed(view, slots.tolist(), steps, images.own() if last else steps.program.samples(images, rng))

    def _join(self, job: Job, view: int, samples: dict[int, Any], endings: list[_Resumed]) -> Any:
        groups = defaultdict(list)
        for ending in endings:
            groups[id(ending.run)].append(ending)
        for group in groups.values():
            images = Images.join([ending.result for ending in group])
            images = images.select(np.argsort(images.slots))
            program, rng = group[0].run.program, self._draws(job, images.slots, view, "last erase")
            if len(groups) == 1 and not samples and not program.wrapped:
                return finished(images, program, rng, self.memory, self.threads, self.threads.number)
            samples.update(zip(images.slots.tolist(), program.samples(images, rng), strict=True))
        return [samples[slot] for slot in sorted(samples)]

    def _draws(self, job: Job, slots: Ints, view: int, purpose: str) -> Draws:
        return Draws(job.keys[slots], recurring_mix(self.seed, view, purpose))

    def _gather(self, job: Job, slots: list[Ints], pieces: list[list[Any]], ways: int) -> tuple[Ints, list[Any]]:
        if not slots:
            return np.zeros(0, np.int64), [[] for _ in self.plan.views]
        present = slots[0] if len(slots) == 1 else np.concatenate(slots)
        return present, [
            None if view.steps else self._finish(job, present, number, Images.join(found), ways)
            for number, (view, found) in enumerate(zip(self.plan.views, zip(*pieces, strict=True), strict=True))
        ]

    def _finish(self, job: Job, slots: Ints, number: int, images: Images, ways: int) -> Any:
        program = self.plan.views[number].program
        shape, size = _measured(images, program)
        if shape and not (program.erasures or program.patches):
            if self.leaves_unwritten:
                job.cost += size
                # Owning them lets go of the decoded files. A draft has none, and is best resized where it is mixed.
                return Unwritten(images if job.draft else images.own(), shape, program.conversion, self.memory)
            return self.stacked(job, Stacker(images, shape, program.conversion, self.memory), range(len(images)), ways)
        job.cost += size
        rng = self._draws(job, slots, number, "erase")
        return finished(images, program, rng, self.memory, self.threads, ways, (shape, size))

    def stacked(self, job: Job, stacker: Stacker, rows: range, ways: int) -> Stack:
        if not self.threads.number:
            # Written as they are handed over, small batches go to memory that is still warm.
            longest = max(map(operator.sub, job.bounds[1:], job.bounds))
            if batches := _WARM_BYTES // (stacker.image_bytes * longest):
                return Stack(stacker, rows, batches * longest)
        job.cost += (size := stacker.image_bytes * len(rows))
        stack = Stack(stacker, rows)
        stack.write(rows.start, _sharing(self.threads, ways, size))
        return stack
