"""Every fused step against torchvision's own pixels, given the same parameters."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import autoaugment, v2
from torchvision.transforms.v2 import functional as F

from feedhorn.engine.pipeline.ops import policies
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from tests.engine.helpers import SIZES, difference, fused, fused_with_parameters, noise, picture, pil

channel_counts = pytest.mark.parametrize("channels", [1, 3])
# Each API on PIL images and on uint8 tensors.
SETTINGS = {"v1": (v1, []), "v2": (v2, []), "v1-tensor": (v1, [v1.PILToTensor()]), "v2-tensor": (v2, [v2.ToImage()])}
everywhere = pytest.mark.parametrize(("api", "head"), SETTINGS.values(), ids=SETTINGS)
quick = settings(
    max_examples=150, deadline=None, derandomize=True, database=None, suppress_health_check=[HealthCheck.too_slow]
)


def errors(steps, arrays):
    transform = v1.Compose(steps)
    return [difference(ours, transform(pil(a))) for ours, a in zip(fused(transform, arrays), arrays, strict=True)]


def worst(steps, arrays):
    return max(error.max() for error in errors(steps, arrays))


def worst_mean(steps, arrays):
    return max(error.mean() for error in errors(steps, arrays))


def allowed(mode):
    """Grey levels from Pillow's resize."""
    return 1 if mode in (Mode.BILINEAR, 2) else 0


def all_sizes(draw, channels):
    return [draw(*size, channels) for size in SIZES]


EXACT = {
    "hflip": lambda api: [api.RandomHorizontalFlip(1)],
    "vflip": lambda api: [api.RandomVerticalFlip(1)],
    "no flip": lambda api: [api.RandomHorizontalFlip(0)],
    "both flips": lambda api: [api.RandomVerticalFlip(1), api.CenterCrop(9), api.RandomHorizontalFlip(1)],
    "centre": lambda api: [api.CenterCrop((8, 10))],
    "centre pads": lambda api: [api.CenterCrop((40, 37))],
    "pad": lambda api: [api.Pad(3, fill=7)],
    "pad two": lambda api: [api.RandomHorizontalFlip(1), api.Pad([1, 4])],
    **{
        f"pad {mode}": lambda api, mode=mode: [api.Pad([1, 2, 5, 9], padding_mode=mode)]
        for mode in ("constant", "edge", "reflect", "symmetric")
    },
    "nearest": lambda api: [api.Resize((23, 50), Mode.NEAREST)],
    "nearest exact": lambda api: [api.Resize(24, Mode.NEAREST_EXACT), api.CenterCrop(16)],
    "solarize": lambda api: [api.RandomSolarize(100, p=1)],
    "apply": lambda api: [api.RandomApply([api.Pad(1), api.RandomVerticalFlip(1)], p=1)],
    "never": lambda api: [api.RandomApply(torch.nn.ModuleList([api.Pad(1)]), p=0)],
    "choice": lambda api: [api.RandomChoice([api.Pad(1), api.CenterCrop(5)], p=[0, 1])],
    "order": lambda api: [api.RandomOrder([api.RandomVerticalFlip(1), api.RandomHorizontalFlip(1), api.Pad(2)])],
}


@channel_counts
@everywhere
@pytest.mark.parametrize("name", EXACT)
def test_moves_are_exact(name, api, head, channels):
    assert worst(head + EXACT[name](api), all_sizes(noise, channels)) == 0


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge"])
def test_padding_wider_than_the_image(api, mode):
    assert worst([api.Pad(9, padding_mode=mode)], [noise(1, 1), noise(2, 3), noise(4, 1)]) == 0


@pytest.mark.parametrize("api", [v1, v2])
def test_colour_fill(api):
    assert worst([api.Pad(2, fill=(1, 20, 255))], all_sizes(noise, 3)) == 0


@channel_counts
@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("mode", [Mode.BILINEAR, Mode.BICUBIC, 2, 3, 0])
@pytest.mark.parametrize(("size", "max_size"), [(8, None), ([20], 25), ((64, 19), None), (224, None), (32, None)])
def test_resize_equals_pillow(api, mode, size, max_size, channels):
    assert worst([api.Resize(size, mode, max_size)], all_sizes(noise, channels)) <= allowed(mode)


def test_resize_in_v2_spellings():
    # Older torchvisions take no strings, and have an enum as their default.
    bicubic = "bicubic" if isinstance(v2.Resize(1).interpolation, str) else Mode.BICUBIC
    assert worst([v2.Resize(None, bicubic, max_size=21)], all_sizes(noise, 3)) == 0


