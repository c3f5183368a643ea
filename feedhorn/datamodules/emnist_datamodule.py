import os
from typing import Any

from feedhorn.datamodules.attributes import Transform, derived
from feedhorn.datamodules.mnist_datamodule import MNISTDataModule
from feedhorn.datamodules.splits import share_size
from feedhorn.datasets import EMNIST
from feedhorn.transforms import emnist_normalization

_STRICT_SIZES = {"balanced": 18_800, "digits": 40_000, "letters": 14_800, "mnist": 10_000}


class EMNISTDataModule(MNISTDataModule):
    """Extended MNIST. Its images are transposed, as in torchvision and pl_bolts.

    Args:
        split: "byclass", "bymerge", "balanced", "letters", "digits" or "mnist".
        strict_val_split: Hold out as many samples as the EMNIST paper does, in place of `val_split`.
    """

    name = "emnist"
    dataset_cls = EMNIST

    def __init__(
        self,
        data_dir: str | os.PathLike | None = None,
        split: str = "mnist",
        *args: Any,
        strict_val_split: bool = False,
        **kwargs: Any,
    ) -> None:
        if len(args) == 9 and isinstance(args[8], bool):  # pl_bolts has it after `drop_last`.
            args, strict_val_split = args[:8], args[8]
        super().__init__(data_dir, *args, **kwargs)
        self.split, self.strict_val_split = split, strict_val_split
        self._check_split()
        if strict_val_split:
            self.val_split = _STRICT_SIZES[split]

    @derived
    def EXTRA_ARGS(self) -> dict[str, Any]:
        return {"split": self.split}

    def _class_names(self) -> list[str]:
        return list(EMNIST.CLASSES[self.split])

    def normalization(self) -> Transform:
        return emnist_normalization(self.split)

    def _check_split(self) -> None:
        allowed = _STRICT_SIZES if self.strict_val_split else EMNIST.CLASSES
        if self.split not in allowed:
            condition = " with strict_val_split=True" if self.strict_val_split else ""
            raise ValueError(f"split must be one of {', '.join(allowed)}{condition}; got {self.split!r}.")

    def _get_splits(self, len_dataset: int) -> list[int]:
        self._check_split()
        if not self.strict_val_split:
            return super()._get_splits(len_dataset)
        held_out = share_size("strict_val_split", _STRICT_SIZES[self.split], len_dataset)
        return [len_dataset - held_out, held_out]
