"""torchvision under torch's DataLoader: v1 on PIL images, and v2 on tensors."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks.data import CIFAR_CACHE
from benchmarks.loaders import WORKERS
from benchmarks.workloads import Workload


class Cifar(Dataset):
    def __init__(self, folder: Path, transform: Callable | None, pil: bool) -> None:
        data, targets = torch.load(folder / CIFAR_CACHE / "training.pt", weights_only=True)
        data = data.view(-1, 3, 32, 32)
        self.data = data.permute(0, 2, 3, 1).contiguous().numpy() if pil else data
        self.targets, self.transform, self.pil = targets.tolist(), transform, pil

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = Image.fromarray(self.data[index]) if self.pil else self.data[index]
        return self.transform(image) if self.transform else image, self.targets[index]


def dataset(workload: Workload, folder: Path, transform: Callable | None = None, pil: bool = True) -> Any:
    if workload.data == "cifar":
        return Cifar(folder, transform, pil)
    if pil:
        return ImageFolder(folder / "train", transform)
    return ImageFolder(folder / "train", transform, loader=lambda path: decode_image(path, mode="RGB"))


def prepare(name: str, workload: Workload, folder: Path) -> Callable[[], DataLoader]:
    # torchvision's own decoder is deprecated, but it is what makes v2 fast.
    warnings.filterwarnings("ignore", ".*deprecated.*")
    pil = name == "torchvision-v1"
    view = workload.transform(v1, v1.ToTensor()) if pil else workload.transform(v2, v2.ToDtype(torch.float32, True))
    transform = (lambda image: [view(image), view(image)]) if workload.recipe == "simclr" else view
    return lambda: DataLoader(
        dataset(workload, folder, transform, pil),
        workload.batch_size,
        shuffle=workload.recipe != "eval",
        num_workers=WORKERS,
        persistent_workers=True,
    )
