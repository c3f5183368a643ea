"""A classifier that is small enough to train on a laptop's processor."""

import logging
import warnings
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn


def quieten_lightning() -> None:
    """Leave out Lightning's banners and tips, and a warning about its own use of torch, from now on."""
    for name in ("pytorch_lightning", "lightning", "lightning.pytorch"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec")


def small_cnn(outputs: int, channels: int = 3, width: int = 16) -> nn.Sequential:
    """Three convolutions and a linear layer, for images of any size."""
    layers: list[nn.Module] = []
    for wider in (width, 2 * width, 4 * width):
        convolution = nn.Conv2d(channels, wider, 3, padding=1, bias=False)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(wider), nn.ReLU()]
        channels = wider
    network = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(channels, outputs))
    return network.to(memory_format=torch.channels_last)


class Classifier(LightningModule):
    """Trains any network from images to logits. It logs `val_accuracy` and `test_accuracy`, and predicts labels."""

    def __init__(self, network: nn.Module, learning_rate: float = 1e-2) -> None:
        super().__init__()
        self.network, self.learning_rate = network, learning_rate

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor]) -> None:
        self._score("val_accuracy", batch)

    def test_step(self, batch: list[Tensor]) -> None:
        self._score("test_accuracy", batch)

    def predict_step(self, batch: list[Tensor]) -> Tensor:
        return self(batch[0]).argmax(1)

    def _score(self, name: str, batch: list[Tensor]) -> None:
        self.log(name, (self.predict_step(batch) == batch[1]).float().mean(), prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters())
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.learning_rate, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]
