"""Running the user's code for one batch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.generators import user_code


@dataclass
class SeededCode:
    seed: int  # The pass's.
    seconds: float = 0.0  # Spent on making samples, or on waiting for the workers that do.
    restores: bool = True  # In a worker process of ours, nothing else draws.

    @contextmanager
    def running(self, key: int, purpose: str) -> Iterator[int]:
        """Seed the global generators for the batch that starts at position `key`, and yield that seed."""
        start = time.perf_counter()
        try:
            with user_code(seed := mix(self.seed, key, purpose), self.restores):
                yield seed
        except StopIteration:
            # Raised `from` it, this would be taken for Python's own, and the StopIteration would go on.
            raise RuntimeError("A dataset or a transform raised StopIteration, which would end the epoch.")  # noqa: B904
        self.seconds += time.perf_counter() - start if purpose == "samples" else 0
