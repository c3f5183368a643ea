"""Paths as the kernels of `system_calls` take them."""

import os
from collections.abc import Sequence

import numpy as np

from feedhorn.datasets.paths import PathList, paths_at
from feedhorn.engine.cpu.kernels.system_calls import Bytes
from feedhorn.engine.cpu.kernels.table import Ints


def names_at(paths: Sequence[str], rows: Ints) -> tuple[Bytes, Bytes, Ints]:
    """A `PathList` is read where it lies, with no string for each file. A path with a zero byte in it is left empty."""
    if type(paths) is PathList and (encoded := paths.encoded()):
        prefix, text, starts = encoded
        return np.frombuffer(prefix, np.uint8), np.frombuffer(text, np.uint8), starts[rows]
    names = ("" if "\0" in path else path for path in paths_at(paths, rows.tolist()))
    joined = np.frombuffer(os.fsencode("\0".join(["", *names, ""])), np.uint8)
    return joined[:0], joined, np.flatnonzero(joined == 0)[:-1] + 1
