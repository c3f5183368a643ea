"""Finding the libraries' pipelines and steps inside a user's own objects, and swapping them in a copy."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from feedhorn.engine.pipeline.object_graph import Graph, instructions

_STEP_MODULES = (
    "torchvision.transforms.",
    "timm.data.transforms",
    "timm.data.auto_augment",
    "timm.data.random_erasing",
    "lightly.transforms.",
    "albumentations.",
    "feedhorn.transforms.multi_view",
    "feedhorn.transforms.self_supervised.",
)


class CannotReplace(ValueError):
    """A pipeline is held where a copy of its owner would still use the original."""


def is_pipeline(thing: object) -> bool:
    """Whether this is a pipeline or a step of a library that we read, or of a subclass of one."""
    if isinstance(thing, type) or not callable(thing):
        return False
    if type(thing) is nn.Sequential:
        return any(map(is_pipeline, thing))
    return any(str(kind.__module__).startswith(_STEP_MODULES) for kind in type(thing).__mro__)


def held_pipelines(owner: object) -> list[Any]:
    """The outermost pipelines and steps that a dataset or a callable holds, nearest first and each once."""
    return list(pipelines_by_place(owner).values())


def pipelines_by_place(owner: object) -> dict[str, Any]:
    """`held_pipelines`, each under words for where it is, such as `Photos.steps['train']`."""
    graph = Graph.of(owner, is_pipeline)
    found: dict[str, Any] = {}
    for pipeline in graph.ends:
        place = graph.places[id(pipeline)]
        found[f"{place} ({len(found) + 1})" if place in found else place] = pipeline
    return found


def with_pipelines(owner: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of `owner` with `change(pipeline)` in place of each. Only what leads to a changed one is copied.

    Raises:
        CannotReplace: A pipeline that `change` replaces is reached through a global name.
    """
    graph = Graph.of(owner, is_pipeline)
    twins = {id(old): new for old in graph.ends if (new := change(old)) is not old}
    affected, waiting = set(twins), list(twins)
    while waiting:
        holders = set(graph.holders.get(waiting.pop(), ())) - affected
        affected |= holders
        waiting += holders

    def twin(thing: Any) -> Any:
        if id(thing) not in affected or id(thing) in twins:
            return twins.get(id(thing), thing)
        links = [link for link in graph.links[id(thing)] if id(link.target) in affected]
        if fixed := [link for link in links if link.kind == "fixed"]:
            raise CannotReplace(
                f"{graph.places[id(thing)]} reaches a pipeline through `{fixed[0].key}`, which a copy would share"
            )
        if isinstance(thing, tuple | partial | MethodType | FunctionType):
            return twins.setdefault(id(thing), _rebuilt(thing, {link.key: twin(link.target) for link in links}))
        twins[id(thing)] = new = copy.copy(thing)  # On record first, since it may hold itself.
        if new is thing:
            raise CannotReplace(f"{graph.places[id(thing)]} holds a pipeline, and cannot be copied")
        for kind, key, target in links:
            if kind == "item":
                new[key] = twin(target)
            else:
                object.__setattr__(new, key, twin(target))
        return new

    return twin(owner)


def _rebuilt(thing: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(thing, tuple):
        items = [changes.get(place, item) for place, item in enumerate(thing)]
        return thing._make(items) if hasattr(thing, "_make") else type(thing)(items)
    if isinstance(thing, partial):
        function, arguments, keywords = (changes.get(key, getattr(thing, key)) for key in ("func", "args", "keywords"))
        return partial(function, *arguments, **keywords)
    if isinstance(thing, MethodType):
        return MethodType(*(changes.get(key, getattr(thing, key)) for key in ("__func__", "__self__")))
    cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
    closure = tuple(CellType(changes[name]) if name in changes else cell for name, cell in cells)
    defaults = changes.get("__defaults__", thing.__defaults__)
    function = FunctionType(thing.__code__, thing.__globals__, thing.__name__, defaults, closure)
    function.__kwdefaults__ = changes.get("__kwdefaults__", thing.__kwdefaults__)
    return function


def share_state(steps: Sequence[Any]) -> bool:
    """Whether the user's code in one of these steps could leave something behind for another of them to find."""
    graphs = [graph for graph in map(Graph.of, steps) if graph.functions] if len(steps) > 1 else []
    if len(graphs) < 2:
        return False
    codes = (function.__code__ for graph in graphs for function in graph.functions)
    if any(each.opname == "STORE_GLOBAL" for code in codes for each in instructions(code)):
        return True
    return any(count > 1 for count in Counter(key for graph in graphs for key in graph.changeable()).values())
