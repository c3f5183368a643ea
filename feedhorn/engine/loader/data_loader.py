"""The DataLoader that users hold."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.loader.bad_samples import nothing_readable
from feedhorn.engine.loader.batch_maker import BatchMaker
from feedhorn.engine.loader.even_steps import readable_shard
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.order import EpochSampler, Shard
from feedhorn.engine.loader.production import Producer
from feedhorn.engine.loader.progress import Run
from feedhorn.engine.loader.work_units import OnError
from feedhorn.engine.sources.wrappers import Zipped


class BaseLoader(DataLoader[Any]):
    """Lightning rebuilds loaders from their arguments, so each is a keyword, kept under its own name."""

    def __init__(self, dataset: Any, *, options: Options | None = None, run: Run | None = None, **kwargs: Any) -> None:
        self.options, self.run = options or Options(), run or Run()
        self._epoch = self._delivered = 0
        self._restored: dict[str, int] | None = None
        super().__init__(dataset, **kwargs)

    def __iter__(self) -> Any:
        # A generator reads the epoch at the first `next`: Lightning calls `iter` before `set_epoch`.
        return self.run.track(self._batches())

    def _batches(self) -> Generator[Any, None, None]:
        raise NotImplementedError

    def _deliver(self, batch: Any) -> Any:
        self._delivered += 1
        return pin_memory(batch) if self.options.pin_memory else batch

    def check_worker_number_rationality(self) -> None:
        """torch's warning is about processes, and the workers here are mostly threads."""

    def state_dict(self) -> dict[str, int]:
        """Enough to go on in mid-epoch. Under a Trainer with the datamodule, the Trainer's own count is used."""
        return {"entropy": self.run.current_entropy(), "epoch": self._epoch, "delivered": self._delivered}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.run.entropy, self._epoch, self._delivered = (state_dict[key] for key in ("entropy", "epoch", "delivered"))
        self.run.next_epochs[self.options.split] = self._epoch + self._finished()
        self._restored = state_dict

    def _finished(self) -> bool:
        return False

    def _begin(self, given_epoch: int | None) -> int:
        """Start an epoch, and return how many of its batches a resumed run has had."""
        restored, self._restored = self._restored, None
        self._epoch = self.run.begin(self.options.split, given_epoch)
        if self.run.resume_at and self.options.split == "train":
            return self.run.resume_at()
        return restored["delivered"] if restored and restored["epoch"] == self._epoch else 0


class Loader(BaseLoader):
    """Batches of a map-style dataset."""

    _producers: dict[int, Producer] | None = None

    def __len__(self) -> int:
        return len(self.sampler.outline().bounds) - 1 if isinstance(self.sampler, EpochSampler) else super().__len__()

    def _finished(self) -> bool:
        return self._delivered >= len(self)

    def _batches(self) -> Generator[Any, None, None]:
        ours = getattr(self.batch_sampler, "sampler", None)
        had = self._begin(getattr(ours, "given_epoch", None))
        if isinstance(self.sampler, EpochSampler):
            shard = self.sampler.shard(self._epoch)
        else:
            # Lightning has rebuilt the loader, to predict or to overfit. Those run in order: an index is its position.
            batches = list(self.batch_sampler or ())
            shard = Shard.of(batches, batches)
        if len(shard.bounds) == 1:
            return
        self._delivered = had % (len(shard.bounds) - 1)
        seed, first = self.run.epoch_seed(self.options.split, self._epoch), self._delivered
        zipped = isinstance(self.dataset, Zipped)
        datasets = self.dataset.datasets if isinstance(self.dataset, Zipped) else [self.dataset]
        with ExitStack() as stack:
            sides = [
                stack.enter_context(closing(self._side(dataset, shard, first, mix(seed, number))))
                for number, dataset in enumerate(datasets)
            ]
            for found in zip(*sides, strict=True):
                yield self._deliver(list(found) if zipped else found[0])

    def _side(self, dataset: Any, shard: Shard, first: int, seed: int) -> Generator[Any, None, None]:
        split, place = self.options.split, self.run.place
        self._producers = self._producers or {}
        options = replace(self.options, local_ranks=place.local_ranks)
        producer = self._producers.setdefault(id(dataset), Producer(dataset, options))
        on_error: OnError = "raise" if split == "predict" else self.options.on_error
        if on_error != "raise" and split != "train":
            on_error = "skip"
            if place.ranks > 1:
                shard = readable_shard(
                    shard, BatchMaker(dataset, options, seed, Buffers()), self.run, self.batch_size or 1
                )
        empty, bad = True, dict[str, str]()
        with closing(producer.batches(shard, first, seed, on_error)) as results:
            for batch, bad in results:
                self.run.report(bad)
                if batch is not None:
                    empty = False
                    yield batch
        if empty and bad:
            raise nothing_readable(bad)
