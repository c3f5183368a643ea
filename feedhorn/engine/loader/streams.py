"""Batches of an iterable dataset."""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count, islice
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, distributed
from torch.utils.data import IterableDataset

from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.collation import make_batch
from feedhorn.engine.loader.data_loader import BaseLoader
from feedhorn.engine.loader.order import warn_of_padding
from feedhorn.engine.sources.wrappers import transform_item


@dataclass(eq=False)
class Stream(IterableDataset[Any]):
    """An iterable dataset, a transform for each item's first part, and whether it gives each rank its own items."""

    dataset: Any
    transform: Callable[[Any], Any] | None = None
    sharded: bool = False

    def __iter__(self) -> Iterator[Any]:
        return map(self.finish, self.dataset)

    def finish(self, item: Any) -> Any:
        return item if self.transform is None else transform_item(item, self.transform)


class StreamLoader(BaseLoader):
    """Reads in the calling thread, so no worker repeats the stream. Every rank reads all of it and keeps its share."""

    def __init__(self, dataset: Any, *, pad: bool = False, **kwargs: Any) -> None:
        self.pad = pad
        super().__init__(dataset, **kwargs)

    def __len__(self) -> int:
        raise TypeError("A stream has no length.")

    def _batches(self) -> Generator[Any, None, None]:
        stream = self.dataset if isinstance(self.dataset, Stream) else Stream(self.dataset)
        had, self._delivered = self._begin(None), 0
        seed = self.run.epoch_seed(self.options.split, self._epoch)
        for step, items in enumerate(self._shares(stream, seed)):
            if step < had:
                self._delivered += 1
                continue
            with user_code(mix(seed, step, self.run.place.rank)):
                batch = make_batch([stream.finish(item) for item in items], self.options)
            yield self._deliver(batch)

    def _shares(self, stream: Stream, seed: int) -> Iterator[list[Any]]:
        """This rank's items for each step."""
        rank, ranks = (0, 1) if stream.sharded else self.run.place[:2]
        split, full = self.options.split, (self.batch_size or 1) * ranks
        pad, taken = self.pad or split == "train", 0
        waiting: list[Any] = []
        with user_code(seed):
            items = iter(stream.dataset)
        for step in count():
            # Reading a little ahead shows whether the last step would leave a rank with nothing.
            with user_code(mix(seed, step)):
                waiting += islice(items, full + ranks - len(waiting))
            if step == 0 and self.run.place.ranks > 1:
                _check_sharding(waiting, stream.sharded)
            if not waiting or (self.drop_last and len(waiting) < full):
                return
            short = not pad and max(full, 2 * ranks - 1) < len(waiting) < full + ranks
            size = len(waiting) - ranks if short else full
            group, waiting = waiting[:size], waiting[size:]
            # Ranks need not predict in step, as long as each has something to return.
            starved = len(group) < ranks and (split != "predict" or step == 0)
            if starved and not pad:
                warn_of_padding(split, "the stream's last step has fewer samples than there are ranks")
            if starved or (pad and split != "predict"):
                group += [group[place % len(group)] for place in range(-len(group) % ranks)]
            # Rank r gets the stream's items r, r + ranks and so on, which is what puts predictions back in order.
            if share := group[(rank - taken) % ranks :: ranks]:
                yield share
            taken += len(group)


def _content(item: Any) -> Any:
    if isinstance(item, Tensor | np.ndarray | Image.Image):
        return blake2b(np.asarray(item.double() if isinstance(item, Tensor) else item).tobytes()).digest()
    if isinstance(item, tuple | list | Mapping):
        return [_content(part) for part in (item.values() if isinstance(item, Mapping) else item)]
    return item if isinstance(item, str | bytes | int) else None


def _check_sharding(first_items: list[Any], sharded: bool) -> None:
    """Dividing a stream that divides itself would lose samples; not dividing one that does not would repeat them."""
    starts: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(starts, blake2b(repr(_content(first_items)).encode()).digest())
    if sharded and len(set(starts)) == 1:
        raise ValueError(
            "Every rank reads the same items, so they would be repeated: do not pass sharded_streams=True."
        )
    if not sharded and len(set(starts)) > 1:
        raise ValueError(
            "The iterable dataset gives the ranks different items. If it shards itself, pass sharded_streams=True. "
            "If it shuffles, let it draw from the global generators, which are seeded alike on all ranks."
        )
