"""Seeing through wrappers and small functions that only pass an image to other steps, and hand their results back.

One trial call shows what such code does with one image. That holds for every image only if the code cannot draw, count,
store or measure anything, which its instructions and the objects that it names must show before it is called.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from inspect import getattr_static
from types import FunctionType, MethodType
from typing import Any, NamedTuple, NoReturn

import numpy as np
from PIL import Image
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.datasets.albumentations_calls import takes_keywords
from feedhorn.engine.generators import user_code
from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.held_pipelines import is_pipeline
from feedhorn.engine.pipeline.interception import intercepting
from feedhorn.engine.pipeline.object_graph import instructions, is_users
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import is_altered, registration
from feedhorn.transforms.composing import Steps

_BUILTINS = {"range", "list", "tuple", "zip", "enumerate", "isinstance"}
_ATTRIBUTES = {"convert", "mode", "array", "asarray", "Image", "append", "extend", "values"}
_FORBIDDEN = ("IMPORT", "DELETE", "STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "SLICE", "EXC")


class Passed(NamedTuple):
    """A wrapper returns `container([view(image) for view in views])`, or with no container its one view's result."""

    views: list[Step]
    container: Callable[[list[Any]], Any] | None
    needs_pil: bool  # Whether this was shown only for a PIL image with the channels that were asked about.

    def suits(self, given: Program | None) -> bool:
        return not self.needs_pil or (given is not None and given.form is Form.PIL)


class _Opaque(BaseException):
    """The wrapper does more than pass an image on."""


def _refuse(*_: object) -> NoReturn:
    raise _Opaque


@dataclass
class _Reading:
    """What a wrapper's code can reach."""

    steps: dict[int, Step] = field(default_factory=dict)
    lists: list[list[Any]] = field(default_factory=list)
    owners: list[Any] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    branches: bool = False
    seen: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, wrapper: Any) -> "_Reading":
        reading, known, done = cls(), set(_ATTRIBUTES), None
        if isinstance(wrapper, FunctionType | MethodType | partial):
            reading.add(wrapper)
        else:
            reading.add_owner(wrapper)
            plain_module = type(wrapper).__call__ is nn.Module.__call__
            reading.add_function(getattr_static(type(wrapper), "forward" if plain_module else "__call__"))
        while done != (done := (len(reading.names), len(reading.owners))):
            for owner in list(reading.owners):
                for name in list(reading.names):
                    inner = vars(owner).get("_modules", {})
                    if (value := inner.get(name, getattr_static(owner, name, _Opaque))) is not _Opaque:
                        known.add(name)
                        reading.add(getattr(value, "__func__", value) if type(value) is staticmethod else value)
        if reading.names - known:
            raise _Opaque
        return reading

    def add_owner(self, owner: Any) -> None:
        kind = type(owner)
        hides = getattr(kind, "__getattr__", None) not in (None, nn.Module.__getattr__) or is_altered(owner)
        if hides or not hasattr(owner, "__dict__") or isinstance(owner, type) or not is_users(kind.__module__):
            raise _Opaque
        self.owners.append(owner)
        self.seen.add(id(owner))

    def add(self, thing: Any) -> None:
        if thing is None or type(thing) in (bool, int, float, str) or id(thing) in self.seen:
            return
        self.seen.add(id(thing))
        if type(thing) in (list, tuple, dict, nn.ModuleList):
            self.lists += [thing] if type(thing) is list else []
            for item in thing.values() if type(thing) is dict else thing:
                self.add(item)
        elif type(thing) is partial:
            for part in (thing.func, thing.args, thing.keywords):
                self.add(part)
        elif type(thing) is MethodType:
            self.add_owner(thing.__self__)
            self.add(thing.__func__)
        elif type(thing) is FunctionType:
            self.add_function(thing)
        elif is_pipeline(thing) or (callable(thing) and is_users(type(thing).__module__)):
            self.steps[id(thing)] = thing
        else:
            self.add_owner(thing)

    def add_function(self, function: Any) -> None:
        if type(function) is not FunctionType:
            raise _Opaque
        code, named = function.__code__, set()
        for each in instructions(code):
            if any(word in each.opname for word in _FORBIDDEN):
                raise _Opaque
            if each.opname == "STORE_DEREF" and each.argval in code.co_freevars:
                raise _Opaque
            self.branches |= "_IF_" in each.opname and "NONE" not in each.opname
            if each.opname == "LOAD_GLOBAL":
                named.add(each.argval)
            elif each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                self.names.add(each.argval)
        if named - _BUILTINS - set(function.__globals__) or ("isinstance" in named and named & {"list", "tuple"}):
            raise _Opaque
        outside = [function.__globals__[name] for name in named if name in function.__globals__]
        for value in [*outside, *(cell.cell_contents for cell in function.__closure__ or ())]:
            if not any(value is harmless for harmless in (np, Image, Image.Image)):
                # A flag outside the wrapper can be set without our seeing it.
                self.add(value if callable(value) else _refuse())
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self.add(defaults)


