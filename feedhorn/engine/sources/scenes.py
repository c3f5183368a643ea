"""Images with masks or boxes."""

from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.annotations import SceneFiles, SegmentationFiles
from feedhorn.datasets.jpeg import Room
from feedhorn.engine.sources.files import Files
from feedhorn.engine.sources.targets import Targets


@dataclass(frozen=True)
class Scenes(Files):
    """The images are read as other files are. `masks` is a second source, with a channel for each byte of a class."""

    dataset: SceneFiles = field(kw_only=True)
    masks: Files | None = field(kw_only=True)


def from_scene_files(dataset: SceneFiles) -> Scenes:
    def decode(path: str, room: Room | None) -> NDArray[np.uint8]:
        return dataset.pixels(dataset.row_of[path], room)

    paths, targets = dataset.paths, Targets(dataset.item_labels)
    turned = [(paths.relative(int(row)), int(dataset.frames.undone[row])) for row in dataset.frames.undone.nonzero()[0]]
    # An image whose mask has since been damaged must not be served from a cache on disk.
    reading = _digest((turned, sorted(dataset.unreadable)))
    recipe = f"scenes{tuple(dataset.decoding.values())} as {reading} under {paths.root}"
    masks = _masks(dataset, targets) if isinstance(dataset, SegmentationFiles) else None
    return Scenes(paths, targets, dataset.channels, decode, recipe, paths.root, dataset=dataset, masks=masks)


def _masks(dataset: SegmentationFiles, targets: Targets) -> Files | None:
    if dataset.masks is None:
        return None
    coding, width = dataset.coding, np.dtype(dataset.coding.dtype).itemsize

    def decode(path: str, room: Room | None) -> NDArray[np.uint8]:
        return coding.read(path)[..., None].view(np.uint8)

    recipe = f"masks as {_digest((coding.labels, coding.by_colour, width))} under {dataset.masks.root}"
    return Files(dataset.masks, targets, width, decode, recipe, dataset.masks.root)


def _digest(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=12).hexdigest()
