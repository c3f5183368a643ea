"""Show on real models that feedhorn's batches train and predict as torchvision's do."""

import argparse
import os
import warnings
from pathlib import Path
from statistics import mean, stdev
from time import perf_counter
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision import transforms as T

from benchmarks.loaders import WORKERS
from benchmarks.report import machine, table
from feedhorn.datamodules import CIFAR10DataModule, DogCatDataModule, ImageFolderDataModule
from feedhorn.datasets import CIFAR10
from feedhorn.demo import Classifier, quieten_lightning, small_cnn
from feedhorn.transforms import cifar10_normalization, imagenet_normalization

CIFAR_EPOCHS, CIFAR_BATCH, SEEDS = 4, 128, (0, 1, 2)


def pretrained(name: str, **options: Any) -> nn.Module:
    import timm

    return timm.create_model(f"hf_hub:timm/{name}", pretrained=True, **options).eval()


def trainer(epochs: int) -> pl.Trainer:
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return pl.Trainer(accelerator="cpu", max_epochs=epochs, enable_model_summary=False, **quiet)


def agreement(data: Path) -> str:
    """A pretrained ResNet-50's top-1 class for each photo, through both loaders."""
    paths, model, rows = sorted((data / "imagenet").iterdir()), pretrained("resnet50.a1_in1k"), []
    for mode in T.InterpolationMode.BILINEAR, T.InterpolationMode.BICUBIC:
        recipe = T.Compose([T.Resize(256, mode), T.CenterCrop(224), T.ToTensor(), imagenet_normalization()])
        dm = ImageFolderDataModule.from_files(
            paths, ["photo"] * len(paths), classes=["photo"], val_split=0, shuffle=False, train_transforms=recipe
        )
        dm.setup("fit")
        files = [dm.dataset_train.dataset.paths[row] for row in dm.dataset_train.indices]
        theirs = DataLoader([(recipe(datasets.folder.default_loader(file)), 0) for file in files], dm.batch_size)
        with torch.inference_mode():
            first, second = (
                torch.cat([model(images).argmax(1) for images, _ in loader])
                for loader in (dm.train_dataloader(), theirs)
            )
        same = int((first == second).sum())
        rows.append([mode.value, f"{same} of {len(paths)}", f"{same / len(paths):.1%}", str(len(first.unique()))])
    return table(["Resize", "Same top-1 class", "Share", "Different classes"], rows)


def cifar(data: Path) -> str:
    """A small CNN's test accuracy, and the time of its fit, with each loader."""
    plain = T.Compose([T.ToTensor(), cifar10_normalization()])
    augmented = T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), plain])

    def ours() -> tuple[Any, Any]:
        dm = CIFAR10DataModule(data / "cifar", 0, batch_size=CIFAR_BATCH, train_transforms=augmented)
        return dm.train_dataloader(), dm.test_dataloader()

    def theirs() -> tuple[Any, Any]:
        # The dataset hands each transform a PIL image, as torchvision's own does.
        train, test = CIFAR10(data / "cifar", True, augmented, False), CIFAR10(data / "cifar", False, plain, False)
        workers = {"num_workers": WORKERS, "persistent_workers": True}
        return DataLoader(train, CIFAR_BATCH, shuffle=True, **workers), DataLoader(test, CIFAR_BATCH, **workers)

    rows = []
    for name, loaders in ("feedhorn", ours), ("torchvision", theirs):
        scores, times = [], []
        for seed in SEEDS:
            pl.seed_everything(seed, verbose=False)
            model, (train, test), run = Classifier(small_cnn(10)), loaders(), trainer(CIFAR_EPOCHS)
            start = perf_counter()
            run.fit(model, train)
            times.append(perf_counter() - start)
            scores.append(100 * run.test(model, test, verbose=False)[0]["test_accuracy"])
        each, seconds = (" / ".join(f"{value:.1f}" for value in values) for values in (scores, times))
        rows.append([name, each, f"{mean(scores):.1f} ± {stdev(scores):.1f}", seconds])
    return table(["Loader", "Test accuracy, %", "Mean ± deviation", "Fit, s"], rows)


class NewHead(Classifier):
    def __init__(self) -> None:
        backbone = pretrained("resnet18.a1_in1k", num_classes=0).requires_grad_(False)
        super().__init__(nn.Sequential(backbone, nn.Linear(backbone.num_features, 2)))

    def on_train_epoch_start(self) -> None:
        self.network[0].eval()


def dogcat(data: Path) -> str:
    """A frozen ResNet-18 under a new head, tested on held-out Dogs vs. Cats photos."""
    pl.seed_everything(0, verbose=False)
    dm = DogCatDataModule(data / "dogcat", val_split=0, test_split=0.2, normalize=True, augment=True)
    model, run, start = NewHead(), trainer(2), perf_counter()
    run.fit(model, dm)
    seconds = perf_counter() - start
    score = run.test(model, dm, verbose=False)[0]["test_accuracy"]
    row = [str(len(dm.dataset_train)), str(len(dm.dataset_test)), f"{score:.1%}", f"{seconds:.0f}"]
    return table(["Training photos", "Held out", "Accuracy", "Fit, s"], [row])


def main() -> None:
    proofs = {proof.__name__: proof for proof in (agreement, cifar, dogcat)}
    parser = argparse.ArgumentParser("python -m benchmarks.proofs", description=__doc__)
    default = os.environ.get("FEEDHORN_TEST_DATA")
    parser.add_argument(
        "--data", type=Path, default=default, required=not default, help="holds imagenet/, cifar/, dogcat/"
    )
    parser.add_argument("--only", nargs="+", choices=proofs, default=proofs)
    args = parser.parse_args()
    quieten_lightning()
    warnings.filterwarnings("ignore", ".*(have no `val_dataloader`|in eval mode at the start)")
    print(machine())
    for name in args.only:
        print(f"\n{proofs[name].__doc__}\n\n{proofs[name](args.data)}", flush=True)


if __name__ == "__main__":
    main()
