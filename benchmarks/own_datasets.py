"""Time a user's own Dataset under feedhorn's DataLoader and under torch's."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader as TorchLoader
from torch.utils.data import Dataset
from torchvision import transforms as T

from benchmarks.data import CIFAR_CACHE, list_photos
from benchmarks.epochs import in_turns, rate
from benchmarks.loaders import WORKERS
from benchmarks.report import machine, table
from feedhorn import DataLoader
from feedhorn.datasets import load_image
from feedhorn.transforms import imagenet_normalization

ROWS = ("open", "arrays", "load_image")


def _finished(*steps: Any) -> T.Compose:
    return T.Compose([*steps, T.RandomHorizontalFlip(), T.ToTensor(), imagenet_normalization()])


class Opened(Dataset[Any]):
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths, self.transform = paths, _finished(T.RandomResizedCrop(224))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % 10


class Loaded(Opened):
    def __getitem__(self, index: int) -> Any:
        return self.transform(load_image(self.paths[index]).convert("RGB")), index % 10


class Arrays(Dataset[Any]):
    def __init__(self, images: np.ndarray, labels: list[int]) -> None:
        self.images, self.labels, self.transform = images, labels, _finished(T.RandomCrop(32, padding=4))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def _against_torch(name: str, ours: Any, theirs: Any, batch_size: int, target: float) -> list[list[str]]:
    """The peer always has its workers, and the targets are for as many of ours."""
    peer, rows = TorchLoader(theirs, batch_size, True, num_workers=WORKERS, persistent_workers=True), []
    rate(peer)
    for workers, turns in (WORKERS, 7), (0, 3):
        loader = DataLoader(ours, batch_size, True, num_workers=workers, persistent_workers=workers > 0)
        rate(loader)
        speed, peers, ratio = in_turns(partial(rate, loader), partial(rate, peer), turns)
        verdict = [f"{target:g}x", "met" if ratio >= target else "**missed**"] if workers else ["", ""]
        against = [f"torch, {WORKERS} workers", f"{peers:,.0f}", f"{ratio:.2f}x"]
        rows.append([name, str(workers), f"{speed:,.0f}", *against, *verdict])
    return rows


def _rows(name: str, data: Path) -> list[list[str]]:
    paths = list_photos(data / "photos")
    # The peer takes as long for a photo in any epoch, so whole batches of every few photos will do.
    some = [paths[place] for place in np.linspace(0, len(paths) - 1, min(len(paths), 1536)).astype(int)]
    if name == "open":
        return _against_torch("`Image.open`, crop", Opened(some), Opened(some), 64, 1.4)
    if name == "load_image":
        return _against_torch("`load_image`, crop", Loaded(paths), Opened(some), 64, 15)
    rows, labels = torch.load(data / "cifar" / CIFAR_CACHE / "training.pt", weights_only=True)
    dataset = Arrays(rows.view(-1, 3, 32, 32).permute(0, 2, 3, 1).contiguous().numpy(), labels.tolist())
    return _against_torch("CIFAR arrays, pad and crop", dataset, dataset, 128, 4)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.own_datasets", description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEEDHORN_TEST_DATA"), help="holds photos/, cifar/")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    given = parser.parse_args()
    if not given.data or not (given.data / "photos").is_dir():
        parser.error(f"--data must name a folder that holds photos/ and cifar/; got {given.data}")
    rows = [row for name in given.only for row in _rows(name, given.data)]
    print(table(["Dataset", "`num_workers`", "feedhorn", "Peer", "Peer's speed", "Ratio", "Target", "Verdict"], rows))
    print(f"\nImages a second, in epochs after the first. {machine()}")


if __name__ == "__main__":
    main()
