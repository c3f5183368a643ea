"""What each argument may be, and which arguments a class takes."""

import inspect
import os
from collections.abc import Callable, Mapping, Sized
from functools import cache
from numbers import Integral, Real
from typing import Any

from feedhorn.datamodules.attributes import SPLITS
from feedhorn.transforms import DataPreprocessor

# Read afresh by each loader, so no dataset depends on them.
LOADER_ARGUMENTS = {
    *("batch_size", "eval_batch_size", "shuffle", "sampler", "drop_last", "pad_eval", "batch_format", "pin_memory"),
    *("num_workers", "num_threads", "persistent_workers", "worker_init_fn", "prefetch_factor", "timeout"),
    *("on_error", "cache", "cache_memory", "cache_disk"),
}
# These change what a sample looks like, and not which samples a split has.
TRANSFORM_ARGUMENTS = {
    *(f"{split}_transforms" for split in SPLITS),
    *("normalize", "augment", "preprocessor", "collate_fn", "batch_transform", "image_size", "target_transform"),
}
# pl_bolts left these names to its subclasses, which keep transforms under them.
SHARED_NAMES = {"augment", "normalize", "preprocessor"}
_ON_CLASS = object()

Rule = tuple[str, Callable[[Any], bool]]


def whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def at_least(least: int) -> Rule:
    return f"a whole number from {least} up", lambda value: whole(value, least)


def one_of(*choices: Any) -> Rule:
    return " or ".join(map(repr, choices)), lambda value: value in choices


def optional(rule: Rule) -> Rule:
    return f"{rule[0]}, or None", lambda value: value is None or rule[1](value)


SHARE: Rule = (
    "a number of samples, or a fraction from 0 up to but not including 1",
    lambda value: whole(value, 0) or (isinstance(value, Real) and value is not False and 0 <= float(value) < 1),
)
PATH: Rule = "a path", lambda value: isinstance(value, str | os.PathLike)
FUNCTION: Rule = optional(("a callable", callable))
TRANSFORM: Rule = optional(("one callable, such as Compose([...])", lambda f: callable(f) and not isinstance(f, type)))
BY_SPLIT: Rule = optional(
    (
        "a callable, or a dict of callables by split, such as {'train': mixup}",
        lambda value: (
            callable(value)
            or (isinstance(value, Mapping) and set(value) <= set(SPLITS) and all(map(callable, value.values())))
        ),
    )
)
RULES: dict[str, Rule] = {
    **dict.fromkeys(("val_split", "test_split", "unlabeled_val_split", "train_val_split"), SHARE),
    **dict.fromkeys(("normalize", "shuffle", "drop_last", "augment", "stratify", "pad_eval"), one_of(True, False)),
    **dict.fromkeys((f"{split}_transforms" for split in (*SPLITS, "target")), TRANSFORM),
    **dict.fromkeys(("groups", "target_transform", "loader", "is_valid_file", "worker_init_fn"), FUNCTION),
    **dict.fromkeys(("seed", "fold", "num_imgs_per_val_class"), at_least(0)),
    **dict.fromkeys(("eval_batch_size", "max_side", "prefetch_factor"), optional(at_least(1))),
    "data_dir": PATH,
    "batch_size": at_least(1),
    **dict.fromkeys(("num_workers", "num_threads"), optional(at_least(0))),
    "persistent_workers": one_of(True, False),
    "timeout": ("a number of seconds, from 0 up", lambda value: isinstance(value, Real) and float(value) >= 0),
    "num_folds": optional(at_least(2)),
    "pin_memory": one_of(True, False, None),
    "channels": one_of(1, 3),
    "batch_format": one_of("tuple", "dict"),
    "on_error": one_of("raise", "skip", "replace"),
    "cache": optional(("'auto', 'memory', 'disk' or a folder's path", PATH[1])),
    "preprocessor": optional(("a DataPreprocessor", lambda value: isinstance(value, DataPreprocessor))),
    **dict.fromkeys(("collate_fn", "batch_transform"), BY_SPLIT),
    "image_size": (
        "a number of pixels, or (height, width)",
        lambda size: whole(size, 1) or (isinstance(size, tuple | list) and [whole(n, 1) for n in size] == [True] * 2),
    ),
    "sampler": optional(
        (
            "'balanced', a dict of class weights, a torch sampler, or a function from the training dataset to one",
            lambda value: (
                value == "balanced" if isinstance(value, str) else callable(value) or isinstance(value, Sized)
            ),
        )
    ),
}


@cache
def names(cls: type) -> tuple[str, ...]:
    """The keywords that a class takes, its parents' included for as long as `**kwargs` passes them on."""
    found: list[str] = []
    for parent in (parent for parent in cls.__mro__ if "__init__" in vars(parent)):
        parameters = list(inspect.signature(vars(parent)["__init__"]).parameters.values())[1:]
        found += [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        if not any(one.kind is one.VAR_KEYWORD for one in parameters):
            break
    return tuple(dict.fromkeys(found))


@cache
def _library_names(cls: type) -> set[str]:
    """Those of the library's classes. A subclass may use one of the other names in a sense of its own."""
    return {name for parent in cls.__mro__ if _is_ours(parent) for name in names(parent)}


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("feedhorn.")


def _check(module: Any, name: str, value: Any) -> None:
    if name in module._RULES and not module._RULES[name][1](value):
        raise ValueError(f"{name} must be {module._RULES[name][0]}; got {value!r}.")


def changes_data(module: Any, name: str, value: Any) -> bool:
    """Check an attribute that is being set, and say whether the datasets must follow it."""
    kind: Any = type(module)
    ours = name in _library_names(kind)
    if ours and not (name in SHARED_NAMES and callable(value) and not _is_ours(kind)):
        _check(module, name, value)
    if not (ours or name in names(kind)) or name in LOADER_ARGUMENTS or name not in vars(module):
        return False
    old = vars(module)[name]
    return old is not value and not (isinstance(value, int | float | str) and type(old) is type(value) and old == value)


class SetBySubclass(dict[str, Any]):
    def put_back(self, module: Any) -> None:
        for name, value in self.items():
            vars(module).pop(name, None) if value is _ON_CLASS else vars(module).update({name: value})


def set_by_subclass(module: Any, init: Callable[..., None], arguments: Mapping[str, Any]) -> SetBySubclass:
    """The methods and transforms that a subclass has under arguments' names, which a default must not hide."""
    own = SetBySubclass()
    for name, parameter in list(inspect.signature(init).parameters.items())[2:]:
        _check(module, name, arguments[name])
        found = vars(module).get(name, getattr(type(module), name, None))
        kept = callable(found) or (parameter.default is None and found is not None and name not in vars(module))
        if kept and (arguments[name] is parameter.default or name == "augment") and not isinstance(found, property):
            own[name] = found if name in vars(module) else _ON_CLASS
    return own
