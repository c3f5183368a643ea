"""Images of one size that are already in memory, or mapped."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources.targets import Targets


@dataclass(frozen=True)
class Arrays:
    pixels: NDArray[np.uint8]  # (N, C, H, W), with any strides.
    targets: Targets

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[1])

    def __len__(self) -> int:
        return len(self.pixels)

    def identity(self, rows: Ints) -> bytes:
        return self.pixels[rows[:16]].tobytes()
