"""Random pipelines of fused steps, against the libraries that the steps come from.

A batch goes through the whole pipeline while its random numbers are taped. Each image then goes alone, on its own tape,
through every beginning of the pipeline. The longest must equal the batch's result exactly, and each must be what the
library's step makes of the one before. So steps meet in every state, and yet their small errors do not add up.

`python -m tests.engine.random_pipelines COUNT` is a long run, with guard pages round the kernels' scratch memory too.
"""

import pkgutil
import random
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.datamodules import ImageFolderDataModule, TensorDataModule
from feedhorn.datasets.albumentations_calls import call_transform
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import GeometryError, Images
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops.base import Op, run
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from tests.engine import guard_pages, random_steps
from tests.engine.helpers import compile_steps, noise, picture, pil
from tests.engine.random_steps import Case, Drawn

LIBRARIES = [module.name for module in pkgutil.iter_modules(random_steps.__path__)]
# A place this near to the border between two pixels is a tie, in single precision.
_TIE = 1e-4


def makers(library):
    return import_module(f"{random_steps.__name__}.{library}").MAKERS


@contextmanager
def taped():
    """Yield each key's random numbers, in the order of their use."""
    tapes, uniform = defaultdict(list), Draws.uniform

    def record(rng, count):
        numbers = uniform(rng, count)
        for key, column in zip(rng._keys.tolist(), numbers.T, strict=True):
            tapes[key].append(column[:, None].copy())
        return numbers

    with patch.object(Draws, "uniform", record):
        yield tapes


class Tape(Draws):
    """One image's numbers, played back."""

    def __init__(self, numbers):
        self._numbers = iter(numbers)

    def uniform(self, count):
        numbers = next(self._numbers)
        assert len(numbers) == count
        return numbers

    def branch(self, chosen):
        return self


def _family(kind):
    return {kind}.union(*map(_family, kind.__subclasses__()))


@contextmanager
def watched():
    """Yield what the operations draw. One that draws through another is listed first."""
    drawn = Drawn()

    def watching(draw):
        def watch(op, *arguments):
            place, parameters = len(drawn), draw(op, *arguments)
            drawn.insert(place, (op, parameters))
            return parameters

        return watch

    with ExitStack() as stack:
        for kind in _family(Op):
            if "draw" in vars(kind):
                stack.enter_context(patch.object(kind, "draw", watching(kind.draw)))
        yield drawn


def _render(program, arrays, rng, planar=False):
    if planar:
        pixels = guard_pages.guarded_copy(np.stack(arrays).transpose(0, 3, 1, 2))
        images = Images.of_rows(pixels, np.arange(len(arrays)), Buffers())
    else:
        images = Images.of_arrays(list(map(guard_pages.guarded_copy, arrays)), np.arange(len(arrays)), Buffers())
    run(images, program.ops, rng)
    return program.samples(images, rng)


def _program(cases, channels):
    return compile_steps(v1.Compose([case.step for case in cases]), channels)


def _levels(image):
    """(C, H, W) numbers."""
    return image.numpy().astype(float) if torch.is_tensor(image) else np.atleast_3d(image).transpose(2, 0, 1) * 1.0


def _answers(case, image, drawn):
    """The library's result. If torch took the nearest pixel, also its results with each tie broken in each way.

    Torch breaks a tie by its rounding errors in single precision, and whole rows of a warp can be ties.
    """
    sample, nearest = torch.grid_sampler, []

    def answer(nudge):
        def nudged(pixels, grid, mode, *rest):
            if mode == 1:
                nearest.append(grid)
                grid = grid + 2 * torch.tensor(nudge) / torch.tensor(pixels.shape[:1:-1])
            return sample(pixels, grid, mode, *rest)

        with patch.object(torch, "grid_sampler", nudged):
            return case.replay(image, Drawn(drawn)) if case.replay else call_transform(case.step, image)

    return [answer((0, 0)), *map(answer, product((-_TIE, _TIE), repeat=2) if nearest else ())]


def _judge(case, ours, answers, program):
    theirs = answers[0]
    for kind in (Image.Image, torch.Tensor):
        assert isinstance(ours, kind) == isinstance(theirs, kind)
    assert (np.shape(ours), getattr(ours, "dtype", None)) == (np.shape(theirs), getattr(theirs, "dtype", None))
    errors = np.abs([(_levels(ours) - _levels(one)) / np.reshape(program.scale, (-1, 1, 1)) for one in answers])
    errors = errors.reshape(*errors.shape[:2], -1)
    errors = np.take_along_axis(errors, errors.max(axis=1, keepdims=True).argmin(axis=0, keepdims=True), 0)[0]
    if case.outliers:
        errors = errors[:, errors.max(axis=0).argsort()[: -max(3, int(case.outliers * errors.shape[1]))]]
    # A thousandth of a level allows for single precision.
    assert errors.max(initial=0) <= case.largest + 1e-3, f"{errors.max()} levels out"
    assert errors.sum() <= case.mean * errors.size, f"{errors.mean()} levels out on average"


def check_image(cases, pixels, result, tape):
    """Hold one image's result to the libraries. Return the steps that they judged."""
    before, seen, judged = pil(pixels), 0, []
    with watched() as drawn:
        for count, case in enumerate(cases, 1):
            drawn.clear()
            program = _program(cases[:count], pixels.shape[2])
            (ours,) = _render(program, [pixels], Tape(tape))
            try:
                answers = _answers(case, before, drawn[seen:])
                if answers[0] is not None:
                    _judge(case, ours, answers, program)
                    judged.append(type(case.step).__name__)
            except Exception as error:
                found = [parameters for _, parameters in drawn[seen:]]
                error.add_note(f"Step {count}, on {type(before).__name__} {np.shape(before)}, drew {found}.")
                raise
            before, seen = ours, len(drawn)
    assert isinstance(result, Image.Image) == isinstance(before, Image.Image)
    assert np.array_equal(_levels(result), _levels(before)), "The image comes out differently in its batch."
    return judged


