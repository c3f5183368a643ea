"""Fused steps draw as Albumentations' do. Both are watched from outside, through what they make of a test image."""

from collections import Counter

import albumentations as A
import numpy as np
import pytest
from albumentations.augmentations.geometric.functional import generate_displacement_fields
from scipy import stats

from feedhorn.datasets.albumentations_calls import reseed
from feedhorn.engine.cpu.draws import Draws
from tests.albumentations_steps.oracle import ssr
from tests.engine.helpers import compile_steps, fused, picture

COUNT = 1200
# With seeds fixed, this only decides how large a mistake is noticed.
SIGNIFICANCE = 1e-4
# Red and green give each pixel's place.
PLACES = np.dstack([*np.mgrid[20:220:10, 20:230:7], np.full((20, 30), 200)]).astype(np.uint8)


def both(step, image):
    reseed(step, 0)
    return fused(step, [image] * COUNT), [step(image=image)["image"] for _ in range(COUNT)]


def features(image):
    """Its size, its mean, and the levels at four places. The last is how far two of those agree."""
    height, width = image.shape[:2]
    levels = image[[height // 4, height // 4, height // 2, -1], [width // 4, 3 * width // 4, width // 2, 0]].astype(int)
    return [height, width, *image.mean(axis=(0, 1)), *levels.ravel(), *(levels[0] - levels[1]), (image == 0).sum()]


def assert_same_distribution(ours, theirs, slack=0.0):
    """`slack` allows for the level by which pixels may differ."""
    for a, b in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        for shift, side in (slack, "less"), (-slack, "greater"):
            assert stats.ks_2samp(a - shift, b, side, "asymp").pvalue > SIGNIFICANCE


MOVES = [
    A.RandomResizedCrop((8, 8), interpolation=0),
    A.RandomResizedCrop((8, 8), (0.7, 1), (0.2, 1.2), interpolation=0, p=0.7),
    A.RandomSizedCrop((5, 24), (8, 8), 1.4, interpolation=0),
    A.RandomCrop(18, 25),
    A.RandomCrop(24, 25, True, "random"),
    A.PadIfNeeded(40, 60, position="random"),
    A.RandomScale(0.5, interpolation=0),
    A.LongestMaxSize([10, 20, 20], interpolation=0),
    A.CoarseDropout(),
    A.CoarseDropout((1, 4), (2, 25), (3, 6), p=0.8),
    A.RandomBrightnessContrast((-0.1, 0.3), (-0.5, 0.1)),
    A.RGBShift(10, 30, (0, 50)),
    A.RandomGamma(),
    A.Solarize((0.1, 0.9)),
    ssr(interpolation=0, shift_limit_y=0.3),
    A.Affine({"x": (0.5, 1.2), "y": (1, 3)}, shear={"x": (0, 30), "y": (-20, 0)}, rotate=(0, 40), interpolation=0, p=1),
    A.Affine((0.8, 3), translate_px={"x": (-3, 1), "y": (0, 2)}, keep_ratio=True, interpolation=0, p=1),
    A.Affine((0.8, 3), translate_percent=(-0.1, 0.2), balanced_scale=True, interpolation=0, p=1),
    A.Affine((1.5, 3), balanced_scale=True, interpolation=0, p=1),
    A.Rotate((-10, 50), interpolation=0),
    A.OpticalDistortion((-0.2, 0.9), interpolation=0),
    A.GridDistortion(3, (-0.5, 0.3), interpolation=0, p=1),
]
LEVELS = [
    A.HueSaturationValue((0, 30), (-60, 10), 20),
    A.ColorJitter(0.3, (0.2, 1), 0.5, (0, 0.1), p=0.8),
    A.GaussianBlur(),
    A.GaussianBlur(7, (1, 4), p=1),
    A.Blur(9, p=0.8),
]


@pytest.mark.parametrize("step", MOVES + LEVELS, ids=lambda step: type(step).__name__)
def test_steps_draw_as_the_library_does(step):
    image, slack = (picture(20, 30), 1) if step in LEVELS else (PLACES, 0)
    assert_same_distribution(*([features(result) for result in side] for side in both(step, image)), slack)


def add(level, p):
    return A.RGBShift(*[((level + 0.5) / 255,) * 2] * 3, p=p)


@pytest.mark.parametrize(
    "step",
    [
        A.Compose([A.HorizontalFlip(0.3), A.VerticalFlip(), A.Transpose(0.8)]),
        A.RandomRotate90(0.6),
        A.D4(0.9),
        A.OneOf([add(1, 0.1), add(2, 0.3), add(4, 0)], p=0.7),
        A.OneOf([A.Compose([add(1, 0.5), add(2, 1)], p=0.2), A.OneOf([add(4, 1), A.NoOp()], p=0.1)], p=0.9),
        A.OneOrOther(add(1, 0.1), A.Sequential([add(2, 0.5), add(4, 1)], p=0.1), p=0.3),
        A.OneOrOther(add(1, 0), add(2, 1)),
        A.Compose([add(1, 0.5), A.Sequential([add(2, 1), add(4, 0.5)])], p=0.6),
    ],
    ids=lambda step: type(step).__name__,
)
def test_choices_have_the_library_s_probabilities(step):
    ours, theirs = (Counter(result.tobytes() for result in side) for side in both(step, PLACES[:2, :3].copy()))
    assert set(ours) == set(theirs)
    assert stats.chi2_contingency([[ours[key], theirs[key]] for key in ours]).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(("sigma", "same"), [(3, False), (9, False), (50, False), (9, True)])
def test_elastic_shifts_have_the_library_s_spread_and_smoothness(sigma, same):
    (op,) = compile_steps(A.ElasticTransform(40, sigma, same_dxdy=same, p=1)).ops
    (parameters,), generator = op.draw(Draws(np.arange(COUNT), 0), None), np.random.default_rng(0)
    ours = np.array([op.shifts(24, 31, row) for row in parameters])
    theirs = np.array(
        [generate_displacement_fields((24, 31), 40, sigma, same, (0, 0), generator, "gaussian") for _ in ours]
    )

    def probes(fields):
        points = fields[:, [0, 0, 0, 1, 1, 1], [0, 12, 23, 0, 12, 23], [0, 15, 15, 15, 15, 30]]
        return np.c_[points, np.diff(points), fields[:, 0, 12, 18] - fields[:, 0, 12, 15]]

    assert_same_distribution(probes(ours), probes(theirs))
    assert np.allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.13)
