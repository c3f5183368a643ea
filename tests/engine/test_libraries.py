"""timm's and lightly's steps and torchvision's presets, each against its own library: pixels, draws and evaluation."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from lightly import transforms as lightly
from lightly.transforms.rotation import RandomRotate
from matplotlib import pyplot
from PIL import ImageFilter
from timm.data import auto_augment, create_transform, random_erasing
from timm.data import transforms as timm
from torchvision import models
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.pipeline.deferred_normalisation import for_preprocessor, normalizes
from feedhorn.engine.pipeline.evaluation_recipe import UnknownRecipe, without_augmentation
from feedhorn.engine.pipeline.flattening import flatten, library_of, views_of
from feedhorn.engine.pipeline.ops.timm_policies import Effect
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.stored_recipe import from_plain, to_plain
from feedhorn.transforms import DataPreprocessor, imagenet_normalization
from tests.datamodules.conftest import own_folder_and_seed  # noqa: F401
from tests.datamodules.helpers import run
from tests.engine.helpers import SIZES, compile_steps, difference, fused, fused_with_parameters, noise, picture, pil
from tests.engine.random_steps.timm_steps import mixed, replayed
from tests.engine.test_distributions import COUNT, assert_alike, assert_same_frequencies, theirs

NORMALIZE = imagenet_normalization()
BILINEAR, BICUBIC = T.InterpolationMode.BILINEAR, T.InterpolationMode.BICUBIC
# One grey level, after ImageNet's normalisation.
LEVEL = 1.001 / 255 / min(NORMALIZE.std)
channel_counts = pytest.mark.parametrize("channels", [1, 3])


def pictures(channels=3, repeats=1):
    return [picture(*size, channels, seed) for seed in range(repeats) for size in SIZES]


def drawn(step, size=(40, 60)):
    return compile_steps(step).ops[-1].draw(Draws(np.arange(COUNT), seed=1), np.tile(size, (COUNT, 1)))


def assert_fixed_steps_agree(transform, arrays, bound):
    for ours, pixels in zip(fused(transform, arrays), arrays, strict=True):
        assert difference(ours, transform(pil(pixels))).max() <= bound


@channel_counts
@pytest.mark.parametrize("sigmas", [(0, 0), (0.1, 2), (2, 32)])
def test_pillows_blur_is_exact(sigmas, channels):
    arrays = [noise(*size, channels, seed) for seed in range(6) for size in [*SIZES, (1, 1), (2, 40), (33, 1)]]
    results, (radii,) = fused_with_parameters(lightly.GaussianBlur(prob=1, sigmas=sigmas), arrays)
    for ours, pixels, radius in zip(results, arrays, radii.tolist(), strict=True):
        assert difference(ours, pil(pixels).filter(ImageFilter.GaussianBlur(radius))).max() == 0


@channel_counts
@pytest.mark.parametrize(
    ("step", "bound"),
    [
        (lightly.RandomSolarization(1, 100), 0),
        (RandomRotate(1), 0),
        (timm.TrimBorder(3), 0),
        (timm.CenterCropOrPad((40, 35), fill=[77]), 0),
        (timm.CenterCropOrPad(41, padding_mode="reflect"), 0),
        (timm.ResizeKeepRatio((20, 30), interpolation="bicubic"), 0),
        (timm.ResizeKeepRatio(50, longest=1), 1),
        (timm.ResizeKeepRatio(25, longest=0.3, interpolation="nearest"), 0),
        (timm.ToTensor(), 0),
        (timm.MaybePILToTensor(), 0),
        (timm.MaybeToTensor(), 1e-6),
    ],
    ids=lambda value: type(value).__name__,
)
def test_steps_that_draw_nothing(step, bound, channels):
    if isinstance(getattr(step, "fill", 0), list):
        step.fill = [77, 3, 250][:channels]
    assert_fixed_steps_agree(step, pictures(channels), bound)


@pytest.mark.parametrize(
    "transform",
    [
        create_transform(24, interpolation="bicubic", crop_pct=0.95),
        create_transform((3, 24, 40)),
        create_transform(24, crop_mode="squash", crop_border_pixels=2),
        create_transform(24, crop_mode="border", interpolation="bicubic"),
        create_transform(24, True, no_aug=True),
        models.ResNet50_Weights.IMAGENET1K_V2.transforms(crop_size=24, resize_size=27),
        models.Swin_T_Weights.IMAGENET1K_V1.transforms(crop_size=24, resize_size=20),
        models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms(resize_size=20),
        models.detection.SSD300_VGG16_Weights.DEFAULT.transforms(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_evaluation_pipelines_are_fused_and_are_their_own_evaluation_recipe(transform):
    assert_fixed_steps_agree(transform, pictures(), LEVEL)
    image, recipe = pil(picture(45, 70)), without_augmentation(transform)
    for each in (recipe, from_plain(to_plain(recipe)), from_plain(to_plain(transform))):
        assert difference(each(image), transform(image)).max() == 0


@channel_counts
@pytest.mark.parametrize("name", auto_augment.NAME_TO_OP)
def test_each_operation_of_timms_policies(name, channels):
    fill, methods = (124, 116, 104)[:channels], (2, 3, 0)
    settings = {"img_mean": fill, "translate_const": 20, "magnitude_std": np.inf, "magnitude_max": 14}
    step = auto_augment.AugmentOp(name, 1, 14, {**settings, "interpolation": methods})
    arrays = pictures(channels, 3)
    results, parameters = fused_with_parameters(step, arrays)
    for ours, pixels, effect, amount, warp in zip(
        results, arrays, *(row[0].tolist() for row in parameters), strict=True
    ):
        found = difference(ours, replayed(pil(pixels), [effect], amount, methods[warp], fill))
        assert found.max() <= (effect <= Effect.ROTATE and methods[warp] > 0)


def recorded(step, parts):
    """For each call of `step`, the effect and the amount of each operation, in the form that `draw` gives."""
    calls = []

    def record(name, image, *arguments, **options):
        amount = arguments[0] if arguments else 0
        if name == "gaussian_blur_rand":
            return original(Filtered(), amount)
        applied = {"invert": ("solarize", 0), "desaturate": ("color", 1 - amount)}.get(name, (name, amount))
        calls[-1].append((Effect[applied[0].upper()], applied[1]))

    class Filtered:
        def filter(self, blur):
            calls[-1].append((Effect.GAUSSIAN_BLUR, blur.radius))

    original = auto_augment.gaussian_blur_rand
    for part in parts:
        part.aug_fn = partial(record, part.aug_fn.__name__)
    theirs(lambda: (calls.append([]), step(None)))
    return calls


@pytest.mark.parametrize("name", auto_augment.NAME_TO_OP)
def test_each_operations_amounts(name):
    settings = {"translate_const": 20, "translate_pct": 0.3, "magnitude_std": 5, "magnitude_max": 12}
    step = auto_augment.AugmentOp(name, 1, 7, settings)
    (effects,), (amounts,), _ = drawn(step)
    other_effects, other_amounts = zip(*(call for (call,) in recorded(step, [step])), strict=True)
    assert set(effects) == set(other_effects)
    assert (amounts.min(), amounts.max()) == pytest.approx((min(other_amounts), max(other_amounts)), abs=0.1)
    if amounts.any():
        assert_alike(amounts.round(9)[:, None], np.round(other_amounts, 9)[:, None])


@pytest.mark.parametrize(
    "config",
    ["rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101-p0.8", "rand-tweights", "rand-t3aw-p1", "original", "v0r", "3a"],
)
def test_which_operations_a_policy_takes(config):
    is_rand = config.startswith("rand")
    step = (auto_augment.rand_augment_transform if is_rand else auto_augment.auto_augment_transform)(config)
    effects, amounts, warps = drawn(step)
    calls = recorded(step, step.ops if is_rand else [part for sequence in step.policy for part in sequence])
    assert_same_frequencies(
        [tuple(column[column != Effect.NOTHING]) for column in effects.T],
        [tuple(effect for effect, _ in call) for call in calls],
    )
    taken = [[amount] for call in calls for _, amount in call]
    assert_alike(amounts[effects != Effect.NOTHING].round(9)[:, None], np.round(taken, 9))
    assert config == "3a" or 0.47 < warps.mean() < 0.53


def test_the_rounds_of_a_policy_run_in_order():
    step, arrays = auto_augment.rand_augment_transform("rand-n4-p1", {"interpolation": 0}), pictures(3, 8)
    results, (effects, amounts, _) = fused_with_parameters(step, arrays)
    for ours, image, names, values in zip(results, map(pil, arrays), effects.T, amounts.T.tolist(), strict=True):
        assert difference(ours, replayed(image, names, values, 0, (128,) * 3)).max() == 0


@pytest.mark.parametrize("config", ["augmix-m9", "augmix-m9-w2-d2-b1"])
def test_timms_augmix_mixes_as_timm_does(config):
    step, arrays = auto_augment.augment_and_mix_transform(config, {"interpolation": 0}), pictures(3, 2)
    results, (weights, shares, chains) = fused_with_parameters(step, arrays)
    depths = np.concatenate([(effects != Effect.NOTHING).sum(axis=0) for effects, _, _ in drawn(step)[2]])
    assert np.bincount(depths)[1:] / len(depths) == pytest.approx([0, 1] if step.blended else [1 / 3] * 3, abs=0.02)
    for number, (ours, pixels) in enumerate(zip(results, arrays, strict=True)):
        image = pil(pixels)
        copies = [
            replayed(image, effects[:, number], amounts[:, number], 0, (128,) * 3) for effects, amounts, _ in chains
        ]
        assert difference(ours, mixed(image, weights[:, number], shares[number], copies, step.blended)).max() <= 1


def test_timms_random_resized_crop():
    step = timm.RandomResizedCropAndInterpolation((12, 20), (0.1, 0.9), (0.5, 1.5), "bicubic")
    assert_alike(np.hstack(drawn(step)), theirs(lambda: step.get_params(pil(picture(40, 60)), step.scale, step.ratio)))
    results, parameters = fused_with_parameters(step, arrays := pictures())
    for ours, pixels, box in zip(results, arrays, np.hstack(parameters).tolist(), strict=True):
        assert difference(ours, T.functional.resized_crop(pil(pixels), *box, (12, 20), BICUBIC)).max() == 0


def test_a_random_interpolation_is_chosen_for_each_image():
    pixels = noise(40, 40)
    step = timm.RandomResizedCropAndInterpolation(25, (1, 1), (1, 1), "random")
    both = [T.Resize(25, method)(pil(pixels)) for method in (BILINEAR, BICUBIC)]
    matches = np.array([[difference(ours, one).max() <= 1 for one in both] for ours in fused(step, [pixels] * 300)])
    assert (matches.sum(axis=1) == 1).all() and 0.4 < matches[:, 0].mean() < 0.6


@pytest.mark.parametrize("of_area", [False, True])
def test_the_sizes_of_a_jittered_resize(of_area):
    step = timm.ResizeKeepRatio(100, 0.2, "bilinear", 0.6, (0.5, 1), of_area, 0.4, (0.7, 1.2))
    image = torch.zeros(1, 40, 60)
    assert_alike(
        *drawn(step), theirs(lambda: step.get_params(image, step.size, 0.2, 0.6, (0.5, 1), of_area, 0.4, (0.7, 1.2)))
    )


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_timms_random_crop_or_pad(mode):
    step = timm.RandomCropOrPad((50, 40), 9, mode)
    assert_alike(*drawn(step), theirs(lambda: step.get_params(torch.zeros(1, 40, 60), step.size)))
    results, (corners,) = fused_with_parameters(step, arrays := pictures(3, 3))
    for ours, pixels, corner in zip(results, arrays, corners.tolist(), strict=True):
        assert difference(ours, timm.crop_or_pad(pil(pixels), *corner, 50, 40, 9, mode)).max() == 0


@pytest.mark.parametrize(("mode", "count"), [("const", 1), ("const", 3), ("rand", 2), ("pixel", 2)])
def test_timms_erasing(mode, count):
    erasing = random_erasing.RandomErasing(0.7, min_aspect=0.2, max_aspect=1.5, mode=mode, max_count=count)
    transform = T.Compose([T.ToTensor(), NORMALIZE, erasing, T.Normalize([1, 2, 3], [2, 3, 4])])
    white = np.full((12, 20, 3), 255, np.uint8)
    untouched = T.Compose(transform.transforms[:2] + transform.transforms[3:])(pil(white))

    def facts(images):
        images = torch.stack(images)
        erased = ((images - untouched).abs() > 1e-5).any(1)
        rows, columns = erased.any(2), erased.any(1)
        values = (images * erased[:, None]).flatten(2)
        extremes = [*values.amax(2).T, *values.amin(2).T]
        shapes = [erased.sum((1, 2)), rows.sum(1), columns.sum(1), rows.byte().argmax(1), columns.byte().argmax(1)]
        return torch.stack([*shapes, *extremes], 1).numpy().round(4)

    assert_alike(facts(fused(transform, [white] * COUNT)), facts(theirs(lambda: transform(pil(white)))))


@pytest.mark.parametrize(
    "step", [lightly.GaussianBlur(prob=0.3, sigmas=(1, 2)), lightly.RandomSolarization(0.3), RandomRotate(0.3)]
)
def test_lightlys_probabilities(step):
    pixels = noise(8, 8)
    changed = [not np.array_equal(image, pixels) for image in fused(step, [pixels] * COUNT)]
    assert_same_frequencies(changed, theirs(lambda: not np.array_equal(step(pil(pixels)), pixels)))


def test_the_deviations_of_lightlys_blur():
    class Filtered:
        def filter(self, blur):
            return [blur.radius]

    step = lightly.GaussianBlur(prob=1, sigmas=(0.1, 2))
    assert_alike(drawn(step)[0][:, None], theirs(lambda: step(Filtered())))


def train(**options):
    return create_transform(24, True, **options)


TRAINING = {
    "timm": (train(color_jitter_prob=0.5, grayscale_prob=0.1, vflip=0.5), BILINEAR),
    "timm RandAugment": (
        train(auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic", re_prob=0.25, re_mode="pixel"),
        BICUBIC,
    ),
    "timm 3-Augment": (train(auto_augment="3a", interpolation="random"), BILINEAR),
    "timm AutoAugment": (train(auto_augment="original-mstd0.5", gaussian_blur_prob=0.2), BILINEAR),
    "timm AugMix": (train(auto_augment="augmix-m5-w4-a0.5"), BILINEAR),
    "timm rkrr": (train(train_crop_mode="rkrr", interpolation="bicubic"), BICUBIC),
    "SimCLR": (lightly.SimCLRTransform(24, rr_prob=0.5, rr_degrees=20), BILINEAR),
    "MoCo": (lightly.MoCoV2Transform(24), BILINEAR),
    "BYOL": (lightly.BYOLTransform(lightly.BYOLView1Transform(24), lightly.BYOLView2Transform(24)), BILINEAR),
    "DINO": (lightly.DINOTransform(24, local_crop_size=12, n_local_views=1), BICUBIC),
    "MAE": (lightly.MAETransform(24), BICUBIC),
    "SwaV": (lightly.SwaVTransform((24, 12), (1, 1)), BILINEAR),
}


@pytest.mark.parametrize("name", TRAINING)
def test_a_whole_recipe_is_fused_and_has_the_right_evaluation_recipe(name):
    transform, interpolation = TRAINING[name]
    pixels, views = picture(48, 72), views_of(transform)
    for pipeline in dict.fromkeys(views.pipelines if views else [transform]):
        ours, other = (
            torch.stack(fused(pipeline, [pixels] * 250)),
            torch.stack(theirs(partial(pipeline, pil(pixels)), 250)),
        )
        assert (ours.shape, ours.dtype) == (other.shape, other.dtype)
        for measure in (
            lambda x: x.mean((1, 2, 3)),
            lambda x: x.std((1, 2, 3)),
            lambda x: x.diff().abs().mean((1, 2, 3)),
        ):
            assert_alike(measure(ours).numpy()[:, None], measure(other).numpy()[:, None])

    expected = T.Compose([T.Resize(24, interpolation), T.CenterCrop(24), T.ToTensor(), NORMALIZE])(pil(pixels))
    recipe, preprocessor = without_augmentation(transform), DataPreprocessor(NORMALIZE.mean, NORMALIZE.std)
    shipped = for_preprocessor(recipe, preprocessor, True)(pil(pixels))
    assert shipped.dtype == torch.uint8 and normalizes(transform)
    for found in (
        recipe(pil(pixels)),
        from_plain(to_plain(recipe))(pil(pixels)),
        preprocessor.normalize(shipped[None])[0],
    ):
        torch.testing.assert_close(found, expected)


def test_an_operation_of_the_users_own_is_neither_fused_nor_understood():
    step = auto_augment.rand_augment_transform("rand-m9")
    step.ops[0].aug_fn = lambda image, **_: image
    with pytest.raises(Unfusable, match="not timm's own"):
        compile_steps(step)
    step.ops[0] = random.choice
    with pytest.raises(UnknownRecipe, match="choice"):
        without_augmentation(step)


@pytest.mark.parametrize(
    "make",
    [lightly.MAETransform, lightly.SimCLRViewTransform, models.ResNet18_Weights.DEFAULT.transforms, timm.MaybeToTensor],
)
def test_an_attribute_from_a_later_release_leaves_a_step_as_it_is(make):
    step = make()
    step.gamma = 2
    assert flatten(step) == [step] and views_of(step) is None
    assert library_of(step) == type(step).__module__.partition(".")[0]
    with pytest.raises(Unfusable):
        compile_steps(step)


@pytest.mark.parametrize(
    "transform",
    [
        create_transform(
            24, True, mean=(0.5, 0.4, 0.3), std=(0.1, 0.2, 0.3), color_jitter=None, interpolation="random"
        ),
        models.ResNet18_Weights.DEFAULT.transforms(
            crop_size=24, resize_size=27, mean=(0.5, 0.4, 0.3), std=(0.1, 0.2, 0.3)
        ),
        lightly.DINOTransform(
            24,
            local_crop_size=12,
            cj_prob=0,
            random_gray_scale=0,
            solarization_prob=0,
            normalize={"mean": (0.5, 0.4, 0.3), "std": (0.1, 0.2, 0.3)},
        ),
    ],
    ids=["timm", "weights", "lightly"],
)
def test_a_trainer_the_pictures_and_the_statistics_agree_on_the_scale(transform, tmp_path):
    colour = np.array([200, 100, 30], np.uint8)
    for number in range(10):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        pil(np.tile(colour, (30 + number, 40, 1))).save(tmp_path / "ab"[number % 2] / f"{number}.png")
    expected = torch.tensor((colour / 255 - (0.5, 0.4, 0.3)) / (0.1, 0.2, 0.3)).float().view(3, 1, 1)
    for preprocessor in (None, DataPreprocessor((0.5, 0.4, 0.3), (0.1, 0.2, 0.3))):
        module = ImageFolderDataModule(tmp_path, train_transforms=transform, preprocessor=preprocessor)
        assert "per sample" not in module.explain()
        seen = run(module, ["fit"]).seen
        views = seen["train"][0][0] if views_of(transform) else [seen["train"][0][0]]
        assert len(views) == (8 if views_of(transform) else 1)
        for images in views:
            torch.testing.assert_close(images, expected.expand_as(images), check_stride=False)
        torch.testing.assert_close(seen["val"][0][0], expected.expand(2, 3, 24, 24))
        assert module.statistics().mean == pytest.approx(colour / 255)
        figure = module.show_batch(count=1)
        assert all((axes.images[0].get_array() == colour).all() for axes in figure.axes) and figure.axes
        pyplot.close(figure)
