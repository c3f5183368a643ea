"""SplitMix64 streams, one for each sample: what they give depends on their keys and on nothing else."""

from typing import Any

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, each, kernel, per_channel, writes
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, ROW, STEP, WIDTH, Floats, Ints

Singles = NDArray[np.float32]

_GOLDEN = u64(0x9E3779B97F4A7C15)


@helper
def _mix(state: Any) -> Any:
    state = (state ^ (state >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> u64(27))) * u64(0x94D049BB133111EB)
    return state ^ (state >> u64(31))


@kernel(keys=array(None), nogil=False)
def uniform(keys: Ints, stream: int, count: int) -> Floats:
    """`count` rows of numbers in [0, 1), with a column for each key."""
    values = np.empty((count, len(keys)), np.float64)
    for i in range(len(keys)):
        state = _mix(u64(stream) + u64(keys[i]) * _GOLDEN)
        for j in range(count):
            state += _GOLDEN
            values[j, i] = np.int64(_mix(state) >> u64(11)) * (1.0 / (1 << 53))
    return values


def _adjacent(target: Ints, *_: object) -> bool:
    return bool((target[:, STEP] == 4).all())


@kernel(
    target=writes(planar=False, type_of="quantiles"),
    seeds=each(),
    quantiles=array(1 << 16),
    scale=per_channel(),
    offset=per_channel(),
    needs=_adjacent,
)
def fill_noise(target: Ints, seeds: Floats, quantiles: Singles, scale: Singles, offset: Singles) -> None:
    """Fill planar float images from a distribution's 65,536 quantiles, scaled and shifted channel by channel."""
    for i in range(len(target)):
        state = u64(seeds[i] * (1 << 53))
        for channel in range(len(scale)):
            times, plus = scale[channel], offset[channel]
            for y in range(target[i, HEIGHT]):
                row = pointer(target[i, ADDRESS] + channel * target[i, PLANE] + y * target[i, ROW], quantiles)
                for x in range(target[i, WIDTH]):
                    state += _GOLDEN
                    row[x] = quantiles[_mix(state) >> u64(48)] * times + plus
