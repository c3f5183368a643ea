"""Noticing, in a microsecond or two, that a pipeline has been edited in place."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from feedhorn.datasets.albumentations_calls import is_albumentations
from feedhorn.engine.pipeline.held_pipelines import is_pipeline
from feedhorn.engine.pipeline.object_graph import Graph
from feedhorn.engine.pipeline.wrapper_probe import look_through

# What an Albumentations object changes when it is called or reseeded.
_PASSING = ("params", "random_generator", "py_random")
# A module's tables that have no bearing on its result.
_IDLE = set(vars(nn.Module())) - {"_forward_hooks", "_forward_pre_hooks", "_modules", "_buffers"}
_MOST_VALUES = 1024


def _runs_as_written(thing: object) -> bool:
    return callable(thing) and not is_pipeline(thing) and look_through(thing) is None


class Snapshot:
    """A shallow copy of every container in a pipeline. The state of a user's own steps is their own business."""

    def __init__(self, pipeline: object) -> None:
        graph = Graph.of(pipeline, _runs_as_written)
        things = [graph.objects[key] for key in graph.links]
        theirs = [vars(thing) for thing in things if is_albumentations(thing)]
        passing = {id(own.get(name)) for own in theirs for name in _PASSING}
        modules = [vars(thing) for thing in things if isinstance(thing, nn.Module)]
        passing |= {id(own[name]) for own in modules for name in _IDLE if isinstance(own.get(name), dict)}
        things = [thing for thing in things if id(thing) not in passing and not isinstance(thing, type)]
        self._live: list[Any] = [thing for thing in things if isinstance(thing, dict | list)]
        self._live += [vars(thing) for thing in things if hasattr(thing, "__dict__") and not isinstance(thing, dict)]
        self._saved: list[Any] = [dict(live) if isinstance(live, dict) else list(live) for live in self._live]
        self._theirs = [pair for pair in zip(self._live, self._saved, strict=True) if any(pair[0] is t for t in theirs)]
        values = [_as_array(thing) for key, thing in graph.objects.items() if key not in passing]
        self._arrays = [array for array in values if array is not None and array.size <= _MOST_VALUES]
        self._contents = [array.tobytes() for array in self._arrays]

    def holds(self) -> bool:
        for live, saved in self._theirs:
            saved.update((name, live[name]) for name in _PASSING if name in live)
        try:
            same = self._live == self._saved
            return same and (not self._arrays or self._contents == [array.tobytes() for array in self._arrays])
        except (ValueError, RuntimeError):  # An array has been replaced, and will not say whether it is equal.
            return False


def _as_array(thing: object) -> np.ndarray[Any, Any] | None:
    if isinstance(thing, Tensor) and thing.is_cpu and thing.dtype.itemsize != 2:
        return thing.detach().numpy()
    return thing if isinstance(thing, np.ndarray) else None
