"""What can be reached from a user's object, found without running any of its code."""

import dis
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

from torch import Tensor

# Objects of these packages hold data or machinery, and no pipeline that a dataset calls.
_OPAQUE = {"numpy", "pandas", "pyarrow", "PIL", "logging", "pathlib", "threading", "multiprocessing", "concurrent"}
# The code of these names none of a user's globals.
_LIBRARIES = {*sys.stdlib_module_names, *_OPAQUE, "torch", "torchvision", "timm", "lightly", "albumentations", "cv2"}
_LIBRARIES |= {"albucore", "pydantic", "pydantic_core", "typing_extensions"}
_LIBRARIES |= {"feedhorn", "lightning", "pytorch_lightning", "webdataset", "sklearn", "scipy"}
# A longer container is taken for samples, unless it starts with callables or datasets.
_FEW = 64
_MOST_OBJECTS = 50_000
_PLAIN = (type(None), str, bytes, int, float, ModuleType)


class _Link(NamedTuple):
    kind: Literal["attribute", "item", "cell", "part", "fixed"]
    key: Any
    target: Any


@dataclass
class Graph:
    """Attributes, items, closures and the globals that the user's code names, nearest first. Keys are identities."""

    objects: dict[int, Any] = field(default_factory=dict)
    ends: list[Any] = field(default_factory=list)
    places: dict[int, str] = field(default_factory=dict)
    links: dict[int, list[_Link]] = field(default_factory=dict)
    holders: dict[int, list[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, owner: object, is_end: Callable[[object], bool] = lambda _: False) -> "Graph":
        """The objects for which `is_end` holds are listed, and not looked into."""
        graph, waiting = cls({id(owner): owner}), deque([owner])
        graph.places[id(owner)] = owner.__name__ if isinstance(owner, FunctionType) else type(owner).__name__
        while waiting and len(graph.links) < _MOST_OBJECTS:
            if is_end(thing := waiting.popleft()):
                graph.ends.append(thing)
                continue
            graph.links[id(thing)] = links = [link for link in _links(thing) if not isinstance(link.target, _PLAIN)]
            for kind, key, target in links:
                graph.holders.setdefault(id(target), []).append(id(thing))
                if id(target) not in graph.objects:
                    step = f"[{key!r}]" if kind == "item" else f".{key}"
                    graph.objects[id(target)], graph.places[id(target)] = target, graph.places[id(thing)] + step
                    waiting += [target] if _may_hold(target) else []
        return graph

    @property
    def functions(self) -> list[FunctionType]:
        """The user's own functions and methods."""
        found = (thing for thing in self.objects.values() if type(thing) is FunctionType)
        return [function for function in found if is_users(function.__globals__.get("__name__"))]

    def changeable(self) -> set[int]:
        """The objects and closure cells in which the user's code could store something."""
        cells = {id(cell) for function in self.functions for cell in function.__closure__ or ()}
        return cells | {key for key, thing in self.objects.items() if _is_changeable(thing)}


def _is_changeable(thing: Any) -> bool:
    if isinstance(thing, type):
        return is_users(thing.__module__)
    return not isinstance(thing, tuple | FunctionType | MethodType | type(len))


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def is_users(module: object) -> bool:
    """Whether the module of this name is not one of a library that we know."""
    package = str(module).partition(".")[0]
    # Hugging Face's package has a name that many projects give to a module of their own.
    return package not in _LIBRARIES and not (package == "datasets" and "datasets.arrow_dataset" in sys.modules)


def _may_hold(thing: object) -> bool:
    kind = type(thing)
    return not issubclass(kind, (*_PLAIN, Tensor)) and _package(kind) not in _OPAQUE and kind.__name__ != "Trainer"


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
    members: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        for name, value in vars(base).items() if is_users(base.__module__) else ():
            if not name.startswith("__") or name in ("__call__", "__getitem__", "__getitems__", "__iter__"):
                if isinstance(value, FunctionType) and name in members:
                    members[f"{name} (inherited, {len(members)})"] = members[name]  # `super()` can reach it.
                inner = value.__func__ if isinstance(value, staticmethod | classmethod) else value
                members[name] = inner.fget if isinstance(inner, property) else inner
    return members


@lru_cache(maxsize=4096)
def instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    """A function's instructions, and those of the functions and comprehensions inside it."""
    inner = (each for constant in code.co_consts if isinstance(constant, CodeType) for each in instructions(constant))
    return *dis.get_instructions(code), *inner


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that a function names."""
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant))
    return list(dict.fromkeys([*code.co_names, *inner]))


def _function_links(function: FunctionType) -> Iterator[_Link]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name != "__class__" and cell != CellType():
            yield _Link("cell", name, cell.cell_contents)
    yield from (_Link("part", key, getattr(function, key)) for key in ("__defaults__", "__kwdefaults__"))
    if is_users(function.__globals__.get("__name__")):
        names = names_in(function.__code__)
        for name in names:
            value = function.__globals__.get(name)
            yield _Link("fixed", name, value)
            if isinstance(value, ModuleType) and is_users(value.__name__):
                yield from (_Link("fixed", f"{name}.{inner}", vars(value).get(inner)) for inner in names)
