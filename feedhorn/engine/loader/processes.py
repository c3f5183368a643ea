"""Running a user's code in torch's own worker processes."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from feedhorn.engine.loader.batch_maker import BatchMaker
from feedhorn.engine.loader.shared_batches import Mailbox
from feedhorn.engine.loader.work_units import Collated, Job

_PREFETCH = 2


class Processes:
    """Workers that start with the first pass, and can serve later ones until they are closed."""

    def __init__(self, maker: BatchMaker, number: int) -> None:
        options, workers = maker.options, maker.workers
        prefetch = options.prefetch_factor or _PREFETCH
        # torch deals jobs out in turn, with this many under way. So a mailbox has one worker, and one job at a time.
        mailboxes = [Mailbox(maker.buffers) if workers.share_memory else None for _ in range(prefetch * number)]
        self._orders, self._passes = _Orders(), 0
        self._iterator: Any = None
        self._loader = _QuietLoader(
            _Work(maker, mailboxes, options.worker_init_fn),
            batch_size=None,
            sampler=self._orders,
            num_workers=number,
            prefetch_factor=prefetch,
            collate_fn=_unchanged,
            pin_memory=options.pin_memory,
            timeout=options.timeout,
            worker_init_fn=_start,
            persistent_workers=options.persistent_workers,
            multiprocessing_context=workers.start_method,
            generator=torch.Generator().manual_seed(maker.seed),  # Or it would draw from the caller's.
        )

    def run(self, jobs: Iterator[Job], seed: int) -> Iterator[Collated]:
        """The result of each job, in order."""
        self._passes += 1
        self._orders.waiting = ((number, self._passes, seed, job) for number, job in enumerate(jobs))
        self._iterator = iter(self._loader)
        return self._iterator

    def close(self) -> None:
        iterator, self._iterator = self._iterator, None
        if iterator is not None:
            iterator._shutdown_workers()


class _Orders:
    """A sampler whose keys are whole jobs, so that an endless order is read only as far as it is needed."""

    waiting: Iterator[tuple[int, int, int, Job]]

    def __iter__(self) -> Iterator[tuple[int, int, int, Job]]:
        return self.waiting


@dataclass
class _Work(Dataset[Collated]):
    maker: BatchMaker
    mailboxes: Sequence[Mailbox | None]
    prepare: Callable[[int], None] | None
    current_pass: int = 1

    def __getitem__(self, order: Any) -> Collated:
        number, this_pass, seed, job = order
        if this_pass != self.current_pass:
            self.maker, self.current_pass = self.maker.again(seed), this_pass
        if mailbox := self.mailboxes[number % len(self.mailboxes)]:
            mailbox.clear()
        if not gc.isenabled():
            return self.maker.collated(job, mailbox)
        gc.disable()  # It would search the samples again and again, just before they are freed.
        try:
            return self.maker.collated(job, mailbox)
        finally:
            gc.enable()


def _start(worker: int) -> None:
    info: Any = get_worker_info()
    work: _Work = info.dataset
    object.__setattr__(info, "dataset", work.maker.dataset)
    work.maker.enter_worker()
    if work.prepare is not None:
        work.prepare(worker)
        work.current_pass = 0  # It may have changed the dataset or its transforms.


def _unchanged(result: object) -> object:
    return result


class _QuietLoader(DataLoader[Any]):
    def check_worker_number_rationality(self) -> None:
        """The loader that the user holds has been through this check."""
