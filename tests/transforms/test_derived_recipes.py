"""What is derived from a training pipeline: the evaluation recipe, its stored form, and the preprocessor's share."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn.engine.pipeline.deferred_normalisation import for_preprocessor, normalizes
from feedhorn.engine.pipeline.evaluation_recipe import (
    UnknownRecipe,
    augmented,
    evaluation_recipe,
    shaping,
    without_augmentation,
)
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.readers.registry import fuse
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.recipe_text import recipe_text
from feedhorn.engine.pipeline.stored_recipe import from_plain, to_plain
from feedhorn.engine.pipeline.understanding import apparent_levels, moves_pixels, takes_whole_sample
from feedhorn.transforms import (
    DataPreprocessor,
    MultiView,
    ResizeToCover,
    SimCLREvalDataTransform,
    imagenet_normalization,
)

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8))
NORMALIZE = imagenet_normalization()
FINISH = [T.ToTensor(), NORMALIZE]
V2_FINISH = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(NORMALIZE.mean, NORMALIZE.std)]
PREPROCESSOR = DataPreprocessor(NORMALIZE.mean, NORMALIZE.std)
BICUBIC, LANCZOS = T.InterpolationMode.BICUBIC, T.InterpolationMode.LANCZOS
DEFAULT = T.Compose([T.Resize(9), T.ToTensor()])


def to_bgr(tensor):
    return tensor.flip(0)


def invert(image):
    return ImageOps.invert(image)


def stored(recipe):
    file = io.BytesIO()
    torch.save(to_plain(recipe), file)
    return from_plain(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


def assert_same(found, expected):
    torch.testing.assert_close(found(PHOTO), expected(PHOTO), rtol=0, atol=0)


SAME = object()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (T.RandomResizedCrop(16, interpolation=BICUBIC), [T.Resize(16, BICUBIC), T.CenterCrop(16)]),
        (v2.RandomResizedCrop((12, 20)), [T.Resize((15, 20)), T.CenterCrop((12, 20))]),
        (T.RandomCrop(20, padding=4, padding_mode="reflect"), [T.CenterCrop(20)]),
        (T.RandomCrop(41, pad_if_needed=True, fill=200), [T.Pad((0, 2), 200), T.CenterCrop(41)]),
        (T.Resize(16, LANCZOS), SAME),
        (T.RandomHorizontalFlip(1), SAME),
        (v2.RandomVerticalFlip(1), SAME),
        (T.RandomGrayscale(1), SAME),
        (T.RandomSolarize(100, 1), SAME),
        (T.RandomRotation((90, 90)), SAME),
        (T.RandomAffine(0, scale=(0.5, 0.5)), SAME),
        (T.GaussianBlur(5, 1.5), SAME),
        (T.ColorJitter((0.5, 0.5)), SAME),
        (T.RandomApply([T.Grayscale(3), T.Pad(2)], 1), SAME),
        (T.RandomChoice([T.Pad(1), T.Pad(2)], [0, 1]), SAME),
        (T.ColorJitter((0.5, 0.5), 0.4), [T.ColorJitter((0.5, 0.5))]),
        (T.RandomOrder([T.RandomCrop(9), T.RandomHorizontalFlip()]), [T.CenterCrop(9)]),
        (T.RandomChoice([T.RandomCrop(9), T.CenterCrop(9)]), [T.CenterCrop(9)]),
        (T.RandomHorizontalFlip(0), []),
        (T.RandomApply([invert], 0), []),
        (T.RandomApply([T.Grayscale(3)], 0.9), []),
        (T.RandomChoice([T.Grayscale(3), T.RandomSolarize(9, 1)]), []),
        (T.RandomAffine(0, translate=(0.2, 0.2), scale=(0.5, 0.5)), []),
        (T.GaussianBlur(5), []),
        (T.ElasticTransform(), []),
        (T.RandAugment(), []),
    ],
    ids=lambda value: type(value).__name__,
)
def test_evaluation_keeps_what_is_certain_and_drops_what_is_not(step, expected):
    recipe = evaluation_recipe(DEFAULT, T.Compose([step, *FINISH, T.RandomErasing(1)]))
    expected = T.Compose([*([step] if expected is SAME else expected), *FINISH])
    assert_same(recipe, expected)
    assert_same(stored(recipe), expected)
    names = {
        **vars(T),
        "ResizeToCover": ResizeToCover,
        "CenterCropOrPad": lambda *_, **__: T.Compose(expected.transforms[:-2]),
    }
    torch.testing.assert_close(eval(recipe_text(recipe), names)(PHOTO), expected(PHOTO))


def patched():
    step = T.Pad(1)
    step.forward = invert
    return step


def hooked():
    step = T.Resize(8)
    step.register_forward_hook(lambda *_: PHOTO)
    return step


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([invert, *FINISH], "invert"),
        ([*FINISH, to_bgr], "to_bgr"),
        ([T.Lambda(invert), *FINISH], "Lambda"),
        ([T.RandomApply([invert]), *FINISH], "invert"),
        ([type("Square", (T.Resize,), {})(8), *FINISH], "Square"),
        ([hooked(), *FINISH], "Resize"),
        ([patched(), *FINISH], "Pad"),
        ([T.RandomChoice([T.Resize(8), T.CenterCrop(8)]), *FINISH], "RandomChoice"),
        ([T.ToTensor(), T.RandomApply([NORMALIZE])], "RandomApply"),
    ],
)
def test_a_step_that_is_not_understood_is_named(steps, name):
    train = T.Compose([T.RandomCrop(20), T.RandomHorizontalFlip(), *steps])
    with pytest.raises(UnknownRecipe, match=rf"(?s)the step {name}:.*val_transforms=Compose\(\[CenterCrop\(\(20, 20"):
        evaluation_recipe(DEFAULT, train)


@pytest.mark.parametrize("step", [invert, T.Grayscale(3)])
def test_a_step_of_the_default_transforms_is_neither_lost_nor_added(step):
    default = T.Compose([step, T.ToTensor()])
    with pytest.raises(UnknownRecipe, match=r"default_transforms\(\) has the step (invert|Grayscale)"):
        evaluation_recipe(default, T.Compose(FINISH))


def test_default_transforms_inside_the_training_pipeline_run_once():
    default = T.Compose([T.RandomHorizontalFlip(1), *FINISH])
    assert_same(evaluation_recipe(default, T.Compose([T.RandomVerticalFlip(), default])), default)


def test_augmentations_replace_the_default_size_only_if_they_resize():
    assert augmented(DEFAULT, [T.RandomResizedCrop(20)])(PHOTO).shape == (3, 20, 20)
    assert augmented(DEFAULT, [T.RandomCrop(20)])(PHOTO).shape == (3, 9, 9)


def test_a_v2_recipe_still_takes_masks_and_pads_them_as_training_does():
    crop = v2.RandomCrop(41, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
    to_dtype = v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True)
    recipe = without_augmentation(v2.Compose([v2.ToImage(), crop, to_dtype, V2_FINISH[-1]]))
    sample = PHOTO, tv_tensors.Mask(torch.ones(37, 50, dtype=torch.uint8))
    for each in (recipe, stored(recipe), *(for_preprocessor(recipe, PREPROCESSOR, flag) for flag in (True, False))):
        mask = each(*sample)[1]
        assert takes_whole_sample(each) and mask.dtype == torch.int64
        assert mask[:, 0].tolist() == [255] * 2 + [1] * 37 + [255] * 2


def test_what_masks_would_have_to_follow():
    assert moves_pixels(T.Compose([invert, T.RandomApply([T.RandomRotation(5)])])) is True
    assert moves_pixels(T.Compose([T.ColorJitter(0.1), *FINISH])) is False
    assert moves_pixels(T.Compose([invert, *FINISH])) is None
    assert not takes_whole_sample(T.Compose([v2.Resize(8), T.ToTensor()]))


def test_the_scale_of_the_values():
    levels = apparent_levels([v2.RandomResizedCrop(8), *V2_FINISH])
    torch.testing.assert_close(
        torch.tensor(np.asarray(PHOTO) * levels.scale + levels.offset).float().permute(2, 0, 1),
        T.Compose(FINISH)(PHOTO),
    )


def test_only_known_steps_are_stored_and_built():
    assert to_plain(T.Compose([invert, *FINISH])) is None
    extended = T.Resize(8)
    extended.sharpen = True
    assert to_plain(extended) is None
    for name in ("os.system", "torchvision.transforms.Lambda", "torch.nn.Linear"):
        with pytest.raises(ValueError, match="no step that feedhorn knows"):
            from_plain({"step": name, "arguments": {}})
    views = SimCLREvalDataTransform(16)
    assert_same(lambda image: stored(views)(image)[2], views.online_transform)
    sequential = torch.nn.Sequential(v2.ToImage(), T.CenterCrop(5))
    assert_same(stored(sequential), sequential)


ON_255 = T.Normalize(*(255 * np.array(values) for values in (NORMALIZE.mean, NORMALIZE.std)))


@pytest.mark.parametrize("as_bytes", [True, False])
@pytest.mark.parametrize(
    ("steps", "can_ship_bytes"),
    [
        (FINISH, True),
        ([*V2_FINISH, v2.ToPureTensor()], True),
        ([invert, *FINISH], True),
        ([MultiView([FINISH, V2_FINISH])], True),
        ([*FINISH, MultiView([T.CenterCrop(4), T.Pad(1)])], False),
        ([*FINISH, to_bgr], False),
        ([T.ToTensor(), to_bgr, NORMALIZE], False),
        ([T.functional.to_tensor, NORMALIZE], False),
        ([v2.ToImage(), v2.ToDtype(torch.float32), ON_255], False),
    ],
)
def test_the_preprocessor_normalises_exactly_once(steps, can_ship_bytes, as_bytes):
    transform = T.Compose(steps)
    deferred = for_preprocessor(transform, PREPROCESSOR, as_bytes)
    assert normalizes(transform) and not normalizes(deferred)
    assert for_preprocessor(deferred, PREPROCESSOR, as_bytes) is deferred
    found, expected = (views if isinstance(views, list) else [views] for views in (deferred(PHOTO), transform(PHOTO)))
    assert {view.dtype for view in found} == {torch.uint8 if as_bytes and can_ship_bytes else torch.float32}
    torch.testing.assert_close([PREPROCESSOR.normalize(view[None])[0] for view in found], expected)


def test_the_users_own_normalisation_never_passes_for_none():
    with pytest.raises(ValueError, match="must be clear"):
        normalizes(T.Compose([T.ToTensor(), to_bgr]))
    with pytest.raises(ValueError, match="no step that converts"):
        for_preprocessor(T.RandomHorizontalFlip(), PREPROCESSOR, True)
    hidden = T.Compose([lambda image: (np.asarray(image, np.float32) - 128) / 60, T.ToTensor()])
    with pytest.raises(ValueError, match="Take the normalising out"):
        for_preprocessor(hidden, PREPROCESSOR, True)(PHOTO)
    assert_same(
        for_preprocessor(T.Compose([invert, T.ToTensor()]), PREPROCESSOR, True), T.Compose([invert, T.PILToTensor()])
    )


@pytest.mark.parametrize(
    ("step", "private"),
    [
        (v2.Pad(1), "_fill"),
        (v2.RandomResizedCrop(8), "_log_ratio"),
        (v2.AutoAugment(), "_policies"),
        (T.Resize(8), "_forward_hooks"),
    ],
)
def test_a_renamed_private_attribute_only_stops_the_fusing(step, private):
    fuse(step, Program(3))
    vars(step)[private + "_renamed"] = vars(step).pop(private)
    with pytest.raises(Unfusable):
        fuse(step, Program(3))


def test_v2_steps_are_fused_with_the_fill_that_they_use():
    step = v2.Pad(1, fill=7)
    step.fill = 200
    assert fuse(step, Program(3)).ops[0].fill == (7,) == (np.asarray(step(PHOTO))[0, 0, 0],)


class Twice:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return self.transform(image), self.transform(image)


def to_rgb(image):
    return image.convert("RGB")


def to_grey(image):
    return image.convert("L")


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("convert", [[to_rgb], [T.Lambda(to_rgb)], [to_grey, to_rgb]])
def test_wrappers_and_conversions_of_mode_are_seen_through(convert, mode):
    image, train = PHOTO.convert(mode), Twice(T.Compose([T.RandomCrop(9), *convert, *FINISH]))
    expected, recipe = T.Compose([T.CenterCrop(9), *convert, *FINISH])(image), evaluation_recipe(DEFAULT, train)
    assert torch.equal(recipe(image), expected) and torch.equal(stored(recipe)(image), expected)
    assert normalizes(train) and moves_pixels(train)
    views = for_preprocessor(Twice(recipe), PREPROCESSOR, True)(image)
    assert type(views) is tuple and views[1].dtype == torch.uint8
    torch.testing.assert_close(PREPROCESSOR.normalize(torch.stack(views)), torch.stack([expected] * 2))


def test_a_pipeline_that_is_all_the_users_own_gets_the_usual_line():
    with pytest.raises(UnknownRecipe, match=r"val_transforms=Compose\(\[Resize\(size\), CenterCrop"):
        without_augmentation(lambda image: T.ToTensor()(image) - 1)


def test_statistics_are_taken_of_what_the_normalisation_receives():
    steps = [T.RandomCrop(9), T.RandomHorizontalFlip(), T.ToTensor(), T.RandomInvert(1), NORMALIZE, T.RandomInvert(1)]
    expected = T.Compose([T.CenterCrop(9), T.ToTensor(), T.RandomInvert(1)])
    torch.testing.assert_close(T.Compose([*shaping(steps), T.ToTensor()])(PHOTO), expected(PHOTO))
