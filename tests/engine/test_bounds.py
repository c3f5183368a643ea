"""Operations that are wrong on purpose are stopped before a kernel runs."""

import pkgutil
from importlib import import_module

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher
from torchvision import transforms as v1

from feedhorn.datamodules import TensorDataModule
from feedhorn.engine.cpu import kernels
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import blur, bounds, colour, mixing, move, resample, warp
from feedhorn.engine.cpu.kernels.bounds import KernelError
from feedhorn.engine.cpu.kernels.table import ROW, Floats, Ints
from feedhorn.engine.cpu.output import pil_images
from feedhorn.engine.pipeline.ops import geometry
from tests.engine.helpers import as_images, noise

ONES, BLACK, EVERY = np.ones(2), np.zeros(3, np.uint8), np.ones(2, bool)


def cropped(images, corner, size):
    images.crop(np.array([corner] * 2), size)
    return images


def blurred(images, result, radius=1, sigmas=ONES, channels=3):
    blur.blur(images, result, channels, radius, radius, sigmas)


def flipped(images):
    images.flip(EVERY, vertical=False)
    return images


def with_long_rows(images):
    images.table[:, ROW] = 1 << 62
    return images


def with_channels(images, channels):
    images.channels = channels
    return images


def filtered_with_the_taps_of_a_larger_image(images):
    taps = resample.resize_taps(resample.BILINEAR, np.array([[90, 8, 0, 8, 0]] * 2))
    resample.filter_images(images, images.blank(np.full((2, 2), 8)), 3, *taps, *taps, False)


def resized_to_nothing(images):
    images.resize((0, 5), resample.BILINEAR)
    images.own()


MISTAKES = {
    "a result of stale sizes": (lambda x: blurred(x.own(), x.blank(x.sizes // 2)), "differ in size"),
    "too few results": (lambda x: blurred(x.own(), x.select([0]).copy()), "must be 2 images"),
    "too few parameters": (lambda x: blurred(x.own(), x.copy(), sigmas=ONES[:1]), "shape"),
    "parameters of another type": (lambda x: blurred(x.own(), x.copy(), sigmas=EVERY), "float64"),
    "a radius beyond the image": (lambda x: blurred(x.own(), x.copy(), radius=20), "_radii_fit"),
    "a wrong channel count": (lambda x: blurred(x.own(), x.copy(), channels=4), "4 channel"),
    "channels that are not there": (lambda x: with_channels(x.own(), 4).copy(), "outside"),
    "a flipped source": (lambda x: blurred(flipped(x.own()), x.copy()), "contiguous"),
    "an overrun of the dataset": (lambda x: blurred(x, x.copy()), "may not write or overrun"),
    "a write to the dataset": (lambda x: x.copy().copy_into(x), "may not write"),
    "a bare table": (lambda x: colour.remap(x.copy().table, 3, colour.EQUALIZE, ONES, True), "bare table"),
    "an empty image": (lambda x: colour.remap(x.blank(x.sizes * 0), 3, colour.EQUALIZE, ONES, True), "one pixel"),
    "a crop past the end": (lambda x: cropped(x, (15, 0), (8, 8)).copy(), "outside"),
    "a crop before the start": (lambda x: pil_images(cropped(x, (-1, 0), (8, 8))), "outside"),
    "a negative size": (lambda x: move.fill(x.blank(np.array([[50, 50], [-49, 50]])), BLACK), "outside"),
    "a stride that overflows": (lambda x: with_long_rows(x).copy(), "outside"),
    "floats into bytes": (lambda x: move.convert(x, x.copy(), *np.ones((2, 3), np.float32)), "outside"),
    "a negative border": (lambda x: x.pad(np.array([[-3, 0, 0, 0]] * 2), (0,), "constant"), "outside"),
    "borders with nothing inside": (lambda x: move.extend_edges(x.own(), 3, np.full((2, 4), 15), 0), "_borders_fit"),
    "a short matrix": (lambda x: warp.project_nearest(x.own(), x.copy(), np.ones((2, 6)), BLACK), "shape"),
    "a short fill": (lambda x: warp.warp_nearest(x.own(), x.copy(), np.ones((2, 6)), BLACK[:2], 16), "2 channel"),
    "taps beyond the image": (filtered_with_the_taps_of_a_larger_image, "_taps_fit"),
    "a resize to nothing": (resized_to_nothing, "lengths_fit"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_stopped(name):
    mistake, reason = MISTAKES[name]
    with pytest.raises(KernelError, match=reason):
        mistake(as_images([noise(20, 30), noise(17, 21)]))


def test_rows_are_held_to_their_array_whatever_its_strides():
    pixels = np.stack([noise(5, 7, seed=seed) for seed in range(4)]).transpose(0, 3, 1, 2)[::-1, :, :, ::-2]
    images = pil_images(Images.of_rows(pixels, np.arange(4), Buffers()))
    assert np.array_equal(np.stack(images).transpose(0, 3, 1, 2), pixels)
    for row in (-1, 4):
        with pytest.raises(KernelError, match="outside"):
            Images.of_rows(pixels, np.array([row]), Buffers()).copy()


def test_a_partner_outside_the_batch_is_stopped():
    batch, boxes, weights = np.zeros((2, 3, 4, 4), "f4"), np.array([[0, 0, 4, 4]] * 2), np.ones((2, 2), "f4")
    with pytest.raises(KernelError):
        mixing.mix_in_place(batch, np.array([[0, 2]]), boxes, weights)


def test_a_wrong_operation_is_an_error_in_the_loader(monkeypatch):
    monkeypatch.setattr(geometry.RandomCrop, "draw", lambda op, rng, sizes: (sizes * 1000,))
    steps = v1.Compose([v1.RandomCrop(8), v1.ToTensor()])
    module = TensorDataModule(np.stack([noise(12, 12)] * 4), np.arange(4), train_transforms=steps, val_split=0)
    with pytest.raises(KernelError, match="outside their memory"):
        list(module.train_dataloader())


def test_sizes_stay_as_they_were_read():
    images = as_images([noise(20, 30)])
    sizes = images.sizes
    images.resize((5, 5), resample.BILINEAR)
    assert (sizes.tolist(), images.own().sizes.tolist()) == ([[20, 30]], [[5, 5]])


def test_a_kernel_cannot_leave_anything_undeclared():
    def brighten(images: Ints, amounts: Floats) -> None: ...

    with pytest.raises(TypeError, match="amounts"):
        bounds.kernel(images=bounds.writes(channels=3))(brighten)
    with pytest.raises(TypeError, match="channels"):
        bounds.kernel(images=bounds.writes(), amounts=bounds.each())(brighten)


def test_python_can_call_no_compiled_function_round_the_check():
    modules = [import_module(f"{kernels.__name__}.{found.name}") for found in pkgutil.iter_modules(kernels.__path__)]
    named = [item for module in modules for item in vars(module).items()]
    kernels_own = {value.compiled for _, value in named if isinstance(value, bounds._Checked)}
    # One kernel may call another, under a private name.
    compiled = [
        one for name, one in named if isinstance(one, Dispatcher) and not (name[0] == "_" and one in kernels_own)
    ]
    callable_ones = [function for function in compiled if not function.targetoptions.get("no_cpython_wrapper")]
    # What remains are the checks themselves, which touch no pixels.
    assert callable_ones
    assert [f.__name__ for f in callable_ones if "pointer" in f.py_func.__code__.co_names or f.__name__[0] != "_"] == []
