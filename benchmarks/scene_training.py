"""Train the examples' networks through feedhorn and through torchvision's own pipeline, and compare their scores."""

import argparse
import io
import os
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pytorch_lightning import Trainer, seed_everything
from torch.utils.data import DataLoader
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

from benchmarks.report import table
from benchmarks.scenes import FLOATS, Masked, columns
from examples.detection import Detector, coco_results
from examples.segmentation import Segmenter, mean_iou
from feedhorn.datamodules import DetectionDataModule, SegmentationDataModule
from feedhorn.demo import quieten_lightning
from feedhorn.demo.scenes import draw_scenes

BATCH_SIZE = 8
CAMVID_VOID = 11


def _predictions(model: Any, train: Any, val: Any, epochs: int) -> list[Any]:
    trainer = Trainer(max_epochs=epochs, devices=1, barebones=True)
    trainer.fit(model, train)
    return [one for batch in trainer.predict(model, val) for one in batch]


def segmentation(data: Path, fused: bool) -> float:
    """Mean IoU on CamVid. Both networks are scored on torchvision's reading of the validation images."""
    root, finish = data / "scenes/camvid", [v2.ToImage(), FLOATS]
    turn = v2.RandomRotation(5, fill={tv_tensors.Mask: CAMVID_VOID, "others": 0})
    moves = [v2.RandomResizedCrop((72, 96), (0.5, 1)), v2.RandomHorizontalFlip(), turn]
    pipelines = {"train": [*moves, v2.ColorJitter(0.3, 0.3), *finish], "val": [v2.Resize((72, 96)), *finish]}
    train, val = (
        Masked(*(sorted((root / name).iterdir()) for name in (split, f"{split}annot")), v2.Compose(steps))
        for split, steps in pipelines.items()
    )
    loader = DataLoader(train, BATCH_SIZE, shuffle=True)
    if fused:
        options = {"ignore_index": CAMVID_VOID, "train_transforms": train.pipeline, "batch_size": BATCH_SIZE}
        loader = SegmentationDataModule(root, **options).train_dataloader()
    found = _predictions(Segmenter(CAMVID_VOID, CAMVID_VOID), loader, DataLoader(val, BATCH_SIZE), 20)
    return mean_iou(found, [mask for _, mask in val], CAMVID_VOID)


def detection(drawn: Path, fused: bool) -> float:
    """COCO's mAP on drawn scenes, since a small network learns nothing from 50 photos."""
    moves = [v2.RandomZoomOut(side_range=(1, 1.5)), v2.RandomIoUCrop(0.6), v2.RandomHorizontalFlip()]
    finish = [v2.Resize((64, 64)), v2.SanitizeBoundingBoxes(), v2.ToImage(), FLOATS]
    pipeline = v2.Compose([v2.ColorJitter(0.2, 0.2), *moves, *finish])
    dm = DetectionDataModule(drawn, train_transforms=pipeline, batch_size=BATCH_SIZE)
    loader = dm.train_dataloader()
    if not fused:
        own = datasets.CocoDetection(
            drawn / "images/train", drawn / "annotations/instances_train.json", transforms=pipeline
        )
        own = datasets.wrap_dataset_for_transforms_v2(own, ["boxes", "labels"])
        loader = DataLoader(own, BATCH_SIZE, shuffle=True, collate_fn=columns)
    found = dm.to_original(_predictions(Detector(dm.num_classes, 64), loader, dm.val_dataloader(), 6), "val")
    truth = COCO(drawn / "annotations/instances_val.json")
    scoring = COCOeval(truth, truth.loadRes(coco_results(found)), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    return float(scoring.stats[0])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scene_training", description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEEDHORN_TEST_DATA"), help="holds scenes/")
    parser.add_argument("--seeds", type=int, default=6, choices=range(2, 100), metavar="N")
    given = parser.parse_args()
    if not given.data or not (given.data / "scenes").is_dir():
        parser.error(f"--data must name a folder that holds scenes/; got {given.data}")
    quieten_lightning()
    torch.set_num_threads(1)
    rows = []
    with TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        tasks = {
            "CamVid, mean IoU": (segmentation, given.data),
            "Drawn boxes, mAP": (detection, draw_scenes(scratch, 160)),
        }
        for name, (score, folder) in tasks.items():
            rows.append([name])
            for fused in (True, False):
                scores = []
                for seed in range(given.seeds):
                    seed_everything(seed, verbose=False)
                    scores.append(100 * score(folder, fused))
                rows[-1].append(f"{mean(scores):.1f} ± {stdev(scores):.1f}")
    print(table(["Task", "Through feedhorn", "Through torchvision"], rows))
    print(f"\nThe mean and the deviation over {given.seeds} seeds.")


if __name__ == "__main__":
    main()
