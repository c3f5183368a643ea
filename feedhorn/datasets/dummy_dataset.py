"""Random tensors of given shapes, for trying a model without data."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset


def _positive(name: str, value: int) -> int:
    if value < 1:
        raise ValueError(f"Provide an argument greater than 0 for `{name}`; got {value}.")
    return value


class _Counted(Dataset[Any]):
    def __init__(self, num_samples: int) -> None:
        self.num_samples = _positive("num_samples", num_samples)

    def __len__(self) -> int:
        return self.num_samples

    def _check(self, index: int) -> None:
        """A `for` loop over a dataset ends at the first IndexError."""
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no sample {index} among {len(self)}.")


class DummyDataset(_Counted):
    """An item is a list with a tensor of each shape, drawn anew from 0 to 1."""

    def __init__(self, *shapes: Sequence[int], num_samples: int = 10_000) -> None:
        super().__init__(num_samples)
        self.shapes = shapes

    def __getitem__(self, index: int) -> list[Tensor]:
        self._check(index)
        return [torch.rand(tuple(shape)) for shape in self.shapes]


class DummyDetectionDataset(_Counted):
    """An item is an image and `{"boxes": ..., "labels": ...}`, drawn anew. Every box has an area."""

    def __init__(
        self,
        img_shape: Sequence[int] = (3, 256, 256),
        num_boxes: int = 1,
        num_classes: int = 2,
        num_samples: int = 10_000,
    ) -> None:
        super().__init__(num_samples)
        self.img_shape, self.num_boxes, self.num_classes = img_shape, num_boxes, num_classes

    def __getitem__(self, index: int) -> tuple[Tensor, dict[str, Tensor]]:
        self._check(index)
        height, width = self.img_shape[-2:]
        corners = (torch.rand(self.num_boxes, 2, 2) * torch.tensor([width, height])).floor().sort(dim=1).values
        corners[:, 1] += 1
        labels = torch.randint(self.num_classes, (self.num_boxes,))
        return torch.rand(tuple(self.img_shape)), {"boxes": corners.flatten(1), "labels": labels}


class RandomDataset(_Counted):
    """An item is a row of `data`: `size` normal values, drawn once."""

    def __init__(self, size: int, num_samples: int = 250) -> None:
        super().__init__(num_samples)
        self.data = torch.randn(num_samples, _positive("size", size))

    def __getitem__(self, index: int) -> Any:
        return self.data[index]


class RandomDictStringDataset(RandomDataset):
    """An item is `{"id": str(index), "x": row}`."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"id": str(index), "x": self.data[index]}


class RandomDictDataset(_Counted):
    """An item is `{"a": row, "b": row}`, each of `size` normal values, drawn once."""

    def __init__(self, size: int, num_samples: int = 250) -> None:
        super().__init__(num_samples)
        self.data_a, self.data_b = torch.randn(2, num_samples, _positive("size", size))

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {"a": self.data_a[index], "b": self.data_b[index]}
