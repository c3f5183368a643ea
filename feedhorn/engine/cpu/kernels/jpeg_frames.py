"""The markers of many JPEGs, read with the GIL released."""

import numpy as np

from feedhorn.datasets.jpeg_markers import frame_of, is_within, may_turn, number
from feedhorn.engine.cpu.kernels.bounds import array, each, kernel
from feedhorn.engine.cpu.kernels.jit import shared
from feedhorn.engine.cpu.kernels.system_calls import Bytes
from feedhorn.engine.cpu.kernels.table import Ints

shared(number, may_turn, frame_of, is_within)


@kernel(memory=array(None), ends=each())
def frames_of(memory: Bytes, ends: Ints, upright: bool, channels: int, longest: int, most: int) -> Ints:
    """Inspect files that follow one another in `memory`.

    Return a column for each: its height and width, its bytes once decoded, and the start and end of any XMP. All are 0
    unless it is a plain JPEG that `is_within` these limits.
    """
    found, start = np.empty((5, len(ends)), np.int64), 0
    for i in range(len(ends)):
        height, width, components, xmp_start, xmp_end = frame_of(memory[start : ends[i]], upright)
        plain, start = is_within(height, width, components, channels, longest, most), ends[i]
        found[0, i], found[1, i], found[2, i] = height * plain, width * plain, height * width * channels * plain
        found[3, i], found[4, i] = xmp_start * plain, xmp_end * plain
    return found
