"""A hash of the user's own code and constants that decide what a `LightDataset` caches."""

import hashlib
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType


def parse_stamp(kind: type) -> str:
    """Cover `FILES`, `parse`, and the methods, functions and constants that it names. Ours are left out."""
    scopes = [vars(base) for base in kind.__mro__ if not base.__module__.startswith("feedhorn.")]
    seen: set[FunctionType] = set()

    def describe(name: str, value: object, module: str | None = None) -> Iterator[str]:
        value = inspect.unwrap(value) if callable(value) and not isinstance(value, type) else value
        if isinstance(value, FunctionType):
            if value not in seen and module in (None, value.__module__):
                seen.add(value)
                yield _text(value)
                for used in (used for code in _codes(value.__code__) for used in code.co_names):
                    yield from in_class(used)
                    if used in value.__globals__:
                        yield from describe(used, value.__globals__[used], value.__module__)
        elif name.isupper() or (name == "classes" and module is None):  # Other names may be variables.
            with suppress(TypeError, ValueError):  # Only plain data reads the same in every process.
                yield json.dumps([name, value])

    def in_class(name: str) -> Iterator[str]:
        for value in (scope[name] for scope in scopes if name in scope):
            yield from describe(name, value.__func__ if isinstance(value, classmethod | staticmethod) else value)

    parts = [*in_class("FILES"), *in_class("parse")]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest() if parts else ""


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _codes(inner)


def _text(function: FunctionType) -> str:
    with suppress(OSError):
        return inspect.getsource(function)
    # It was typed at a prompt. A set's order differs from one process to the next.
    parts: list[object] = []
    for code in _codes(function.__code__):
        constants = (one for one in code.co_consts if not inspect.iscode(one))
        parts += code.co_code, code.co_names
        parts += (sorted(map(repr, one)) if isinstance(one, frozenset) else one for one in constants)
    return repr(parts)
