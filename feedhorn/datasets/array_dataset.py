"""Images that are already one array, in memory or mapped."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from feedhorn.datasets.albumentations_calls import call_transform
from feedhorn.datasets.tasks import (
    Extras,
    Task,
    as_array,
    as_extras,
    as_labels,
    as_targets,
    check_task,
    evident_task,
    extras_at,
    no_labels,
)

Transform = Callable[[Any], Any]


class ArrayDataset(Dataset[tuple[Any, ...]]):
    """Images of one size, held without a copy. An item is `(uint8 tensor (C, H, W), label)`.

    Args:
        images: A uint8 tensor or array, (N, C, H, W), (N, H, W, C) or (N, H, W), with 1 or 3 channels.
        labels: N class indices, or what `task` takes. Without them every label is -1.
        transform: Receives each image as a PIL image; the item holds its result.
        channels_last: Settles a shape that reads both ways, such as (N, 3, H, 3).
        task: "multilabel" for (N, classes) of 0 and 1, or "regression" for (N,) or (N, columns) of numbers. An array
            that can be nothing else needs none.
        extra_columns: N values under each name. An item then ends in a dict of its own.
    """

    task: Task = "multiclass"
    extra_columns: Extras = {}
    target_transform: Transform | None = None

    def __init__(
        self,
        images: Any,
        labels: Any = None,
        transform: Transform | None = None,
        *,
        channels_last: bool | None = None,
        task: Task | None = None,
        extra_columns: Mapping[str, Any] | None = None,
    ) -> None:
        self._channels_last = channels_last
        self.data = images
        check_task(task)
        self.task, count = task or evident_task(labels), len(self._images)
        if labels is None:
            self.targets = torch.from_numpy(no_labels(self.task, (count,)))
        else:  # One-hot rows are classes only where the user says so.
            checked = (
                as_targets(labels, count, self.task) if task or self.task != "multiclass" else as_labels(labels, count)
            )
            self.targets = torch.tensor(checked)
        self.extra_columns = as_extras(extra_columns, count)
        self.transform, self.target_transform = transform, None

    @property
    def data(self) -> Any:
        """The images as they were given."""
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        self._images, self._data = self._as_images(data), data

    @property
    def images(self) -> Tensor:
        """A uint8 (N, C, H, W) view of `data`."""
        return self._images

    @property
    def item_labels(self) -> np.ndarray:
        """The labels that the items give: int64 (N,) for classes, and otherwise float32."""
        if self.task != "multiclass":
            return as_array(self.targets).astype(np.float32, copy=False)[: len(self)]
        return self._relabel(as_labels(self.targets, len(self._images))[: len(self)])

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        image, label = self._images[index], self._relabel(np.asarray(self.targets[index]))
        target = label.item() if self.task == "multiclass" else torch.tensor(label, dtype=torch.float32)
        rest = (
            target if self.target_transform is None else self.target_transform(target),
            *extras_at(self.extra_columns, index),
        )
        if self.transform is None:
            # A copy, so that an edit in place cannot reach the dataset.
            return image.clone(memory_format=torch.contiguous_format), *rest
        pixels = image.numpy()
        pixels = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)
        return call_transform(self.transform, Image.fromarray(pixels)), *rest

    def __copy__(self) -> "ArrayDataset":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        # The view would be pickled as a second copy of the pixels.
        return {name: value for name, value in vars(self).items() if name != "_images"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.data = self._data

    def _relabel(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def _as_images(self, data: Any) -> Tensor:
        images = _as_tensor(data)
        shape = tuple(images.shape)
        if len(shape) == 3:
            return images[:, None]
        first = len(shape) == 4 and shape[1] in (1, 3) and self._channels_last is not True
        last = len(shape) == 4 and shape[3] in (1, 3) and self._channels_last is not False
        if first and last:
            raise ValueError(f"Images of shape {shape} could be NCHW or NHWC: pass channels_last=False or True.")
        if not (first or last):
            raise ValueError(f"Images must be (N, C, H, W), (N, H, W, C) or (N, H, W) with C 1 or 3, got {shape}.")
        return images if first else images.permute(0, 3, 1, 2)


def _as_tensor(data: Any) -> Tensor:
    if not isinstance(data, Tensor | np.ndarray):
        raise TypeError(f"Images must be one tensor or array, got {type(data).__name__}: stack them first.")
    if data.dtype != (torch.uint8 if isinstance(data, Tensor) else np.uint8):
        raise TypeError(f"Images must be uint8, got {data.dtype}: scale them to 0..255 and convert them.")
    if isinstance(data, Tensor):
        return data.cpu()
    if min(data.strides, default=0) < 0:  # as after [..., ::-1]; torch has no such strides
        data = data.copy()
    if not data.flags.writeable:
        # torch warns about read-only arrays, such as np.load(mmap_mode="r") gives. Nothing here writes to them.
        interface = data.__array_interface__ | {"data": (data.ctypes.data, False)}
        data = np.asarray(SimpleNamespace(__array_interface__=interface, owner=data))
    return torch.from_numpy(data)
