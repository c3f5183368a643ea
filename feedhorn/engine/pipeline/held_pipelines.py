"""Finding the libraries' pipelines and steps inside a user's own objects, and swapping them in a copy."""

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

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
# Objects of these packages hold data or machinery, and no pipeline that a dataset calls.
_OPAQUE = {"numpy", "pandas", "pyarrow", "PIL", "logging", "pathlib", "threading", "multiprocessing", "concurrent"}
# The code of these names none of a user's globals.
_LIBRARIES = {*sys.stdlib_module_names, *_OPAQUE, "torch", "torchvision", "timm", "lightly", "albumentations", "cv2"}
_LIBRARIES |= {"feedhorn", "lightning", "pytorch_lightning", "datasets.arrow_dataset", "webdataset", "sklearn", "scipy"}
# A longer container is taken for samples, unless it starts with callables or datasets.
_FEW = 64
_MOST_OBJECTS = 50_000


class CannotReplace(ValueError):
    """A pipeline is held where a copy of its owner would still use the original."""


class _Link(NamedTuple):
    kind: Literal["attribute", "item", "cell", "part", "fixed"]
    key: Any
    target: Any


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
    graph = _Graph.of(owner)
    found: dict[str, Any] = {}
    for pipeline in graph.pipelines:
        place = graph.places[id(pipeline)]
        found[f"{place} ({len(found) + 1})" if place in found else place] = pipeline
    return found


def with_pipelines(owner: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of `owner` with `change(pipeline)` in place of each. Only what leads to a changed one is copied.

    Raises:
        CannotReplace: A pipeline that `change` replaces is reached through a global name.
    """
    graph = _Graph.of(owner)
    twins = {id(old): new for old in graph.pipelines if (new := change(old)) is not old}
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


@dataclass
class _Graph:
    """What can be reached from an owner without running any of its code. The keys are identities."""

    pipelines: list[Any] = field(default_factory=list)
    places: dict[int, str] = field(default_factory=dict)
    links: dict[int, list[_Link]] = field(default_factory=dict)
    holders: dict[int, list[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, owner: object) -> "_Graph":
        graph, waiting = cls(), deque([owner])
        graph.places[id(owner)] = owner.__name__ if isinstance(owner, FunctionType) else type(owner).__name__
        while waiting and len(graph.links) < _MOST_OBJECTS:
            if is_pipeline(thing := waiting.popleft()):
                graph.pipelines.append(thing)
                continue
            graph.links[id(thing)] = links = [link for link in _links(thing) if _may_hold(link.target)]
            for kind, key, target in links:
                graph.holders.setdefault(id(target), []).append(id(thing))
                if id(target) not in graph.places:
                    step = f"[{key!r}]" if kind == "item" else f".{key}"
                    graph.places[id(target)] = graph.places[id(thing)] + step
                    waiting.append(target)
        return graph


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _is_users(module: object) -> bool:
    return module not in _LIBRARIES and str(module).partition(".")[0] not in _LIBRARIES


def _may_hold(thing: object) -> bool:
    if thing is None or isinstance(thing, str | bytes | int | float | Tensor | ModuleType):
        return False
    return _package(type(thing)) not in _OPAQUE and type(thing).__name__ != "Trainer"


def _links(thing: Any) -> Iterator[_Link]:
    if isinstance(thing, FunctionType):
        yield from _function_links(thing)
    elif isinstance(thing, partial):
        yield from (_Link("part", key, getattr(thing, key)) for key in ("func", "args", "keywords"))
    elif isinstance(thing, MethodType):
        yield from (_Link("part", key, getattr(thing, key)) for key in ("__func__", "__self__"))
    elif isinstance(thing, type):
        yield from (_Link("fixed", name, value) for name, value in _class_members(thing).items())
    else:
        if isinstance(thing, dict | list | tuple):
            yield from _item_links(thing)
        if not isinstance(thing, tuple):
            yield from _attribute_links(thing)


def _item_links(container: Any) -> Iterator[_Link]:
    # The base classes' own methods, so that none of a subclass's code runs.
    kind: Any = next(base for base in (dict, list, tuple) if isinstance(container, base))
    items = iter(dict.items(container)) if kind is dict else enumerate(kind.__iter__(container))
    first = list(islice(items, _FEW + 1))
    yield from (_Link("item", *item) for item in first[: _FEW + 1 if len(first) <= _FEW else 1])
    if len(first) > _FEW:
        value = first[0][1]
        if callable(value) or (hasattr(type(value), "__getitem__") and hasattr(value, "__dict__") and _may_hold(value)):
            yield from (_Link("item", *item) for item in (*first[1:], *islice(items, _MOST_OBJECTS)))


def _attribute_links(thing: object) -> Iterator[_Link]:
    try:
        own = dict(object.__getattribute__(thing, "__dict__"))
    except AttributeError:
        own = {}
    yield from (_Link("attribute", name, value) for name, value in own.items())
    for name, member in _class_members(type(thing)).items():
        if isinstance(member, MemberDescriptorType):
            yield _Link("attribute", name, getattr(thing, name, None))
        elif name not in own:
            # An attribute of the copy can hide a class's value, but a method is bound to its globals.
            yield _Link("fixed" if isinstance(member, FunctionType) else "attribute", name, member)


def _class_members(kind: type) -> dict[str, Any]:
    """The values and methods of a user's classes. What `__init__` names is used only if it was stored."""
    members = {}
    for base in reversed(kind.__mro__):
        for name, value in vars(base).items() if _is_users(base.__module__) else ():
            if not name.startswith("__") or name in ("__call__", "__getitem__", "__getitems__", "__iter__"):
                if isinstance(value, FunctionType) and name in members:
                    members[f"{name} (inherited, {len(members)})"] = members[name]  # `super()` can reach it.
                inner = value.__func__ if isinstance(value, staticmethod | classmethod) else value
                members[name] = inner.fget if isinstance(inner, property) else inner
    return members


def _names(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return list(dict.fromkeys([*code.co_names, *inner]))


def _function_links(function: FunctionType) -> Iterator[_Link]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name != "__class__" and cell != CellType():
            yield _Link("cell", name, cell.cell_contents)
    yield from (_Link("part", key, getattr(function, key)) for key in ("__defaults__", "__kwdefaults__"))
    if _is_users(function.__globals__.get("__name__")):
        names = _names(function.__code__)
        for name in names:
            value = function.__globals__.get(name)
            yield _Link("fixed", name, value)
            if isinstance(value, ModuleType) and _is_users(value.__name__):
                yield from (_Link("fixed", f"{name}.{inner}", vars(value).get(inner)) for inner in names)
