"""Connections, locks and threads, which must not cross a fork or a pickle."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """One value for each process. A forked child keeps its parent's too: closing it would disturb the parent."""

    def __init__(self) -> None:
        self._values: dict[int, T] = {}

    def get(self, make: Callable[[], T]) -> T:
        process = os.getpid()
        return self._values[process] if process in self._values else self._values.setdefault(process, make())

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, ()
