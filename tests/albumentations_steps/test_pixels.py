"""Each fused step against Albumentations' own, given the same parameters. The bounds are those of the manual."""

import albumentations as A
import numpy as np
import pytest

from tests.albumentations_steps.oracle import as_given, both, errors, quietly, ssr
from tests.engine.helpers import SIZES, fused, noise, picture

NEAREST, LINEAR, CUBIC, AREA, _, LINEAR_EXACT = range(6)
BORDERS = range(5)
WARP = {"rotate": (-180, 180), "scale": (0.3, 1.5), "shear": (-20, 20), "translate_percent": (-0.7, 0.7), "p": 1}

EXACT = [
    *(A.Resize(*size, NEAREST) for size in [(24, 40), (150, 7), (1, 1)]),
    A.RandomResizedCrop((20, 37), interpolation=NEAREST),
    A.RandomSizedCrop((5, 40), (20, 37), 1.3, NEAREST),
    A.RandomScale((-0.6, 0.8), NEAREST, p=1),
    *(fit(size, interpolation=NEAREST) for fit in (A.SmallestMaxSize, A.LongestMaxSize) for size in (1, 25)),
    *(
        fit(max_size_hw=box, interpolation=NEAREST)
        for fit in (A.SmallestMaxSize, A.LongestMaxSize)
        for box in [(20, 45), (None, 30), (30, None)]
    ),
    A.CenterCrop(10, 8),
    A.RandomCrop(11, 5),
    A.Crop(2, 3, 9, 11),
    A.CenterCrop(40, 35, True, "top_right", fill=(1, 2, 3)),
    *(A.RandomCrop(40, 35, True, position, fill=9) for position in ("center", "bottom_left")),
    *(A.Pad((1, 2, 30, 40), fill=200, border_mode=border) for border in (0, 1, 2, 4)),
    A.Pad((3, 1), fill=(7, 8)),
    *(A.PadIfNeeded(50, 41, position=at) for at in ("center", "top_left", "top_right", "bottom_right", "random")),
    A.PadIfNeeded(None, None, 32, 7, border_mode=4),
    A.PadIfNeeded(20, None, None, 16),
    *(step(p=1) for step in (A.HorizontalFlip, A.VerticalFlip, A.Transpose, A.RandomRotate90, A.D4, A.SquareSymmetry)),
    A.RandomBrightnessContrast(0.5, 0.9, p=1),
    A.RandomBrightnessContrast(0.5, 0.9, brightness_by_max=False, p=1),
    A.RGBShift(90, (0, 0.5), (-40, -10), p=1),
    A.RandomGamma((30, 300), p=1),
    A.Solarize((0, 1), p=1),
    A.InvertImg(p=1),
    A.NoOp(p=1),
    A.CoarseDropout((1, 6), (0.01, 0.6), (0.1, 0.9), fill=77.5, p=1),
    A.CoarseDropout((2, 3), (1, 60), (0, 8), p=1),
]
WITHIN_A_LEVEL = [
    *(
        A.Resize(*size, method, area_for_downscale=area)
        for size in [(24, 40), (150, 7), (16, 16), (1, 1)]
        for method, area in [(LINEAR, None), (CUBIC, None), (AREA, None), (LINEAR, "image"), (CUBIC, "image")]
    ),
    A.Resize(24, 40, LINEAR_EXACT),
    *(A.RandomResizedCrop((20, 37), interpolation=method) for method in (LINEAR, CUBIC, AREA)),
    A.SmallestMaxSize(40),
    A.LongestMaxSize(40, area_for_downscale="image_mask"),
    *(A.Affine(**WARP, border_mode=border, fill=90) for border in BORDERS),
    # More than a whole side away, OpenCV's cubic method stops repeating the image.
    *(A.Affine(rotate=(-40, 40), interpolation=CUBIC, border_mode=border, fill=90, p=1) for border in BORDERS),
    A.Affine(**WARP, interpolation=AREA, fill=(255, 0, 128)),
    A.Affine(translate_px=(-9, 9), p=1),
    ssr(p=1),
    A.Rotate(border_mode=4, p=1),
    *(A.OpticalDistortion(0.8, mode=mode, fill=200, p=1) for mode in ("camera", "fisheye")),
    *(A.GridDistortion(n, normalized=normalized, border_mode=4, p=1) for n in (5, 8) for normalized in (True, False)),
    A.ElasticTransform(300, 6, fill=(9, 90, 200), p=1),
    A.ElasticTransform(300, same_dxdy=True, border_mode=2, p=1),
    A.HueSaturationValue(180, 100, 100, p=1),
    A.HueSaturationValue(0.2, 0.2, 0.2, p=1),
    A.HueSaturationValue(0, 0, 0, p=1),
    A.ToGray(p=1),
    A.GaussianBlur(p=1),
    A.GaussianBlur((3, 41), (0.1, 9), p=1),
    A.Blur((3, 31), p=1),
    *(
        A.ColorJitter(**dict.fromkeys(["brightness", "contrast", "saturation", "hue"], 0) | {name: 0.5}, p=1)
        for name in ("brightness", "contrast", "saturation", "hue")
    ),
]


