"""Images that must be decoded."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torchvision import datasets, get_image_backend
from torchvision.datasets.folder import default_loader, pil_loader

from feedhorn.datasets import ImageFiles, PathList, load_array
from feedhorn.datasets.decode import reading
from feedhorn.datasets.jpeg import Room
from feedhorn.datasets.stores.protocol import ByteStore
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources.protocol import NoSource
from feedhorn.engine.sources.targets import Targets

_OWN_LOADER = "files are read by your own loader"


@dataclass(frozen=True)
class Files:
    paths: Sequence[str]
    targets: Targets
    channels: int
    decode: Callable[[str, Room | None], NDArray[np.uint8]]  # To a contiguous (H, W, C) array.
    recipe: str  # Everything but the file that decides the pixels. The disk cache's folders are named after it.
    root: str = ""
    store: ByteStore | None = None  # With one, a path is only a name.

    def __len__(self) -> int:
        return len(self.paths)

    def identity(self, rows: Ints) -> bytes:
        return names_digest(self.paths, self.root)


def names_digest(paths: Sequence[str], root: str) -> bytes:
    if isinstance(paths, PathList):
        return paths.digest()
    names = (os.path.relpath(path, root).replace(os.sep, "/") for path in paths)
    return "\0".join(names).encode(errors="surrogatepass")


def from_image_files(dataset: ImageFiles, targets: Targets) -> Files:
    if dataset.loader is not None:
        raise NoSource(_OWN_LOADER)
    options, store = dataset.decoding, getattr(dataset, "store", None)

    def decode(path: str, room: Room | None) -> NDArray[np.uint8]:
        return load_array(path, room=room, content=None if store is None else store.read(path), **options)

    recipe = f"load_image{tuple(options.values())} under {dataset.paths.root}"
    return Files(dataset.paths, targets, dataset.channels, decode, recipe, dataset.paths.root, store)


def from_torchvision(dataset: datasets.DatasetFolder, targets: Targets) -> Files:
    if dataset.loader not in (default_loader, pil_loader) or get_image_backend() != "PIL":
        raise NoSource(_OWN_LOADER)
    paths = tuple(str(path) for path, _ in dataset.samples)
    return Files(paths, targets, 3, _as_torchvision_reads, f"torchvision under {dataset.root}", str(dataset.root))


def _as_torchvision_reads(path: str, room: Room | None) -> NDArray[np.uint8]:
    """Its loader ignores EXIF orientation and transparency, and the fast path keeps that meaning."""
    with reading(path):
        return np.asarray(pil_loader(path))
