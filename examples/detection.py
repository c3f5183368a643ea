"""Train a small FCOS on boxes, and write its detections in COCO's format for results.

    python examples/detection.py [DATA_DIR] [--output detections.json]

DATA_DIR may be COCO, Pascal VOC or YOLO. With none it draws some scenes of its own. The network is small enough for a
processor.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pytorch_lightning import LightningModule, Trainer, seed_everything
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOS, FCOSHead
from torchvision.ops import box_convert, box_iou

from feedhorn.datamodules import DetectionDataModule
from feedhorn.demo import quieten_lightning
from feedhorn.demo.scenes import draw_scenes

Targets = list[dict[str, Tensor]]


class Detector(LightningModule):
    def __init__(self, num_classes: int, image_size: int) -> None:
        super().__init__()
        backbone = nn.Sequential()
        for inputs, outputs, stride, reach in (3, 16, 2, 1), (16, 32, 2, 1), (32, 64, 2, 1), (64, 64, 1, 2):
            backbone.extend([nn.Conv2d(inputs, outputs, 3, stride, reach, reach), nn.BatchNorm2d(outputs), nn.ReLU()])
        backbone.out_channels = 64
        parts = {"anchor_generator": AnchorGenerator(((8,),), ((1.0,),)), "head": FCOSHead(64, 1, num_classes, 1)}
        # The boxes' sides come out of a ReLU. Started at zero, it sometimes dies, and every box stays a point.
        nn.init.constant_(parts["head"].regression_head.bbox_reg.bias, 1.5)
        # torchvision's detectors normalise their images themselves.
        self.model = FCOS(backbone, num_classes, image_size, image_size, nms_thresh=0.5, **parts)

    def training_step(self, batch: tuple[Tensor, Targets]) -> Tensor:
        images, targets = batch
        return sum(self.model(list(images), targets).values())

    def predict_step(self, batch: tuple[Tensor, Targets]) -> Targets:
        # FCOS scores the background as it does any class.
        return [{name: one[name][one["labels"] > 0] for name in one} for one in self.model(list(batch[0]))]

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def coco_results(detections: Targets) -> list[dict]:
    return [
        {"image_id": int(one["image_id"]), "category_id": int(label), "bbox": box.tolist(), "score": float(score)}
        for one in detections
        for box, label, score in zip(
            box_convert(one["boxes"], "xyxy", "xywh"), one["labels"], one["scores"], strict=True
        )
    ]


def recall(detections: Targets, truth: Targets) -> float:
    """The share of the objects that a detection of their class overlaps by half."""
    found = [
        ((box_iou(true["boxes"], one["boxes"]) > 0.5) & (true["labels"][:, None] == one["labels"])).any(dim=1)
        for one, true in zip(detections, truth, strict=True)
    ]
    return float(torch.cat(found).float().mean())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", nargs="?")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--output", type=Path, default="detections.json")
    given = parser.parse_args(arguments)
    quieten_lightning()
    seed_everything(0, verbose=False)
    with TemporaryDirectory() as scratch:
        folder = given.data_dir or draw_scenes(scratch)
        dm = DetectionDataModule(folder, image_size=given.image_size, augment=True, batch_size=8)
        model = Detector(dm.num_classes, given.image_size)
        trainer = Trainer(max_epochs=given.epochs, devices=1, barebones=True)
        trainer.fit(model, dm.train_dataloader())

        detections = dm.to_original(trainer.predict(model, dm.val_dataloader()), "val")
        truth = dm.to_original([targets for _, targets in dm.val_dataloader()], "val")
    given.output.write_text(json.dumps(coco_results(detections)))
    print(f"recall on {len(truth)} validation images: {recall(detections, truth):.1%}; see {given.output}")


if __name__ == "__main__":
    main()
