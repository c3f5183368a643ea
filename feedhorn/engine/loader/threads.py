"""The threads of one pass: working ahead of the caller, and sharing out one piece of work."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Generic, TypeVar

import torch

T = TypeVar("T")
Item = TypeVar("Item")


class Task(Generic[T]):
    """Work that whoever waits for it does itself, if no thread has begun. So waiting on a thread cannot deadlock."""

    def __init__(self, work: Callable[[], T], pool: ThreadPoolExecutor | None) -> None:
        self._work: Callable[[], T] | None = work
        self._future: Future[T] = Future() if pool is None else pool.submit(work)
        if pool is None:
            self.help()

    def help(self) -> None:
        work, self._work = self._work, None
        if work and self._future.cancel():
            self._future = Future()
            try:
                self._future.set_result(work())
            except Exception as error:
                self._future.set_exception(error)

    def result(self) -> T:
        self.help()
        return self._future.result()


class Threads:
    """`number` threads, which start when there is work. With none, everything runs in the caller."""

    def __init__(self, number: int = 0, pin: bool = False) -> None:
        self.number, self._owner = number, os.getpid()
        # Pinning from a new thread would otherwise open a context on GPU 0, in every rank.
        start = partial(torch.cuda.set_device, torch.cuda.current_device()) if pin and number else None
        self._pool = ThreadPoolExecutor(number, "feedhorn", start) if number else None

    def start(self, work: Callable[[], T]) -> Task[T]:
        return Task(work, self._pool if os.getpid() == self._owner else None)

    def share(self, work: Callable[[slice], T], count: int, ways: int) -> list[T]:
        """`work` for each of up to `ways` slices of `range(count)`, side by side."""
        ways = max(1, min(ways, self.number, count))
        if ways == 1:
            return [work(slice(0, count))]
        first, *others = (slice(*ends) for ends in pairwise(count * way // ways for way in range(ways + 1)))
        tasks = [self.start(partial(work, part)) for part in others]
        return results_of([Task(partial(work, first), None), *tasks])

    def ahead(
        self,
        work: Callable[[Item], T],
        items: Iterator[Item],
        depth: Callable[[], int],
        is_slight: Callable[[Item], bool] = lambda _: False,
    ) -> Iterator[T]:
        """Yield `work(item)` in order, with `depth()` more under way. An error of either comes in its own turn.

        Slight work is done by the caller, when its turn comes.
        """
        pending: deque[Callable[[], T]] = deque()
        ended = False

        def fill(count: int) -> None:
            nonlocal ended
            while not ended and len(pending) < count:
                try:
                    call = partial(work, item := next(items))
                    pending.append(
                        self._pool.submit(call).result if self._pool and depth() and not is_slight(item) else call
                    )
                except StopIteration:
                    ended = True
                except Exception as error:
                    ended = True
                    pending.append(partial(_raise, error))

        while True:
            if os.getpid() != self._owner:
                raise RuntimeError("This epoch was begun before the process forked. Iterate over the loader anew.")
            fill(max(depth(), 1) if self._pool else 1)
            if not pending:
                return
            result = [pending.popleft()()]
            fill(depth() if self._pool else 0)
            yield result.pop()  # Not held here, so that its memory is free as soon as the caller lets go.

    def close(self) -> None:
        pool, self._pool = self._pool, None
        # As the program ends, the threads have been joined already, and what `shutdown` needs may be gone.
        if pool and os.getpid() == self._owner and not sys.is_finalizing():
            # The garbage collector may get here on one of the pool's own threads.
            pool.shutdown(wait=not threading.current_thread().name.startswith("feedhorn"), cancel_futures=True)


def results_of(tasks: Sequence[Task[T]]) -> list[T]:
    """Help with what has not begun, from the far end of the queue, and then wait for the rest."""
    for task in reversed(tasks):
        task.help()
    return [task.result() for task in tasks]


def _raise(error: Exception) -> T:  # type: ignore[type-var]
    raise error
