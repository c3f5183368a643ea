"""The iterator over one epoch."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from feedhorn.engine.loader.progress import Position

Batches = Generator[Any, None, None]
# Stands for a batch in which nothing could be read.
SKIPPED = object()


class Begun(NamedTuple):
    position: Position
    batches_from: Callable[[int], Batches]
    length: int | None = None


def _nothing() -> Batches:
    yield from ()


class Pass(Iterator[Any]):
    """It begins at the first `next`, since Lightning calls `iter` before `set_epoch`.

    An error stops the workers. As with torch's iterator, a caller that catches it goes on with the next batch.
    """

    def __init__(self, begin: Callable[[ExitStack], Begun], length: Callable[[], int]) -> None:
        self._begin, self._length = begin, length
        self._begun: Begun | None = None
        self._batches: Batches | None = None
        self._resources = ExitStack()

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Any:
        position, batches_from, count = self._begun = self._begun or self._begin(self._resources)
        while True:
            if self._batches is None:
                if count is not None and position.delivered >= count:
                    raise StopIteration
                self._batches = batches_from(position.delivered)
            try:
                batch = next(self._batches)
            except StopIteration:
                raise
            except BaseException as error:
                self._batches = None
                position.delivered += isinstance(error, Exception)  # An interrupt is no fault of the batch's.
                raise
            position.delivered += 1
            if batch is not SKIPPED:
                return batch

    def close(self) -> None:
        """Stop the workers, and end the pass."""
        if self._batches is not None:
            self._batches.close()
        self._resources.close()
        self._begun, self._batches = Begun(Position(), lambda _: _nothing(), 0), None