@quick
@given(
    sizes=st.lists(st.tuples(st.integers(1, 80), st.integers(1, 80)), min_size=1, max_size=3),
    target=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    crop=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    mode=st.sampled_from([Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC]),
    before=st.sampled_from(
        [[], [v1.RandomHorizontalFlip(1)], [v1.RandomVerticalFlip(1)], [v1.Pad(1)], [v1.Grayscale(3)]]
    ),
    channels=st.sampled_from([1, 3]),
)
def test_any_resize_and_crop_equals_pillow(sizes, target, crop, mode, before, channels):
    arrays = [noise(*size, channels) for size in sizes]
    assert worst([*before, v1.Resize(target, mode), v1.CenterCrop(crop)], arrays) <= allowed(mode)


@quick
@given(
    size=st.tuples(st.integers(1, 80), st.integers(1, 80)),
    target=st.sampled_from([None, (40, 50), (70, 33)]),
    mode=st.sampled_from([Mode.NEAREST, Mode.BICUBIC]),
    after=st.lists(
        st.sampled_from(
            [v1.RandomHorizontalFlip(1), v1.RandomVerticalFlip(1), v1.CenterCrop((31, 28)), v1.CenterCrop(9)]
        ),
        max_size=5,
    ),
)
def test_flips_and_crops_after_a_resize(size, target, mode, after):
    assert worst([v1.Resize(target or size, mode), *after], [noise(*size)]) == 0


@pytest.mark.parametrize("size", [(1, 1), (10, 10_000), (10_000, 10), (1500, 2000)])
@pytest.mark.parametrize("mode", [Mode.BILINEAR, Mode.BICUBIC])
def test_extreme_shapes(size, mode):
    assert worst([v1.Resize(32, mode), v1.CenterCrop(32)], [noise(*size)]) <= 1
    assert worst([v1.Resize((24, 24), mode)], [noise(*size)]) <= 1


@pytest.mark.parametrize(("api", "head"), [SETTINGS["v1-tensor"], SETTINGS["v2-tensor"]])
def test_resize_of_bytes_is_within_a_level(api, head):
    assert worst([*head, api.Resize((20, 41))], all_sizes(noise, 3)) <= 1


def test_bicubic_on_a_tensor_resizes_across_first():
    assert worst([v2.PILToTensor(), v2.Resize((16, 16), Mode.BICUBIC)], [noise(18, 14), noise(90, 20)]) <= 1


def test_resize_of_floats_is_within_a_level():
    assert worst([v1.ToTensor(), v1.Resize((20, 41)), v1.CenterCrop(22)], all_sizes(noise, 3)) <= 1 / 255


FINISHES = {
    "ToTensor": [v1.ToTensor()],
    "normalize": [v1.ToTensor(), v1.Normalize([0.4], [0.2])],
    "twice": [
        v1.ToTensor(),
        v1.Normalize(0.4, 0.2),
        v1.RandomHorizontalFlip(1),
        v1.Normalize(torch.tensor([1.0]), [3]),
    ],
    "v2": [
        v2.ToImage(),
        v2.Pad(1),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.4], [0.2]),
        v2.ToPureTensor(),
    ],
    "unscaled": [v2.PILToTensor(), v2.ToDtype(torch.uint8, True), v2.ToDtype(torch.float32), v2.Normalize([120], [60])],
    "convert": [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32), v1.Pad(2)],
    "sequential": [v1.ToTensor(), torch.nn.Sequential(v1.CenterCrop(20), v1.Normalize([0.5], [0.5]))],
}


@channel_counts
@pytest.mark.parametrize("name", FINISHES)
def test_floats_are_equal_to_rounding(name, channels):
    assert worst(FINISHES[name], all_sizes(noise, channels)) < 1e-6


def test_each_channel_has_its_own_statistics():
    assert worst([v1.ToTensor(), v1.Normalize([0.1, 0.5, 0.9], [0.3, 0.4, 0.5])], all_sizes(noise, 3)) < 1e-6


@everywhere
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("padding", [None, 2, (1, 3), (1, 2, 3, 4)])
@pytest.mark.parametrize("size", [(9, 10), (14, 15)])
def test_random_crop(api, head, mode, padding, size, monkeypatch):
    step = api.RandomCrop(size, padding, pad_if_needed=size[0] > 11, fill=9, padding_mode=mode)
    transform, arrays = v1.Compose([*head, step]), all_sizes(noise, 3)
    results, (corners,) = fused_with_parameters(transform, arrays)
    make_params = v2.RandomCrop.make_params
    for ours, pixels, (top, left) in zip(results, arrays, corners.tolist(), strict=True):
        place = {"top": top, "left": left}
        monkeypatch.setattr(v1.RandomCrop, "get_params", staticmethod(lambda *_, at=(top, left): (*at, *size)))
        monkeypatch.setattr(v2.RandomCrop, "make_params", lambda *given, place=place: make_params(*given) | place)
        assert difference(ours, transform(pil(pixels))).max() == 0


