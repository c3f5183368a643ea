"""Datasets of images with masks or boxes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedhorn.datasets.annotations.box_table import BoxTable, Ints
from feedhorn.datasets.annotations.errors import fault
from feedhorn.datasets.annotations.mask_coding import MaskCoding
from feedhorn.datasets.annotations.orientation import Frames, as_stored
from feedhorn.datasets.decode import UnreadableImageError
from feedhorn.datasets.image_files import ImageFiles
from feedhorn.datasets.jpeg import Room, load_array
from feedhorn.datasets.paths import PathList


class SceneFiles(ImageFiles):
    """An item is `transform(image, target)`. The image is a PIL image, turned as it was when it was annotated.

    `targets` holds the rarest class in each image, which is what stratifying and samplers go by.
    """

    transform: Any
    unreadable: Mapping[int, str] = {}  # Rows whose target cannot be read, and why.
    # A datamodule's way to make a function of plain images and targets out of a library's pipeline.
    adapt: Callable[[Any], Any] | None = None

    def __init__(self, paths: PathList, frames: Frames, owners: Ints, labels: Ints, classes: Sequence[str]) -> None:
        # Which image holds which class, as pairs with no repeats.
        self.presence = np.divmod(np.unique(owners * len(classes) + labels), len(classes))
        owners, labels = self.presence
        commonest_first = np.argsort(-np.bincount(labels)[labels], kind="stable")
        rarest = np.zeros(len(paths), np.int64)
        rarest[owners[commonest_first]] = labels[commonest_first]
        super().__init__(paths, rarest, classes)
        self.frames = frames

    @property  # type: ignore[misc]
    def samples(self) -> Sequence[tuple[str, int]]:
        """Read-only, since masks and boxes could not follow. `Subset` chooses among the images."""
        return super().samples

    imgs = samples

    def without_targets(self) -> ImageFiles:
        """The images as they are in their files, each labelled with the classes that it holds."""
        files = ImageFiles(self.paths, self.item_labels, self.classes)
        files.channels, files.value_range, files.task = self.channels, self.value_range, "multilabel"
        files.account = self.account
        files.item_labels = np.zeros((len(self), len(self.classes)), np.float32)
        files.item_labels[self.presence] = 1
        return files

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {path: row for row, path in enumerate(self.paths)}

    def pixels(self, row: int, room: Room | None = None) -> np.ndarray:
        """An image as uint8 (H, W, C)."""
        path, undone = self.paths[row], int(self.frames.undone[row])
        pixels = load_array(path, room=None if undone else room, **self.decoding)
        pixels = as_stored(pixels, undone) if undone else pixels
        self.check_size(pixels, row)
        return pixels

    def check_size(self, pixels: np.ndarray, row: int, masks: PathList | None = None) -> None:
        height, width = self.frames.sizes[row].tolist()
        if pixels.shape[:2] != (height, width):
            path, found = (masks or self.paths)[row], f"{pixels.shape[1]}x{pixels.shape[0]}"
            raise fault(path, f"it is {found}, but was {width}x{height} when it was listed. Make a new datamodule.")

    def target(self, row: int) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        row = range(len(self))[index]
        pixels = self.pixels(row)
        item = Image.fromarray(pixels if self.channels == 3 else pixels[..., 0]), self.target(row)
        if self.transform is None:
            return item
        return (self.adapt(self.transform) if self.adapt else self.transform)(*item)


class SegmentationFiles(SceneFiles):
    """A target is an (H, W) tensor of classes. Without `masks`, all of it is `ignore_index`."""

    def __init__(
        self,
        paths: PathList,
        masks: PathList | None,
        frames: Frames,
        coding: MaskCoding,
        present: Sequence[Sequence[int]] = (),
        unreadable: dict[int, str] | None = None,
    ) -> None:
        owners = np.repeat(np.arange(len(present)), list(map(len, present))).astype(np.int64)
        labels = np.array([label for found in present for label in found], np.int64)
        super().__init__(paths, frames, owners, labels, coding.classes)
        self.masks, self.coding, self.unreadable = masks, coding, unreadable or {}

    def pixels(self, row: int, room: Room | None = None) -> np.ndarray:
        if row in self.unreadable:  # The image stands for the sample, so that `on_error` leaves both out.
            raise UnreadableImageError(self.paths[row], self.unreadable[row])
        return super().pixels(row, room)

    def mask(self, row: int) -> np.ndarray:
        """The classes as (H, W), in `coding.dtype`."""
        if self.masks is None:
            return np.full(self.frames.sizes[row], self.coding.ignore_index, self.coding.dtype)
        mask = self.coding.read(self.masks[row])
        self.check_size(mask, row, self.masks)
        return mask

    def target(self, row: int) -> torch.Tensor:
        return torch.from_numpy(self.mask(row))


class DetectionFiles(SceneFiles):
    """A target is a dict of `boxes`, `labels`, `iscrowd`, `area` and `image_id`."""

    def __init__(self, table: BoxTable, frames: Frames) -> None:
        assert table.image_ids is not None and table.category_ids is not None
        super().__init__(table.paths, frames, table.owners, table.labels, table.names)
        self.table, self.image_ids, self.category_ids = table, table.image_ids, table.category_ids

    def boxes(self, row: int) -> Ints:
        """An image's places in `table`."""
        return np.arange(*self.table.starts[row : row + 2])

    def target(self, row: int) -> dict[str, torch.Tensor]:
        places = self.boxes(row)
        return self.target_of(row, places, self.table.corners[places])

    def target_of(self, row: int, places: Ints, corners: np.ndarray) -> dict[str, torch.Tensor]:
        """The target that holds these boxes of `table`, moved to `corners`."""
        columns = {
            "boxes": corners.astype(np.float32),
            "labels": self.table.labels[places],
            "iscrowd": self.table.crowds[places].astype(np.int64),
            "area": self.table.areas[places],
            "image_id": np.array(self.image_ids[row]),
        }
        return {name: torch.from_numpy(column) for name, column in columns.items()}
