"""Timing whole epochs of a loader."""

import time
from collections.abc import Iterable
from statistics import median
from typing import Any


def later_rate(loader: Iterable[Any], count: int, epochs: int) -> float:
    """Images a second, where an epoch has `count`: the median of `epochs` epochs after the first."""
    times = []
    for _ in range(1 + epochs):
        start = time.perf_counter()
        for _ in loader:
            pass
        times.append(time.perf_counter() - start)
    return count / median(times[1:])
