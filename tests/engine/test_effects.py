"""Tone curves, sharpness, perspective, AugMix and fixed crops against torchvision."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import autoaugment, v2
from torchvision.transforms.v2 import functional as F

from feedhorn.datamodules import TensorDataModule
from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.pipeline.ops import policies
from tests.engine.helpers import as_images, compile_steps, difference, fused, fused_with_parameters, noise, picture, pil
from tests.engine.test_distributions import COUNT, apis, assert_alike, assert_same_frequencies, ours, theirs
from tests.engine.test_pixels import all_sizes, channel_counts, everywhere, worst

# Each with its largest difference on PIL images and on tensors.
TONES = {
    "invert": (lambda api: api.RandomInvert(1), 0, 0),
    **{f"posterize {n}": (lambda api, n=n: api.RandomPosterize(n, 1), 0, 0) for n in (1, 4, 8)},
    "equalize": (lambda api: api.RandomEqualize(1), 0, 0),
    "autocontrast": (lambda api: api.RandomAutocontrast(1), 0, 1),
    **{f"sharpness {f}": (lambda api, f=f: api.RandomAdjustSharpness(f, 1), 0, 1) for f in (0, 0.3, 2, 7.7)},
}


@channel_counts
@everywhere
@pytest.mark.parametrize("name", TONES)
def test_tones(name, api, head, channels):
    step, *bounds = TONES[name]
    flat, tiny = np.full((20, 20, channels), 77, np.uint8), [noise(*size, channels) for size in ((1, 1), (2, 9))]
    arrays = [*all_sizes(picture, channels), picture(50, 41, channels) // 3 + 20, flat, *tiny]
    assert worst([*head, step(api)], arrays) <= bounds[bool(head)]


@apis
def test_each_tone_has_its_own_probability(api):
    steps = [api.RandomInvert(0.2), api.RandomPosterize(3, 0.7), api.RandomAutocontrast(0.4)]
    step = api.Compose([*steps, api.RandomAdjustSharpness(3, 0.6), api.RandomEqualize(0.1)])
    pixels = picture(20, 26) // 2 + 40
    expected = theirs(lambda: step(pil(pixels)).tobytes(), 1000)
    assert_same_frequencies([result.tobytes() for result in fused(step, [pixels] * 1000)], expected)


def perspective(steps, channels=3):
    """The program, and the operation that its last step applies with a probability."""
    program = compile_steps(v1.Compose(steps), channels)
    ((op,), ()) = program.ops[-1].branches
    return program, op


@channel_counts
@everywhere
@pytest.mark.parametrize("mode", [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC])
@pytest.mark.parametrize("fill", [0, 130])
def test_perspective(mode, fill, api, head, channels):
    if head and mode is Mode.BICUBIC:
        pytest.skip("torchvision has no bicubic warp for tensors")
    arrays = all_sizes(picture, channels) * 2
    program, op = perspective([*head, api.RandomPerspective(0.6, 1, mode, fill)], channels)
    images, rng = as_images(arrays), Draws(np.arange(len(arrays)), 0)
    (moved,) = op.draw(rng, images.sizes)
    op.apply(images, moved)
    for result, pixels, points in zip(program.samples(images, rng), arrays, moved.tolist(), strict=True):
        bottom, right = len(pixels) - 1, pixels.shape[1] - 1
        corners = [[0, 0], [right, 0], [right, bottom], [0, bottom]]
        expected = F.perspective(v1.Compose(head)(pil(pixels)), corners, points, mode, [fill] * channels)
        assert difference(result, expected).mean() <= 0.2


@apis
def test_perspective_corners(api):
    _, op = perspective([api.RandomPerspective(0.7)])
    (moved,) = op.draw(Draws(np.arange(COUNT), 1), np.tile((21, 50), (COUNT, 1)))
    assert_alike(moved.reshape(-1, 8), theirs(lambda: np.ravel(v1.RandomPerspective.get_params(50, 21, 0.7)[1])))


def test_perspective_leaves_an_image_whose_corners_coincide():
    assert difference(fused(v1.RandomPerspective(1, 1), [noise(1, 1)])[0], pil(noise(1, 1))).max() == 0


@channel_counts
@everywhere
@pytest.mark.parametrize("options", [{}, {"severity": 10, "chain_depth": 2, "mixture_width": 2, "fill": 99}])
def test_augmix(options, api, head, channels):
    arrays = [picture(45, 70, channels) // 2 + 30, picture(33, 21, channels)] * 8
    results, (weights, chains) = fused_with_parameters(v1.Compose([*head, api.AugMix(**options)]), arrays)
    fill = [options["fill"]] * channels if options else None
    for i, pixels in enumerate(arrays):
        image = v1.PILToTensor()(pil(pixels))
        total = image * weights[0, i]
        for share, (names, amounts) in zip(weights[1:, i], chains, strict=True):
            augmented = image
            for name, amount in zip(names[:, i], amounts[:, i].tolist(), strict=True):
                augmented = autoaugment._apply_op(augmented, policies.NAMES[name], amount, Mode.BILINEAR, fill)
            total += augmented * share
        assert difference(results[i], total.byte() if head else F.to_pil_image(total.byte())).mean() <= 1


@apis
@pytest.mark.parametrize("options", [{"alpha": 0.3, "all_ops": False}, {"alpha": 4.0, "severity": 7, "chain_depth": 2}])
def test_augmix_draws(api, options, monkeypatch):
    step, calls, shares = api.AugMix(mixture_width=2, **options), [], []

    def record(image, name, magnitude, **_):
        calls[-1].append((name, round(magnitude * (255 if api is v2 and name == "Solarize" else 1), 2)))
        return image

    def dirichlet(parameters):
        shares.append(torch._sample_dirichlet(parameters))
        return shares[-1]

    weights, chains = ours(step, (20, 30))
    monkeypatch.setattr(autoaugment, "_apply_op", record)
    step._apply_image_or_video_transform, step._sample_dirichlet = record, dirichlet
    theirs(lambda: (calls.append([]), step(torch.zeros(3, 20, 30, dtype=torch.uint8))), 800)
    first, second = torch.cat(shares[::2]), torch.cat(shares[1::2])
    assert_alike(weights.T, torch.hstack([first[:, :1], first[:, 1:] * second]).tolist())
    names, amounts = (np.concatenate(part) for part in zip(*chains, strict=True))
    used = names != policies.IDENTITY
    if step.chain_depth < 0:
        assert_same_frequencies(used.sum(axis=0).tolist(), map(len, calls))
    else:
        assert set(used.sum(axis=0).tolist()) == set(map(len, calls))
    drawn = [(policies.NAMES[n], round(x, 2)) for n, x in zip(names[used], amounts[used].tolist(), strict=True)]
    assert_same_frequencies(drawn, [call for image in calls for call in image])


@apis
@pytest.mark.parametrize(
    "crops", [lambda api: api.FiveCrop((8, 11)), lambda api: api.TenCrop(9), lambda api: api.TenCrop(12, True)]
)
def test_fixed_crops_are_views(api, crops):
    arrays = np.stack([noise(15, 20, seed=seed) for seed in range(5)])
    transform = api.Compose([v1.ToTensor(), api.Normalize([0.4], [0.3]), crops(api)])
    module = TensorDataModule(arrays, np.arange(5), train_transforms=transform, val_split=0, batch_size=5)
    assert "per sample" not in module.explain()
    ((views, labels),) = module.train_dataloader()
    torch.testing.assert_close(list(views), default_collate([transform(pil(arrays[i])) for i in labels]))


def test_a_fixed_crop_larger_than_the_image_is_an_error():
    transform = v1.Compose([v1.ToTensor(), v1.FiveCrop(16)])
    module = TensorDataModule(noise(15, 20)[None], np.arange(1), train_transforms=transform, val_split=0)
    with pytest.raises(ValueError, match="16"):
        list(module.train_dataloader())
