"""A pipeline as plain values, which a checkpoint can hold and `torch.load(weights_only=True)` can read."""

import warnings
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode

from feedhorn.engine.pipeline.flattening import views_of
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import (
    MISREAD,
    attributes,
    constructor_arguments,
    registered_class,
    registration,
)
from feedhorn.engine.pipeline.understanding import joined, seen_through
from feedhorn.text import printable
from feedhorn.transforms import MultiView

_CONSTANTS = {
    **{f"InterpolationMode.{mode.name}": mode for mode in InterpolationMode},
    **{str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)},
    **{f"tv_tensors.{name}": getattr(tv_tensors, name) for name in ("Image", "Mask", "BoundingBoxes")},
    **{str(form): form for form in tv_tensors.BoundingBoxFormat},
    "torch.Tensor": torch.Tensor,
}


def to_plain(recipe: Step) -> dict[str, Any] | None:
    """None unless `from_plain` would give back a pipeline that does the same."""
    try:
        return _plain_step(recipe)
    except MISREAD:
        return None


def from_plain(values: dict[str, Any]) -> Step:
    """Only classes that feedhorn has registered are built, whatever the values name."""
    try:
        return _built_step(values)
    except MISREAD as error:
        raise ValueError(
            f"The stored transforms cannot be built here: {printable(str(error))}. Pass val_transforms yourself."
        ) from error


def _plain_step(step: Step) -> dict[str, Any]:
    try:
        return _as_itself(step)
    except MISREAD:
        # A preset, a wrapper or a subclass is stored as the steps that it stands for.
        if views := views_of(step):
            return _as_itself(MultiView(views.pipelines))
        steps = seen_through(step)
        if len(steps) == 1 and steps[0] is step:
            raise
        return _as_itself(joined(step, steps))


def _as_itself(step: Step) -> dict[str, Any]:
    found, arguments = registration(step), _plain_arguments(step)
    if found is None or registered_class(found.name) is not type(step):
        raise TypeError(f"{type(step).__name__} is not registered")
    values = {"step": found.name, "arguments": arguments}
    twin = _built_step(values)
    if _plain_arguments(twin) != arguments or attributes(twin).keys() != attributes(step).keys():
        raise ValueError(f"{type(step).__name__} is not what its arguments make")
    return values


def _plain_arguments(step: Step) -> dict[str, Any]:
    return {name: _plain(value) for name, value in constructor_arguments(step).items()}


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {"items": [(_plain(key), _plain(item)) for key, item in value.items()]}
    if isinstance(value, torch.Tensor):
        return {"tensor": value.tolist(), "dtype": str(value.dtype)}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    name = next((name for name, constant in _CONSTANTS.items() if constant is value), None)
    return _plain_step(value) if name is None else {"constant": name}


def _built_step(values: dict[str, Any]) -> Step:
    kind = registered_class(values["step"])
    if kind is None:
        raise LookupError(f"{values['step']} is not installed, or is no step that feedhorn knows")
    arguments = {name: _built(value) for name, value in values["arguments"].items()}
    # The user has had the library's advice on a deprecated step already.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return kind(**arguments)


def _built(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_built, value))
    if not isinstance(value, dict):
        return value
    if "items" in value:
        return {_built(key): _built(item) for key, item in value["items"]}
    if "tensor" in value:
        return torch.tensor(value["tensor"], dtype=_CONSTANTS[value["dtype"]])
    return _CONSTANTS[value["constant"]] if "constant" in value else _built_step(value)
