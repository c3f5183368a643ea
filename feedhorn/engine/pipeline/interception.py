"""Answering the calls of particular objects, in one thread and for a while.

The objects themselves are not touched, so they keep their identity, their type and their state. Their classes are, so
this is done only inside `user_code`, which admits one thread at a time.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

from torch import nn

# Gets the call as it was written, without its arguments, and then those.
Answer = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]


class _Active(threading.local):
    answers: Mapping[int, Answer] = {}


_active = _Active()


def _caller_class(kind: type) -> type:
    """Where `__call__` is to be replaced: where it is defined, but below `nn.Module`, which every model shares."""
    bases = kind.__mro__
    defining = next(base for base in bases if "__call__" in vars(base))
    if defining is not nn.Module:
        return defining
    return next(base for base in reversed(bases) if issubclass(base, nn.Module) and base is not nn.Module)


def _answering(written: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(written)
    def call(self: object, /, *arguments: Any, **keywords: Any) -> Any:
        answer = _active.answers.get(id(self))
        # A subclass that reaches this through `super()` has been answered already.
        if answer is None or type(self).__call__ is not call:
            return written(self, *arguments, **keywords)
        return answer(written, self, arguments, keywords)

    return call


@contextmanager
def intercepting(callables: Iterable[object], answer: Answer) -> Iterator[None]:
    """Let `answer(written, callable, arguments, keywords)` take each call of these instances of Python classes."""
    callables = list(callables)
    kinds: dict[Any, Any] = {kind: vars(kind).get("__call__") for kind in map(_caller_class, set(map(type, callables)))}
    before, _active.answers = _active.answers, dict.fromkeys(map(id, callables), answer)
    try:
        for kind in kinds:
            kind.__call__ = _answering(kind.__call__)
        yield
    finally:
        _active.answers = before
        for kind, own in kinds.items():
            if own is not None:
                kind.__call__ = own
            elif "__call__" in vars(kind):
                del kind.__call__