def _compose(rng, library, arrays, seed):
    cases, channels = [], arrays[0].shape[2]
    program, length = Program(channels), rng.randint(2, 6)
    for _ in range(4 * length):
        case = rng.choice(makers(rng.choice([library, library, "torchvision_steps"])))(rng, program)
        try:
            longer = _program([*cases, case], channels)
            _render(longer, arrays, Draws(np.arange(len(arrays)), seed))
        except (Unfusable, GeometryError):
            continue
        # After a v1 step on a `tv_tensors.Image`, the type of the result is the plan's business.
        if longer.wrapped is not None:
            program, cases = longer, [*cases, case]
        if len(cases) == length:
            break
    return cases, program


def _arrays(rng, same_size, channels):
    def size():
        return rng.choice([(rng.randint(1, 8), rng.randint(1, 40)), (32, 32), *[rng.sample(range(9, 72), 2)] * 3])

    sizes = [size() for _ in range(rng.choice([1, 1, 2, 3]))]
    draw = rng.choice([picture, picture, noise])
    return [draw(*(sizes[0] if same_size else own), channels, rng.randrange(1000)) for own in sizes]


def check_kernels(library, seed):
    rng = random.Random(f"{library} {seed}")
    planar = rng.random() < 0.3
    arrays = _arrays(rng, planar, rng.choice([1, 3, 3]))
    cases, program = _compose(rng, library, arrays, seed)
    with _naming(library, seed, cases), taped() as tapes:
        results = _render(program, arrays, Draws(np.arange(len(arrays)), seed), planar)
    with _naming(library, seed, cases):
        return [name for i, pixels in enumerate(arrays) for name in check_image(cases, pixels, results[i], tapes[i])]


def check_module(cases, arrays, folder=None, stacked=True, **options):
    """Two epochs of a datamodule's loader, over arrays or, given a folder, over files."""
    steps = v1.Compose([case.step for case in cases])
    options |= {"train_transforms": steps, "val_transforms": steps, "val_split": 0, "shuffle": folder is None}
    options |= {} if stacked else {"collate_fn": lambda samples: list(zip(*samples, strict=True))}
    if folder is None:
        pixels = np.stack(arrays).transpose(0, 3, 1, 2)
        module = TensorDataModule(pixels, np.arange(len(arrays)), channels_last=False, **options)
    else:
        for number, pixels in enumerate(arrays):
            Path(folder, f"{number:03}").mkdir()
            pil(pixels).save(Path(folder, f"{number:03}", "image.png"))
        module = ImageFolderDataModule(folder, **options)
    loader, judged = module.train_dataloader(), []
    for _ in range(2):
        with taped() as tapes:
            samples = [sample for batch in loader for sample in zip(*batch, strict=True)]
        assert sorted(int(label) for _, label in samples) == list(range(len(arrays)))
        # Keys rise with a sample's place in the epoch.
        for (image, label), key in zip(samples, sorted(tapes) or [None] * len(samples), strict=True):
            judged += check_image(cases, arrays[int(label)], image, tapes.get(key, []))
    return judged


def check_loader(library, seed):
    rng = random.Random(f"loader {library} {seed}")
    files = rng.random() < 0.5
    arrays = _arrays(rng, not files, 3 if files else rng.choice([1, 3]))
    arrays += [255 - pixels for pixels in arrays]
    cases, program = _compose(rng, library, arrays, seed)
    if stacked := not program.erasures and not program.form.is_array and rng.random() < 0.7:
        cases += [Case(v2.CenterCrop(rng.randint(1, 30)))] if not any(program.offset) else []
        cases += [Case(v1.ToTensor())] if program.form is Form.PIL else []
        stacked = not any(program.offset)
    options = {"batch_size": rng.randint(1, 3)} | ({"cache": rng.choice([None, "memory"])} if files else {})
    with _naming(library, seed, cases), tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(seed)
        try:
            return check_module(cases, arrays, folder if files else None, stacked, **options)
        except ValueError as error:
            # The loader's draws are not those that the steps were chosen with, and may leave an image too small.
            if "(height by width)" not in str(error):
                raise
            return []


@contextmanager
def _naming(library, seed, cases):
    try:
        yield
    except Exception as error:
        error.add_note(f"Pipeline {seed} of {library}: {[case.step for case in cases]}")
        raise


def main(count, first=0):
    torch.set_num_threads(1)
    guard_pages.guard_scratch()
    Buffers.take, judged, failures = guard_pages.take, Counter(), 0
    for seed in range(first, first + count):
        check = check_loader if seed // len(LIBRARIES) % 10 == 0 else check_kernels
        try:
            judged.update(check(LIBRARIES[seed % len(LIBRARIES)], seed))
        except Exception as error:
            failures += 1
            print(repr(error), *(" ".join(note.split()) for note in getattr(error, "__notes__", ())), sep="\n  ")
    assert guard_pages.guard_scratch.allocations, "Numba allocates in another way, so its memory was not guarded."
    print(f"{count} pipelines, {judged.total()} results of {len(judged)} kinds of step judged, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
