"""Arguments: checked whenever they are set, and followed by the datasets when they change."""

import inspect
import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from torch.utils.data import IterableDataset

from feedhorn.datamodules.lightning.hooks import DataModule
from feedhorn.transforms import DataPreprocessor

SPLITS = ("train", "val", "test", "predict")
STAGES = {None: SPLITS, "fit": SPLITS[:2], "validate": ("val",), "test": ("test",), "predict": ("predict",)}
# A pl_bolts-style `setup` makes its validation set only for "fit".
_STAGE_OF = {"train": "fit", "val": "fit", "test": "test", "predict": "predict"}
# Read afresh by each loader, so no dataset depends on them.
_LOADER_ARGUMENTS = {
    *("batch_size", "eval_batch_size", "num_workers", "shuffle", "pin_memory", "drop_last"),
    *("sampler", "pad_eval", "batch_format", "on_error", "cache"),
}

Rule = tuple[str, Callable[[Any], bool]]


def _whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _at_least(least: int) -> Rule:
    return f"a whole number from {least} up", lambda value: _whole(value, least)


def _one_of(*choices: Any) -> Rule:
    return " or ".join(map(repr, choices)), lambda value: value in choices


def _optional(rule: Rule) -> Rule:
    return f"{rule[0]}, or None", lambda value: value is None or rule[1](value)


_SHARE: Rule = (
    "a number of samples, or a fraction from 0 up to but not including 1",
    lambda value: _whole(value, 0) or (isinstance(value, Real) and value is not False and 0 <= float(value) < 1),
)
_PATH: Rule = "a path", lambda value: isinstance(value, str | os.PathLike)
_FUNCTION: Rule = _optional(("a callable", callable))
_TRANSFORM: Rule = _optional(
    ("one callable, such as Compose([...])", lambda f: callable(f) and not isinstance(f, type))
)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("val_split", "test_split", "unlabeled_val_split", "train_val_split"), _SHARE),
    **dict.fromkeys(("normalize", "shuffle", "drop_last", "augment", "stratify", "pad_eval"), _one_of(True, False)),
    **dict.fromkeys((f"{split}_transforms" for split in SPLITS), _TRANSFORM),
    **dict.fromkeys(("groups", "target_transform", "loader", "is_valid_file"), _FUNCTION),
    **dict.fromkeys(("seed", "fold", "num_imgs_per_val_class"), _at_least(0)),
    **dict.fromkeys(("eval_batch_size", "max_side"), _optional(_at_least(1))),
    "data_dir": _PATH,
    "batch_size": _at_least(1),
    "num_workers": _optional(_at_least(0)),
    "num_folds": _optional(_at_least(2)),
    "pin_memory": _one_of(True, False, None),
    "channels": _one_of(1, 3),
    "batch_format": _one_of("tuple", "dict"),
    "on_error": _one_of("raise", "skip", "replace"),
    "cache": _optional(("'memory', 'disk' or a folder's path", _PATH[1])),
    "preprocessor": _optional(("a DataPreprocessor", lambda value: isinstance(value, DataPreprocessor))),
    "collate_fn": _optional(
        (
            "a callable, or a dict of callables by split, such as {'train': mixup}",
            lambda value: (
                callable(value)
                or (isinstance(value, Mapping) and set(value) <= set(SPLITS) and all(map(callable, value.values())))
            ),
        )
    ),
    "image_size": (
        "a number of pixels, or (height, width)",
        lambda size: _whole(size, 1) or (isinstance(size, tuple | list) and [_whole(n, 1) for n in size] == [True] * 2),
    ),
    "sampler": _optional(
        (
            "'balanced', a dict of class weights, or a function from the training dataset to a torch sampler",
            lambda value: (
                callable(value) or isinstance(value, Mapping) or (isinstance(value, str) and value == "balanced")
            ),
        )
    ),
}


def argument_names(cls: type) -> tuple[str, ...]:
    """The keywords that a class takes, its parents' included for as long as `**kwargs` passes them on."""
    names: list[str] = []
    for parent in (parent for parent in cls.__mro__ if "__init__" in vars(parent)):
        parameters = list(inspect.signature(vars(parent)["__init__"]).parameters.values())[1:]
        names += [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        if not any(one.kind is one.VAR_KEYWORD for one in parameters):
            break
    return tuple(dict.fromkeys(names))


def _own_arguments(cls: type) -> set[str]:
    """Those of the library's classes. A subclass may use one of the other names in a sense of its own."""
    return {
        name for parent in cls.__mro__ if parent.__module__.startswith("feedhorn.") for name in argument_names(parent)
    }


class derived:
    """A property that a subclass or an instance may replace with a plain value."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, module: Any, owner: type) -> Any:
        return self if module is None else self.compute(module)


class SplitDataset:
    """`dataset_train` and its kin: set by `setup`, and made again if an argument has changed since."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.split = name.removeprefix("dataset_")

    def __get__(self, module: Any, owner: type) -> Any:
        if module is None:
            return self
        if self.split not in module._datasets:
            raise AttributeError(f"dataset_{self.split} is made by setup({_STAGE_OF[self.split]!r}): call that first.")
        return module._ready(self.split) if self.split in module._stale else module._datasets[self.split]

    def __set__(self, module: Any, dataset: Any) -> None:
        module._datasets[self.split] = dataset
        module._stale.discard(self.split)


class Settings(DataModule):
    dataset_train = SplitDataset()
    dataset_val = SplitDataset()
    dataset_test = SplitDataset()
    dataset_predict = SplitDataset()
    _datasets: dict[str, Any]
    _stale: set[str]
    _absent: set[str]  # Splits that `setup` has been asked for, and does not make.
    _argument_names: tuple[str, ...]
    _own_arguments: set[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._argument_names, cls._own_arguments = argument_names(cls), _own_arguments(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Subclasses set attributes before they call `__init__`.
        module = super().__new__(cls)
        vars(module).update(_datasets={}, _stale=set(), _absent=set())
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        own = name in self._own_arguments
        if own and name in _RULES and not _RULES[name][1](value):
            raise ValueError(f"{name} must be {_RULES[name][0]}; got {value!r}.")
        shapes_data = (own or name in self._argument_names) and name not in _LOADER_ARGUMENTS
        if shapes_data and vars(self).get(name, self) is not value:
            self._stale.update(self._datasets)
            self._absent.clear()
        super().__setattr__(name, value)

    def _ready(self, split: str) -> Any:
        """A split's dataset, or None if there is no such split. Sets up what is missing, and never downloads."""
        if split not in SPLITS:
            raise ValueError(f"split must be one of {', '.join(SPLITS)}; got {split!r}.")
        if split in self._stale or (self._datasets.get(split) is None and split not in self._absent):
            stale, before, epochs = self._stale, dict(self._datasets), self._run.next_epochs.copy()
            self._stale = set()
            try:
                self.setup(_STAGE_OF[split])
            finally:
                self._stale = {name for name in stale if self._datasets[name] is before[name]}
                self._run.next_epochs = epochs
            self._stale.discard(split)
            if self._datasets.get(split) is None:
                self._absent.add(split)
        return self._datasets.get(split)

    def _has(self, split: str) -> bool:
        dataset = self._ready(split)
        return isinstance(dataset, IterableDataset) or (dataset is not None and len(dataset) > 0)

    def _join(self, trainer: Any) -> None:
        super()._join(trainer)
        if self._task == "fit" and not self._has("val"):
            self._skip_validation(trainer)  # It would warn of an empty list of loaders.
