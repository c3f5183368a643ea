"""Images that are already one array, in memory or mapped."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from feedhorn.datasets.albumentations_calls import call_transform

Transform = Callable[[Any], Any]


class ArrayDataset(Dataset[tuple[Any, int]]):
    """Images of one size, held without a copy. An item is `(uint8 tensor (C, H, W), label)`.

    Args:
        images: A uint8 tensor or array, (N, C, H, W), (N, H, W, C) or (N, H, W), with 1 or 3 channels.
        labels: N integers. Without them every label is -1.
        transform: Receives each image as a PIL image; the item holds its result.
        channels_last: Settles a shape that reads both ways, such as (N, 3, H, 3).
    """

    def __init__(
        self, images: Any, labels: Any = None, transform: Transform | None = None, *, channels_last: bool | None = None
    ) -> None:
        self._channels_last = channels_last
        self.data = images
        self.targets = torch.full((len(self),), -1) if labels is None else torch.tensor(as_labels(labels, len(self)))
        self.transform = transform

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
        """The labels that the items give, as int64 (N,)."""
        return self._relabel(as_labels(self.targets, len(self)))

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, label = self._images[index], self._relabel(np.asarray(self.targets[index])).item()
        if self.transform is None:
            # A copy, so that an edit in place cannot reach the dataset.
            return image.clone(memory_format=torch.contiguous_format), label
        pixels = image.numpy()
        pixels = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)
        return call_transform(self.transform, Image.fromarray(pixels)), label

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


def as_labels(labels: Any, count: int) -> np.ndarray:
    """Return `count` integer labels as int64 (count,)."""
    array = labels.numpy(force=True) if isinstance(labels, Tensor) else np.asarray(labels)
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(f"There must be one label for each of the {count} images, got labels of shape {array.shape}.")
    if count and array.dtype.kind not in "iub":
        raise TypeError(f"Labels must be integer class indices, got {array.dtype} such as {array.flat[0]}.")
    return array.reshape(count).astype(np.int64, copy=False)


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
