"""`feedhorn.DataLoader`."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any, TypeVar

import torch
from torch import distributed
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from feedhorn.datasets.stores.huggingface import refuse_undecoded
from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.generators import drawn_seed, replaying, saved_states, user_code
from feedhorn.engine.loader import accelerating
from feedhorn.engine.loader.bad_samples import nothing_readable
from feedhorn.engine.loader.collation import make_batch
from feedhorn.engine.loader.explanation import explain
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.order import LazyOrder, as_indices, generators_of, layers, sampled
from feedhorn.engine.loader.passes import SKIPPED, Batches, Begun, Pass
from feedhorn.engine.loader.production import Producer
from feedhorn.engine.loader.progress import Place, Position, Progress
from feedhorn.engine.loader.sharding import Shard
from feedhorn.engine.loader.work_units import OnError, Order
from feedhorn.engine.sources.wrappers import Zipped

T = TypeVar("T", covariant=True)
_TORCH_COLLATES = (data.default_collate, data.default_convert)


class DataLoader(data.DataLoader[T]):
    """torch's loader, with the transforms that it knows run as fused kernels. It takes all of torch's arguments.

    Args:
        num_threads: Threads for decoding and fused steps. None is `num_workers` if that is positive, or else this
            rank's share of the cores. 0 works in the caller.
        seed: Makes each epoch's order and draws a function of this alone. None draws from torch's global generator.
        cache: Where decoded files are kept: "auto", "memory", "disk", a folder's path, or None for nowhere.
        cache_memory: The most memory that the cache may take, in bytes or as "20GB".
        cache_disk: The same, on disk.
        on_error: What to do with an unreadable file: "raise", "skip" or "replace".
        batch_transform: Called on each finished batch, as MixUp is.
        progress: Leave it out. It carries the epoch over when a launcher rebuilds the loader.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        num_threads: int | None = None,
        seed: int | None = None,
        cache: str | os.PathLike[str] | None = "auto",
        cache_memory: int | str | None = None,
        cache_disk: int | str | None = None,
        on_error: OnError = "raise",
        batch_transform: Callable[..., Any] | None = None,
        progress: Progress | None = None,
    ) -> None:
        for name, value in (("num_threads", num_threads), ("seed", seed)):
            if value is not None and (not hasattr(value, "__index__") or value < 0):
                raise ValueError(f"{name} must be a whole number from 0 up, or None; got {value!r}.")
        if on_error not in ("raise", "skip", "replace"):
            raise ValueError(f"on_error must be 'raise', 'skip' or 'replace'; got {on_error!r}.")
        if batch_transform is not None and not callable(batch_transform):
            raise ValueError(f"batch_transform must be a callable, or None; got {batch_transform!r}.")
        refuse_undecoded(dataset, None if collate_fn in _TORCH_COLLATES else collate_fn)
        # Lightning rebuilds a loader from its arguments, so each is kept under its own name.
        self.num_threads, self.seed, self.on_error, self.batch_transform = num_threads, seed, on_error, batch_transform
        self.cache, self.cache_memory, self.cache_disk = cache, cache_memory, cache_disk
        self.progress = progress or (Progress() if seed is None else Progress(int(seed), entropy=0))
        self._pixels = PixelCache(cache, cache_memory, cache_disk)
        self._producers: dict[int, Producer] = {}
        super().__init__(
            *(dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn, pin_memory, drop_last),
            *(timeout, worker_init_fn, multiprocessing_context, generator),
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        if type(self).state_dict is DataLoader.state_dict:
            # Fabric's wrapper takes over a loader's attributes, and none of its methods.
            vars(self).update(state_dict=self.progress.state_dict, load_state_dict=self.progress.load_state_dict)

    dataset: Any = accelerating.Shown(accelerating.dataset_for)
    collate_fn: Any = accelerating.Shown(accelerating.collate_for)

    @property
    def bad_files(self) -> list[str]:
        """The unreadable files that have been left out so far."""
        return list(self.progress.bad_files)

    def explain(self) -> str:
        """Say which steps run fused, which run per sample, and why."""
        return "\n  ".join(explain(self._dataset, self._options()))

    def state_dict(self) -> dict[str, Any]:
        """Enough to go on in mid-epoch, as plain values."""
        return self.progress.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.progress.load_state_dict(state_dict)

    def __iter__(self) -> Any:
        batches = Pass(self._begin, self.__len__)
        if self.progress.driver:
            self.progress.driver.track(batches)
        return batches

    @property
    def _dataset(self) -> Any:
        return vars(self)["dataset"]

    def _options(self) -> Options:
        collate = vars(self)["collate_fn"]
        return Options(
            num_workers=self.num_workers,
            num_threads=self.num_threads,
            pin_memory=self.pin_memory and torch.cuda.is_available(),
            collate_fn=None if collate in _TORCH_COLLATES else collate,
            batch_transform=self.batch_transform,
            on_error=self.on_error,
            cache=self._pixels or None,
            batched=self.batch_sampler is not None,
            persistent_workers=self.persistent_workers,
            worker_init_fn=self.worker_init_fn,
            prefetch_factor=self.prefetch_factor,
            timeout=self.timeout,
            multiprocessing_context=self.multiprocessing_context,
        )

    # Order

    def _samplers(self) -> Iterator[Any]:
        return layers(self.sampler if self.batch_sampler is None else self.batch_sampler)

    @property
    def _sharder(self) -> data.DistributedSampler[Any] | None:
        """What someone has put in place to give this rank its share."""
        return next((layer for layer in self._samplers() if isinstance(layer, data.DistributedSampler)), None)

    @property
    def _place(self) -> Place:
        sharder = self._sharder
        return Place() if sharder is None else Place(sharder.rank, sharder.num_replicas)

    def _given_epoch(self) -> int | None:
        return None if self._sharder is None else self._sharder.epoch

    def _known_length(self) -> int | None:
        try:
            return len(self)
        except (TypeError, NotImplementedError):
            return None

    def _position(self) -> Position:
        self._pixels.recheck()
        return self.progress.begin(self._given_epoch(), self._known_length(), self._sharder is not None)

    def _seeds(self, position: Position) -> tuple[int, int]:
        """Those of the order and of the transforms. Processes that must agree on one take it from the sharder."""
        own = self.progress.seed_of(position)
        if (sharder := self._sharder) is None:
            return own, own
        shared = self.progress.seed_of(Position(position.epoch), sharder.seed)
        has_peers = distributed.is_initialized() and sharder.num_replicas < distributed.get_world_size()
        return shared, shared if has_peers else own

    def _drawing(self, position: Position) -> AbstractContextManager[None]:
        """Without a seed a pass draws as torch's would, and a resumed one draws again what it first drew."""
        if self.progress.seed is not None:
            return nullcontext()
        own = [*filter(None, [self.generator]), *generators_of(self._index_sampler)]
        if position.generators:
            return replaying(position.generators, own)
        position.generators = saved_states(own)
        return nullcontext()

    def _begin(self, resources: ExitStack) -> Begun:
        position = self._position()
        self.progress.place = self._place
        if isinstance(self._dataset, data.IterableDataset):
            return self._begin_stream(position, resources)
        with self._drawing(position):
            if self.progress.seed is None:
                self.progress.entropy = drawn_seed(self.generator)
            order, seed = self._order(position)
        options = replace(self._options(), drops_empty=True) if self._scores_alone else None
        return Begun(position, partial(self._batches, order, seed, options=options), order.batches)

    @property
    def _scores_alone(self) -> bool:
        """Whether it goes through a dataset in order, with no rank that counts its steps, as evaluation does."""
        in_order = {*map(type, self._samplers())} <= {data.BatchSampler, data.SequentialSampler}
        return in_order and not (distributed.is_initialized() or isinstance(self._dataset, Zipped))

    def _order(self, position: Position) -> tuple[Order, int]:
        """The pass's batches, and the seed of its transforms."""
        order_seed, seed = self._seeds(position)
        with ExitStack() as restore:
            if (sharder := self._sharder) is not None and sharder.epoch != position.epoch:
                restore.callback(sharder.set_epoch, sharder.epoch)
                sharder.set_epoch(position.epoch)
            keyed = None if self.progress.seed is None else order_seed
            order = sampled(self._index_sampler, self._place, keyed, self.batch_sampler is not None)
            if isinstance(order, LazyOrder):
                order.read_to((position.delivered and self._known_length()) or position.delivered + 1)
        return order, seed

    # Batches

    def _producer(self, dataset: Any, options: Options) -> Producer:
        kept = self._producers.get(id(dataset))
        if kept is None or kept.options != options or kept.dataset is not dataset:
            if kept is not None:
                kept.close()
            kept = self._producers[id(dataset)] = Producer(dataset, options)
        return kept

    def _side(self, dataset: Any, options: Options, order: Order, first: int, seed: int) -> Batches:
        empty, bad = True, dict[str, str]()
        with closing(self._producer(dataset, options).batches(order, first, seed, options.on_error)) as results:
            for batch, bad in results:
                if bad:
                    self.progress.report(bad)
                empty &= (skipped := batch is None and bool(bad))
                yield SKIPPED if skipped else batch
        if empty and bad and not first:
            raise nothing_readable(bad)

    def _batches(self, order: Order, seed: int, first: int, options: Options | None = None) -> Batches:
        options, zipped = options or self._options(), isinstance(self._dataset, Zipped)
        with ExitStack() as stack:
            sides = [
                stack.enter_context(closing(self._side(dataset, options, order, first, mix(seed, number))))
                for number, dataset in enumerate(self._dataset.datasets if zipped else [self._dataset])
            ]
            # `zip` would hold on to an earlier batch, whose memory could then not be used again.
            for number, found in enumerate(map(list, zip(*sides, strict=True)) if zipped else sides[0], first):
                if type(order) is LazyOrder:
                    order.forget(number)
                yield self._delivered(found, options)

    def _delivered(self, batch: Any, options: Options) -> Any:
        return pinned(batch) if options.pin_memory else batch

    def _begin_stream(self, position: Position, resources: ExitStack) -> Begun:
        """An iterable dataset is read by torch's own iterator, so its workers share it as they do there."""
        keyed = self.progress.seed is not None
        options = replace(self._options(), collate_fn=lambda batches: batches[0], batched=True)

        def seeded(step: int) -> AbstractContextManager[None]:
            return user_code(mix(self.progress.seed_of(position), step)) if keyed else nullcontext()

        def read(step: int) -> list[Any]:
            with seeded(step):
                return [make_batch([batch], options) for batch in islice(iterator, 1)]

        def batches_from(first: int) -> Batches:
            for step in count(first):
                if not (found := read(step)):
                    return
                yield found[0]

        with self._drawing(position), accelerating.unseen():
            with seeded(-1):
                iterator = data.DataLoader.__iter__(self)
            for step in range(position.delivered):
                read(step)
        return Begun(position, batches_from)

    def _batch_for_others(self, samples: Any) -> Any:
        """What a plain loader that was built from this one's parts collates with."""
        options = replace(self._options(), num_workers=0, persistent_workers=False, pin_memory=False)
        if data.get_worker_info():  # What it cached would be lost with it, and the other workers need the cores.
            options = replace(options, num_threads=0, cache=self._pixels if self._pixels.folder else None)
        if not isinstance(samples, accelerating.Request):
            return self._delivered(make_batch(samples if options.batched else [samples], options), options)
        self._pixels.recheck()  # Nothing says when its epochs begin.
        # It has no way to leave out a step. Ranks that were seeded alike still draw apart.
        options = replace(options, split="train") if options.on_error != "raise" else options
        seed = mix(drawn_seed(), repr(samples.indices[0]))
        with closing(self._batches(Shard.of_one(as_indices(samples.indices)), seed, 0, options)) as batches:
            return next(batches)
