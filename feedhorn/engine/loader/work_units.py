"""What an epoch's order is cut into, for the threads and the processes."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from feedhorn.engine.cpu.kernels.table import Ints

OnError = Literal["raise", "skip", "replace"]


@dataclass
class Job:
    """Consecutive batches. A sample's slot is its place in `indices`, and its key decides its random draws."""

    indices: Ints  # An object array where the sampler gives keys other than integers.
    keys: Ints
    bounds: list[int]
    on_error: OnError = "raise"
    bad: dict[str, str] = field(default_factory=dict)  # Path: cause.
    cost: int = 0  # The bytes read and written.


class Order(Protocol):
    """One pass's batches, for one rank."""

    @property
    def batches(self) -> int | None:
        """How many there are, where that is known."""

    def job(self, first: int, most: int, on_error: OnError) -> Job | None:
        """Up to `most` batches from number `first` on, or None past the last."""
