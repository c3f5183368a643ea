"""Looking inside a pipeline."""

from typing import Any

from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.transforms.multi_view import MultiView


def has_hooks(step: Any) -> bool:
    return isinstance(step, nn.Module) and bool(step._forward_hooks or step._forward_pre_hooks)


def is_multi_view(step: Any) -> bool:
    return type(step).__call__ is MultiView.__call__


def flatten(transform: Any) -> list[Any]:
    """The steps of a pipeline, with every plain Compose and Sequential opened."""
    if type(transform).__call__ is v1.Compose.__call__:
        steps = transform.transforms
    elif type(transform) in (v2.Compose, nn.Sequential) and not has_hooks(transform):
        steps = transform if isinstance(transform, nn.Sequential) else transform.transforms
    else:
        return [transform]
    return [inner for step in steps for inner in flatten(step)]


def step_name(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))
