"""One rank's share of an epoch's order."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.progress import Place
from feedhorn.engine.loader.work_units import Job, OnError


class Shard(NamedTuple):
    """Samples, their positions in the epoch's global order, and where each batch starts and the last one ends."""

    indices: Ints
    keys: Ints
    bounds: list[int]

    @classmethod
    def of_one(cls, indices: Ints) -> "Shard":
        return cls(indices, np.arange(len(indices)), [0, len(indices)])

    @property
    def batches(self) -> int:
        return len(self.bounds) - 1

    def job(self, first: int, most: int, on_error: OnError) -> Job | None:
        bounds = self.bounds[first : first + most + 1]
        if len(bounds) < 2:
            return None
        span = slice(bounds[0], bounds[-1])
        return Job(self.indices[span].copy(), self.keys[span], [bound - bounds[0] for bound in bounds], on_error)


def positions(count: int, place: Place, pad: bool) -> Ints:
    """Rank r takes r, r + ranks and so on. With `pad` all take equally many, and those past `count` wrap round."""
    return np.arange(place.rank, count + -count % place.ranks if pad else count, place.ranks)


def spread(count: int, batches: int, batch_size: int) -> list[int]:
    """Bounds of `batches` batches, none empty: full ones, and then what is left."""
    return [min(number * batch_size, count - (batches - number)) for number in range(batches)] + [count]


def warn_of_padding(split: str, why: str) -> None:
    warnings.warn(
        f"Some {split} samples are repeated, so that every rank has the same number of steps: {why}.", stacklevel=1
    )


def refuse_padding(split: str, why: str) -> None:
    """A repeated sample would be counted twice in a metric. Among predictions, `in_file_order` takes it out again."""
    if split == "predict":
        return warn_of_padding(split, why)
    raise ValueError(
        f"Every rank needs the same number of {split} steps, which would repeat samples: {why}. "
        "To accept that they are counted twice, pass pad_eval=True."
    )


def share_samples(order: Ints, place: Place, batch_size: int, drop_last: bool, exact: str | None) -> Shard:
    """`exact` names a split that is to repeat nothing, as long as every rank can fill as many batches as any other."""
    longest = -(-len(order) // place.ranks)
    batches = longest // batch_size if drop_last else -(-longest // batch_size)
    starved = len(order) // place.ranks < batches
    if exact and starved:
        why = "use fewer devices" if len(order) < place.ranks else "set eval_batch_size to 2 or more"
        refuse_padding(exact, f"to count each of the {len(order)} once, {why}")
    keys = positions(len(order), place, pad=starved or not exact)[: batches * batch_size]
    return Shard(order.take(keys, mode="wrap"), keys, spread(len(keys), batches, batch_size))


def share_batches(batches: Sequence[Any], place: Place) -> Shard:
    numbers = positions(len(batches), Place(0, place.ranks), pad=True)
    lengths = np.array([len(batch) for batch in batches]).take(np.arange(len(numbers) * place.ranks), mode="wrap")
    own = (numbers + place.rank).tolist()
    indices = np.concatenate([batches[number % len(batches)] for number in own], dtype=np.int64)
    starts = lengths.cumsum() - lengths
    keys = np.concatenate([starts[number] + np.arange(lengths[number]) for number in own])
    return Shard(indices, keys, [0, *lengths[own].cumsum().tolist()])
