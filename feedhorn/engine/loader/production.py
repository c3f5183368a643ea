"""From an epoch's order to its batches: what runs in the caller, on threads and in processes."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.loader.batch_maker import BatchMaker
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.work_units import Job, OnError, Order
from feedhorn.engine.loader.workers import in_processes, on_threads

# A job's Python overhead is the same at any size, so small batches are made several at a time: up to this many bytes,
# or up to four times as many to reach this many samples.
_JOB_BYTES, _JOB_SAMPLES = 32 << 20, 64


class Producer:
    """Makes one map-style dataset's batches. It lasts as long as its loader, with its buffers and any workers."""

    def __init__(self, dataset: Any, options: Options) -> None:
        self.dataset, self.options = dataset, options
        self._buffers = Buffers(spare=8)

    def batches(
        self, order: Order, first: int, seed: int, on_error: OnError
    ) -> Generator[tuple[Any, dict[str, str]], None, None]:
        """Yield once for each batch from `first` on: the batch, and the unreadable files met, with their causes.

        The batch is None where nothing in it could be read. An error is raised in the turn of the batch at fault, so a
        caller can go on from the next. The dataset and its transforms are read anew in each call.
        """
        return _results(BatchMaker(self.dataset, self.options, seed, self._buffers), order, first, on_error)

    def __reduce__(self) -> tuple[Any, ...]:
        return Producer, (self.dataset, self.options)


def _results(maker: BatchMaker, order: Order, first: int, on_error: OnError) -> Generator[Any, None, None]:
    """Each batch from `first` on, with the unreadable files met on the way."""
    workers, pin, group = maker.workers, maker.options.pin_memory, 1

    def jobs() -> Iterator[Job]:
        number = first
        while True:
            # Jobs shrink towards the end, so that the threads finish together.
            share = group if order.batches is None else -(-(order.batches - number) // max(workers.number, 1))
            if (job := order.job(number, min(group, share), on_error)) is None:
                return
            number += len(job.bounds) - 1
            yield job

    done: Generator[Any, None, None]
    if maker.per_sample:
        if workers.start_method == "fork":
            maker.warm(next(jobs()))
        done = (
            in_processes(maker, list(jobs()), workers, pin)
            if workers.number
            else (maker.complete(job) for job in jobs())
        )
        with closing(done):
            yield from ((batch, bad) for batches, bad in done for batch in batches)
        return
    done = ((job, maker.prepare(job)) for job in jobs())
    if workers.number:
        done = on_threads(maker.prepare, jobs(), workers.number, maker.guard.stop, pin)
    with closing(done):
        for job, parts in done:
            if job.cost:
                fit = _JOB_BYTES * len(job.indices) / job.cost
                group = max(1, int(max(fit, min(4 * fit, _JOB_SAMPLES)) // job.bounds[1]))
            yield from ((maker.finish(part), job.bad) for part in parts)
