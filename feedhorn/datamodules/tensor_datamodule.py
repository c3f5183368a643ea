from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torchvision import transforms

from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.vision_datamodule import DatasetsDataModule
from feedhorn.datasets import ArrayDataset
from feedhorn.datasets.tasks import Task, no_labels
from feedhorn.explore.statistics import Statistics, moments


class TensorDataModule(DatasetsDataModule):
    """Images that are already in memory, on the fast path.

    Args:
        images: uint8, as (N, C, H, W), (N, H, W, C) or (N, H, W); a tensor or an array.
        labels: N class indices, or what `task` takes. Without them every label is -1.
        test_images: The test split, in the same form. It is also what gets predicted.
        test_labels: Its labels. Without them there is a predict split, and no test split.
        channels_last: Settles a shape that reads both ways.
        task: "multilabel" for (N, classes) of 0 and 1, or "regression" for (N,) or (N, columns) of numbers.
        extra_columns: N values under each name. A batch then ends in a dict of them.
        test_extra_columns: The same for `test_images`.
    """

    name = "tensors"

    def __init__(
        self,
        images: Any,
        labels: Any = None,
        test_images: Any = None,
        test_labels: Any = None,
        *,
        channels_last: bool | None = None,
        task: Task | None = None,
        extra_columns: Mapping[str, Any] | None = None,
        test_extra_columns: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        train = ArrayDataset(images, labels, channels_last=channels_last, task=task, extra_columns=extra_columns)
        other = None
        if test_images is not None:
            options: dict[str, Any] = {"channels_last": channels_last, "extra_columns": test_extra_columns}
            other = ArrayDataset(test_images, test_labels, task=train.task, **options)
            _match(other, train, test_labels is not None)
        super().__init__(train, None, None if test_labels is None else other, other, **kwargs)
        self.dims = tuple(train.images.shape[1:])

    def normalization(self) -> Transform:
        """The mean and deviation of the training split, or of the one that a loaded checkpoint was trained on."""
        saved = self._loaded and self._loaded.state.get("statistics")
        return transforms.Normalize(*(saved or self._measured()))

    def state_dict(self) -> dict[str, Any]:
        step: Any = self.normalization() if self.normalize else None
        if type(step) is not transforms.Normalize:
            return super().state_dict()
        return super().state_dict() | {"statistics": [list(map(float, values)) for values in (step.mean, step.std)]}

    def _measured(self) -> tuple[Sequence[float], Sequence[float]]:
        dataset = self._given["train"]
        pixels, rows = dataset.images.numpy(), np.sort(self._divide(dataset).train)
        parts = np.array_split(rows, min(len(rows), 1 + len(rows) * pixels[0].size // 2**22))
        mean, std = Statistics.of(np.sum([moments(pixels[part]) for part in parts], axis=0))
        # Rounding leaves a constant channel a deviation that is not quite 0.
        return mean, [value if value > 1e-6 else 1.0 for value in std]

    def _class_names(self) -> list[str]:
        train = self._given["train"]
        return super()._class_names() if train.task == "multiclass" else list(map(str, range(train.targets[0].numel())))

    def _how_to_get(self, split: str) -> str:
        return "Raise val_split." if split == "val" else "Pass test_images, and test_labels to test on them."


def _match(test: ArrayDataset, train: ArrayDataset, labelled: bool) -> None:
    """Make sure that the two give batches of one form."""
    shape = tuple(train.targets.shape[1:])
    if not labelled:
        test.targets = torch.from_numpy(no_labels(train.task, (len(test), *shape)))
    if tuple(test.targets.shape[1:]) != shape:
        raise ValueError(f"test_labels must have the shape {(len(test), *shape)}; got {tuple(test.targets.shape)}.")
    if list(test.extra_columns) != list(train.extra_columns):
        raise ValueError(f"test_extra_columns must have {list(train.extra_columns)}; got {list(test.extra_columns)}.")
