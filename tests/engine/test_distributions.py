"""Drawn parameters against torchvision's own draws. Everything is seeded, so the verdicts never change."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.generators import user_code
from tests.engine.helpers import compile_steps, fused, picture, pil

COUNT = 3000
apis = pytest.mark.parametrize("api", [v1, v2])


def ours(step, size):
    program = compile_steps(v1.Compose([v1.PILToTensor(), step]))
    return program.ops[-1].draw(Draws(np.arange(COUNT), seed=1), np.tile(size, (COUNT, 1)))


def theirs(draw, count=COUNT):
    with user_code(2):
        return [draw() for _ in range(count)]


def assert_alike(our_rows, their_rows):
    our_rows, their_rows = np.array(our_rows, float), np.array(their_rows, float)
    for mine, other in zip(our_rows.T, their_rows.T, strict=True):
        assert stats.ks_2samp(mine, other, method="asymp").pvalue > 1e-3
    varying = their_rows.std(axis=0) > 0
    mine, other = (np.corrcoef(rows[:, varying].T) for rows in (our_rows, their_rows))
    assert np.abs(mine - other).max() < 0.09


def assert_same_frequencies(mine, other):
    mine, other = Counter(mine), Counter(other)
    common = [key for key in mine | other if mine[key] + other[key] >= 10]
    table = [[counts[key] for key in common] for counts in (mine, other)]
    rare = [counts.total() - sum(row) for counts, row in zip((mine, other), table, strict=True)]
    table = np.column_stack([table, rare]) if sum(rare) else table
    assert len(common) > 1
    assert stats.chi2_contingency(table).pvalue > 1e-3


@apis
@pytest.mark.parametrize("size", [(375, 500), (32, 32), (20, 110), (90, 9)])
def test_resized_crop(api, size):
    step, image = api.RandomResizedCrop(8), torch.empty(3, *size)
    expected = theirs(lambda: v1.RandomResizedCrop.get_params(image, step.scale, step.ratio))
    assert_alike(np.hstack(ours(step, size)), expected)


@apis
def test_crop(api):
    (corners,) = ours(api.RandomCrop((30, 28)), (32, 32))
    expected = theirs(lambda: v1.RandomCrop.get_params(torch.empty(3, 32, 32), (30, 28))[:2])
    assert_same_frequencies(map(tuple, corners.tolist()), expected)


@apis
def test_jitter(api):
    step = api.ColorJitter(0.4, (0.5, 0.9), 1.5, 0.1)
    orders, factors = ours(step, (8, 8))
    expected = theirs(lambda: v1.ColorJitter.get_params(step.brightness, step.contrast, step.saturation, step.hue))
    assert_same_frequencies(map(tuple, orders.tolist()), [tuple(order.tolist()) for order, *_ in expected])
    assert_alike(np.take_along_axis(factors, orders.argsort(axis=1), 1), [values for _, *values in expected])


@apis
def test_affine(api):
    step = api.RandomAffine((-10, 30), (0.1, 0.3), (0.8, 1.1), (-5, 10, 0, 20))
    expected = theirs(
        lambda: v1.RandomAffine.get_params(step.degrees, step.translate, step.scale, step.shear, [50, 20])
    )
    assert_alike(ours(step, (20, 50))[0].T, [(angle, *shift, scale, *shear) for angle, shift, scale, shear in expected])


@apis
def test_rotation_and_blur(api):
    angles, (sigmas,) = ours(api.RandomRotation((5, 50)), (9, 9))[0][0], ours(api.GaussianBlur(3, (0.2, 3)), (9, 9))
    assert_alike(-angles[:, None], theirs(lambda: [v1.RandomRotation.get_params([5, 50])]))
    assert_alike(sigmas[:, None], theirs(lambda: [v1.GaussianBlur.get_params(0.2, 3)]))


@apis
def test_erasing(api):
    step, image = api.RandomErasing(0.7, (0.1, 0.6), (0.5, 4)), torch.empty(3, 20, 30)
    chosen, corners, boxes, _ = ours(step, (20, 30))
    expected = theirs(lambda: v1.RandomErasing.get_params(image, step.scale, step.ratio, [0.0])[:4])
    assert_alike(np.hstack([corners, boxes])[chosen], [box for box in expected if box[2] < 20])
    assert stats.binomtest(chosen.sum(), COUNT, 0.7).pvalue > 1e-3


@apis
def test_erasing_noise_is_normal_and_fresh(api):
    steps = [v1.ToTensor(), api.RandomErasing(1, value="random"), api.Normalize([1.0], [0.5])]
    first, second = (
        image[image != -2].numpy() for image in fused(v1.Compose(steps), [np.zeros((99, 99, 3), "u1")] * 2)
    )
    assert stats.kstest(np.concatenate([first, second]), stats.norm(-2, 2).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(first[:500], second[:500])[0, 1]) < 0.15


OUTCOMES = {
    "flips": lambda api: api.Compose([api.RandomHorizontalFlip(0.3), api.RandomVerticalFlip()]),
    "grey and solarize": lambda api: api.Compose([api.RandomGrayscale(0.2), api.RandomSolarize(128, 0.6)]),
    "apply": lambda api: api.RandomApply([api.Pad(1), api.RandomApply([api.RandomHorizontalFlip()], 0.4)], 0.8),
    "choice": lambda api: api.RandomChoice([api.Pad(1), api.Pad(2), api.RandomVerticalFlip()], p=[1, 2, 5]),
    "order": lambda api: api.RandomOrder([api.Pad(1, fill) for fill in (1, 2, 3)]),
    "trivial": lambda api: api.TrivialAugmentWide(num_magnitude_bins=4),
    "rand": lambda api: api.RandAugment(num_ops=1, magnitude=20),
    "rand twice": lambda api: api.RandAugment(),
    **{policy.name: lambda api, policy=policy: api.AutoAugment(policy) for policy in v1.AutoAugmentPolicy},
}


@apis
@pytest.mark.parametrize("name", OUTCOMES)
def test_the_same_pictures_come_out_as_often(api, name):
    step, pixels = OUTCOMES[name](api), picture(20, 26) // 2 + 40
    image = pil(pixels)
    expected = theirs(lambda: step(image).tobytes(), 1500)
    assert_same_frequencies([result.tobytes() for result in fused(step, [pixels] * 1500)], expected)


def test_neighbouring_keys_seeds_and_calls_are_unrelated():
    rng, keys = Draws(np.arange(5001), 1), np.arange(5000)
    first = rng.uniform(2)
    rows = [*first[:, :-1], first[0, 1:], rng.uniform(1)[0, :-1], Draws(keys, 2).uniform(1)[0]]
    assert np.abs(np.corrcoef(rows) - np.eye(5)).max() < 0.05
    assert stats.kstest(first.ravel(), "uniform").pvalue > 1e-3
