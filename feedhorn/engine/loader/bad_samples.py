"""What becomes of the files that cannot be read."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

from feedhorn.datasets import UnreadableImageError
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.loader.work_units import Job

T = TypeVar("T")


class Cancelled(Exception):
    """Nobody is waiting for the job any more."""


@dataclass
class Guard:
    """Applies a job's `on_error` within one split."""

    size: int
    path_of: Callable[[int], str | None]
    seed: int
    predicting: bool
    stop: threading.Event = field(default_factory=threading.Event)

    def read(self, job: Job, slot: int, load: Callable[[int], T]) -> T | None:
        """Load a slot's sample, or a replacement whose index then takes its place. None means that it is left out."""
        for index in chain([job.indices.item(slot)], self._replacements(job, int(job.keys[slot]))):
            if self.stop.is_set():
                raise Cancelled
            try:
                result = load(index)
            except UnreadableImageError as error:
                if self.path_of(index) not in (None, error.path):
                    raise  # The user's transform failed on some other file.
                if job.on_error == "raise":
                    raise self.advised(error, index) from error
                job.bad[error.path] = error.cause
                if job.on_error == "skip":
                    return None
            else:
                job.indices[slot] = index
                return result
        raise nothing_readable(job.bad)

    def _replacements(self, job: Job, key: int) -> Iterator[int]:
        """Samples of the same split: a few at random, then all in turn."""
        if not self.size or job.indices.dtype == object:
            yield from job.indices.tolist()  # No other keys are known.
            return
        for attempt in range(16):
            yield (start := mix(self.seed, key, attempt, "replace") % self.size)
        yield from ((start + step) % self.size for step in range(self.size))

    def advised(self, error: UnreadableImageError, index: int) -> UnreadableImageError:
        """The error with what can be done about it, if it concerns this sample's own file."""
        advice = 'Repair or remove it, or pass on_error="skip" or on_error="replace".'
        if self.predicting:
            advice = "Predictions must line up with their files, so none is skipped: repair or remove it."
        own = self.path_of(index) in (None, error.path) and not error.cause.endswith(advice)
        return UnreadableImageError(error.path, f"{error.cause}. {advice}" if own else error.cause)


def nothing_readable(bad: dict[str, str]) -> UnreadableImageError:
    path, cause = next(iter(bad.items()))
    return UnreadableImageError(path, f"{cause}. No other file of its split can be read either.")
