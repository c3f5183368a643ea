"""The names and the kinds of attribute that datamodules share."""

from collections.abc import Callable
from typing import Any

Transform = Callable[[Any], Any]

SPLITS = ("train", "val", "test", "predict")
STAGES = {None: SPLITS, "fit": SPLITS[:2], "validate": ("val",), "test": ("test",), "predict": ("predict",)}
# A pl_bolts-style `setup` makes its validation set only for "fit".
STAGE_OF = {"train": "fit", "val": "fit", "test": "test", "predict": "predict"}


class derived:
    """A property that a subclass or an instance may replace with a plain value."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, module: Any, owner: type) -> Any:
        return self if module is None else self.compute(module)


def overrides(module: object, method: str, owner: type) -> bool:
    return getattr(getattr(module, method), "__func__", None) is not getattr(owner, method)


class SplitDataset:
    """`dataset_train` and its kin: set by `setup` or by the user, and kept in step with the arguments."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.split = name.removeprefix("dataset_")

    def __get__(self, module: Any, owner: type) -> Any:
        if module is None:
            return self
        if self.split not in module._datasets:
            raise AttributeError(f"dataset_{self.split} is made by setup({STAGE_OF[self.split]!r}): call that first.")
        return module._datasets.shown(module, self.split)

    def __set__(self, module: Any, dataset: Any) -> None:
        module._datasets.assign(self.split, dataset)

    def __delete__(self, module: Any) -> None:
        module._datasets.assign(self.split, None)
