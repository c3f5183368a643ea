"""The fused path against the libraries themselves, which a dataset's own items go through."""

import albumentations as A
import numpy as np
import pytest
import torch
from albumentations import ToTensorV2
from scipy.stats import ks_2samp
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn.datamodules import DetectionDataModule, SegmentationDataModule
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.moving_boxes import MovingBoxes
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops import geometry, photometric, rescaling, targets
from feedhorn.engine.pipeline.readers.registry import fuse
from feedhorn.engine.pipeline.scenes.following import FollowingBoxes
from feedhorn.transforms import Letterbox
from tests.scenes.helpers import classes_seen, compose, samples

FILL = {tv_tensors.Mask: 255, "others": 0}
EXACT = v2.InterpolationMode.NEAREST_EXACT
BY_TYPE = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}

V2 = {
    "resize": [v2.Resize((45, 31))],
    "exact": [v2.Resize(50, EXACT), v2.RandomVerticalFlip(1), v2.Resize(23, max_size=30)],
    "letterbox": [Letterbox((40, 56), FILL), v2.RandomHorizontalFlip(1)],
    "two fills": [v2.Pad((1, 2, 3, 4), FILL), v2.Resize(60), v2.Pad(3, 2), v2.RandomHorizontalFlip(1)],
    "rotation": [v2.RandomRotation((25, 25), fill=FILL), v2.ClampBoundingBoxes(), v2.RandomVerticalFlip(1)],
    "affine": [v2.ToImage(), v2.RandomAffine((-9, -9), scale=(1.7, 1.7), shear=(8, 8), fill=FILL), v2.Resize(33)],
    "nested": [v2.RandomApply([v2.RandomChoice([v2.Pad(5, FILL)]), v2.GaussianBlur(3, 1)], 1), v2.Resize(30)],
    "fixed draws": [v2.ScaleJitter((70, 50), (1, 1)), v2.RandomShortestSize(41, 55), v2.RandomResize(37, 38)],
    "by type": [v2.ToImage(), v2.ToDtype(BY_TYPE, scale=True), v2.Resize((20, 30)), v2.ToPureTensor()],
}
V2_MASKS = {"crop": [v2.CenterCrop((41, 60))], "reflect": [v2.Pad(9, FILL), v2.Pad(12, padding_mode="reflect")]}
V2_BOXES = {"sanitise": [v2.RandomAffine(0, scale=(2.1, 2.1)), v2.SanitizeBoundingBoxes(7, 200), v2.Resize(30)]}
ALBUMENTATIONS = {
    "resize": [A.Resize(45, 31), A.HorizontalFlip(1), A.Transpose(1), A.VerticalFlip(1)],
    "letterbox": [A.LongestMaxSize(50), A.PadIfNeeded(56, 56, fill_mask=255), A.Blur((3, 3), p=1)],
    "crop": [A.CenterCrop(30, 60, pad_if_needed=True, fill_mask=255), A.SmallestMaxSize(44), A.Crop(3, 4, 50, 30)],
    "affine": [A.Affine((1.4, 1.4), translate_px=(6, 6), rotate=(20, 20), fill_mask=255, p=1), A.Resize(40, 40)],
    "nested": [A.OneOf([A.Rotate((33, 33), fill_mask=255)], p=1), A.Sequential([A.Pad(4, fill_mask=255)], p=1)],
}
ALBUMENTATIONS_MASKS = {
    f"border {mode}": [A.Affine((0.4, 0.4), rotate=(17, 17), border_mode=mode, p=1), A.Pad(7, border_mode=4)]
    for mode in range(1, 5)
}


def both_ways(kind, root, pipeline, fused=True):
    dm = kind(root, train_transforms=pipeline, val_split=0, shuffle=False, collate_fn=_columns)
    dm.val_transforms = pipeline
    assert ("per sample" not in dm.explain()) == fused, dm.explain()
    return zip(samples(dm.train_dataloader()), dm.dataset_train, strict=True)


def _columns(items):
    return list(zip(*items, strict=True))


def assert_close(ours, theirs, ties=0.0):
    (image, target), (their_image, their_target) = ours, theirs
    assert (image.float() - their_image).abs().mean() < (0.01 if image.is_floating_point() else 2)
    if isinstance(target, dict):
        torch.testing.assert_close(target, their_target, atol=0.01, rtol=0)
    else:
        assert (target.dtype, target.shape) == (torch.int64, their_target.shape)
        assert (target != their_target).float().mean() <= ties


@pytest.mark.parametrize("name", V2 | V2_MASKS)
def test_masks_equal_torchvisions(masks_dir, name):
    for pair in both_ways(SegmentationDataModule, masks_dir, compose(*(V2 | V2_MASKS)[name])):
        assert_close(*pair, ties=0.001 * (name in ("rotation", "affine")))