@channel_counts
@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("mode", [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC])
def test_random_resized_crop(api, mode, channels):
    arrays = [*all_sizes(noise, channels), noise(3, 300, channels), noise(1, 1, channels)] * 5
    results, (corners, boxes) = fused_with_parameters(api.RandomResizedCrop((24, 40), interpolation=mode), arrays)
    for ours, pixels, corner, box in zip(results, arrays, corners.tolist(), boxes.tolist(), strict=True):
        assert difference(ours, F.resized_crop(pil(pixels), *corner, *box, [24, 40], mode)).max() <= allowed(mode)


COLOUR = {
    **{f"brightness {f}": lambda api, f=f: api.ColorJitter(brightness=(f, f)) for f in (0, 0.6, 1.7, 3.99, 4.5, 8e6)},
    **{f"contrast {f}": lambda api, f=f: api.ColorJitter(contrast=(f, f)) for f in (0.3, 1.8)},
    **{f"saturation {f}": lambda api, f=f: api.ColorJitter(saturation=(f, f)) for f in (0.3, 1.8)},
    **{f"hue {f}": lambda api, f=f: api.ColorJitter(hue=(f, f)) for f in (-0.5, -0.13, 0.002, 0.31)},
    "grey 1": lambda api: api.Grayscale(1),
    "grey 3": lambda api: api.Grayscale(3),
    "random grey": lambda api: api.RandomGrayscale(1),
}


@channel_counts
@everywhere
@pytest.mark.parametrize("name", COLOUR)
def test_colour(name, api, head, channels):
    if (name, api, bool(head), channels) == ("grey 3", v1, True, 1):
        pytest.skip("not fused: v1 leaves a grey tensor with one channel")
    found = errors([*head, COLOUR[name](api)], [*all_sizes(picture, channels), noise(64, 64, channels)])
    # A hue exactly on one of Pillow's 255 steps may fall to either side, and a step is 6 levels.
    assert max(error.max() for error in found) <= (6 if name.startswith("hue") and not head else 1)
    assert max(error.mean() for error in found) <= 0.2


def test_a_factor_that_overflows_in_pillow_is_fused_only_on_tensors():
    step = v2.ColorJitter(brightness=(1e9, 1e9))
    assert worst([v2.ToImage(), step], all_sizes(noise, 3)) == 0
    with pytest.raises(Unfusable, match="so large"):
        fused(step, [noise(4, 4)])


@channel_counts
@everywhere
def test_jitter_in_its_drawn_order(api, head, channels):
    arrays = all_sizes(picture, channels) * 4
    results, (orders, factors) = fused_with_parameters(v1.Compose([*head, api.ColorJitter(0.8, 0.8, 0.8, 0.2)]), arrays)
    adjust = [F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue]
    for ours, pixels, order, amounts in zip(results, arrays, orders, factors.tolist(), strict=True):
        theirs = v1.Compose(head)(pil(pixels))
        for step, amount in zip(order, amounts, strict=True):
            theirs = adjust[step](theirs, amount)
        assert difference(ours, theirs).mean() <= 0.2


@channel_counts
@everywhere
@pytest.mark.parametrize(("kernel", "sigma"), [(1, 1.0), (3, 2.0), ((5, 9), 1.3), (21, 0.1), (21, 0.7), (21, 6.0)])
def test_blur(api, head, kernel, sigma, channels):
    found = errors([*head, api.GaussianBlur(kernel, sigma)], all_sizes(noise, channels))
    assert max(error.max() for error in found) <= 1
    assert max(error.mean() for error in found) <= 0.3


@quick
@given(
    sizes=st.lists(st.tuples(st.integers(0, 70), st.integers(0, 70)), min_size=1, max_size=3),
    radii=st.tuples(st.integers(0, 15), st.integers(0, 15)),
    sigma=st.floats(0.05, 8),
    channels=st.sampled_from([1, 3]),
)
def test_any_blur_is_within_a_level(sizes, radii, sigma, channels):
    arrays = [noise(height + radii[0] + 1, width + radii[1] + 1, channels) for height, width in sizes]
    assert worst([v1.GaussianBlur((2 * radii[1] + 1, 2 * radii[0] + 1), sigma)], arrays) <= 1


WARPS = {
    "rotate": lambda api, **more: api.RandomRotation((33, 33), **more),
    "quarter": lambda api, **more: api.RandomRotation((-90, -90), center=(4, 4), **more),
    "off centre": lambda api, **more: api.RandomRotation((-170, -170), center=(3, 8), fill=200, **more),
    "affine": lambda api, **more: api.RandomAffine((12, 12), None, (0.7, 0.7), (9, 9, -5, -5), fill=90, **more),
    "shear": lambda api, **more: api.RandomAffine(0, None, (1.27, 1.27), (20, 20), center=(1, 2), **more),
}


