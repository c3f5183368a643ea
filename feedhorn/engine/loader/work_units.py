"""What an epoch's order is cut into, for the threads and the processes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Protocol

from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.cpu.output import Stacker
from feedhorn.engine.sources.targets import Targets

OnError = Literal["raise", "skip", "replace"]


class Draft(NamedTuple):
    """The images of several jobs after every operation, where those only wait to be carried out."""

    images: Images
    stacker: Stacker | None  # Where it alone can make the batches.
    indices: Ints
    targets: Targets


@dataclass
class Job:
    """Consecutive batches. A sample's slot is its place in `indices`, and its key decides its random draws."""

    indices: Ints  # An object array where the sampler gives keys other than integers.
    keys: Ints
    bounds: list[int]
    on_error: OnError = "raise"
    bad: dict[str, str] = field(default_factory=dict)  # Path: cause.
    cost: int = 0  # The bytes read and written.
    ticket: object = None  # While this is held, a remote store fetches the job's files.
    draft: Draft | None = None
    drafted: range = range(0)  # Its own rows in the draft.

    def batches(self) -> Iterator["Job"]:
        """A job for each batch, over the same indices and the same record of bad files."""
        for first, last in pairwise(self.bounds):
            yield Job(self.indices[first:last], self.keys[first:last], [0, last - first], self.on_error, self.bad)


@dataclass(slots=True)
class Collated:
    """A batch before `batch_transform`, or None where nothing in it could be read."""

    batch: Any
    indices: Ints
    key: int
    bad: dict[str, str]
    mixed: bool = False  # Whether it is past `batch_transform` already.


class Order(Protocol):
    """One pass's batches, for one rank."""

    @property
    def batches(self) -> int | None:
        """How many there are, where that is known."""

    def job(self, first: int, most: int, on_error: OnError) -> Job | None:
        """Up to `most` batches from number `first` on, or None past the last."""
