import shutil

import numpy as np
import pytest
from matplotlib import pyplot

from feedhorn.datamodules import DetectionDataModule, SegmentationDataModule
from tests.scenes.helpers import NAMES, TRAIN, VAL, compose, save

SCENES = {f"{scene.name}.png": scene for scene in VAL}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def test_boxes_are_drawn_on_their_images(boxes_dir):
    dm = DetectionDataModule(boxes_dir, val_transforms=compose())
    predictions = [
        [{"boxes": one["boxes"][:1], "labels": one["labels"][:1]} for one in found] for _, found in dm.val_dataloader()
    ]
    figure = dm.show_batch("val", 5, names=True, predictions=predictions)
    assert len(figure.axes) == 10
    for axes, predicted in zip(figure.axes[::2], figure.axes[1::2], strict=True):
        scene = SCENES[axes.get_title()]
        assert np.array_equal(axes.images[0].get_array(), scene.pixels)
        assert [tuple(patch.get_bbox().extents) for patch in axes.patches] == [box[:4] for box in scene.boxes]
        assert [text.get_text() for text in axes.texts] == [NAMES[box[4] - 1] for box in scene.boxes]
        assert [tuple(patch.get_bbox().extents) for patch in predicted.patches] == [box[:4] for box in scene.boxes[:1]]


def test_masks_are_drawn_on_their_images(masks_dir):
    dm = SegmentationDataModule(masks_dir, classes=["none", *NAMES], image_size=64, normalize=True, augment=True)
    figure = dm.show_augmentations(count=3)
    assert len(figure.axes) == 4
    photo, tints = (np.asarray(image.get_array()) for image in figure.axes[0].images)
    assert np.array_equal((tints != tints[-1, -1]).any(axis=2), photo.any(axis=2)) and photo.any()
    legend = dm.show_batch("val").legends[0]
    assert [text.get_text().strip() for text in legend.get_texts()] == ["none", *NAMES, "ignored"]


def test_the_audit_counts_images_by_class_and_finds_faults(masks_dir, tmp_path):
    root = shutil.copytree(masks_dir, tmp_path / "set")
    save(root / "masks/val/v01.png", "not an image")
    for folder in ("images", "masks"):
        shutil.copy(root / folder / "train/s00.png", root / folder / "val/copy.png")
    report = SegmentationDataModule(root).audit(progress=False)
    expected = {str(label): sum(label in scene.mask for scene in TRAIN) for label in range(4)}
    assert report.splits["train"].classes == expected
    assert [("masks/val/v01.png" in one.cause, one.split) for one in report.unreadable] == [(True, "val")]
    assert [one.across_splits for one in report.duplicates] == [True] and "v01.png" in str(report)


def test_statistics_counts_and_the_summary(boxes_dir):
    dm = DetectionDataModule(boxes_dir, augment=True, normalize=True)
    pixels = np.concatenate([scene.pixels.reshape(-1, 3) for scene in TRAIN]) / 255
    np.testing.assert_allclose(dm.statistics(), [pixels.mean(axis=0), pixels.std(axis=0)], rtol=1e-6)
    foxes = sum(3 in scene.mask for scene in TRAIN + VAL)
    assert dm.plot_class_counts().axes[0].texts[3].get_text() == str(foxes)
    assert "RandomIoUCrop" in str(dm) and "Not ready" not in str(dm)
