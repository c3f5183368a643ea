"""Running jobs ahead of the caller, in order, on threads or in processes."""

import math
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

from feedhorn.engine.loader.shared_batches import Mailbox
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.machine import cores
from feedhorn.engine.pipeline.fusion_plan import Plan
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.known_datasets import reads_like

T = TypeVar("T")

# Finished work that may wait for the caller, where that is more than two jobs.
_AHEAD_BYTES = 2 << 30
_PREFETCH = 2
_TINY_BYTES = 4096


class Workers(NamedTuple):
    number: int
    start_method: str | None = None  # None for threads.

    @property
    def share_memory(self) -> bool:
        """Whether they inherit the caller's memory files."""
        return self.start_method == "fork" and sys.platform == "linux"

    def __str__(self) -> str:
        kind = f"process(es), started by {self.start_method}" if self.start_method else "thread(s)"
        return f"{self.number} {kind}" if self.number else "the calling thread"


def default_start_method() -> str:
    # Asking without `allow_none` would fix the method for the whole program.
    return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]


def needs_no_help(dataset: Any, source: Any, plan: Plan | None) -> bool:
    """Whether the caller makes a batch in less time than it would take to receive it."""
    if plan is None:
        return reads_like(dataset, TensorDataset)
    return plan.only_converts and isinstance(source, Arrays) and math.prod(source.pixels.shape[1:]) <= _TINY_BYTES


def workers_for(dataset: Any, source: Any, plan: Plan | None, asked: int | None, local_ranks: int) -> Workers:
    """Fused work runs on threads. The user's code draws from global generators, so it needs processes."""
    if asked is None and needs_no_help(dataset, source, plan):
        return Workers(0)
    if (plan and not plan.per_sample) or asked == 0:
        return Workers(cores(local_ranks) if asked is None else asked)
    # Only a fork needs neither a picklable transform nor a `__main__` guard. So on Linux it is used even where Python's
    # own default is forkserver, and no other kind of worker is started unasked.
    method = default_start_method()
    if sys.platform == "linux" and method == multiprocessing.get_all_start_methods()[0]:
        method = "fork"
    if asked is not None:
        return Workers(asked, method)
    forks = sys.platform == "linux" and method == "fork" and not multiprocessing.current_process().daemon
    return Workers(cores(local_ranks), method) if forks else Workers(0)


def on_threads(
    work: Callable[[Job], T], jobs: Iterator[Job], number: int, stop: threading.Event, pin: bool
) -> Generator[tuple[Job, T], None, None]:
    """Yield each job with its result. No thread outlives the last result, an error, or the closing of the generator."""
    # Pinning from a new thread would otherwise open a context on GPU 0, in every rank.
    start = partial(torch.cuda.set_device, torch.cuda.current_device()) if pin else None
    pool, owner = ThreadPoolExecutor(number, "feedhorn", start), os.getpid()
    pending: deque[tuple[Job, Future[T]]] = deque()
    try:
        pending.extend((job, pool.submit(work, job)) for job in islice(jobs, min(number + 1, 3)))
        while pending:
            if os.getpid() != owner:
                raise RuntimeError("This epoch was begun before the process forked. Iterate over the loader anew.")
            job, future = pending.popleft()
            result = future.result()
            room = max(2, min(number + 2, _AHEAD_BYTES // max(job.cost, 1))) - len(pending)
            pending.extend((later, pool.submit(work, later)) for later in islice(jobs, max(room, 0)))
            if not pending:
                pool.shutdown()  # Lightning counts batches, and never asks beyond the last.
            yield job, result
    finally:
        if os.getpid() == owner:
            stop.set()
            # The garbage collector may get here on one of the pool's own threads.
            pool.shutdown(wait=not threading.current_thread().name.startswith("feedhorn"), cancel_futures=True)


def in_processes(maker: Any, jobs: Sequence[Job], workers: Workers, pin: bool) -> Generator[Any, None, None]:
    """Yield `maker.complete(job)` for each job, from torch's own workers."""
    number = min(workers.number, len(jobs))
    # torch deals jobs out in turn, and has this many under way. So each mailbox has one worker, and one job at a time.
    mailboxes = [Mailbox(maker.buffers) if workers.share_memory else None for _ in range(_PREFETCH * number)]
    loader = _QuietLoader(
        _Work(maker, jobs, mailboxes),
        batch_size=None,
        num_workers=number,
        prefetch_factor=_PREFETCH,
        collate_fn=tuple,
        pin_memory=pin,
        multiprocessing_context=workers.start_method,
        generator=torch.Generator(),  # Or it would draw from the caller's.
    )
    iterator: Any = iter(loader)
    try:
        yield from islice(iterator, len(jobs) - 1)
        last = next(iterator)
    finally:
        iterator._shutdown_workers()
    yield last


@dataclass
class _Work(Dataset[Any]):
    maker: Any
    jobs: Sequence[Job]
    mailboxes: Sequence[Mailbox | None]

    def __len__(self) -> int:
        return len(self.jobs)

    def __getitem__(self, number: int) -> Any:
        if mailbox := self.mailboxes[number % len(self.mailboxes)]:
            mailbox.clear()
        return self.maker.complete(self.jobs[number], mailbox)


class _QuietLoader(DataLoader[Any]):
    def check_worker_number_rationality(self) -> None:
        """The loader that the user holds has been through this check."""
