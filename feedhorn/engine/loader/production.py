"""From an epoch's order to its batches: what runs in the caller, on threads and in processes."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, repeat
from typing import Any

from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.loader.batch_maker import BatchMaker
from feedhorn.engine.loader.lone_batches import route_again
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.processes import Processes
from feedhorn.engine.loader.route import Route
from feedhorn.engine.loader.sharding import Shard
from feedhorn.engine.loader.slow_code import SlowCodeWatch
from feedhorn.engine.loader.work_units import Collated, Draft, Job, OnError, Order
from feedhorn.engine.machine import memory_share

# A job's Python overhead is the same at any size, so small batches are made several at a time: up to this many bytes,
# or up to four times as many to reach this many samples.
_JOB_BYTES, _JOB_SAMPLES = 32 << 20, 64
# Where each thread still gets this many of them, jobs of up to six times those bytes have twice as many samples.
_MANY_JOBS = 16
# The samples whose crops are drawn together, where that touches no pixel.
_DRAFT_SAMPLES = 1024
# Finished work that may wait for the caller, where that is more than two jobs. Many threads may use a
# sixteenth of the memory, if that is more.
_AHEAD_BYTES = 2 << 30

Delivery = tuple[Any, dict[str, str]]


class Producer:
    """Makes one map-style dataset's batches. It lasts as long as its loader, with its buffers and any workers."""

    def __init__(self, dataset: Any, options: Options) -> None:
        self.dataset, self.options = dataset, options
        self._buffers, self._watch = Buffers(spare=8), SlowCodeWatch()
        self._idle: list[Processes] = []
        self._warmed = False
        self._route: Route | None = None  # That of the last call, if it was for a single batch.

    def batches(self, order: Order, first: int, seed: int, on_error: OnError) -> Generator[Delivery, None, None]:
        """Yield once for each batch from `first` on: the batch, and the unreadable files met, with their causes.

        The batch is None where nothing in it could be read. An error is raised in the turn of the batch at fault, so a
        caller can go on from the next. The dataset and its transforms are read anew in each call.
        """
        lone = order.indices if isinstance(order, Shard) and order.batches == 1 else None
        route = route_again(self._route, self.dataset, lone) if self._route and lone is not None else None
        maker = BatchMaker(self.dataset, self.options, seed, self._buffers, route)
        self._route = None if lone is None else maker.route
        jobs = _Jobs(order, first, on_error, maker)
        if maker.workers.processes:
            results = self._in_processes(maker, jobs)
        else:
            results = _with_user_code(maker, jobs) if maker.route.runs_user_code else _fused(maker, jobs)
        with closing(maker), closing(results):
            self._watch.begin()
            for collated in results:
                delivery = [(maker.finish(collated), collated.bad)]
                del collated
                if maker.code.seconds:
                    self._watch.note(maker)
                if jobs.delivered():
                    # Lightning counts batches, and never asks beyond the last.
                    results.close()
                    maker.close()
                    if lone is None:
                        self._buffers.trim()  # Once every file is cached, the decoders' memory has no more use.
                yield delivery.pop()
        if jobs.error is not None:
            raise jobs.error

    def _in_processes(self, maker: BatchMaker, jobs: "_Jobs") -> Generator[Collated, None, None]:
        if (job := next(jobs, None)) is None:
            return
        lasting, number = self.options.persistent_workers, maker.workers.processes
        if maker.workers.start_method == "fork":
            maker.prepare_to_fork(None if self._warmed else job)
            self._warmed = True
        processes = self._idle.pop() if self._idle else Processes(maker, number)
        try:
            results = _timed(processes.run(chain([job], jobs), maker.seed), maker)
            yield from results if maker.items is None else maker.items.filled(results)
        except BaseException as error:
            # This is how torch's errors for a dead or a stuck worker begin. Such workers serve no other pass.
            lasting &= not isinstance(error, KeyboardInterrupt) and not str(error).startswith("DataLoader ")
            raise
        finally:
            if lasting and not self._idle:
                self._idle.append(processes)
            else:
                processes.close()

    def close(self) -> None:
        """End any persistent workers. A later pass starts new ones."""
        while self._idle:
            self._idle.pop().close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Producer, (self.dataset, self.options)


