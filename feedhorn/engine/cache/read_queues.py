"""Lending the system's read queues to kernels. Closing one takes many milliseconds, so they last with the process."""

import os
from collections.abc import Callable
from typing import Any

from feedhorn.engine.cpu.kernels.reading import close_queue, open_queue


class _Queues:
    def __init__(self) -> None:
        self._idle: list[int] = []
        self._forks = 0  # It is odd while the process forks.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._count, after_in_parent=self._count, after_in_child=self._forget)

    def _count(self) -> None:
        self._forks += 1

    def _forget(self) -> None:
        """A child inherits no queue."""
        self._idle, self._forks = [], 0

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> tuple[bool, int, int]:
        """Call a kernel that ends its arguments with a queue, and returns what `read_spans` does."""
        forks = self._forks
        try:
            queue = self._idle.pop()
        except IndexError:
            queue = open_queue()
        try:
            done, reads, nanoseconds = kernel(*arguments, queue)
        except BaseException:
            close_queue(queue)  # A read that is under way would land in memory that has found another use.
            raise
        self._idle.append(queue)
        # On older versions of Linux, a direct read that a fork overlaps can land in the child's copy of the memory.
        return done and forks == self._forks and not forks % 2, reads, nanoseconds


queues = _Queues()
