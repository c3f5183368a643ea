"""Time other libraries' recipes against a stock DataLoader, and the plain crop against TurboLoader."""

import argparse
import os
import tarfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models
from torchvision import transforms as T

from benchmarks import albumentations_recipes
from benchmarks.data import Sources, list_photos
from benchmarks.epochs import later_rate
from benchmarks.loaders import WORKERS
from benchmarks.report import machine, table
from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.transforms import imagenet_normalization

BATCH_SIZE = 64


class Recipe(NamedTuple):
    build: Callable[[], Any]
    target: float
    # Fewer photos for the peer, which takes as long for each in any epoch. Whole batches for each of its workers.
    peer_photos: int = 768
    processes: bool = False  # Whether some steps run per sample, so that feedhorn gets the peer's workers too.


class Held:
    """A plain object round a Compose, as in torchvision's reference scripts."""

    def __init__(self, *steps: Any) -> None:
        self.pipeline = T.Compose(steps)

    def __call__(self, image: Any) -> Any:
        return self.pipeline(image)


def _timm(training: bool = True, **options: Any) -> Callable[[], Any]:
    def build() -> Any:
        from timm.data import create_transform

        return create_transform(224, is_training=training, **options)

    return build


def _lightly(name: str) -> Callable[[], Any]:
    def build() -> Any:
        from lightly import transforms

        return getattr(transforms, name)()

    return build


def _reference() -> Held:
    policy = T.TrivialAugmentWide(interpolation=T.InterpolationMode.BILINEAR)
    to_floats = T.PILToTensor(), T.ConvertImageDtype(torch.float32), imagenet_normalization()
    return Held(T.RandomResizedCrop(176), T.RandomHorizontalFlip(), policy, *to_floats, T.RandomErasing(p=0.1))


def _crop() -> T.Compose:
    return T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor(), imagenet_normalization()])


_ERASING = {"interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
RECIPES = {
    "timm-default": Recipe(_timm(), 12),
    "timm-randaugment": Recipe(_timm(auto_augment="rand-m9-mstd0.5-inc1", **_ERASING), 8),
    "timm-3-augment": Recipe(_timm(auto_augment="3a", interpolation="bicubic", color_jitter=0.3), 2, 512),
    "timm-evaluation": Recipe(_timm(False, interpolation="bicubic", crop_pct=0.95), 2),
    "torchvision-weights": Recipe(models.ResNet50_Weights.IMAGENET1K_V2.transforms, 2),
    "torchvision-reference": Recipe(_reference, 12),
    "lightly-simclr": Recipe(_lightly("SimCLRTransform"), 2, 256),
    "lightly-dino": Recipe(_lightly("DINOTransform"), 12, 256),
    "lightly-mae": Recipe(_lightly("MAETransform"), 2),
    "albumentations-crop": Recipe(albumentations_recipes.crop, 2),
    "albumentations-usual": Recipe(albumentations_recipes.usual, 6),
    "albumentations-heavy": Recipe(albumentations_recipes.heavy, 2, 512, processes=True),
}


def _ours(transform: Any, folder: Path, **options: Any) -> float:
    module = ImageFolderDataModule(folder, train_transforms=transform, batch_size=BATCH_SIZE, **options)
    return later_rate(module.train_dataloader(), len(module.dataset_train), 1 if options else 3)


def _stock(transform: Any, folder: Path) -> float:
    dataset = datasets.ImageFolder(folder / "train", transform)
    loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=WORKERS, persistent_workers=True)
    return later_rate(loader, len(dataset), 1)


def _row(name: str, ours: float, peer: str, theirs: float, target: float | None) -> list[str]:
    verdict = ["", ""] if target is None else [f"{target:g}x", "met" if ours >= target * theirs else "**missed**"]
    return [name, f"{ours:,.0f}", peer, f"{theirs:,.0f}", f"{ours / theirs:.1f}x", *verdict]


def _against_turboloader(folder: Path, scratch: Path) -> list[list[str]]:
    """Its fast format holds each photo squashed to 256 by 256, so its crops have less detail than ours."""
    import turboloader

    photos, archive, shrunk = list_photos(folder / "train"), str(scratch / "photos.tar"), str(scratch / "photos.tbl")
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in photos:
            tar.add(path, path.name)
    turboloader.preprocess_to_tbl(archive, shrunk, image_size=256, num_workers=WORKERS)
    options = {"output_format": "pytorch", "image_size": 224, "shuffle": True, "train_aug": True}
    options |= {"batch_size": BATCH_SIZE, "num_workers": WORKERS, "transform": turboloader.ImageNetNormalize()}
    decoding, mapped = (
        later_rate(turboloader.DataLoader(path, **options), len(photos), n) for path, n in ((archive, 1), (shrunk, 3))
    )
    return [
        _row("crop, `cache=None`", _ours(_crop(), folder, cache=None), "TurboLoader, JPEGs", decoding, None),
        _row("crop", _ours(_crop(), folder), "TurboLoader, shrunk and decoded", mapped, None),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.recipes", description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEEDHORN_TEST_DATA"), help="holds photos/")
    parser.add_argument("--only", nargs="+", choices=[*RECIPES, "turboloader"])
    given = parser.parse_args()
    if not given.data or not (given.data / "photos").is_dir():
        parser.error(f"--data must name a folder that holds photos/; got {given.data}")
    rows = []
    with TemporaryDirectory() as scratch:
        sources = Sources(given.data, given.data / "photos", Path(scratch))
        folder = sources.stage("photos", None)
        for name in given.only or [*RECIPES, *(["turboloader"] if find_spec("turboloader") else [])]:
            if name == "turboloader":
                rows += _against_turboloader(folder, Path(scratch))
                continue
            build, target, peer_photos, processes = RECIPES[name]
            theirs = _stock(build(), sources.stage("photos", peer_photos))
            options = {"num_workers": WORKERS, "persistent_workers": True} if processes else {}
            rows.append(_row(name, _ours(build(), folder, **options), "torch", theirs, target))
    print(table(["Recipe", "feedhorn", "Peer", "Peer's speed", "Ratio", "Target", "Verdict"], rows))
    print(f"\nPhotos a second, in epochs after the first. {machine()}")


if __name__ == "__main__":
    main()
