"""The steps that feedhorn knows: what each means, and how it is fused.

A reader's parameters are the attributes that it honours. A step with any other attribute is not fused, so an argument
that a later release of its library adds cannot be dropped unnoticed.
"""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from torch import nn
from torchvision.transforms import v2

from feedhorn.datasets.albumentations_calls import is_albumentations
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.readers.meaning import Meaning, Step
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable

# The reader modules of each top-level package. They load when an object from that package is first met.
READERS = {
    "albumentations": ["albumentations_colour", "albumentations_containers", "albumentations_geometry"],
    "feedhorn": ["feedhorn_steps", "scene_steps", "self_supervised_steps"],
    "lightly": ["lightly_steps"],
    "timm": ["timm_policies", "timm_steps"],
    "torch": ["torchvision_containers"],
    "torchvision": [
        "torchvision_containers",
        "torchvision_conversions",
        "torchvision_policies",
        "torchvision_presets",
        "torchvision_steps",
        "scene_steps",
        "torchvision_effects",
    ],
}
# What reading an object raises when its library has renamed something, or its user has put a strange value there.
MISREAD = (AttributeError, LookupError, TypeError, ValueError)

Reader = Callable[..., Program]


@dataclass(frozen=True)
class Registration:
    name: str
    meaning: Meaning
    reader: Reader | None
    ignored: Collection[str]


_KNOWN: dict[type, Registration] = {}
_signature = cache(inspect.signature)


def understands(meaning: Meaning, *names: str, reader: Reader | None = None, ignored: Collection[str] = ()) -> None:
    """Register classes by their public, qualified names. One that the installed library lacks is passed over."""
    for name in names:
        with suppress(ImportError, AttributeError):
            _KNOWN[resolve_name(name)] = Registration(name, meaning, reader, ignored)


def reads(meaning: Meaning, *names: str, ignored: Collection[str] = ()) -> Callable[[Reader], Reader]:
    """As `understands`, with `reader(program, step, **attributes)` to fuse them. `ignored` attributes are left out."""

    def register(reader: Reader) -> Reader:
        understands(meaning, *names, reader=reader, ignored=ignored)
        return reader

    return register


def package_of(name: str) -> str:
    return name.partition(".")[0]


@cache
def _load(package: str) -> None:
    for module in READERS.get(package, ()):
        import_module(f"{__package__}.{module}")


def registration(step: Step) -> Registration | None:
    kind = type(step)
    for base in kind.__mro__:
        _load(package_of(str(base.__module__)))
        found = _KNOWN.get(base)
        if found and (base is kind or (found.meaning.subclasses and kind.__call__ is base.__call__)):
            return found
    return None


def registered_class(name: str) -> type | None:
    _load(package_of(name))
    return next((kind for kind, found in _KNOWN.items() if found.name == name), None)


def is_altered(step: Step) -> bool:
    """Whether forward hooks, or a method set on the object itself, change what its class does."""
    own = getattr(step, "__dict__", {})
    hooked = isinstance(step, nn.Module) and any(own.get(f"_forward_{kind}", True) for kind in ("hooks", "pre_hooks"))
    return hooked or any(inspect.isfunction(getattr(type(step), name, None)) for name in own)


def meaning_of(step: Step) -> Meaning | None:
    found = registration(step)
    return None if found is None or is_altered(step) else found.meaning


def attributes(step: Step, ignored: Collection[str] = ()) -> dict[str, Any]:
    """A step's public attributes."""
    found = {name: value for name, value in vars(step).items() if name[0] != "_" and name != "training"}
    if isinstance(step, nn.Module):
        found.update(step.named_children())
    return {name: value for name, value in found.items() if name not in ignored}


def only_attributes(step: Step, *names: str) -> Step:
    """`step`, unless its library has given it other attributes than these. A user's subclass may add its own."""
    others = attributes(step, names)
    if others and package_of(type(step).__module__) in READERS:
        raise ValueError(f"it has the unknown attribute {min(others)}")
    return step


def constructor_arguments(step: Step) -> dict[str, Any]:
    """The keywords with which a known step's class makes that step."""
    meaning = meaning_of(step)
    if meaning is None:
        raise TypeError(f"{type(step).__name__} is not known")
    if meaning.arguments is not None:
        return dict(meaning.arguments(step))
    named = (each for each in inspect.signature(type(step)).parameters.values() if not str(each).startswith("*"))
    return {each.name: getattr(step, each.name) for each in named}


def fuse(step: Step, program: Program) -> Program:
    """Extend a program by one step, or raise `Unfusable` with the reason."""
    found = registration(step)
    if found is None or found.reader is None:
        theirs = found or (package_of(type(step).__module__) in READERS and "Lambda" not in type(step).__name__)
        raise Unfusable("no kernel does this" if theirs else "your own code")
    if is_altered(step):
        raise Unfusable("it has forward hooks, or a method of its own")
    if program.patches:
        raise Unfusable("it is given patches")
    if program.form.is_array and not (found.meaning.takes_arrays or is_albumentations(step)):
        raise Unfusable("it is given an array")
    try:
        given = attributes(step, found.ignored)
        _signature(found.reader).bind(program, step, **given)
        result = found.reader(program, step, **given)
        if program.following is not None:
            result = program.following(step, program, result)
    except MISREAD as error:
        # Where the library dislikes the argument too, it will say so in its own words.
        raise Unfusable(f"an argument that the kernel does not know ({error})") from error
    return replace(result, wrapped=None) if result.wrapped and not isinstance(step, v2.Transform) else result