@pytest.mark.parametrize("name", V2 | V2_BOXES)
def test_boxes_equal_torchvisions(boxes_dir, name):
    for pair in both_ways(DetectionDataModule, boxes_dir, compose(*(V2 | V2_BOXES)[name])):
        assert_close(*pair)


@pytest.mark.parametrize("name", ALBUMENTATIONS | ALBUMENTATIONS_MASKS)
def test_masks_equal_albumentations(masks_dir, name):
    pipeline = A.Compose([*(ALBUMENTATIONS | ALBUMENTATIONS_MASKS)[name], A.Normalize(0, 1), ToTensorV2()])
    for pair in both_ways(SegmentationDataModule, masks_dir, pipeline):
        assert_close(*pair, ties=0.003 * (name not in ("resize", "letterbox", "crop")))


@pytest.mark.parametrize(
    "params",
    [
        {"format": "pascal_voc"},
        {"format": "coco", "label_fields": ["labels"], "min_visibility": 0.55},
        {"format": "yolo", "label_fields": ["a", "b"], "min_area": 130.5},
        {"format": "albumentations", "min_width": 8.5, "max_accept_ratio": 1.87},
    ],
)
@pytest.mark.parametrize("name", ALBUMENTATIONS)
def test_boxes_equal_albumentations(boxes_dir, name, params):
    pipeline = A.Compose([*ALBUMENTATIONS[name], ToTensorV2()], bbox_params=params)
    for pair in both_ways(DetectionDataModule, boxes_dir, pipeline):
        assert_close(*pair)


def _window(corners, sizes):
    return dict(zip(("top", "left", "height", "width"), [*corners[0].tolist(), *sizes[0].tolist()], strict=True))


def _distortion(steps, factors, channels):
    names = "brightness", "contrast", "saturation", "hue"
    found = dict(zip(steps[0].tolist(), factors[0].tolist(), strict=True))
    params = {f"{name}_factor": found.get(number) for number, name in enumerate(names)}
    return params | {"contrast_before": steps[0, 1] == 1, "channel_permutation": torch.tensor(channels[0])}


DRAWN = [
    (lambda: v2.RandomResizedCrop((30, 40), (0.3, 1)), geometry.RandomResizedCrop, _window),
    (lambda: v2.RandomZoomOut(FILL, p=1), rescaling.ZoomOut, lambda at: {"padding": at[0, [1, 0, 3, 2]].tolist()}),
    (lambda: v2.ScaleJitter((60, 40), (0.5, 2)), rescaling.ScaleJitter, lambda sizes: {"size": sizes[0].tolist()}),
    (lambda: v2.RandomPhotometricDistort(p=0.7), photometric.PhotometricDistort, _distortion),
]


