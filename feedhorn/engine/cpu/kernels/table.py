"""The columns of an image table: an int64 array with one row for each image of a batch.

A row points at pixels wherever they are (a dataset's array, a decoded file, the cache, scratch memory), so images of
any size and layout share one compiled signature, and a crop or a flip is arithmetic on the row.
"""

import numpy as np
from numpy.typing import NDArray

ADDRESS = 0
HEIGHT = 1
WIDTH = 2
# Strides in bytes. They are negative after a flip.
PLANE = 3
ROW = 4
STEP = 5
# 1 where the pixels are contiguous planes of scratch memory, which a kernel may change in place.
OWNED = 6
# The image's place in its job, for error messages.
SLOT = 7
# The first address of the memory behind the image, the first beyond it, and what may be done there. They are set where
# a table is made, and no operation changes them. Pixels that are still in a file have offsets in place of addresses,
# and the file's number, negated, as their access, so every kernel refuses them.
LOW = 8
HIGH = 9
ACCESS = 10
COLUMNS = 11

# Padded memory is writable, and is followed by `SPARE_BYTES` for kernels that work on whole vectors.
READABLE, WRITABLE, PADDED = range(3)
SPARE_BYTES = 32

SIZE = slice(HEIGHT, WIDTH + 1)

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
