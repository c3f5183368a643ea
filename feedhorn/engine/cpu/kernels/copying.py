"""Copying many images into the pixel cache, with the GIL released once."""

from numba import types

from feedhorn.engine.cpu.kernels.bounds import each, kernel
from feedhorn.engine.cpu.kernels.table import Ints

_copy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))


@kernel(targets=each(), sources=each(), sizes=each())
def copy_all(targets: Ints, sources: Ints, sizes: Ints) -> None:
    """These are bare addresses, which the cache vouches for: it has just reserved the one and filled the other."""
    for i in range(len(sizes)):
        _copy(targets[i], sources[i], sizes[i])