@channel_counts
@everywhere
@pytest.mark.parametrize("mode", [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC])
@pytest.mark.parametrize("name", WARPS)
def test_warps(name, mode, api, head, channels):
    if head and mode is Mode.BICUBIC:
        pytest.skip("torchvision has no bicubic warp for tensors")
    assert worst_mean([*head, WARPS[name](api, interpolation=mode)], all_sizes(picture, channels)) <= 0.2


@everywhere
def test_affine_with_drawn_parameters(api, head):
    arrays = all_sizes(picture, 3) * 3
    step = api.RandomAffine(40, (0.2, 0.3), (0.5, 1.5), (-20, 20, -10, 10), Mode.BILINEAR, fill=(1, 100, 200))
    results, (drawn,) = fused_with_parameters(v1.Compose([*head, step]), arrays)
    for ours, pixels, (angle, x, y, scale, *shear) in zip(results, arrays, drawn.T.tolist(), strict=True):
        theirs = F.affine(v1.Compose(head)(pil(pixels)), angle, [x, y], scale, shear, Mode.BILINEAR, [1, 100, 200])
        assert difference(ours, theirs).mean() <= 0.2


@channel_counts
@everywhere
@pytest.mark.parametrize("policy", ["TrivialAugmentWide", "RandAugment", "AutoAugment"])
@pytest.mark.parametrize(("mode", "fill"), [(Mode.NEAREST, None), (Mode.BILINEAR, None), (Mode.BILINEAR, 128)])
def test_policies(policy, mode, fill, api, head, channels):
    arrays = [picture(45, 70, channels) // 2 + 30, picture(64, 64, channels)] * 60
    step = getattr(api, policy)(interpolation=mode, fill=fill)
    results, (rounds, magnitudes) = fused_with_parameters(v1.Compose([*head, step]), arrays)
    for ours, pixels, names, amounts in zip(results, arrays, rounds.T, magnitudes.T.tolist(), strict=True):
        theirs = v1.Compose(head)(pil(pixels))
        for name, amount in zip(names, amounts, strict=True):
            theirs = autoaugment._apply_op(theirs, policies.NAMES[name], amount, mode, fill and [fill] * channels)
        assert difference(ours, theirs).mean() <= 1, [policies.NAMES[name] for name in names]
    assert len(np.unique(rounds)) >= 8


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("value", [0, (0.25, 0.5, 0.75)])
@pytest.mark.parametrize("normalize_last", [False, True])
def test_erasing_fills_one_box(api, value, normalize_last):
    normalize, erase = api.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]), api.RandomErasing(1, value=value)
    arrays = [np.maximum(noise(30, 40, seed=seed), 1) for seed in range(10)]
    steps = [erase, normalize] if normalize_last else [normalize, erase]
    filled = torch.tensor(value).float().reshape(-1, 1, 1).expand(3, 1, 1)
    for ours, pixels in zip(fused(v1.Compose([v1.ToTensor(), *steps]), arrays), arrays, strict=True):
        theirs = normalize(v1.ToTensor()(pil(pixels)))
        rows, columns = (difference(ours, theirs) > 1e-5).any(0).nonzero().T
        theirs[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] = (
            normalize(filled) if normalize_last else filled
        )
        assert difference(ours, theirs).max() < 1e-6


@pytest.mark.parametrize("head", [[], [v2.ToImage()]])
def test_erasing_bytes(head):
    arrays = all_sizes(noise, 3)
    transform = v1.Compose([*head, v2.RandomErasing(1, value=[3, 4, 250])])
    results, (chosen, corners, boxes, _) = fused_with_parameters(transform, arrays)
    assert chosen.all()
    for ours, pixels, corner, box in zip(results, arrays, corners.tolist(), boxes.tolist(), strict=True):
        theirs = F.erase(v1.Compose(head)(pil(pixels)), *corner, *box, torch.tensor([3, 4, 250.0])[:, None, None])
        assert difference(ours, theirs).max() == 0


def test_sources_are_never_written_to():
    arrays = all_sizes(noise, 1)
    fused(v2.Compose([v2.ColorJitter(0.5, 0.5), v2.RandomErasing(1), v2.RandAugment(4)]), arrays)
    assert all(np.array_equal(now, before) for now, before in zip(arrays, all_sizes(noise, 1), strict=True))


def test_real_photos(real_data):
    paths = sorted((real_data / "imagenet").iterdir())[::12]
    arrays = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    assert worst([v1.Resize(256, Mode.BICUBIC), v1.CenterCrop(224)], arrays) == 0
    assert worst([v1.Resize(256), v1.CenterCrop(224)], arrays) <= 1
    steps = [
        v1.Resize(128),
        v1.ColorJitter(hue=(0.1, 0.1)),
        v1.ColorJitter(contrast=(1.3, 1.3)),
        v1.GaussianBlur(23, 1.5),
    ]
    assert worst_mean(steps, arrays) <= 0.3
