"""Random numbers keyed by sample, so that they do not depend on batches, threads or devices."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from os import getpid
from typing import Any

import numpy as np
import torch

from feedhorn.engine.kernels.hashing import uniform
from feedhorn.engine.kernels.table import Floats, Ints

# One for each process: a fork can copy a lock while another thread holds it.
_user_code_locks: dict[int, threading.RLock] = {}


def mix(*parts: int | str) -> int:
    """A 63-bit seed. Neighbouring inputs give unrelated seeds."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 1


class Draws:
    """A stream of numbers for each key."""

    def __init__(self, keys: Ints, seed: int) -> None:
        self._keys = keys
        self._seed = seed
        self._calls = 0

    def _next_stream(self) -> int:
        self._calls += 1
        return mix(self._seed, self._calls)

    def uniform(self, count: int) -> Floats:
        """(count, N) numbers in [0, 1)."""
        return uniform(self._keys, self._next_stream(), count)

    def branch(self, chosen: Any) -> "Draws":
        """Streams for some of the keys. Call it even for none, so that later draws do not depend on the batch."""
        return Draws(self._keys[chosen], self._next_stream())


def between(bounds: tuple[float, float], fractions: Floats) -> Floats:
    return bounds[0] + (bounds[1] - bounds[0]) * fractions


@contextmanager
def user_code(seed: int) -> Iterator[None]:
    """Run code that draws from the global generators: seeded, in one thread at a time, and restored after."""
    with _user_code_locks.setdefault(getpid(), threading.RLock()):
        python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.seed(seed)
        np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])  # The third word keeps it apart from Python's stream.
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            torch.set_rng_state(torch_state)
