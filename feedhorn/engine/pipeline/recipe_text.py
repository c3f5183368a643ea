"""A pipeline as one line that reads like the code which makes it."""

import inspect
from enum import Enum
from typing import Any

from feedhorn.datasets.albumentations_calls import is_albumentations
from feedhorn.engine.pipeline.flattening import flatten, step_name, views_of
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import MISREAD, constructor_arguments, meaning_of
from feedhorn.text import printable


def recipe_text(transform: Step) -> str:
    """Such as `Compose([Resize(224), CenterCrop((224, 224)), ToTensor()])`. Default arguments are left out."""
    steps = flatten(transform)
    if len(steps) != 1 or steps[0] is not transform:
        prefix = "A." if steps and all(map(is_albumentations, steps)) else ""
        return f"{prefix}Compose({_value(steps)})"
    meaning = meaning_of(transform)
    # Fixed views, such as FiveCrop's, are better known by their own name.
    if meaning and meaning.evaluation is None and (views := views_of(transform)):
        return f"MultiView({_value(views.pipelines)})"
    name = ("A." if is_albumentations(transform) and meaning else "") + printable(step_name(transform))
    try:
        return f"{name}({', '.join(_arguments(transform))})"
    except MISREAD:
        return name if hasattr(transform, "__name__") else f"{name}(...)"


def _arguments(step: Step) -> list[str]:
    given, found = constructor_arguments(step), []
    for name, parameter in inspect.signature(type(step)).parameters.items():
        if name not in given:
            continue
        if parameter.default is not parameter.empty:
            if _value(given[name]) == _value(parameter.default):
                del given[name]
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            found.append(_value(given.pop(name)))
    return found + [f"{name}={_value(value)}" for name, value in given.items()]


def _value(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        inner = ", ".join(map(_value, value))
        return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_value(key)}: {_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, float):
        return repr(float(f"{value:.7g}"))
    return recipe_text(value) if callable(value) else printable(repr(value))
