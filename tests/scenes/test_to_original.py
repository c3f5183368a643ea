import albumentations as A
import numpy as np
import pytest
import pytorch_lightning as pl
from albumentations import ToTensorV2
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.nn.functional import one_hot
from torchvision.transforms import v2

from feedhorn.datamodules import DetectionDataModule, SegmentationDataModule
from tests.scenes.helpers import CATEGORY_IDS, VAL, compose
from tests.scenes.test_modules import BOXES, QUIET, Recorder


def _mean_average_precision(dm, annotations):
    truth = pl.Trainer(**QUIET).predict(Recorder(), dm.val_dataloader())
    predictions = [[{name: one[name] for name in ("boxes", "labels")} for one in batch] for batch in truth]
    results = [
        {"image_id": int(one["image_id"]), "category_id": label, "bbox": [x0, y0, x1 - x0, y1 - y0], "score": 1}
        for one in dm.to_original(predictions, "val")
        for (x0, y0, x1, y1), label in zip(one["boxes"].tolist(), one["labels"].tolist(), strict=True)
    ]
    coco = COCO(annotations)
    coco.dataset.setdefault("info", {})
    scoring = COCOeval(coco, coco.loadRes(results), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return scoring.stats[0]


def test_the_real_ground_truth_scores_a_map_of_1(real_data):
    dm = DetectionDataModule(real_data / "scenes/coco", image_size=320)
    assert _mean_average_precision(dm, dm.data_dir / "annotations/instances_val2017.json") == pytest.approx(1, abs=1e-9)


def test_the_drawn_ground_truth_scores_a_map_of_1(boxes_dir):
    dm = DetectionDataModule(boxes_dir, image_size=(90, 70), batch_size=3)
    assert _mean_average_precision(dm, boxes_dir / "annotations/instances_val2017.json") == pytest.approx(1, abs=1e-9)


def _pipelines(boxes):
    return [
        None,
        compose(v2.Resize((150, 170)), v2.RandomHorizontalFlip(1), v2.Pad((3, 9, 1, 0))),
        A.Compose([A.LongestMaxSize(150), A.PadIfNeeded(160, 160), ToTensorV2()], bbox_params=BOXES if boxes else None),
    ]


@pytest.mark.parametrize("pipeline", _pipelines(True))
def test_boxes_go_back(boxes_dir, pipeline):
    dm = DetectionDataModule(boxes_dir, val_transforms=pipeline, image_size=100, batch_size=4)
    _, last = list(dm.val_dataloader())[1]
    for found, scene in zip(dm.to_original(last[::-1], "val"), VAL[:3:-1], strict=True):
        np.testing.assert_allclose(found["boxes"], np.reshape(scene.boxes, (-1, 5))[:, :4], atol=0.01)
        assert found["labels"].tolist() == [CATEGORY_IDS[box[4] - 1] for box in scene.boxes]
    with pytest.raises(ValueError, match="3 predictions for 7"):
        dm.to_original([{"boxes": one["boxes"], "labels": one["labels"]} for one in last], "val")


@pytest.mark.parametrize("pipeline", _pipelines(False))
def test_masks_and_scores_go_back(masks_dir, pipeline):
    dm = SegmentationDataModule(masks_dir, val_transforms=pipeline, image_size=150, batch_size=4)
    masks = [masks for _, masks in dm.val_dataloader()]
    scores = [one_hot(batch % 255, 4).permute(0, 3, 1, 2).float() for batch in masks]
    for mask, score, scene in zip(dm.to_original(masks, "val"), dm.to_original(scores, "val"), VAL, strict=True):
        assert np.array_equal(mask, scene.mask)
        assert (score.argmax(0).numpy() != scene.mask).mean() < 0.002


def test_what_a_crop_cut_off_is_ignored(masks_dir):
    dm = SegmentationDataModule(masks_dir, val_transforms=compose(v2.CenterCrop(30)))
    for mask, scene in zip(dm.to_original([masks for _, masks in dm.val_dataloader()], "val"), VAL, strict=True):
        kept = (mask != 255).numpy()
        assert kept.sum() == 900 and np.array_equal(mask[kept], scene.mask[kept])


@pytest.mark.parametrize("step", [v2.RandomHorizontalFlip(), v2.RandomRotation((20, 20)), v2.RandomZoomOut(p=1)])
@pytest.mark.parametrize("kind", [SegmentationDataModule, DetectionDataModule])
def test_there_is_no_way_back_from_chance_or_a_turn(masks_dir, boxes_dir, kind, step):
    root = masks_dir if kind is SegmentationDataModule else boxes_dir
    dm = kind(root, val_transforms=compose(step, v2.Resize((64, 64))))
    with pytest.raises(ValueError, match="cannot be mapped back"):
        dm.to_original([targets for _, targets in dm.val_dataloader()], "val")