class _Jobs:
    """An order's jobs, made as they are asked for. If the order fails, they end, and its error waits for its turn."""

    def __init__(self, order: Order, first: int, on_error: OnError, maker: BatchMaker) -> None:
        self._order, self._on_error, self._maker = order, on_error, maker
        self._made = self._delivered = first
        self._ended = False
        threads = maker.workers.threads
        self._ahead = max(_AHEAD_BYTES, memory_share(maker.options.local_ranks) // 16 if threads > 8 else 0)
        self._drafts = _Drafts(order, maker) if order.batches is not None and maker.can_draft else None
        self.group, self.cost = 1, 0  # How many batches a job gets, and the bytes of the latest.
        self.error: Exception | None = None

    def __iter__(self) -> "_Jobs":
        return self

    def __next__(self) -> Job:
        job, total, most = None, self._order.batches, self.group
        if total is not None:
            # Jobs shrink towards the end, so that the threads finish together.
            most = max(1, min(most, -(-(total - self._made) // max(self._maker.workers.threads, 1))))
        try:
            job = None if self._ended else self._order.job(self._made, most, self._on_error)
        except Exception as error:
            self.error = error
        if job is None:
            self._ended = True
            raise StopIteration
        if self._drafts is None or not self._drafts.supply(job, self._made):
            job.ticket = self._maker.expect(job)
        self._made += len(job.bounds) - 1
        return job

    def resize(self, done: Job) -> None:
        """Size the next jobs by one that is finished."""
        self.cost, fit, batch = done.cost, _JOB_BYTES * len(done.indices) / done.cost, done.bounds[1]
        samples, double = max(fit, min(4 * fit, _JOB_SAMPLES)), 2 * _JOB_SAMPLES
        threads = max(self._maker.workers.threads, 1)
        if samples < double <= 6 * fit and (self._order.batches or 0) * batch >= _MANY_JOBS * double * threads:
            samples = double
        self.group = max(1, int(samples // batch))

    def depth(self) -> int:
        """How many jobs may be under way."""
        threads = self._maker.workers.threads
        return max(2, min(threads + 2, self._ahead // self.cost)) if self.cost else min(threads + 1, 3)

    def delivered(self) -> bool:
        """Count one batch, and say whether it is known to be the last."""
        self._delivered += 1
        return self._delivered == self._made and (self._ended or self._made == self._order.batches)


class _Drafts:
    """Gives consecutive jobs their parts of longer drafts."""

    def __init__(self, order: Order, maker: BatchMaker) -> None:
        self._order, self._maker = order, maker
        self._draft: Draft | None = None
        self._used = self._count = self._cost = 0

    def supply(self, job: Job, first: int) -> bool:
        """Whether the job, which starts at batch number `first`, has got a draft."""
        count = len(job.indices)
        if self._used + count > self._count:
            batches = (len(job.bounds) - 1) * max(_DRAFT_SAMPLES // count, 1)
            long, following = (self._order.job(start, batches, job.on_error) for start in (first, first + batches))
            assert long is not None
            self._draft = self._maker.draft(long, count, following)
            self._used, self._count, self._cost = 0, len(long.indices), long.cost
        self._used += count
        if self._draft is not None:
            job.draft, job.drafted = self._draft, range(self._used - count, self._used)
            job.cost = self._cost * count // self._count
        return self._draft is not None


def _timed(results: Iterator[Collated], maker: BatchMaker) -> Iterator[Collated]:
    start = time.perf_counter()
    for number, collated in enumerate(results):
        # The first wait is for the workers to start.
        maker.code.seconds += time.perf_counter() - start if number else 0
        yield collated
        start = time.perf_counter()


def _fused(maker: BatchMaker, jobs: _Jobs) -> Generator[Collated, None, None]:
    def prepare(job: Job) -> tuple[Job, Any]:
        try:
            # Where few jobs fit in memory, each is shared among the threads.
            return job, maker.prepare(job, -(-maker.workers.threads // jobs.depth()))
        except Exception:
            if len(job.bounds) == 2:
                raise
            # Made again one at a time, the batches before the one at fault still arrive.
            return job, (part for single in job.batches() for part in maker.prepare(single))

    def collated(prepared: tuple[Job, Any]) -> Iterator[Collated]:
        job, parts = prepared
        if job.cost:
            jobs.resize(job)
        return map(maker.collate, parts, repeat(job))

    made = chain.from_iterable(map(collated, maker.threads.ahead(prepare, jobs, jobs.depth, maker.writes_later)))
    yield from maker.mixed(made, jobs.depth)


def _with_user_code(maker: BatchMaker, jobs: _Jobs) -> Generator[Collated, None, None]:
    if maker.route.plan is None:
        yield from map(maker.collated, jobs)
        return
    for job, pieces in maker.threads.ahead(lambda job: (job, maker.lead(job)), jobs, jobs.depth):
        jobs.cost = job.cost
        yield maker.collated(job, pieces=pieces)
