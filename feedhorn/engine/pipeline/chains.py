"""Steps that are run one sample at a time, until a sample is of a kind from which fused steps can take over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from feedhorn.datasets.albumentations_calls import call_transform
from feedhorn.engine.cpu.buffers import Buffers, address
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.pipeline.flattening import flatten
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import fuse
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.wrapper_probe import look_through

_CHANNELS = {"L": 1, "RGB": 3}
# Up to this size, copying an image again takes less time than finding its address does.
_SMALL_BYTES = 1 << 14

# An image's bytes with the channels of a pixel side by side, and its height, width and channels.
Pixels = tuple[bytes, int, int, int]


class Kind(NamedTuple):
    """A sort of image that fused steps can start from."""

    channels: int
    form: Form = Form.PIL
    wrapped: bool = False


class Run(NamedTuple):
    """Fused steps, the position of the step that follows them, and why that one is not among them."""

    program: Program
    stop: int
    why: str = ""


def kind_of(sample: object) -> Kind | None:
    if isinstance(sample, Image.Image):
        channels = _CHANNELS.get(sample.mode)
        return Kind(channels) if channels and min(sample.size) else None
    if type(sample) is np.ndarray:
        fits = sample.dtype == np.uint8 and sample.size and sample.ndim > 1 and sample.shape[2:] in ((), (3,))
        return Kind(3 if sample.ndim == 3 else 1, Form.ARRAY) if fits else None
    if isinstance(sample, torch.Tensor) and type(sample) in (torch.Tensor, tv_tensors.Image):
        plain = sample.dtype is torch.uint8 and sample.is_cpu and sample.layout is torch.strided
        if plain and sample.ndim == 3 and len(sample) in (1, 3) and sample.numel():
            return Kind(len(sample), Form.BYTES, type(sample) is not torch.Tensor)
    return None


def pixels_of(sample: Any) -> Pixels:
    """A copy of a sample that has a kind: the user's code may write to the sample again."""
    if isinstance(sample, Image.Image):
        width, height = sample.size
        return sample.tobytes(), height, width, _CHANNELS[sample.mode]
    pixels = sample.numpy().transpose(1, 2, 0) if isinstance(sample, torch.Tensor) else np.atleast_3d(sample)
    height, width, channels = pixels.shape
    return pixels.tobytes(), height, width, channels


def images_of(given: Sequence[Pixels], slots: Ints, buffers: Buffers) -> Images:
    """The table of images that have one channel count."""
    contents, heights, widths, channels = zip(*given, strict=True)
    if len(contents[0]) > _SMALL_BYTES:
        return Images.of_arrays([np.frombuffer(one, np.uint8).reshape(shape) for one, *shape in given], slots, buffers)
    joined, lengths = np.frombuffer(b"".join(contents), np.uint8), np.array(list(map(len, contents)))
    entries = np.stack([address(joined) + lengths.cumsum() - lengths, heights, widths, 0 * lengths], axis=1)
    return Images.of_entries(entries, slots, channels[0], joined, buffers)


def inside(step: Step, program: Program | None) -> list[Step] | None:
    """The steps that a wrapper stands for, where it gets the result of `program`, or of something unknown."""
    passed = look_through(step, program.channels if program else 3)
    if passed is None or passed.container is not None:
        return None
    return flatten(passed.views[0]) if passed.suits(program) else None


def _fuse(step: Step, program: Program) -> Program:
    if (steps := inside(step, program)) is None:
        return fuse(step, program)
    for inner in steps:
        program = _fuse(inner, program)
    return program


def longest_run(steps: Sequence[Step], start: int, program: Program) -> Run:
    """Extend `program` by as many steps as can be fused, from position `start` on."""
    certain, stop = program, start
    for position in range(start, len(steps)):
        try:
            program = _fuse(steps[position], program)
        except Unfusable as reason:
            why = str(reason) if stop == position else "a v1 step decides the type that later code receives"
            return Run(certain, stop, why)
        if program.wrapped is not None:
            certain, stop = program, position + 1
    return Run(program, len(steps))


@dataclass(eq=False)
class Chain:
    """With `only_last`, no fused run may be followed by a step that runs per sample."""

    steps: Sequence[Step]
    only_last: bool = False
    resumes: bool = True  # Whether any of the steps may be fused.
    _runs: dict[tuple[int, Kind], Run | None] = field(default_factory=dict)

    def run_from(self, position: int, kind: Kind) -> Run | None:
        """The fused steps from this position on, if they have any work to do."""
        if not self.resumes:
            return None
        if (position, kind) not in self._runs:
            start = Program(*kind)
            run = longest_run(self.steps, position, start)
            idle = replace(run.program, wrapped=start.wrapped) == start
            self._runs[position, kind] = None if idle or (self.only_last and run.stop < len(self.steps)) else run
        return self._runs[position, kind]

    def advance(
        self, sample: Any, position: int, kind_of: Callable[[Any], Kind | None] = kind_of
    ) -> tuple[Any, int, Run | None]:
        """Call the step at `position`, and those after it until a fused run can go on, or the chain ends."""
        while position < len(self.steps):
            sample, position = call_transform(self.steps[position], sample), position + 1
            if position < len(self.steps) and (kind := kind_of(sample)) and (run := self.run_from(position, kind)):
                return sample, position, run
        return sample, position, None
