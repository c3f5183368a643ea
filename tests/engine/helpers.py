import threading

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1

from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.pipeline.flattening import flatten
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops.base import run
from feedhorn.engine.pipeline.readers.registry import fuse

SIZES = [(17, 11), (11, 17), (32, 32), (45, 70), (97, 33), (130, 131)]


def picture(height, width, channels=3, seed=0):
    """Saturated blobs with some noise: like a photo, but hard on rounding and clipping."""
    rng = np.random.default_rng([seed, height, width])
    coarse = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    pixels = np.asarray(coarse) + rng.normal(0, 6, (height, width, 3))
    return pixels.clip(0, 255).astype(np.uint8)[..., :channels].copy()


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng([seed, height, width]).integers(0, 256, (height, width, channels), np.uint8)


def pil(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def compile_steps(transform, channels=3):
    """Raises Unfusable, so that no comparison can pass by falling back to torchvision."""
    program = Program(channels)
    for step in flatten(transform):
        program = fuse(step, program)
    return program


def as_images(arrays):
    return Images.of_arrays(arrays, np.arange(len(arrays)), Buffers())


def fused(transform, arrays, seed=0):
    program = compile_steps(transform, arrays[0].shape[2])
    images, rng = as_images(arrays), Draws(np.arange(len(arrays)), seed)
    run(images, program.ops, rng)
    return program.samples(images, rng)


def fused_with_parameters(transform, arrays, seed=0):
    """The results of a pipeline that ends in its only random step, and that step's parameters."""
    program = compile_steps(transform, arrays[0].shape[2])
    images, rng = as_images(arrays), Draws(np.arange(len(arrays)), seed)
    *fixed, op = program.ops
    run(images, fixed, rng)
    parameters = op.draw(rng, images.sizes)
    op.apply(images, *parameters)
    return program.samples(images, rng), parameters


def difference(ours, theirs):
    """Absolute differences, in grey levels for bytes."""
    assert isinstance(ours, Image.Image) == isinstance(theirs, Image.Image)
    if isinstance(ours, Image.Image):
        ours, theirs = v1.PILToTensor()(ours), v1.PILToTensor()(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return (ours.double() - theirs.double()).abs().as_subclass(torch.Tensor)


def write_folder(root, count=24, size=lambda number: (40 + number, 64 - number), suffix="png"):
    """Two classes of distinct pictures. Returns the paths in the dataset's order."""
    paths = []
    for number in range(count):
        path = root / ("ash" if number < count // 2 else "oak") / f"{number:03}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        pil(picture(*size(number), seed=number)).save(path)
        paths.append(path)
    return paths


def epoch(loader):
    """All images and all labels of one pass."""
    images, labels = zip(*loader, strict=True)
    return torch.cat(images), torch.cat(labels)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("feedhorn")]
