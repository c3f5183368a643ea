"""Reading a datamodule's iterable dataset: each item once, among any workers and ranks."""

import io
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, distributed
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.progress import Place
from feedhorn.engine.loader.sharding import positions, refuse_padding
from feedhorn.engine.sources.wrappers import Stream

Chunks = Generator[list[Any], None, None]


@dataclass
class StreamReader:
    stream: Stream
    options: Options
    batch_size: int
    drop_last: bool
    pad_eval: bool
    _workers: DataLoader[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workers": None}

    def shares(self, seed: int, place: Place) -> Chunks:
        """This rank's items for each step. Every rank reads the whole stream, unless it shards itself."""
        rank, ranks = Place() if self.stream.sharded else place
        split, full = self.options.split, self.batch_size * ranks
        pad, taken = self.pad_eval or split == "train", 0
        waiting: list[Any] = []
        with closing(self._chunks(seed, full)) as chunks:
            items = chain.from_iterable(chunks)
            for step in count():
                # Reading a little ahead shows whether the last step would leave a rank with nothing.
                waiting += islice(items, full + ranks - 1 + (ranks > 1) - len(waiting))
                if step == 0 and place.ranks > 1:
                    _check_sharding(waiting, self.stream.sharded)
                if not waiting or (self.drop_last and len(waiting) < full):
                    return
                short = not pad and max(full, 2 * ranks - 1) < len(waiting) < full + ranks
                size = len(waiting) - ranks if short else full
                group, waiting = waiting[:size], waiting[size:]
                # Ranks need not predict in step, as long as each has something to return.
                starved = len(group) < ranks and (split != "predict" or step == 0)
                if starved and not pad:
                    refuse_padding(split, "the stream's last step has fewer samples than there are ranks")
                # Rank r gets the stream's items r, r + ranks and so on, which is what puts predictions back in order.
                own = Place((rank - taken) % ranks, ranks)
                padded = starved or (pad and split != "predict")
                if share := [group[number % len(group)] for number in positions(len(group), own, padded)]:
                    yield share
                taken += len(group)

    def _chunks(self, seed: int, size: int) -> Chunks:
        options = self.options
        if not options.num_workers:
            yield from _read(self.stream.dataset, seed, size)
            return
        if self._workers is None or not options.persistent_workers:
            self._workers = _Workers(
                reading := _Reading(self.stream.dataset, size, options.worker_init_fn),
                batch_size=None,
                num_workers=options.num_workers,
                collate_fn=tuple,
                timeout=options.timeout,
                worker_init_fn=reading.start,
                multiprocessing_context=options.multiprocessing_context,
                generator=torch.Generator(),  # Or it would draw from the caller's.
                prefetch_factor=options.prefetch_factor,
                persistent_workers=options.persistent_workers,
            )
        self._workers.dataset.seed.fill_(seed)  # type: ignore[attr-defined]
        starts: set[bytes] = set()
        for first, pickled in self._workers:
            chunk = pickle.loads(pickled)
            if first and (start := _digest(chunk)) in starts:
                raise ValueError(
                    "Two workers read the same items of the iterable dataset, so they would be repeated. Let it take "
                    "its share by get_worker_info().id, or pass num_workers=1."
                )
            starts |= {start} if first else set()
            yield chunk


def _read(dataset: Iterable[Any], seed: int, size: int) -> Chunks:
    with user_code(seed):
        items = iter(dataset)
    for number in count():
        with user_code(mix(seed, number)):
            chunk = list(islice(items, size))
        if chunk:
            yield chunk
        if len(chunk) < size:
            return


class _Workers(DataLoader[Any]):
    def check_worker_number_rationality(self) -> None:
        """The loader that the user holds has been through this check."""


@dataclass(eq=False)
class _Reading(IterableDataset[Any]):
    """In each worker. A dataset that never asks which worker it is in cannot shard itself: one worker reads it."""

    dataset: Any
    size: int
    worker_init_fn: Callable[[int], None] | None
    seed: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.int64).share_memory_())
    worker: int = 0
    asked: bool = False

    def start(self, worker: int) -> None:
        info: Any = get_worker_info()
        reading: _Reading = info.dataset

        def noting(info: Any, name: str) -> Any:
            reading.asked |= name in ("id", "num_workers")
            return reading.dataset if name == "dataset" else object.__getattribute__(info, name)

        watched = type(type(info).__name__, (type(info),), {"__getattribute__": noting, "__slots__": ()})
        object.__setattr__(info, "__class__", watched)
        reading.worker = worker
        if self.worker_init_fn:
            self.worker_init_fn(worker)

    def __iter__(self) -> Iterator[tuple[bool, bytes]]:
        seed = mix(int(self.seed), self.worker, "worker") if self.worker else int(self.seed)
        for number, chunk in enumerate(_read(self.dataset, seed, self.size)):
            if self.worker and not self.asked:
                return
            _ByValue(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(chunk)
            yield number == 0, pickled.getvalue()


class _ByValue(pickle.Pickler):
    """torch would put each small tensor in shared memory of its own, with all of the storage that it is a view of."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Tensor:
            with suppress(TypeError, RuntimeError):  # NumPy has no such type, or it needs gradients.
                return torch.from_numpy, (value.numpy(),)
        return NotImplemented


def _content(item: Any) -> Any:
    if isinstance(item, Tensor | np.ndarray | Image.Image):
        return blake2b(np.asarray(item.double() if isinstance(item, Tensor) else item).tobytes()).digest()
    if isinstance(item, tuple | list | Mapping):
        return [_content(part) for part in (item.values() if isinstance(item, Mapping) else item)]
    return item if isinstance(item, str | bytes | int | float) else None


def _digest(items: list[Any]) -> bytes:
    return blake2b(repr(_content(items)).encode()).digest()


def _check_sharding(first_items: list[Any], sharded: bool) -> None:
    """Dividing a stream that divides itself would lose samples; not dividing one that does not would repeat them."""
    starts: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(starts, _digest(first_items))
    if sharded and len(set(starts)) == 1:
        raise ValueError(
            "Every rank reads the same items, so they would be repeated: do not pass sharded_streams=True."
        )
    if not sharded and len(set(starts)) > 1:
        raise ValueError(
            "The iterable dataset gives the ranks different items. If it shards itself, pass sharded_streams=True. "
            "If it shuffles, let it draw from the global generators, which are seeded alike on all ranks."
        )
