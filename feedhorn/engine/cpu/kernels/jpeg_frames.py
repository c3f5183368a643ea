"""The markers of many JPEGs, read with the GIL released."""

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.jpeg_markers import frame_of
from feedhorn.engine.cpu.kernels.bounds import array, kernel
from feedhorn.engine.cpu.kernels.jit import helper
from feedhorn.engine.cpu.kernels.table import Ints

# The files decide its indices.
_frame_of = helper(frame_of, boundscheck=True)


@kernel(memory=array(None), ends=array(None))
def frames_of(memory: NDArray[np.uint8], ends: Ints, upright: bool) -> Ints:
    """For files that follow one another in `memory`: each one's start and end, and then its `frame_of`."""
    found, start = np.empty((len(ends), 7), np.int64), 0
    for i in range(len(ends)):
        found[i, 0], found[i, 1], frame = start, ends[i], _frame_of(memory[start : ends[i]], upright)
        for column in range(5):
            found[i, 2 + column] = frame[column]
        start = ends[i]
    return found