@pytest.mark.parametrize(("make", "op", "params"), DRAWN)
@pytest.mark.parametrize("kind", [SegmentationDataModule, DetectionDataModule])
def test_random_steps_equal_torchvisions_given_the_draws(masks_dir, boxes_dir, monkeypatch, kind, make, op, params):
    drawn, draw, step = [], op.draw, make()
    monkeypatch.setattr(op, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    root = masks_dir if kind is SegmentationDataModule else boxes_dir
    dm = kind(root, val_transforms=compose(step), batch_size=1, num_threads=0)
    ours = samples(dm.val_dataloader())
    each = iter([[column[[row]] for column in one] for one in drawn for row in range(len(one[0]))])
    monkeypatch.setattr(type(step), "make_params", lambda *_: params(*next(each)))
    for pair in zip(ours, dm.dataset_val, strict=True):
        assert_close(*pair)


def test_the_iou_crop_equals_torchvisions_given_the_windows(boxes_dir, monkeypatch):
    found, windows = [], targets.IoUCrop.windows
    monkeypatch.setattr(targets.IoUCrop, "windows", lambda *given: found.append(windows(*given)) or found[-1])
    dm = DetectionDataModule(boxes_dir, val_transforms=compose(v2.RandomIoUCrop()), num_threads=0)
    ours, each = samples(dm.val_dataloader()), iter(np.concatenate(found).tolist())

    def replay(step, inputs):
        left, top, right, bottom = next(each)
        x, y = ((inputs[1][:, :2] + inputs[1][:, 2:]) / 2).T
        inside = (left < x) & (x < right) & (top < y) & (y < bottom)
        window = {"top": top, "left": left, "height": bottom - top, "width": right - left}
        return window | {"is_within_crop_area": inside} if right else {}

    monkeypatch.setattr(v2.RandomIoUCrop, "make_params", replay)
    assert np.concatenate(found).any()
    for pair in zip(ours, dm.dataset_val, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomIoUCrop(trials=5),
        v2.RandomZoomOut(side_range=(1, 3), p=0.8),
        v2.ScaleJitter((50, 30)),
        v2.RandomShortestSize([20, 30, 44], 60),
        v2.RandomResize(20, 25),
        v2.RandomPhotometricDistort(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_draws_have_torchvisions_distribution(step):
    count, corners = 400, np.array([[4.0, 3, 30, 22], [35, 20, 48, 29]])
    pixels = np.full((30, 50, 3), (200, 120, 40), np.uint8)
    pixels[10:] = 30, 60, 90
    slots = np.arange(count)
    images = Images.of_arrays([pixels] * count, slots, Buffers())
    images.overlay = boxes = MovingBoxes(np.tile(corners, (count, 1)), slots.repeat(2), slots.repeat(2), images.sizes)
    program, rng = fuse(step, Program(3, following=FollowingBoxes())), Draws(slots, 1)
    for op in program.ops:
        op.apply(images, *op.draw(rng, images.sizes))
    moved = zip(program.samples(images, rng), boxes.corners.reshape(count, 2, 4), strict=True)
    torch.manual_seed(0)
    given = v2.ToPILImage()(pixels), tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(30, 50))
    ours, theirs = (
        np.array([[*image.size, *image.getpixel((0, 0)), *np.ravel(found.tolist()).round(3)] for image, found in pairs])
        for pairs in (moved, [step(*given) for _ in range(count)])
    )
    assert ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.001


def _random_pipeline(rng, boxes):
    choices = [
        v2.RandomResizedCrop(48, (0.5, 1)),
        v2.RandomZoomOut(FILL, (1, 1.5)),
        v2.RandomCrop(44, pad_if_needed=True, fill=FILL),
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.RandomVerticalFlip(), v2.ScaleJitter((64, 64), (1, 1.5))]),
        v2.RandomChoice([v2.RandomResize(50, 70), v2.RandomShortestSize([60, 70])]),
        v2.RandomIoUCrop(0.7) if boxes else v2.RandomPerspective(0.3, fill=FILL),
        Letterbox(64) if boxes else v2.RandomAffine(30, (0.1, 0.1), fill=FILL),
    ]
    return compose(*(choices[place] for place in rng.permutation(len(choices))[:4]))


@pytest.mark.parametrize("seed", range(12))
def test_targets_stay_on_their_objects_through_random_pipelines(masks_dir, boxes_dir, seed):
    rng, options = np.random.default_rng(seed), {"collate_fn": _columns, "batch_size": 4, "seed": seed}
    dm = SegmentationDataModule(masks_dir, train_transforms=_random_pipeline(rng, False), **options)
    for image, mask in samples(dm.train_dataloader()):
        seen = classes_seen(image)
        assert set(mask.unique().tolist()) <= {0, 1, 2, 3, 255}
        assert ((seen >= 0) & (seen != mask % 255)).float().mean() < 0.03
    dm = DetectionDataModule(boxes_dir, train_transforms=_random_pipeline(rng, True), **options)
    for image, target in samples(dm.train_dataloader()):
        seen = classes_seen(image)
        for box, label in zip(target["boxes"], target["labels"], strict=True):
            if (box[2:] - box[:2]).min() > 6:
                rows, columns = torch.nonzero(seen == label).T
                found = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
                assert (found - box).abs().max() < 3.5
        assert torch.equal(target["iscrowd"], (target["labels"] == 3).long())


def _shift_labels(image, target):
    return image, {**target, "boxes": tv_tensors.wrap(target["boxes"] / 2, like=target["boxes"])}


@pytest.mark.parametrize(
    ("kind", "pipeline"),
    [
        (DetectionDataModule, compose(v2.Resize(40), v2.Pad(3), _shift_labels, v2.SanitizeBoundingBoxes(5))),
        (DetectionDataModule, compose(v2.Resize(40), v2.CenterCrop(41))),
        (SegmentationDataModule, compose(Letterbox(40, FILL), v2.RandomRotation((10, 10), expand=True, fill=FILL))),
        (SegmentationDataModule, A.Compose([A.Resize(40, 30), A.SafeRotate((20, 20), p=1), ToTensorV2()])),
        (
            DetectionDataModule,
            A.Compose(
                [A.Resize(40, 30), A.Pad(20, border_mode=4), ToTensorV2()], bbox_params=A.BboxParams("coco", ["labels"])
            ),
        ),
    ],
)
def test_steps_that_are_not_fused_go_on_from_those_that_are(masks_dir, boxes_dir, kind, pipeline):
    for pair in both_ways(kind, masks_dir if kind is SegmentationDataModule else boxes_dir, pipeline, fused=False):
        assert_close(*pair)
