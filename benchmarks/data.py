"""Lay out each workload's images, in a scratch folder, so that every loader reads the same ones."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

CIFAR_CACHE = Path("CIFAR10", "complete")


@dataclass(frozen=True)
class Sources:
    data: Path | None
    photos: Path | None
    scratch: Path

    def stage(self, kind: str, count: int | None) -> Path:
        """Return a folder whose training and evaluation splits both hold the same `count` images."""
        folder = self.scratch / f"{kind}-{count or 'all'}"
        if not folder.exists():
            if kind == "cifar":
                assert self.data
                _stage_cifar(self.data / "cifar", folder, count)
            else:
                assert self.photos
                _stage_photos(self.photos, folder, count, enlarge=kind == "12mp")
        return folder


def list_photos(folder: Path) -> list[Path]:
    """Every JPEG below `folder`: the one format that all the peers read."""
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def _stage_cifar(source: Path, folder: Path, count: int | None) -> None:
    import torch  # Not at the top: the driver must not share torch's pages with the process that it measures.

    images, labels = torch.load(source / CIFAR_CACHE / "training.pt", weights_only=True, mmap=True)
    (folder / CIFAR_CACHE).mkdir(parents=True)
    torch.save((images[:count].clone(), labels[:count].clone()), folder / CIFAR_CACHE / "training.pt")
    (folder / CIFAR_CACHE / "test.pt").symlink_to("training.pt")


def _stage_photos(source: Path, folder: Path, count: int | None, enlarge: bool) -> None:
    # Decoding time follows file size, so a subset spaced evenly by size costs what the whole set does.
    paths = sorted(list_photos(source), key=lambda path: path.stat().st_size)
    count = min(count or len(paths), len(paths))
    chosen = sorted(paths[(2 * i + 1) * len(paths) // (2 * count)] for i in range(count))
    for i, path in enumerate(chosen):
        train, val = (folder / split / str(i % 10) / f"{i:07}.jpg" for split in ("train", "val"))
        for link in train, val:
            link.parent.mkdir(parents=True, exist_ok=True)
        if enlarge:
            with Image.open(path) as image:
                image.convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR).save(train, quality=92)
        else:
            train.symlink_to(path.resolve())
        val.symlink_to(train.resolve())
