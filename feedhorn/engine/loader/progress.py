"""What a datamodule's loaders share: the seed, the place among the ranks, the epoch and the point to resume from."""

import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import distributed

from feedhorn.engine.cpu.draws import mix


class Place(NamedTuple):
    rank: int = 0
    ranks: int = 1
    local_ranks: int = 1


def group_size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


@dataclass
class Run:
    seed: int = 42
    # Rank 0's `torch.initial_seed()`, once a Trainer has shared it or a checkpoint has restored it.
    entropy: int | None = None
    # Set under a Trainer. Without one, torch.distributed is asked at each use: loaders may be older than the group.
    given_place: Place | None = None
    # A Trainer's process group outlives its call, but a loop that follows the call expects whole splits.
    released: bool = False
    # Under a Trainer, its epoch: for streams and rebuilt loaders, which `set_epoch` does not reach.
    epoch_now: Callable[[], int] | None = None
    # While a Trainer is resuming: how many batches of the current epoch it has had.
    resume_at: Callable[[], int] | None = None
    next_epochs: Counter[str] = field(default_factory=Counter)
    bad_files: dict[str, str] = field(default_factory=dict)
    good_files: set[str] = field(default_factory=set)  # Those that `readable_shard` has tried.
    iterators: "weakref.WeakSet[Generator[Any, None, None]]" = field(default_factory=weakref.WeakSet)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"iterators": None, "resume_at": None, "epoch_now": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, iterators=weakref.WeakSet())

    @property
    def place(self) -> Place:
        if self.given_place or self.released or (ranks := group_size()) == 1:
            return self.given_place or Place()
        return Place(distributed.get_rank(), ranks, min(ranks, torch.cuda.device_count() or ranks))

    def current_entropy(self) -> int:
        return torch.initial_seed() if self.entropy is None else self.entropy

    def epoch_seed(self, split: str, epoch: int) -> int:
        return mix(self.seed, self.current_entropy(), split, epoch)

    def begin(self, split: str, epoch: int | None) -> int:
        """Start an epoch. Where nobody has set one, as in a plain `for` loop, each pass over a split is the next."""
        if split == "train" and self.entropy is None and self.place.ranks > 1:
            shared = [torch.initial_seed()]
            distributed.broadcast_object_list(shared)
            self.entropy = shared[0]
        if epoch is None:
            epoch = self.epoch_now() if self.epoch_now else self.next_epochs[split]
        self.next_epochs[split] = epoch + 1
        return epoch

    def report(self, bad: dict[str, str]) -> None:
        for path, cause in bad.items():
            if path not in self.bad_files:
                self.bad_files[path] = cause
                warnings.warn(f"Left out the unreadable image {path}: {cause}. See dm.bad_files.", stacklevel=1)

    def track(self, iterator: Generator[Any, None, None]) -> Generator[Any, None, None]:
        self.iterators.add(iterator)
        return iterator

    def release(self) -> None:
        """A Trainer's call is over. Stop the workers of every unfinished epoch, whoever still holds its iterator."""
        self.given_place = self.epoch_now = self.resume_at = None
        self.released = True
        for iterator in list(self.iterators):
            iterator.close()
