"""What `feedhorn demo` does."""

import time
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from torchvision import transforms

from feedhorn.datamodules import CIFAR10DataModule, DogCatDataModule, ImageFolderDataModule, VisionDataModule
from feedhorn.demo.model import Classifier, quieten_lightning, small_cnn
from feedhorn.engine.machine import cores


def cifar10(data_dir: Any) -> VisionDataModule:
    return CIFAR10DataModule(data_dir, val_split=0.1, batch_size=128, normalize=True, augment=True)


def folder(path: Any, dogcat: bool = False) -> VisionDataModule:
    # The standard crop keeps as little as 8% of a photo, which takes a far longer run to pay off.
    steps = [transforms.RandomResizedCrop(32, scale=(0.6, 1)), transforms.RandomHorizontalFlip()]
    dm = (DogCatDataModule if dogcat else ImageFolderDataModule)(path, image_size=32, on_error="skip")
    dm.train_transforms = transforms.Compose([*steps, transforms.ToTensor(), dm.normalization()])
    return dm


class _Progress(Callback):
    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        accuracy = trainer.callback_metrics["val_accuracy"]
        print(f"Epoch {trainer.current_epoch + 1} of {trainer.max_epochs}: {accuracy:.1%} in validation", flush=True)


def train(dm: VisionDataModule, epochs: int | None = None) -> None:
    """Fit a small CNN, and print its accuracy and the loader's speed. Nothing is written to disk."""
    quieten_lightning()
    # torch's threads spin while they wait for one another: one core too few makes a small model ten times slower.
    torch.set_num_threads(max(1, min(4, cores() - 1)))
    seed_everything(0, verbose=False)
    dm.prepare_data()
    dm.setup()
    images = len(dm.dataset_train)
    if not len(dm.dataset_val):
        raise ValueError(f"{images} images are too few to hold some out for validation: add more.")
    print(f"Training on {images:,} images in {dm.num_classes} classes. A first run compiles the kernels.", flush=True)
    trainer = Trainer(
        max_epochs=epochs or min(12, max(2, 150_000 // images)),
        devices=1,
        callbacks=[_Progress()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    model = Classifier(small_cnn(dm.num_classes))
    trainer.fit(model, dm)
    split, evaluate = ("test", trainer.test) if dm.dataset_test else ("validation", trainer.validate)
    (accuracy,) = evaluate(model, dm, verbose=False)[0].values()
    print(f"Accuracy: {accuracy:.1%} on the {split} split (chance is {1 / dm.num_classes:.1%})")
    print(f"Loader: {_speed(dm):,.0f} augmented images a second, without the model, after the first epoch")


def _speed(dm: VisionDataModule) -> float:
    loader, count, start = dm.train_dataloader(), 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < 0.5:
        count += sum(len(labels) for _, labels in loader)
    return count / seconds
