import os
from collections.abc import Sequence
from typing import Any

from feedhorn.datamodules.attributes import Transform, derived
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets import CIFAR10, TrialCIFAR10
from feedhorn.transforms import cifar10_normalization


class CIFAR10DataModule(VisionDataModule):
    """CIFAR-10: 50,000 training and 10,000 test images of 32 by 32 pixels, in ten classes."""

    name = "cifar10"
    dataset_cls: type = CIFAR10
    dims = (3, 32, 32)

    @derived
    def num_samples(self) -> int:
        """The length of the training split."""
        if "train" in self._datasets:
            return len(self.dataset_train)
        return 50_000 - 50_000 // self.num_folds if self.num_folds else self._get_splits(50_000)[0]

    def normalization(self) -> Transform:
        return cifar10_normalization()


class TinyCIFAR10DataModule(CIFAR10DataModule):
    """A few images of a few CIFAR-10 classes, for quick trials.

    Args:
        num_samples: How many images of each label to take.
        labels: CIFAR-10's numbers for the classes. A sample's label is the position in this list. None takes all ten.
    """

    dataset_cls = TrialCIFAR10

    def __init__(
        self,
        data_dir: str | os.PathLike | None = None,
        val_split: int | float = 50,
        num_workers: int | None = 0,
        num_samples: int = 100,
        labels: Sequence[int] | None = (1, 5, 8),
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_dir, val_split, num_workers, *args, **kwargs)
        self.num_samples, self.labels = num_samples, labels

    @derived
    def EXTRA_ARGS(self) -> dict[str, Any]:
        return {"num_samples": self.num_samples, "labels": self.labels}

    def _class_names(self) -> list[str]:
        return [CIFAR10.classes[label] for label in self.labels or range(10)]
