"""How far a loader has got: its epoch, its seeds and the point to resume from."""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import torch

from feedhorn.engine.cpu.draws import mix
from feedhorn.text import printable


class Place(NamedTuple):
    """Which share of the data is this process's. Tensor-parallel peers have the same place."""

    rank: int = 0
    ranks: int = 1


class Closeable(Protocol):
    def close(self) -> None: ...


class Driver(Protocol):
    """A Trainer, for as long as it runs a datamodule."""

    place: Place
    local_ranks: int

    def owns(self, loader: object) -> bool:
        """Whether the Trainer itself reads this loader, and so reads it on all ranks together."""

    def position(self) -> tuple[int, int]:
        """The epoch, and how many of its training batches a resumed run has had."""

    def track(self, batches: Closeable) -> None:
        """Close these when the run ends."""


@dataclass
class Position:
    """One pass over the data."""

    epoch: int = 0
    delivered: int = 0
    repeat: int = 0  # Earlier passes that had the same epoch. Each must draw anew.
    generators: list[Any] | None = None  # Their states at the start, where no seed decides the order.


@dataclass(eq=False)
class Progress:
    """A launcher that rebuilds a loader hands this on, and a datamodule gives all loaders of a split the same one.

    With a `seed`, every draw is a function of it, the entropy and the position. Without one, each pass draws from the
    global generators, as torch's loader does.
    """

    seed: int | None = None
    split: str = "train"
    entropy: int | None = None  # None follows `torch.initial_seed()`.
    driver: Driver | None = None
    place: Place = field(default_factory=Place)  # That of the last pass.
    position: Position = field(default_factory=Position)
    bad_files: dict[str, str] = field(default_factory=dict)
    good_files: set[str] = field(default_factory=set)  # Those that `readable_shard` has tried.
    quiet: bool = False
    _next: int = 0
    _behind: int = 0  # How far a launcher's count of epochs lags, once it has started from 0 again after a restore.
    # Sharded passes are counted apart, so that a look at the data on one rank cannot put it out of step.
    _passes: Counter[tuple[bool, int]] = field(default_factory=Counter)
    _restored: dict[bool, Position] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"driver": None}

    def current_entropy(self) -> int:
        return torch.initial_seed() if self.entropy is None else self.entropy

    def seed_of(self, position: Position, entropy: int | None = None) -> int:
        entropy = self.current_entropy() if entropy is None else entropy
        seed = mix(self.seed or 0, entropy, self.split, position.epoch)
        return mix(seed, position.repeat) if position.repeat else seed

    def upcoming(self, given: int | None) -> Position:
        return Position(self._next if given is None else given + self._behind)

    def begin(self, given: int | None, batches: int | None, sharded: bool) -> Position:
        """Start a pass. `given` is the epoch that someone has set on the sampler; otherwise each pass is the next."""
        if restored := self._restored.pop(sharded, None):
            self._next = restored.epoch + (batches is not None and restored.delivered >= batches)
            self._behind = 0 if given is None else max(self._next - given, 0)
        position = self.upcoming(given)
        position.repeat = self._passes[sharded, position.epoch]
        return self._enter(replace(restored) if restored and restored.epoch == position.epoch else position, sharded)

    def follow(self, driver: Driver, given: int | None, batches: int | None) -> Position:
        """Start a pass for a Trainer, whose own counts decide."""
        self._restored.clear()
        epoch, had = driver.position()
        had = 0 if self.split != "train" else had % batches if batches else had
        return self._enter(Position(epoch if given is None else given, had), sharded=False)

    def aside(self) -> Position:
        """Start a pass that is no part of the run: it draws anew, and leaves the position as it is."""
        self._passes[False, -1] += 1
        return Position(-1, repeat=self._passes[False, -1])

    def _enter(self, position: Position, sharded: bool) -> Position:
        self.position, self._next = position, position.epoch + 1
        self._passes[sharded, position.epoch] = position.repeat + 1
        return position

    def state_dict(self) -> dict[str, Any]:
        """Enough to go on in mid-epoch."""
        state = {name: value for name, value in vars(self.position).items() if value or name in ("epoch", "delivered")}
        return {"entropy": self.current_entropy(), **state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.entropy = state_dict["entropy"]
        self.position = Position(**{name: value for name, value in state_dict.items() if name != "entropy"})
        self._restored = dict.fromkeys((False, True), self.position)
        self._passes.clear()

    def report(self, bad: dict[str, str]) -> None:
        for path, cause in bad.items():
            if path not in self.bad_files and not self.quiet:
                warnings.warn(printable(f"Left out the unreadable image {path}: {cause}. See bad_files."), stacklevel=1)
            self.bad_files.setdefault(path, cause)
