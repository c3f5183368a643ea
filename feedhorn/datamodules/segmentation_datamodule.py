"""Images with a class for every pixel."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn.datamodules.argument_rules import PATH, optional
from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.predictions import Checkpoint, restored
from feedhorn.datamodules.scene_datamodule import SceneDataModule
from feedhorn.datasets import Layout
from feedhorn.datasets.annotations import SegmentationFiles, find_masks, mask_layout
from feedhorn.datasets.annotations.mask_coding import MaskCoding
from feedhorn.datasets.annotations.mask_layout import Pairs, listed_pairs, without_masks
from feedhorn.datasets.storage import StrPath
from feedhorn.engine.pipeline.scenes.checks import with_mask
from feedhorn.engine.pipeline.scenes.joint import Joint
from feedhorn.engine.pipeline.scenes.placement import Placements


class SegmentationDataModule(SceneDataModule):
    """Folders of images and of their masks. A batch is `[images, masks]`, with int64 masks of (N, H, W).

    It takes `VisionDataModule`'s arguments, and `channels`, `test_split`, `groups` and `value_range`.

    Args:
        data_dir: The folder or the archive.
        image_size: The side that the default transforms give, or (height, width).
        classes: The name of each class, from 0. By default there is one for every value up to the highest.
        ignore_index: The value of pixels that have no class, and of padding.
        mask_values: A dict from each stored value or (red, green, blue) to its class, or a list in the classes' order.
        image_dir: The images' folder, where it has none of the usual names.
        mask_dir: The same, for the masks.
        orientation: Whether photos with an EXIF orientation were annotated "upright" or as "stored", where the sizes
            cannot tell.
        stratify: Whether each split holds the classes in proportion. An image counts for its rarest class.
    """

    name = "segmentation"
    _RULES = {
        **SceneDataModule._RULES,
        **dict.fromkeys(("image_dir", "mask_dir"), optional(PATH)),
        "ignore_index": (
            "a whole number that fits in 16 bits",
            lambda n: isinstance(n, Integral) and abs(int(n)) < 1 << 15,
        ),
        "mask_values": optional(
            ("a dict or a list", lambda given: isinstance(given, Mapping | list | tuple) and bool(given))
        ),
    }
    _READING: tuple[str, ...] = "ignore_index", "mask_values", "image_dir", "mask_dir", "orientation"
    _listed: Pairs | None = None

    def __init__(
        self,
        data_dir: str | os.PathLike,
        *args: Any,
        image_size: int | tuple[int, int] = 512,
        classes: list[str] | None = None,
        ignore_index: int = 255,
        mask_values: dict | list | None = None,
        image_dir: str | os.PathLike | None = None,
        mask_dir: str | os.PathLike | None = None,
        orientation: str | None = None,
        stratify: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_dir, *args, image_size=image_size, classes=classes, stratify=stratify, **kwargs)
        self.ignore_index, self.mask_values, self.orientation = ignore_index, mask_values, orientation
        self.image_dir, self.mask_dir = image_dir, mask_dir

    @classmethod
    def from_files(  # type: ignore[override]
        cls, images: Iterable[str | os.PathLike], masks: Iterable[str | os.PathLike | None], **kwargs: Any
    ) -> Self:
        """A module over these pairs of files. An image whose mask is None is for predicting."""
        pairs = listed_pairs(images, masks)
        module = cls(os.path.commonpath(list(map(os.path.dirname, pairs["train"][0]))), **kwargs)
        module._listed = pairs
        return module

    @classmethod
    def for_prediction(
        cls, images: StrPath | Iterable[StrPath], checkpoint: Checkpoint | None = None, **kwargs: Any
    ) -> "SegmentationDataModule":
        """A module that only predicts, on a folder or a list of files. A checkpoint gives classes and transforms."""
        kwargs, saved = (kwargs, {}) if checkpoint is None else restored(checkpoint, kwargs)
        module = SegmentationDataModule(os.getcwd(), **{"ignore_index": saved.get("ignore_index", 255)} | kwargs)
        return module._new_images(images, partial(_without_masks, module._pad_masks_with))

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state | {"targets": {"ignore_index": self._pad_masks_with, **(self._coding() if self._scanned else {})}}

    def _coding(self) -> dict[str, str]:
        if not isinstance(files := self._layout.train, SegmentationFiles):
            return {}
        changed = sorted((value, label) for value, label in files.coding.labels.items() if value != label)
        values = sha256(repr((changed, files.coding.ignore_index)).encode())
        return {"files": files.paths.digest().hex()[:16], "values": values.hexdigest()[:16]}

    def _pairs(self) -> Pairs:
        return self._listed or find_masks(self._root(), self.image_dir, self.mask_dir, self.on_error != "raise")

    def _scan(self, classes: Sequence[str] | None, **_: Any) -> Layout:
        return mask_layout(self._pairs(), classes, int(self.ignore_index), self.mask_values, self.orientation)

    def _adapter(self, files: SegmentationFiles) -> Callable[[Transform], Joint]:
        return partial(with_mask, classes=files.coding.limit, ignore_index=files.coding.ignore_index)

    @property
    def _pad_masks_with(self) -> int:  # type: ignore[override]
        return int(self.ignore_index)

    def augmentations(self) -> list[Transform]:
        """A random scale from a half to twice `image_size`, a crop of that size, a flip, and a little colour."""
        size, fill = self.dims[1:], {tv_tensors.Mask: self._pad_masks_with, "others": 0}
        return [
            v2.ScaleJitter(size[::-1], (0.5, 2), v2.InterpolationMode.BILINEAR),
            v2.RandomCrop(size, pad_if_needed=True, fill=fill),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.2, 0.2, 0.2),
        ]

    def _unbatched(self, predictions: Any) -> list[Tensor]:
        batches = [predictions] if isinstance(predictions, Tensor) else predictions
        for batch in batches:
            if not isinstance(batch, Tensor) or batch.ndim not in ((4,) if torch.is_floating_point(batch) else (2, 3)):
                got = f"{batch.dtype} of {tuple(batch.shape)}" if isinstance(batch, Tensor) else type(batch).__name__
                raise TypeError(f"A batch must be classes of (N, H, W), or floats of (N, classes, H, W); got {got}.")
        return [one.detach().cpu() for batch in batches for one in (batch if batch.ndim > 2 else [batch])]

    def to_original(self, predictions: Any, split: str = "predict") -> list[Tensor]:
        """Each image's prediction at its file's own size, in the split's order. Call it on every rank.

        Args:
            predictions: The batches of a whole split: classes of (N, H, W), or float scores of (N, classes, H, W).
            split: "val", "test" or "predict".
        """
        files, rows, joint = self._scenes(split)
        placements = Placements(joint, files.channels)
        return [
            placements.of(size).mask_back(prediction, self._pad_masks_with)
            for prediction, size in zip(
                self.in_file_order(predictions, split), files.frames.sizes[rows].tolist(), strict=True
            )
        ]


def _without_masks(ignore_index: int, paths: list[str], classes: list[str]) -> SegmentationFiles:
    return without_masks(paths, MaskCoding(classes, ignore_index, {}))
