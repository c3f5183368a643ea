"""Train a small network on images and masks, and score it at each file's own size.

    python examples/segmentation.py [DATA_DIR]

With no DATA_DIR it draws some scenes of its own. The network is small enough for a processor.
"""

import argparse
from tempfile import TemporaryDirectory

import torch
from pytorch_lightning import LightningModule, Trainer, seed_everything
from torch import Tensor, nn
from torch.nn import functional as F

from feedhorn.datamodules import SegmentationDataModule
from feedhorn.demo import quieten_lightning
from feedhorn.demo.scenes import draw_scenes


class Segmenter(LightningModule):
    def __init__(self, num_classes: int, ignore_index: int) -> None:
        super().__init__()
        self.ignore_index = ignore_index
        layers: list[nn.Module] = []
        for inputs, outputs, stride, reach in (3, 16, 2, 1), (16, 32, 2, 1), (32, 32, 1, 2), (32, 32, 1, 4):
            layers += [nn.Conv2d(inputs, outputs, 3, stride, reach, reach), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(32, num_classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        return F.interpolate(self.layers(images), images.shape[-2:], mode="bilinear")

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, masks = batch
        return F.cross_entropy(self(images), masks, ignore_index=self.ignore_index)

    def predict_step(self, batch: list[Tensor]) -> Tensor:
        return self(batch[0]).argmax(dim=1)

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def mean_iou(predictions: list[Tensor], masks: list[Tensor], ignore_index: int) -> float:
    predicted, true = (torch.cat([mask.flatten() for mask in found]) for found in (predictions, masks))
    predicted, true = predicted[true != ignore_index], true[true != ignore_index]
    pairs = [(predicted == label, true == label) for label in true.unique()]
    return float(torch.stack([(ours & theirs).sum() / (ours | theirs).sum() for ours, theirs in pairs]).mean())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", nargs="?")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--ignore-index", type=int, default=255)
    given = parser.parse_args(arguments)
    quieten_lightning()
    seed_everything(0, verbose=False)
    with TemporaryDirectory() as scratch:
        options = {"image_size": given.image_size, "ignore_index": given.ignore_index, "batch_size": 8}
        dm = SegmentationDataModule(given.data_dir or draw_scenes(scratch), augment=True, normalize=True, **options)
        model = Segmenter(dm.num_classes, dm.ignore_index)
        trainer = Trainer(max_epochs=given.epochs, devices=1, barebones=True)
        trainer.fit(model, dm.train_dataloader())

        predictions = dm.to_original(trainer.predict(model, dm.val_dataloader()), "val")
        truth = dm.to_original([masks for _, masks in dm.val_dataloader()], "val")
        print(f"mean IoU on {len(truth)} validation images: {mean_iou(predictions, truth, dm.ignore_index):.1%}")


if __name__ == "__main__":
    main()
