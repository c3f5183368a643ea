"""What is fused, what runs as written, and what stands for each step in evaluation."""

import albumentations as A
import numpy as np
import pytest
import torch
from torchvision import transforms as T

from feedhorn.datasets.albumentations_calls import call_transform
from feedhorn.engine.cpu.image_table import GeometryError
from feedhorn.engine.pipeline.evaluation_recipe import UnknownRecipe, without_augmentation
from feedhorn.engine.pipeline.flattening import flatten
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.stored_recipe import from_plain, to_plain
from feedhorn.engine.pipeline.understanding import apparent_levels, seen_through
from tests.albumentations_steps.oracle import errors, quietly, ssr
from tests.engine.helpers import compile_steps, fused, picture, pil

IMAGE = picture(45, 70)


def with_attribute(step, **attributes):
    vars(step).update(attributes)
    return step


class Darker(A.HorizontalFlip):
    def apply(self, img, **params):
        return img // 2


class Remembers(A.NoOp):
    def __call__(self, **data):
        return data | {"seen": True}


@pytest.mark.parametrize(
    "step",
    [
        with_attribute(A.HorizontalFlip(), always_apply=True),
        with_attribute(A.Resize(8, 8), antialias=True),
        with_attribute(A.Compose([A.HorizontalFlip()]), telemetry=True),
        with_attribute(A.OneOf([A.HorizontalFlip()]), weights=[1]),
        with_attribute(A.HorizontalFlip(), apply=lambda image, **_: image),
        Darker(),
        A.ReplayCompose([A.HorizontalFlip()]),
        A.ReplayCompose([A.HorizontalFlip()])[0],
        A.Resize(8, 8, interpolation=4),
        A.Affine(fit_output=True),
        A.Rotate(crop_border=True),
        A.PadIfNeeded(99, 99, border_mode=3),
        A.Pad(2, fill=300),
        A.CoarseDropout(fill="random"),
        A.GaussianBlur((3, 7), 0),
        A.ElasticTransform(approximate=True),
        A.Normalize(normalization="image"),
        A.Normalize(p=0.5),
        A.Compose([A.Normalize()], p=0.5),
        A.Compose([A.Normalize(), A.RandomBrightnessContrast()]),
        A.Compose([A.Normalize(), A.Pad(2)]),
        A.Compose([A.Normalize(), A.CoarseDropout(), A.HorizontalFlip()]),
        A.OneOf([A.Blur(), A.CLAHE()]),
        T.Compose([A.HorizontalFlip(), T.CenterCrop(8)]),
        T.Compose([T.ToTensor(), A.HorizontalFlip()]),
    ],
    ids=lambda step: type(step).__name__,
)
def test_what_no_kernel_matches_is_not_fused(step):
    with pytest.raises(Unfusable):
        compile_steps(step)


@pytest.mark.parametrize("steps", [[], [Remembers(), A.NoOp()], [A.ToTensorV2(), A.NoOp(p=1)]])
def test_a_pipeline_stays_whole_where_its_steps_alone_would_do_something_else(steps):
    pipeline = A.Compose(steps)
    assert flatten(pipeline) == [pipeline]


def test_another_release_runs_as_written(monkeypatch):
    monkeypatch.setattr(A, "__version__", "2.0.9")
    with pytest.raises(Unfusable, match=r"only Albumentations 2\.0\.8"):
        compile_steps(A.Compose([A.HorizontalFlip()]))


@pytest.mark.parametrize(
    "step",
    [A.CenterCrop(46, 8), A.RandomCrop(8, 71), A.Crop(0, 40, 8, 46), A.CoarseDropout((1, 1), (46, 50), (1, 2), p=1)],
)
def test_an_image_that_is_too_small_is_an_error_as_in_the_library(step):
    with pytest.raises(Exception, match=r"exceeds|must be|low >= high|[Cc]rop"):
        step(image=IMAGE)
    with pytest.raises(GeometryError, match="the image is 45 by 70"):
        fused(step, [IMAGE])


def test_torchvision_may_come_before_and_convert_after():
    steps = [T.CenterCrop(20), A.Transpose(p=1), A.Pad(3, fill=9), T.ToTensor(), T.Normalize(0.5, 0.5)]
    expected = pil(IMAGE)
    for step in steps:
        expected = call_transform(step, expected)
    assert errors(fused(T.Compose(steps), [IMAGE]), [expected]).max() < 1e-6


