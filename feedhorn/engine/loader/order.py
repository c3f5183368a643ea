"""An epoch's order: a datamodule's own, or whatever a torch sampler gives."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, Sampler

from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.generators import drawn_seed, user_code
from feedhorn.engine.loader.progress import Place
from feedhorn.engine.loader.sharding import Shard, positions, share_batches, share_samples
from feedhorn.engine.loader.work_units import Job, OnError

# Under a seed, a sampler is asked for this many batches at a time, so that its draws do not depend on the threads.
_PULL = 1024


def layers(sampler: Any) -> Iterator[Any]:
    """A sampler, and those that it wraps."""
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def generators_of(sampler: Any) -> list[torch.Generator]:
    found = (getattr(layer, "generator", None) for layer in layers(sampler))
    return [generator for generator in found if isinstance(generator, torch.Generator)]


@contextmanager
def _seeded(sampler: Any, seed: int) -> Iterator[None]:
    """The same draws on every rank and after every resume, whichever generator the sampler uses."""
    with user_code(seed), ExitStack() as restore:
        for generator in generators_of(sampler):
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield


@dataclass(eq=False, repr=False)
class EpochOrder(Sampler[int]):
    """A split's whole order. It shards nothing: a launcher wraps it, as it would any of torch's samplers."""

    size: int
    shuffle: bool = False
    source: Any = None  # A torch sampler of indices or of batches, which gives the order.
    seed: int = 0
    alone: bool = False  # Whether `source` is sharded already, and nobody will shard it again.
    padded_for: int = 1  # To others, the order is as long as a multiple of this.
    epoch: int | None = None
    generator: torch.Generator | None = None  # Accelerate sets one, and keeps it alike on all ranks.

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        return iter(self._flat(self.draw_for_others()).tolist())

    def __len__(self) -> int:
        return len(self._flat(self.draw(self.seed, 0) if self.source is not None else np.arange(self.size)))

    def _flat(self, drawn: Ints | list[Any]) -> Ints:
        order = np.concatenate(drawn) if isinstance(drawn, list) else drawn
        length = len(positions(len(order), Place(0, self.padded_for), pad=True)) * self.padded_for
        return order.take(np.arange(length), mode="wrap")

    def draw_for_others(self) -> Ints | list[Any]:
        """For a loader that is not ours. Where it has set an epoch or a generator, all its ranks draw alike."""
        fixed = self.generator is None and (self.epoch is not None or not (self.shuffle or self.source))
        return self.draw(mix(self.seed, self.epoch or 0, 0 if fixed else drawn_seed(self.generator)), self.epoch or 0)

    def draw(self, seed: int, epoch: int) -> Ints | list[Any]:
        """The indices or, from a batch sampler, the batches."""
        if self.source is None:
            return np.random.default_rng(seed).permutation(self.size) if self.shuffle else np.arange(self.size)
        with _seeded(self.source, seed):
            for layer in layers(self.source):
                if isinstance(layer, DistributedSampler) and layer.num_replicas > 1 and not self.alone:
                    raise ValueError(
                        "The sampler must cover the whole split, not be a DistributedSampler: it is sharded here, "
                        "unless the Trainer has use_distributed_sampler=False."
                    )
                if hasattr(layer, "set_epoch"):
                    layer.set_epoch(max(epoch, 0))
            drawn = list(self.source)
        batched = bool(drawn) and np.ndim(drawn[0]) > 0
        drawn = [batch for batch in drawn if len(batch)] if batched else drawn
        order = np.concatenate(drawn) if batched and drawn else np.array(drawn)
        if not len(order) or order.dtype.kind not in "iu" or order.min() < 0 or order.max() >= self.size:
            found = f"{order.min()} to {order.max()}" if len(order) else "none"
            raise IndexError(
                f"The sampler must give indices of the training split, from 0 to {self.size - 1}; got {found}."
            )
        return drawn if batched else order.astype(np.int64)

    def shard(self, seed: int, epoch: int, place: Place, size: int, drop_last: bool, exact: str | None) -> Shard:
        drawn = self.draw(seed, epoch)
        return (
            share_batches(drawn, place)
            if isinstance(drawn, list)
            else share_samples(drawn, place, size, drop_last, exact)
        )


def sampled(batches: Iterable[Any], place: Place, seed: int | None, batched: bool) -> "Shard | LazyOrder":
    """The order that torch's loader would follow. `batches` gives single keys unless `batched`."""
    if batched and type(batches) is BatchSampler and type(batches.sampler).__module__.startswith("torch.utils.data."):
        # These are finite and do not adapt, so they can be read at once, which is quicker.
        with nullcontext() if seed is None else _seeded(batches, seed):
            indices = as_indices(list(batches.sampler))
        shard = share_samples(indices, Place(), batches.batch_size, batches.drop_last, None)
        return shard._replace(keys=shard.keys * place.ranks + place.rank)
    return LazyOrder(batches, place, seed, batched)


def as_indices(keys: list[Any]) -> Ints:
    """Integers as int64. Any other keys stay the objects that they are."""
    whole = all(issubclass(kind, Integral) and kind is not bool for kind in set(map(type, keys)))
    return np.fromiter(keys, np.int64 if whole else object, len(keys))


class LazyOrder:
    """A sampler that is read only as far as is needed: it may be endless, or follow the training."""

    batches = None

    def __init__(self, sampler: Iterable[Any], place: Place, seed: int | None, batched: bool) -> None:
        self._sampler, self._place, self._seed, self._batched = sampler, place, seed, batched
        self._iterator: Iterator[Any] | None = None
        self._held: deque[tuple[int, list[Any]]] = deque()  # Each batch, after the position of its first sample.
        self._first = self._samples = 0

    def read_to(self, end: int) -> None:
        while (missing := end - (pulled := self._first + len(self._held))) > 0:
            count = missing if self._seed is None else _PULL
            with nullcontext() if self._seed is None else _seeded(self._sampler, mix(self._seed, pulled)):
                self._iterator = iter(self._sampler) if self._iterator is None else self._iterator
                found = [list(keys) if self._batched else [keys] for keys in islice(self._iterator, count)]
            for keys in found:
                self._held.append((self._samples, keys))
                self._samples += len(keys)
            if len(found) < count:
                self._iterator = iter(())
                return

    def forget(self, delivered: int) -> None:
        while self._held and self._first < delivered:
            self._held.popleft()
            self._first += 1

    def job(self, first: int, most: int, on_error: OnError) -> Job | None:
        self.read_to(first + most)
        if not (chosen := list(islice(self._held, first - self._first, first - self._first + most))):
            return None
        indices = as_indices(list(chain.from_iterable(keys for _, keys in chosen)))
        keys = (chosen[0][0] + np.arange(len(indices))) * self._place.ranks + self._place.rank
        return Job(indices, keys, [0, *accumulate(len(batch) for _, batch in chosen)], on_error)
