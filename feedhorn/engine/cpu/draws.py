"""Random numbers keyed by sample, so that they do not depend on batches, threads or devices."""

from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np

from feedhorn.engine.cpu.kernels.hashing import uniform
from feedhorn.engine.cpu.kernels.table import Floats, Ints

_TRIES = 6


def mix(*parts: int | str) -> int:
    """A 63-bit seed. Neighbouring inputs give unrelated seeds."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 1


# For the seeds that every job of an epoch asks for.
recurring_mix = lru_cache(1 << 12)(mix)


class Draws:
    """A stream of numbers for each key."""

    def __init__(self, keys: Ints, seed: int) -> None:
        self._keys = keys
        self._seed = seed
        self._calls = 0

    def _next_stream(self) -> int:
        self._calls += 1
        return recurring_mix(self._seed, self._calls)

    def uniform(self, count: int) -> Floats:
        """(count, N) numbers in [0, 1)."""
        return uniform(self._keys, self._next_stream(), count)

    def dirichlet(self, alpha: float, count: int) -> Floats:
        """(count, N) shares that add up to 1 for each key, from a symmetric Dirichlet distribution."""
        # Marsaglia and Tsang's gamma of shape `alpha + 1`, as logarithms. Each try succeeds 19 times in 20.
        radius, angle, chance = np.log1p(-self.uniform(3 * _TRIES * count)).reshape(3, _TRIES, count, -1)
        normal, centre = np.sqrt(-2 * radius) * np.cos(2 * np.pi * np.exp(angle)), alpha + 2 / 3
        cube = np.maximum(1 + normal / np.sqrt(9 * centre), 1e-99) ** 3
        accepted = chance < normal**2 / 2 + centre * (1 - cube + np.log(cube))
        gamma = np.log(np.take_along_axis(cube, accepted.argmax(axis=0)[None], 0)[0])
        gamma += np.log1p(-self.uniform(count)) / alpha
        shares = np.exp(gamma - gamma.max(axis=0))
        return shares / shares.cumsum(axis=0)[-1]

    def branch(self, chosen: Any) -> "Draws":
        """Streams for some of the keys. Call it even for none, so that later draws do not depend on the batch."""
        return Draws(self._keys[chosen], self._next_stream())


def between(bounds: tuple[float, float], fractions: Floats) -> Floats:
    return bounds[0] + (bounds[1] - bounds[0]) * fractions
