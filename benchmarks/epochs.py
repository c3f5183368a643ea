"""Timing whole epochs of a loader."""

import time
from collections.abc import Callable, Iterable
from operator import truediv
from statistics import median
from typing import Any


def rate(batches: Iterable[Any], seconds: float = float("inf")) -> float:
    """Images a second, over all the batches or until the time is up. A batch's second part has one entry an image."""
    seen, start = 0, time.perf_counter()
    for batch in batches:
        seen += len(batch[1])
        if time.perf_counter() - start > seconds:
            break
    return seen / (time.perf_counter() - start)


def later_rate(loader: Iterable[Any], count: int, epochs: int) -> float:
    """Images a second, where an epoch has `count`: the median of `epochs` epochs after the first."""
    times = []
    for _ in range(1 + epochs):
        start = time.perf_counter()
        for _ in loader:
            pass
        times.append(time.perf_counter() - start)
    return count / median(times[1:])


def in_turns(ours: Callable[[], float], theirs: Callable[[], float], turns: int) -> tuple[float, float, float]:
    """The medians of two speeds that are measured in turn, and of each turn's ratio, which drifts less."""
    first, second = zip(*((ours(), theirs()) for _ in range(turns)), strict=True)
    return median(first), median(second), median(map(truediv, first, second))
