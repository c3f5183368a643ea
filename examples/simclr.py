"""A short SimCLR run on CIFAR-10, scored by k nearest neighbours before and after.

    python examples/simclr.py DATA_DIR

The encoder is small enough for a processor. CIFAR-10 is downloaded to DATA_DIR if it is not there.
"""

import argparse
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer, seed_everything
from torch import Tensor, nn
from torch.nn import functional as F

from feedhorn.datamodules import CIFAR10DataModule
from feedhorn.demo import quieten_lightning
from feedhorn.transforms import MultiView, SimCLRTrainDataTransform, cifar10_normalization


class SimCLR(LightningModule):
    def __init__(self, temperature: float = 0.2) -> None:
        super().__init__()
        self.temperature = temperature
        layers: list[nn.Module] = []
        for inputs, outputs in (3, 32), (32, 64), (64, 128):
            convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        self.encoder = nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten())
        self.head = nn.Sequential(nn.Linear(512, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 64))
        self.to(memory_format=torch.channels_last)

    def training_step(self, batch: Any) -> Tensor:
        """Among all the batch's views, each must pick out the other view of its own image."""
        views, _ = batch
        points = F.normalize(self.head(self.encoder(torch.cat(views))))
        similarity = (points @ points.T / self.temperature).fill_diagonal_(-torch.inf)
        partners = torch.arange(len(points), device=self.device).roll(len(views[0]))
        loss = F.cross_entropy(similarity, partners)
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def on_train_epoch_end(self) -> None:
        print(f"Epoch {self.current_epoch + 1}: loss {self.trainer.callback_metrics['loss']:.3f}", flush=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters())
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps, pct_start=0.15)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


@torch.no_grad()
def knn_accuracy(encoder: nn.Module, data_dir: str, neighbours: int = 20) -> float:
    """Label each test image by a vote of the training images whose features are nearest."""
    dm = CIFAR10DataModule(data_dir, val_split=0, batch_size=250, normalize=True, shuffle=False)
    dm.prepare_data()
    # Without batch statistics the untrained encoder would be too easy to beat.
    torch.optim.swa_utils.update_bn(islice(dm.train_dataloader(), 20), encoder)
    encoder.eval()
    known = [(F.normalize(encoder(images)), labels) for images, labels in dm.train_dataloader()]
    features, classes = map(torch.cat, zip(*known, strict=True))
    right = [
        classes[(encoder(images) @ features.T).topk(neighbours).indices].mode().values == labels
        for images, labels in dm.test_dataloader()
    ]
    encoder.train()
    return torch.cat(right).float().mean().item()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_dir")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=256)
    arguments = parser.parse_args(argv)

    quieten_lightning()
    seed_everything(0, verbose=False)
    recipe = SimCLRTrainDataTransform(32, gaussian_blur=False, jitter_strength=0.5, normalize=cifar10_normalization())
    # The recipe's third view is for an online probe, which this run does without.
    pairs = MultiView(recipe.train_transform, num_views=2)
    dm = CIFAR10DataModule(
        arguments.data_dir, val_split=0, batch_size=arguments.batch_size, drop_last=True, train_transforms=pairs
    )
    model = SimCLR()
    print(f"k-NN accuracy, untrained: {knn_accuracy(model.encoder, arguments.data_dir):.1%}")
    quiet: Any = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    Trainer(max_epochs=arguments.epochs, devices=1, limit_val_batches=0, **quiet).fit(model, dm)
    print(f"k-NN accuracy, trained: {knn_accuracy(model.encoder, arguments.data_dir):.1%}")


if __name__ == "__main__":
    main()
