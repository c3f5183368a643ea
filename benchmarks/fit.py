"""A whole `Trainer.fit` of a model small enough for the loader to matter."""

import logging
import warnings
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from benchmarks.verify import verify
from benchmarks.workloads import Workload

EPOCHS = 2


class SmallNet(pl.LightningModule):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.workload, self.seen = workload, 0
        self.net = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, 10),
        )

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, labels = batch
        if not self.seen:
            verify(images, self.workload)
        self.seen += len(images)
        return nn.functional.cross_entropy(self.net(images), labels.flatten())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def fit(data: Any, workload: Workload) -> int:
    """Train a new model on a loader or a datamodule, and return the number of images that it saw."""
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", ".*(LeafSpec|no `validation_step`)")
    model = SmallNet(workload)
    pl.Trainer(accelerator="cpu", max_epochs=EPOCHS, barebones=True).fit(model, data)
    return model.seen