class _Token:
    """Stands for a step's result. Any use of it but passing it on ends the trial."""

    __bool__ = __eq__ = __iter__ = _refuse

    def __getattribute__(self, name: str) -> Any:
        raise _Opaque


@dataclass
class _Trial:
    channels: int
    needs_pil: bool = False
    # For each token, the token itself and the steps that made it.
    tokens: dict[int, tuple[Any, list[Step]]] = field(default_factory=dict)
    used: set[int] = field(default_factory=set)
    arrays: list[tuple[Any, list[Step]]] = field(default_factory=list)

    def token(self, steps: list[Step], token: Any = None) -> Any:
        token = _Token() if token is None else token
        self.tokens[id(token)] = token, steps
        return token

    def image(self, steps: list[Step], channels: int) -> Any:
        trial, mode = self, "RGB" if channels == 3 else "L"

        def convert(wanted: str) -> Any:
            count = {"RGB": 3, "L": 1}.get(wanted) or _refuse()
            return self.image(steps if wanted == mode else [*steps, v1.Grayscale(count)], count)

        class Given(_Token):
            def __getattribute__(self, name: str) -> Any:
                trial.needs_pil = True
                if name.startswith("__array"):
                    return trial.pixels(steps, channels).__getattribute__(name)
                return {"mode": mode, "convert": convert, "__class__": Image.Image}.get(name) or _refuse()

        return self.token(steps, Given())

    def pixels(self, steps: list[Step], channels: int) -> Any:
        """Every level in every channel, in an order of its own, so that no change to them goes unseen."""
        rng = np.random.default_rng(len(self.arrays))
        levels = np.stack([rng.permutation(256) for _ in range(channels)], axis=1).astype(np.uint8)
        self.arrays.append((levels.reshape(8, 32, channels).squeeze(), steps))
        return self.arrays[-1][0].copy()

    def steps_of(self, token: object) -> list[Step]:
        steps = self.tokens[id(token)][1] if id(token) in self.tokens else _refuse()
        if type(token) is _Token:
            # Two views of one random result would share its draws, which separate views do not.
            self.used.add(id(token) if id(token) not in self.used else _refuse())
        return steps

    def answer(self, _: object, step: Step, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not takes_keywords(step):
            return (
                self.token([*self.steps_of(arguments[0]), step]) if len(arguments) == 1 and not keywords else _refuse()
            )
        given = keywords["image"] if not arguments and set(keywords) == {"image"} else _refuse()
        if type(given) is not np.ndarray or given.dtype != np.uint8:
            raise _Opaque
        found = [steps for pixels, steps in self.arrays if np.array_equal(pixels, given)] or _refuse()
        return {"image": self.token([*found[0], step])}


def look_through(step: Step, channels: int = 3) -> Passed | None:
    """What a step of the user's stands for, given an image with these channels. None unless that is certain."""
    if type(step) is v1.Lambda or (type(step) is v2.Lambda and step.types == (object,) and not is_altered(step)):
        step = step.lambd
    if registration(step) is not None or channels not in (1, 3):
        return None
    try:
        return _try(step, _Reading.of(step), _Trial(channels))
    except (_Opaque, Exception):
        return None


def _try(step: Step, reading: _Reading, trial: _Trial) -> Passed | None:
    if not (reading.steps or "convert" in reading.names):
        return None
    contents = [list(held) for held in reading.lists]
    try:
        with user_code(0), intercepting(reading.steps.values(), trial.answer):
            result = step(trial.image([], trial.channels))
    finally:
        grown = [(held, old) for held, old in zip(reading.lists, contents, strict=True) if len(held) != len(old)]
        for held, old in grown:
            held[:] = old
    container = type(result) if type(result) in (list, tuple) else None
    views = [Steps(trial.steps_of(token)) for token in (result if container else [result])]
    # Every step that was called must count towards a view, and pixels must not have decided anything.
    unused = sum(type(token) is _Token for token, _ in trial.tokens.values()) - len(trial.used)
    if grown or unused or not views or (trial.arrays and reading.branches):
        return None
    return Passed(list(views), container, trial.needs_pil)
