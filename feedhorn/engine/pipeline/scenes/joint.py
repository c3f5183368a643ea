"""Running a user's pipeline as written, on an image and its mask or boxes."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms.v2 import functional

from feedhorn.datasets.albumentations_calls import call_transform, reseed
from feedhorn.engine.pipeline.readers.meaning import Step

# How a pipeline is called: `(image, target)`, with Albumentations' keywords, or on the image alone.
Calling = Literal["pair", "keywords", "image"]
_BOX_FORMATS = {"pascal_voc": "xyxy", "albumentations": "xyxy", "coco": "xywh", "yolo": "cxcywh"}
_TARGET_KEYS = {"boxes", "labels", "iscrowd", "area", "image_id"}


class TargetError(ValueError):
    """The transforms have left a mask or boxes that do not fit their image."""


@dataclass(frozen=True, eq=False)
class ImageAlone:
    """A step of a joint pipeline, made of a transform that pl_bolts calls without the target."""

    transform: Step

    def __call__(self, image: Any, target: Any) -> tuple[Any, Any]:
        return call_transform(self.transform, image), target


@dataclass(frozen=True, eq=False)
class Joint:
    """A dataset's transform, from an image and its plain target to a tensor and its plain target."""

    pipeline: Step
    calling: Calling
    # pl_bolts' `target_transforms`. It takes a mask as a PIL image, or finished boxes, and its result is left as it is.
    target_step: Step = field(default=None, kw_only=True)

    def as_written(self, image: Any, target: Any) -> tuple[Any, Any]:
        """The pipeline's own results, unchecked."""
        if self.calling == "image":
            return call_transform(self.pipeline, image), target
        if self.calling == "pair":
            return self._as_pair(image, target)
        reseed(self.pipeline, int(torch.randint(1 << 62, ())))
        return self._with_keywords(np.array(image), target)

    def __call__(self, image: Any, target: Any) -> tuple[Tensor, Any]:
        image, target = self.as_written(image, target)
        if not isinstance(image, Tensor):
            last = (
                "ToTensorV2()" if isinstance(image, np.ndarray) else "ToImage() and ToDtype(torch.float32, scale=True)"
            )
            raise TypeError(f"The transforms give a {type(image).__name__}, not a tensor: end them with {last}.")
        return image.as_subclass(Tensor), self._finished(target, tuple(image.shape[-2:]))

    def _pair(self, image: Any, target: Any) -> tuple[Any, Any]:
        result = self.pipeline(image, target)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"The transforms must return the image and its target; got a {type(result).__name__}.")
        return result[0], result[1]

    def _as_pair(self, image: Any, target: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def _with_keywords(self, image: np.ndarray, target: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def _finished(self, target: Any, size: tuple[int, ...]) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class WithMask(Joint):
    classes: int
    ignore_index: int

    def allows(self, value: float) -> bool:
        return value == self.ignore_index or (0 <= value < self.classes and value == int(value))

    def as_written(self, image: Any, target: Tensor) -> tuple[Any, Any]:
        image, mask = super().as_written(image, target)
        if self.target_step is None:
            return image, mask
        return image, self.target_step(Image.fromarray((mask if mask.dtype == torch.uint8 else mask.int()).numpy()))

    def _as_pair(self, image: Any, target: Tensor) -> tuple[Any, Any]:
        return self._pair(image, tv_tensors.Mask(target))

    def _with_keywords(self, image: np.ndarray, target: Tensor) -> tuple[Any, Any]:
        result = self.pipeline(image=image, mask=target.numpy())
        return result["image"], result["mask"]

    def _finished(self, target: Any, size: tuple[int, ...]) -> Any:
        if self.target_step is not None:
            return target
        mask = target.numpy() if isinstance(target, Tensor) else np.asarray(target)
        if mask.shape != size:
            advice = "move both together" if mask.ndim == 2 else "add axes to masks in batch_transform, or in the model"
            raise TargetError(f"The transforms give an image of {size} and a mask of {mask.shape}: {advice}.")
        flat = mask.reshape(-1)
        for value in np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist():
            if not self.allows(value):
                raise TargetError(
                    f"The transforms put {value} into a mask, which is neither one of its {self.classes} classes nor "
                    f"ignore_index={self.ignore_index}. Pad masks with one of those, and never interpolate them."
                )
        return torch.from_numpy(mask.astype(np.int64))


class _Labels(Tensor):
    """Labels that remember which rows were kept. `SanitizeBoundingBoxes` filters them, but not `iscrowd` or `area`."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    rows: Tensor

    @staticmethod
    def of(labels: Tensor, rows: Tensor) -> "_Labels":
        result = labels.as_subclass(_Labels)
        result.rows = rows
        return result

    def __getitem__(self, index: Any) -> Tensor:
        picked = super().__getitem__(index)
        return _Labels.of(picked, self.rows[index]) if picked.ndim == 1 else picked

    def __deepcopy__(self, memo: Any) -> "_Labels":
        return _Labels.of(self.clone(), self.rows)


@dataclass(frozen=True, eq=False)
class WithBoxes(Joint):
    def _as_pair(self, image: Any, target: dict[str, Tensor]) -> tuple[Any, Any]:
        boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=functional.get_size(image))
        labels = _Labels.of(target["labels"], torch.arange(len(boxes)))
        before = boxes.clone()
        image, result = self._pair(image, {**target, "boxes": boxes, "labels": labels})
        result = {**target, **result}
        if result["boxes"] is boxes and not (len(boxes) and torch.equal(boxes, before)):
            result["boxes"] = boxes.as_subclass(Tensor)  # Code that edits them in place knows nothing of their canvas.
        if isinstance(result["labels"], _Labels):
            untouched = [name for name in ("iscrowd", "area") if result[name] is target[name]]
            result |= {name: target[name][result["labels"].rows] for name in untouched}
        return image, result

    def _with_keywords(self, image: np.ndarray, target: dict[str, Tensor]) -> tuple[Any, Any]:
        params = self.pipeline.processors["bboxes"].params
        form, fractions = _BOX_FORMATS[params.format], params.format in ("albumentations", "yolo")

        def sides(pixels: Any) -> Tensor:
            height, width = pixels.shape[-2:] if isinstance(pixels, Tensor) else pixels.shape[:2]
            return torch.tensor([width, height] * 2, dtype=torch.float64)

        boxes = target["boxes"].double()
        if form != "xyxy":  # Its check of the edges makes no allowance for the rounding of its own conversion.
            boxes = boxes * (1 - 1e-6) + sides(image) * 5e-7
        boxes = box_convert(boxes / (sides(image) if fractions else 1), "xyxy", form)
        # A further column follows each box through every filter, and says which it was.
        given = np.column_stack([boxes.numpy(), np.arange(len(boxes))])
        fields = {name: target["labels"].numpy() for name in params.label_fields or ()}
        result = self.pipeline(image=image, bboxes=given, **fields)
        found = torch.tensor(np.array(result["bboxes"], float) if len(result["bboxes"]) else np.zeros((0, 5)))
        moved = box_convert(found[:, :4], form, "xyxy") * (sides(result["image"]) if fractions else 1)
        kept = {name: target[name][found[:, 4].round().long()] for name in ("labels", "iscrowd", "area")}
        return result["image"], {**target, **kept, "boxes": moved}

    def _finished(self, target: dict[str, Any], size: tuple[int, ...]) -> Any:
        boxes = target["boxes"]
        if isinstance(boxes, tv_tensors.BoundingBoxes) and (*boxes.canvas_size, boxes.format.name) != (*size, "XYXY"):
            found = f"{boxes.format.name} boxes for one of {tuple(boxes.canvas_size)}"
            raise TargetError(f"The transforms give an image of {size} and {found}. They must be XYXY, and fit it.")
        columns = {name: torch.as_tensor(target[name]).as_subclass(Tensor) for name in ("labels", "iscrowd", "area")}
        columns["boxes"] = boxes = torch.as_tensor(boxes).as_subclass(Tensor).float().reshape(-1, 4)
        if odd := [name for name, column in columns.items() if len(column) != len(boxes)]:
            raise TargetError(
                f"The transforms leave {len(boxes)} boxes, but {len(columns[odd[0]])} rows of {odd[0]}. A step that "
                "drops or adds boxes must do the same to labels, iscrowd and area."
            )
        if target.keys() <= _TARGET_KEYS:  # A column of the user's own might no longer line up.
            kept = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
            columns = {name: column[kept] for name, column in columns.items()}
        return {**target, **columns} if self.target_step is None else self.target_step({**target, **columns})
