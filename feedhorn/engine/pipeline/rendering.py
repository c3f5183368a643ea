"""Running a plan over a job's tiles."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import Draws, mix
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.cpu.output import Stack
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.fused_steps import Form
from feedhorn.engine.pipeline.fusion_plan import Plan, View
from feedhorn.engine.pipeline.ops.base import run

# About what stays in a processor's cache while it is written and read.
_WARM_BYTES = 4 << 20


@dataclass
class Renderer:
    plan: Plan
    seed: int
    buffers: Buffers
    pin: bool
    in_caller: bool

    def __call__(self, job: Job, tiles: Iterable[Images]) -> tuple[Ints, list[Any]]:
        """Return the slots that have an image, and each view's images: stacked, or as a list where they cannot be."""
        views = self.plan.views
        slots, parts = [], [list[Any]() for _ in views]
        for tile in tiles:
            slots.append(tile.slots.copy())
            rng = Draws(job.keys[slots[-1]], self.seed)
            run(tile, self.plan.shared, rng)
            inputs = {}
            for number, view in enumerate(views):
                images = tile.borrow() if self.plan.multi_view else tile
                run(images, view.program.ops, rng.branch(slice(None)))
                if view.steps:
                    inputs[number] = view.program.samples(images, self._draws(job, slots[-1], number, "erase"))
                    continue
                if len(tile) < len(job.indices):
                    images.own()  # Lets go of the decoded files.
                parts[number].append(images)
            # Image by image, so that the user's draws do not depend on where a tile ends.
            for place in range(len(tile) if inputs else 0):
                for number, samples in inputs.items():
                    samples[place] = _run_steps(views[number], samples[place])
            for number, samples in inputs.items():
                parts[number] += self._run_tail(job, slots[-1], number, samples)
        present = np.concatenate(slots) if slots else np.zeros(0, np.int64)
        return present, [
            found if view.steps or not found else self._finish(job, present, number, Images.join(found))
            for number, (view, found) in enumerate(zip(views, parts, strict=True))
        ]

    def _draws(self, job: Job, slots: Ints, view: int, purpose: str) -> Draws:
        return Draws(job.keys[slots], mix(self.seed, view, purpose))

    def _finish(self, job: Job, slots: Ints, number: int, images: Images) -> Any:
        program, heights, widths = self.plan.views[number].program, *images.sizes.T
        size = int(heights @ widths) * program.channels * (4 if program.form is Form.FLOATS else 1)
        uniform = program.form is not Form.PIL and (heights == heights[0]).all() and (widths == widths[0]).all()
        if uniform and self.in_caller and not program.erasures:
            # Written as they are handed over, small batches go to memory that is still warm.
            longest = int(np.diff(job.bounds).max())
            if batches := _WARM_BYTES * len(images) // (size * longest):
                return Stack(images, program.conversion(), self.pin, batches * longest)
        job.cost += size
        rng = self._draws(job, slots, number, "erase")
        if not uniform:
            return program.samples(images, rng)
        stack = Stack(images, program.conversion(), self.pin, len(images))
        stack.write(0)
        run(stack.written(), program.erasures, rng)
        return stack

    def _run_tail(self, job: Job, slots: Ints, number: int, samples: list[Any]) -> list[Any]:
        for mode, program in self.plan.views[number].tails.items():
            places = [place for place, sample in enumerate(samples) if _is_pil(sample, [mode])]
            if places:
                arrays = [np.atleast_3d(np.asarray(samples[place])) for place in places]
                images = Images.of_arrays(arrays, slots[places], self.buffers)
                rng = self._draws(job, slots[places], number, "tail")
                run(images, program.ops, rng)
                for place, tensor in zip(places, program.samples(images, rng), strict=True):
                    samples[place] = tensor
        return samples

    def warm_tails(self, job: Job) -> None:
        """Load the tails' kernels without running the user's steps."""
        for number in range(len(self.plan.views)):
            self._run_tail(job, np.arange(len(job.keys)), number, [Image.new("RGB", (256, 256))] * len(job.keys))


def _is_pil(sample: Any, modes: Iterable[str]) -> bool:
    return isinstance(sample, Image.Image) and sample.mode in modes and min(sample.size) > 0


def _run_steps(view: View, sample: Any) -> Any:
    for step in view.steps:
        sample = step(sample)
    for step in () if _is_pil(sample, view.tails) else view.tail:
        sample = step(sample)
    return sample