AUGMENTATIONS = [
    *(A.HorizontalFlip(), A.D4(), A.RandomRotate90(), ssr(p=1), A.Affine(rotate=(-5, 5), p=1), A.Perspective(p=1)),
    *(A.RandomBrightnessContrast(p=1), A.CLAHE(p=1), A.GaussNoise(p=1), A.CoarseDropout(p=1), A.RandomScale(p=1)),
    *(A.ColorJitter(p=1), A.Posterize((2, 6), p=1), A.ToGray(), A.RandomCrop(9, 9, p=0.5)),
    A.OneOf([A.MedianBlur((3, 3)), A.ToGray()], p=1),
    A.SomeOf([A.InvertImg(p=1), A.ToGray(p=1)]),
    A.Compose([A.InvertImg(p=1)], p=0.5),
]
FIXED = [
    *(A.VerticalFlip(p=1), A.Rotate((10, 10), p=1), A.Affine(scale=1.2, p=1), A.CLAHE((2, 2), p=1), A.Equalize(p=1)),
    *(A.GaussianBlur((3, 3), (1, 1), p=1), A.Posterize(p=1), A.ToGray(p=1), A.RGBShift((9, 9), 0, 0, p=1)),
    *(A.PadIfNeeded(50, 80), A.LongestMaxSize(30), A.ColorJitter((1.5, 1.5), 0, 0, 0, p=1)),
    A.OneOf([A.InvertImg(p=0.1)], p=1),
]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([A.Resize(20, 30), *AUGMENTATIONS], [A.Resize(20, 30)]),
        *(([step], [step]) for step in FIXED),
        (
            [A.RandomResizedCrop((20, 30), interpolation=2)],
            [A.SmallestMaxSize(None, (20, 30), 2), A.CenterCrop(20, 30)],
        ),
        ([A.RandomCrop(50, 30, True, "random", 4)], [A.CenterCrop(50, 30, True, border_mode=4)]),
        ([A.PadIfNeeded(50, 80, position="random", fill=7)], [A.PadIfNeeded(50, 80, fill=7)]),
        ([A.SmallestMaxSize([40, 20, 30])], [A.SmallestMaxSize(30)]),
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
def test_evaluation_keeps_what_is_fixed_and_survives_a_checkpoint(steps, expected):
    finish = [A.Normalize((0.1, 0.2, 0.3), (0.5, 0.6, 0.7)), A.ToTensorV2()]
    recipe, wanted = without_augmentation(A.Compose([*steps, *finish])), A.Compose([*expected, *finish])
    for pipeline in recipe, from_plain(to_plain(recipe)):
        assert all(torch.equal(pipeline(image=IMAGE)["image"], wanted(image=IMAGE)["image"]) for _ in range(8))
    assert np.allclose(apparent_levels(seen_through(recipe)).offset, [-0.1 / 0.5, -0.2 / 0.6, -0.3 / 0.7])


def test_evaluation_moves_the_same_targets_and_leaves_the_training_pipeline_alone():
    boxes = A.BboxParams("pascal_voc", ["labels"], min_area=20)
    train = A.Compose([A.RandomCrop(41, 50), A.Resize(82, 100)], boxes, additional_targets={"other": "image"})
    generator = train[1].py_random
    recipe = without_augmentation(train)
    for pipeline in recipe, from_plain(to_plain(recipe)):
        result = pipeline(image=IMAGE, other=IMAGE, bboxes=[[20, 12, 30, 22], [20, 12, 21, 13]], labels=[1, 2])
        assert np.array_equal(result["other"], result["image"])
        assert np.allclose(result["bboxes"], [[20, 20, 40, 40]], atol=1e-3) and result["labels"] == [1]
    assert train[1].py_random is generator


@pytest.mark.parametrize(
    "step",
    [
        Darker(),
        quietly(A.Lambda, image=lambda image, **_: image),
        A.Normalize(p=0.5),
        A.OneOf([A.Resize(8, 8), A.Resize(9, 9)], p=1),
        A.Compose([A.Normalize()], p=0.9),
    ],
    ids=lambda step: type(step).__name__,
)
def test_evaluation_is_not_guessed(step):
    with pytest.raises(UnknownRecipe, match=type(step).__name__):
        without_augmentation(A.Compose([step, A.ToTensorV2()]))
