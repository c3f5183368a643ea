"""Choosing a few files that stand for a whole set."""

import numpy as np
from numpy.typing import NDArray

_GOLDEN = (5**0.5 - 1) / 2


def spread_rows(total: int, count: int) -> NDArray[np.int64]:
    """`count` rows of `total`, in steps of the golden ratio, so that any first few are spread over all of them."""
    return (np.arange(count) * _GOLDEN % 1 * total).astype(np.int64)
