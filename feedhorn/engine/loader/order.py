"""An epoch's global order, and one rank's share of it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.progress import Run, group_size
from feedhorn.engine.loader.work_units import Job, OnError


class Shard(NamedTuple):
    """Samples, their positions in the epoch's global order, and where each batch starts and the last one ends."""

    indices: Ints
    keys: Ints
    bounds: list[int]

    @classmethod
    def of(cls, batches: Sequence[Any], keys: Sequence[Any]) -> "Shard":
        indices, positions = (
            np.concatenate([np.zeros(0, np.int64), *parts], dtype=np.int64) for parts in (batches, keys)
        )
        return cls(indices, positions, np.cumsum([0, *map(len, batches)]).tolist())

    @property
    def batches(self) -> int:
        return len(self.bounds) - 1

    def job(self, first: int, most: int, on_error: OnError) -> Job | None:
        bounds = self.bounds[first : first + most + 1]
        if len(bounds) < 2:
            return None
        span = slice(bounds[0], bounds[-1])
        return Job(self.indices[span].copy(), self.keys[span], [bound - bounds[0] for bound in bounds], on_error)


def spread(count: int, batches: int, batch_size: int) -> list[int]:
    """Bounds of `batches` batches, none empty: full ones, and then what is left."""
    return [min(number * batch_size, count - (batches - number)) for number in range(batches)] + [count]


def warn_of_padding(split: str, why: str) -> None:
    warnings.warn(
        f"Some {split} samples are repeated, so that every rank has the same number of steps: {why}.", stacklevel=1
    )


@dataclass(eq=False, repr=False)
class EpochSampler(DistributedSampler[int]):
    """Rank r takes positions r, r + ranks, ... of the epoch's order.

    Lightning leaves a sampler alone only if it is a `DistributedSampler`.
    """

    size: int
    run: Run
    split: str
    batch_size: int
    shuffle: bool = False
    drop_last: bool = False
    pad: bool = False
    source: Any = None  # A torch sampler of indices or of batches, which gives the order.

    def __post_init__(self) -> None:
        self.given_epoch: int | None = None

    @property
    def rank(self) -> int:  # type: ignore[override]
        return self.run.place.rank

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self.run.place.ranks

    @property
    def epoch(self) -> int:  # type: ignore[override]
        return self.run.next_epochs[self.split] if self.given_epoch is None else self.given_epoch

    def set_epoch(self, epoch: int) -> None:
        if self.split == "train" and self.run.released and not self.run.given_place and group_size() > 1:
            raise ValueError(
                "This loader's datamodule has been through a Trainer, so every rank would train on all of it: "
                "pass the datamodule itself to fit."
            )
        self.given_epoch = epoch

    def __iter__(self) -> Iterator[int]:
        return iter(self.shard(self.epoch).indices.tolist())

    def __len__(self) -> int:
        return len(self.outline().indices)

    def outline(self) -> Shard:
        """A shard with the right lengths, for which nothing is shuffled."""
        return self._share(np.arange(self.size)) if self.source is None else self.shard(self.epoch)

    def shard(self, epoch: int) -> Shard:
        seed = self.run.epoch_seed(self.split, epoch)
        if self.source is None:
            return self._share(
                np.random.default_rng(seed).permutation(self.size) if self.shuffle else np.arange(self.size)
            )
        drawn = self._draw(seed, epoch)
        batched = bool(drawn) and np.ndim(drawn[0]) > 0
        order = np.concatenate(drawn) if batched else np.array(drawn)
        if not len(order) or order.dtype.kind not in "iu" or order.min() < 0 or order.max() >= self.size:
            found = f"{order.min()} to {order.max()}" if len(order) else "none"
            raise IndexError(
                f"The sampler must give indices of the training split, from 0 to {self.size - 1}; got {found}."
            )
        return self._share_batches([batch for batch in drawn if len(batch)]) if batched else self._share(order)

    def _draw(self, seed: int, epoch: int) -> list[Any]:
        """The same draw on every rank and after every resume, whichever generator the sampler uses."""
        with user_code(seed), ExitStack() as restore:
            sampler = self.source
            while sampler is not None:
                if isinstance(sampler, DistributedSampler) and sampler.num_replicas > 1:
                    raise ValueError(
                        "The sampler must cover the whole split, not be a DistributedSampler: it is sharded here."
                    )
                if hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(epoch)
                if isinstance(generator := getattr(sampler, "generator", None), torch.Generator):
                    restore.callback(generator.set_state, generator.get_state())
                    generator.manual_seed(seed)
                sampler = getattr(sampler, "sampler", None)
            return list(self.source)

    def _share(self, order: Ints) -> Shard:
        rank, ranks, _ = self.run.place
        longest = -(-len(order) // ranks)
        batches = -(-longest // self.batch_size)
        # Evaluation repeats nothing, as long as every rank can fill as many batches as the busiest one.
        pad = self.pad or self.split == "train" or len(order) // ranks < (1 if self.split == "predict" else batches)
        if pad and len(order) % ranks and not self.pad and self.split != "train":
            why = "use fewer devices" if len(order) < ranks else "set eval_batch_size to 2 or more"
            warn_of_padding(self.split, f"to count each of the {len(order)} once, {why}")
        keys = np.arange(rank, longest * ranks if pad else len(order), ranks)
        if self.drop_last:
            batches = longest // self.batch_size
            keys = keys[: batches * self.batch_size]
        elif self.split == "predict":
            batches = -(-len(keys) // self.batch_size)
        return Shard(
            order.take(keys, mode="wrap").astype(np.int64, copy=False),
            keys,
            spread(len(keys), batches, self.batch_size),
        )

    def _share_batches(self, batches: list[Any]) -> Shard:
        rank, ranks, _ = self.run.place
        batches = [batches[number % len(batches)] for number in range(-(-len(batches) // ranks) * ranks)]
        ends = np.cumsum([len(batch) for batch in batches])
        keys = [np.arange(end - len(batch), end) for batch, end in zip(batches, ends, strict=True)]
        return Shard.of(batches[rank::ranks], keys[rank::ranks])
