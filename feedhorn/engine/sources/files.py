"""Images that must be decoded."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchvision import datasets, get_image_backend
from torchvision.datasets.folder import default_loader, pil_loader

from feedhorn.datasets import ImageFiles, PathList, load_array
from feedhorn.datasets.decode import reading
from feedhorn.datasets.jpeg import Plain, Room, Shrink, load_unturned
from feedhorn.datasets.paths import paths_at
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
    # Used in place of `decode`, where large JPEGs may be decoded at a reduced scale.
    decode_reduced: Callable[[str, Room | None, Shrink], NDArray[np.uint8]] | None = None
    plain: Plain | None = None  # For local files, the JPEGs that can be decoded without `decode`.

    def __len__(self) -> int:
        return len(self.paths)

    def paths_at(self, rows: Ints) -> list[str]:
        return paths_at(self.paths, rows.tolist())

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
    paths = dataset.paths
    return _loaded(paths, paths.root, targets, dataset.decoding, getattr(dataset, "store", None))


def from_paths(paths: Sequence[str], **options: Any) -> Files:
    """Files with no targets, as `load_image(path, **options)` reads them."""
    return _loaded(paths, "", Targets(np.zeros(0, np.int64)), {"channels": 3, "max_side": None} | options, None)


def _loaded(
    paths: Sequence[str], root: str, targets: Targets, options: dict[str, Any], store: ByteStore | None
) -> Files:
    def decode(path: str, room: Room | None, shrink: Shrink | None = None) -> NDArray[np.uint8]:
        content = None if store is None else store.read(path)
        return load_array(path, room=room, content=content, shrink=shrink, **options)

    recipe = f"load_image{tuple(options.values())} under {root}"
    reduced = decode if options["max_side"] is None else None
    plain = Plain(options["channels"], options["max_side"]) if store is None else None
    return Files(paths, targets, options["channels"], decode, recipe, root, store, reduced, plain)


def from_torchvision(dataset: datasets.DatasetFolder, targets: Targets) -> Files:
    if dataset.loader not in (default_loader, pil_loader) or get_image_backend() != "PIL":
        raise NoSource(_OWN_LOADER)
    paths, root, decode = tuple(str(path) for path, _ in dataset.samples), str(dataset.root), as_torchvision_reads
    return Files(paths, targets, 3, decode, f"torchvision under {root}", root, None, decode, Plain(upright=False))


def as_torchvision_reads(path: str, room: Room | None, shrink: Shrink | None = None) -> NDArray[np.uint8]:
    """Its loader ignores EXIF orientation and transparency, and the fast path keeps that meaning."""
    if (pixels := load_unturned(path, room, shrink)) is not None:
        return pixels
    with reading(path):
        return np.asarray(pil_loader(path))
