"""The loader of one split of a datamodule."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import BatchSampler

from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.loader import accelerating
from feedhorn.engine.loader.data_loader import DataLoader
from feedhorn.engine.loader.even_steps import readable_shard
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.order import EpochOrder
from feedhorn.engine.loader.passes import SKIPPED, Batches, Begun
from feedhorn.engine.loader.production import Producer
from feedhorn.engine.loader.progress import Driver, Place, Position, Progress
from feedhorn.engine.loader.sharding import Shard
from feedhorn.engine.loader.streams import StreamReader
from feedhorn.engine.loader.work_units import Order
from feedhorn.engine.sources.wrappers import Stream, Transformed


@dataclass(eq=False)
class Role:
    """What a datamodule asks of a loader, beyond torch's arguments."""

    progress: Progress
    options: Options
    order: EpochOrder | None = None  # None for an iterable dataset.
    pad_eval: bool = False
    pin_memory: bool | None = False  # None pins once something else has started CUDA.
    before_pass: Sequence[Callable[[], object]] = ()
    finish: Callable[[Any], Any] | None = None


class _WholeBatches:
    """An order that a batch sampler gives, for a loader that is not ours."""

    def __init__(self, order: EpochOrder) -> None:
        self.sampler = order
        self.batch_size, self.drop_last = (getattr(order.source, name, None) for name in ("batch_size", "drop_last"))

    def __len__(self) -> int:
        return len(self.sampler.draw(0, 0))

    def __iter__(self) -> Iterator[list[int]]:
        return map(list, self.sampler.draw_for_others())


def _batch_sampler_for(loader: "SplitLoader", batches: Any) -> Any:
    order = loader.role.order
    return _WholeBatches(order) if order is not None and isinstance(order.draw(0, 0), list) else batches


class SplitLoader(DataLoader[Any]):
    """It shards only once a launcher has wrapped its order in a `DistributedSampler`, and then by that one's rank."""

    batch_sampler: Any = accelerating.Shown(_batch_sampler_for)

    def __init__(self, dataset: Any, *, role: Role, **kwargs: Any) -> None:
        self.role = role
        super().__init__(dataset, progress=role.progress, **kwargs)
        self._pixels = role.options.cache or self._pixels
        self._reader: StreamReader | None = None

    def __len__(self) -> int:
        if self.role.order is None:
            raise TypeError("A stream has no length.")
        if (order := self._own_order) is None:
            return super().__len__()
        position = self.progress.upcoming(self._given_epoch())
        return self._shard(order if order.source is not None else replace(order, shuffle=False), position).batches

    def check_worker_number_rationality(self) -> None:
        """torch's warning is about processes, and under pl_bolts' arguments the workers are mostly threads."""

    def _samplers(self) -> Iterator[Any]:
        with accelerating.unseen():
            return super()._samplers()

    @property
    def _own_order(self) -> EpochOrder | None:
        """None where Lightning has put another sampler in its place, to predict or to overfit."""
        wrapped = self._sharder is self.sampler and self._sharder.dataset is not self._dataset
        return self.role.order if wrapped or self.sampler is self.role.order else None

    @property
    def _rebuilt_to_predict(self) -> bool:
        return type(vars(self)["batch_sampler"]) is not BatchSampler

    @property
    def _driver(self) -> Driver | None:
        driver = self.progress.driver
        return driver if driver and driver.owns(self) else None

    @property
    def _place(self) -> Place:
        # No launcher shards a stream.
        return driver.place if self.role.order is None and (driver := self._driver) else super()._place

    def _options(self) -> Options:
        own, given, driver = self.role.options, super()._options(), self.progress.driver
        on_error = "raise" if own.split == "predict" or self._rebuilt_to_predict else own.on_error
        return replace(
            given,
            split=own.split,
            num_threads=own.num_threads,
            pin_memory=torch.cuda.is_initialized() if self.role.pin_memory is None else given.pin_memory,
            batch_transform=own.batch_transform,
            batch_format=own.batch_format,
            on_error="skip" if on_error == "replace" and own.split != "train" else on_error,
            cache=own.cache,
            local_ranks=driver.local_ranks if driver else 1,
        )

    @property
    def _scores_alone(self) -> bool:
        return False  # Its split says whether it trains.

    def _given_epoch(self) -> int | None:
        order = self.role.order
        return super()._given_epoch() if self._sharder is not None or order is None else order.epoch

    def _position(self) -> Position:
        for prepare in self.role.before_pass:
            prepare()
        if driver := self._driver:
            return self.progress.follow(driver, self._given_epoch(), self._known_length())
        if self.progress.driver:  # A callback's own loop must not move the Trainer's position.
            return self.progress.aside()
        return self.progress.begin(self._given_epoch(), self._known_length(), self._sharder is not None)

    def _seeds(self, position: Position) -> tuple[int, int]:
        # Under a Trainer, all ranks have rank 0's entropy.
        return (self.progress.seed_of(position),) * 2 if self.progress.driver else super()._seeds(position)

    def _shard(self, order: EpochOrder, position: Position) -> Shard:
        split = self.progress.split
        exact = split if self.progress.driver and split != "train" and not self.role.pad_eval else None
        size = self.batch_size or 1
        return order.shard(self._seeds(position)[0], position.epoch, self._place, size, self.drop_last, exact)

    def _order(self, position: Position) -> tuple[Order, int]:
        if (order := self._own_order) is None:
            return super()._order(position)
        shard, seed, options = self._shard(order, position), self._seeds(position)[1], self._options()
        if options.on_error != "raise" and options.split != "train" and self._place.ranks > 1:
            shard = readable_shard(
                shard, self._dataset, options, self.progress, self.batch_size or 1, self.role.pad_eval
            )
        return shard, seed

    def _delivered(self, batch: Any, options: Options) -> Any:
        finish = self.role.finish
        return super()._delivered(batch if finish is None or batch is SKIPPED else finish(batch), options)

    def _begin_stream(self, position: Position, resources: ExitStack) -> Begun:
        stream = self._dataset if isinstance(self._dataset, Stream) else Stream(self._dataset)
        options, seed, place = self._options(), self.progress.seed_of(position), self._place
        if self._reader is None:
            self._reader = StreamReader(stream, options, self.batch_size or 1, self.drop_last, self.role.pad_eval)
        shares = resources.enter_context(closing(self._reader.shares(seed, place)))
        steps = ((step, items) for step, items in enumerate(shares) if step >= position.delivered)
        in_caller = replace(options, num_workers=0, persistent_workers=False, on_error="raise", cache=None)

        def batches_from(first: int) -> Batches:
            for step, items in steps:
                samples = items if stream.transform is None else Transformed(items, stream.transform)
                order = Shard.of_one(torch.arange(len(items)).numpy())
                with closing(
                    Producer(samples, in_caller).batches(order, 0, mix(seed, step, place.rank), "raise")
                ) as made:
                    batch = next(made)[0]
                if options.batch_format == "dict":
                    batch["data_samples"].pop("index")  # A stream's samples have no place.
                yield self._delivered(batch, options)

        return Begun(position, batches_from)
