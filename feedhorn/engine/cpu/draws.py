"""Random numbers keyed by sample, so that they do not depend on batches, threads or devices."""

from hashlib import blake2b
from typing import Any

from feedhorn.engine.cpu.kernels.hashing import uniform
from feedhorn.engine.cpu.kernels.table import Floats, Ints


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