def name(step):
    return type(step).__name__


def inputs(channels):
    return [make(*size, channels) for size in SIZES for make in (picture, noise)]


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize(("step", "bound"), [(s, 0) for s in EXACT] + [(s, 1) for s in WITHIN_A_LEVEL], ids=name)
def test_pixels_match_the_library(step, bound, channels):
    arrays = inputs(channels)
    assert errors(*both(step, arrays)).max() <= bound
    assert all(map(np.array_equal, arrays, inputs(channels)))


@pytest.mark.parametrize("border", BORDERS)
def test_nearest_warps_differ_only_at_ties(border):
    step = A.Affine(**WARP, interpolation=NEAREST, border_mode=border, fill=90)
    assert (errors(*both(step, inputs(3))) > 0).mean() < 1e-3


def test_hue_and_saturation_round_as_opencv_does_for_every_colour_difference():
    high, low = np.mgrid[:256, :256].astype(np.uint8)
    arrays = [np.dstack([high, low, noise(256, 256, 1, seed)]) for seed in range(4)]
    found = errors(*both(A.HueSaturationValue(p=1), arrays))
    assert found.max() <= 1


def test_colour_jitter_is_close_in_every_order():
    found = errors(*both(A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1), [picture(40, 50, seed=seed) for seed in range(48)]))
    assert found.mean() < 1 and found.max() <= 16


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize(
    "steps",
    [
        [A.Normalize()],
        [A.Normalize(0.5, 0.25, 100), A.Transpose(p=1), A.ToTensorV2()],
        [A.ToFloat(), A.Normalize(0.5, 0.25, 1), A.Crop(1, 2, 9, 8)],
        [A.ToFloat(100), A.ToTensorV2()],
        [A.ToTensorV2()],
        [A.CenterCrop(8, 8), A.ToFloat(), A.CoarseDropout((1, 1), (8, 8), (8, 8), 3, p=1), A.Normalize(2, 4, 1)],
    ],
)
def test_conversions_give_the_same_types_and_values(steps, channels):
    pipeline, arrays = A.Compose(steps), inputs(channels)
    ours, theirs = fused(pipeline, arrays), [pipeline(image=as_given(pixels))["image"] for pixels in arrays]
    assert type(ours[0]) is type(theirs[0])
    assert errors(ours, theirs).max() < 1e-5


def test_images_of_one_pixel_or_one_row():
    arrays = [noise(*size) for size in [(1, 1), (1, 40), (40, 1), (2, 2)]]
    steps = [A.Affine(**WARP, border_mode=border) for border in BORDERS]
    steps += [A.Resize(5, 9, method) for method in range(4)] + [A.D4(), A.Blur(p=1), A.ElasticTransform(9, 3, p=1)]
    for step in steps:
        assert errors(*quietly(both, step, arrays)).max() <= 1, step
