"""Images with a box round each object."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torchvision.transforms import v2

from feedhorn.datamodules.argument_rules import one_of
from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.predictions import Checkpoint, restored
from feedhorn.datamodules.scene_datamodule import SceneDataModule
from feedhorn.datasets import Layout
from feedhorn.datasets.annotations import DetectionFiles, scan_boxes
from feedhorn.datasets.annotations.box_layout import with_background, without_boxes
from feedhorn.datasets.storage import StrPath
from feedhorn.engine.pipeline.scenes.checks import with_boxes
from feedhorn.engine.pipeline.scenes.joint import Joint
from feedhorn.engine.pipeline.scenes.placement import Placements


class DetectionDataModule(SceneDataModule):
    """Boxes in COCO's, Pascal VOC's or YOLO's format. A batch is `[images, targets]`, as torchvision's models take it.

    It takes `VisionDataModule`'s arguments, and `channels`, `test_split`, `groups` and `value_range`.

    Args:
        data_dir: The folder, the archive, or a YOLO dataset's YAML file.
        image_size: The side that the default transforms give, or (height, width).
        classes: The objects' names, in the order of their labels from 1. For COCO and YOLO it may be a subset.
        format: "coco", "voc" or "yolo", where the folder holds more than one.
        orientation: Whether photos with an EXIF orientation were annotated "upright" or as "stored", where the sizes
            cannot tell.
        check_sizes: False takes the boxes as they are, even if they or the stated sizes do not fit the images.
        stratify: Whether each split holds the classes in proportion. An image counts for its rarest class.
    """

    name = "detection"
    _RULES = {
        **SceneDataModule._RULES,
        "format": one_of("coco", "voc", "yolo", None),
        "check_sizes": one_of(True, False),
    }
    _READING: tuple[str, ...] = ("format", "orientation", "check_sizes")

    def __init__(
        self,
        data_dir: str | os.PathLike,
        *args: Any,
        image_size: int | tuple[int, int] = 640,
        classes: list[str] | None = None,
        format: str | None = None,
        orientation: str | None = None,
        check_sizes: bool = True,
        stratify: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_dir, *args, image_size=image_size, classes=classes, stratify=stratify, **kwargs)
        self.format, self.orientation, self.check_sizes = format, orientation, check_sizes

    @classmethod
    def for_prediction(
        cls, images: StrPath | Iterable[StrPath], checkpoint: Checkpoint | None = None, **kwargs: Any
    ) -> "DetectionDataModule":
        """A module that only predicts, on a folder or a list of files. A checkpoint gives classes and transforms."""
        kwargs, saved = (kwargs, {}) if checkpoint is None else restored(checkpoint, kwargs)
        module = DetectionDataModule(
            os.getcwd(), **{name: value for name, value in kwargs.items() if value is not None}
        )
        return module._new_images(images, partial(_without_boxes, saved.get("category_ids")))

    def state_dict(self) -> dict[str, Any]:
        state, files = super().state_dict(), self._scanned and (self._layout.train or self._layout.predict)
        return state | {"targets": {"category_ids": list(getattr(files, "category_ids", ()))}}

    def _scan(self, classes: Sequence[str] | None, **_: Any) -> Layout:
        return scan_boxes(
            self._root(), classes, self.format, self.orientation, self.check_sizes, self.on_error != "raise"
        )

    def _adapter(self, files: DetectionFiles) -> Callable[[Transform], Joint]:
        return with_boxes

    def augmentations(self) -> list[Transform]:
        """SSD's recipe, with a milder zoom."""
        moves = [v2.RandomZoomOut(side_range=(1, 2)), v2.RandomIoUCrop(), v2.RandomHorizontalFlip()]
        return [v2.RandomPhotometricDistort(), *moves, v2.SanitizeBoundingBoxes()]

    def _unbatched(self, predictions: Any) -> list[dict[str, Any]]:
        found = [one for batch in predictions for one in ([batch] if isinstance(batch, Mapping) else batch)]
        if not all(isinstance(one, Mapping) and {"boxes", "labels"} <= one.keys() for one in found):
            raise TypeError("Each prediction must be a dict with boxes and labels, as torchvision's models return.")
        return list(map(_on_cpu, found))

    def to_original(self, predictions: Sequence[Any], split: str = "predict") -> list[dict[str, Any]]:
        """Each image's dict, with its `boxes` in the file's own pixels and its `labels` as the annotations' ids.

        Args:
            predictions: A dict for each image, or batches of them. If each has its target's `image_id`, any of the
                split's images will do. Otherwise they are the whole split's, in order, and every rank must call this.
            split: "val", "test" or "predict".
        """
        files, rows, joint = self._scenes(split)
        found = self._unbatched(predictions)
        if all("image_id" in one for one in found):
            row_of = dict(zip(files.image_ids[rows].tolist(), rows.tolist(), strict=True))
            if unknown := [int(one["image_id"]) for one in found if int(one["image_id"]) not in row_of]:
                raise ValueError(f"The {split} split has no image with the image_id {unknown[0]}: check split=.")
            order = [row_of[int(one["image_id"])] for one in found]
        else:
            found, order = self.in_file_order(found, split), rows.tolist()
        placements, ids, results = Placements(joint, files.channels), torch.tensor(files.category_ids), []
        for prediction, row in zip(found, order, strict=True):
            labels = torch.as_tensor(prediction["labels"], dtype=torch.int64)
            if len(labels) and not 0 < labels.min() <= labels.max() < len(ids):
                raise ValueError(f"Labels run from 1 to {len(ids) - 1}, as 0 is the background; got {labels.tolist()}.")
            boxes = placements.of(files.frames.sizes[row].tolist()).boxes_back(torch.as_tensor(prediction["boxes"]))
            image_id = torch.tensor(files.image_ids[row])
            results.append({**prediction, "boxes": boxes, "labels": ids[labels], "image_id": image_id})
        return results


def _without_boxes(category_ids: list[int] | None, paths: list[str], classes: list[str]) -> DetectionFiles:
    names = with_background(classes)
    return without_boxes(paths, names, category_ids or range(len(names)))


def _on_cpu(prediction: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.detach().cpu() if torch.is_tensor(value) else value for name, value in prediction.items()}
