"""What the engine reads in place of a dataset's `__getitem__`."""

from typing import Protocol

from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources.targets import Targets


class NoSource(Exception):
    """A dataset must be read through its own `__getitem__`. The message says why."""


class Source(Protocol):
    """Images and their targets, by row. `Arrays` holds its pixels, and `Files` decodes them."""

    @property
    def channels(self) -> int: ...

    @property
    def targets(self) -> Targets: ...

    def __len__(self) -> int: ...

    def identity(self, rows: Ints) -> bytes:
        """What tells these images from others, on any machine and wherever the data lies. Checkpoints store it."""
