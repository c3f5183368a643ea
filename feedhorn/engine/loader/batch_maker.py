"""Turning jobs into batches, for one pass over one dataset."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torchvision import tv_tensors

from feedhorn.engine.cache.tiles import tiles_for
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.cpu.image_table import GeometryError
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.collation import collate_samples, finish_batch
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.own_code import OwnCode
from feedhorn.engine.loader.route import Route
from feedhorn.engine.loader.shared_batches import Mailbox, Pooled, Stacker
from feedhorn.engine.loader.threads import Threads
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.rendering import Piece, Renderer, warm
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.files import Files
from feedhorn.text import printable

# How much of one batch is made ready for the user's steps at a time.
_LEAD_BYTES = 64 << 20


class Part(NamedTuple):
    """A batch before labelling and collating."""

    indices: Ints
    views: list[Any]  # Those of the whole job.
    rows: slice
    key: int


class Collated(NamedTuple):
    """A batch before `batch_transform`, or None where nothing in it could be read."""

    batch: Any
    indices: Ints
    key: int
    bad: dict[str, str]
    unfilled: Any = None  # What a worker has left for the caller's threads to make.


class BatchMaker:
    """`prepare` and `lead` are safe in threads. The others run the user's code.

    `kept` is for what should outlast the pass.
    """

    def __init__(
        self, dataset: Any, options: Options, seed: int, buffers: Buffers, kept: dict[str, Any] | None = None
    ) -> None:
        self.dataset, self.options, self.seed, self.buffers = dataset, options, seed, buffers
        self._kept = {} if kept is None else kept
        self.route = route = Route.of(dataset)
        self.source, self.rows, self.path = route.source, route.rows, route.path
        self.workers = route.workers(options)
        self.threads = Threads(self.workers.threads, options.pin_memory)

        self.guard = Guard(_length(dataset), route.path, seed, options.split == "predict")
        self.user_seconds = 0.0
        self._target_transform = getattr(route.base, "target_transform", None) if route.plan else None
        if route.plan is None:
            return
        assert isinstance(route.source, Arrays | Files) and route.rows is not None
        # Samples that are collated afterwards would be pinned for nothing.
        pin = options.pin_memory and not self.workers.processes and options.collate_fn is None
        self._render = Renderer(route.plan, seed, buffers, pin, self.threads)
        cache, forks = options.cache, self.workers.share_memory
        if cache and self.workers.processes and not (forks or cache.folder):
            cache = None
        arguments = route.source, route.rows, route.plan, buffers, self.guard, cache, options.split
        self._tiles = tiles_for(*arguments, forks=forks, local_ranks=options.local_ranks)

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in a spawned worker, so it starts afresh.
        cache = self.options.cache if self.options.cache and self.options.cache.folder else None
        options = replace(self.options, cache=cache, batch_transform=None, multiprocessing_context="spawn")
        return _spawned, (self.dataset, options, self.seed, self._kept)

    def enter_worker(self) -> None:
        """From now on this copy is a worker process's, which has no threads."""
        self.options = replace(self.options, num_threads=0, pin_memory=False)
        self.threads = Threads()
        if self.route.plan is not None:
            self._render = replace(self._render, threads=self.threads)

    def again(self, seed: int) -> "BatchMaker":
        """A maker for another pass, which reads the dataset and its transforms anew."""
        return BatchMaker(self.dataset, self.options, seed, self.buffers, self._kept)

    def close(self) -> None:
        self.guard.stop.set()
        self.threads.close()

    @cached_property
    def _own(self) -> OwnCode:
        return OwnCode.of(self.route.base.transform if self.route.plan else self.dataset)

    @property
    def opens_images(self) -> bool:
        return self.route.plan is None and self._own.opens_images

    def _name(self, index: Any) -> str:
        return printable(self.path(index) or f"sample {index}")

    def expect(self, job: Job) -> object:
        """Start fetching the job's files, if they are remote and will be read in this process."""
        here = self.route.plan is not None and not self.workers.processes
        return self._tiles.expect(job) if here and hasattr(self._tiles, "expect") else None

    @contextmanager
    def _naming(self, job: Job) -> Iterator[None]:
        try:
            yield
        except GeometryError as error:
            raise ValueError(f"{self._name(job.indices[error.slot])}: {error}.") from None

    def prepare(self, job: Job, ways: int = 1) -> list[Part]:
        """Run a fully fused plan, on up to `ways` threads."""
        with self._naming(job):
            present, views = self._render(job, self._tiles, ways)
        if len(present) == len(job.indices):
            spans = pairwise(job.bounds)
            return [
                Part(job.indices[start:end], views, slice(start, end), int(job.keys[start])) for start, end in spans
            ]
        indices, parts = job.indices[present], []
        for single, (start, end) in zip(job.batches(), pairwise(np.searchsorted(present, job.bounds)), strict=True):
            if start == end and self._must_fill(single):
                parts += self.prepare(replace(single, on_error="replace"))
            else:
                parts.append(Part(indices[start:end], views, slice(start, end), int(single.keys[0])))
        return parts

    def _must_fill(self, job: Job) -> bool:
        # Lightning, the other ranks and a resumed run all count on a training step taking place.
        return self.options.split == "train" and job.on_error == "skip"

    def lead(self, job: Job) -> Iterator[Piece]:
        """Run the fused steps ahead of the user's, for as much of one batch as is worth holding."""
        pieces = self._render.lead(job, self._tiles(job))
        with self._naming(job):
            return self._continued(*_take(pieces), pieces)

    def _continued(self, ready: list[Piece], more: bool, pieces: Iterator[Piece]) -> Iterator[Piece]:
        while True:
            later = self.threads.start(partial(_take, pieces)) if more else None
            while ready:
                yield ready.pop(0)
            if later is None:
                return
            ready, more = later.result()

    def collated(self, job: Job, mailbox: Mailbox | None = None, pieces: Iterable[Piece] | None = None) -> Collated:
        """Make a job of one batch, or finish it from the `pieces` that `lead` gave."""
        plan, key = self.route.plan, int(job.keys[0])
        if plan is not None and not plan.per_sample:
            return self.collate(self.prepare(job)[0], job, mailbox)
        start = time.perf_counter()
        if plan is None:
            collated = self._from_items(job, mailbox or Pooled(self.buffers))
        else:
            with self._user_code(key, "samples") as seed, self._naming(job):
                self._own.reseed(seed)
                present, views = self._render.follow(job, pieces or self._render.lead(job, self._tiles(job)))
            collated = self.collate(Part(job.indices[present], views, slice(0, len(present)), key), job, mailbox)
        self.user_seconds += time.perf_counter() - start
        if not len(collated.indices) and self._must_fill(job):
            return self.collated(replace(job, on_error="replace"), mailbox)
        return collated

    def _from_items(self, job: Job, stacker: Stacker) -> Collated:
        key = int(job.keys[0])
        with self._user_code(key, "samples") as seed:
            self._own.reseed(seed)
            items = [self.guard.read(job, slot, lambda index: (self.dataset[index],)) for slot in range(len(job.keys))]
        indices = job.indices[[item is not None for item in items]]
        return Collated(
            self._collate([item[0] for item in items if item], indices, key, stacker), indices, key, job.bad
        )

    def received(self, results: Iterator[Collated]) -> Iterator[Collated]:
        return results

    def collate(self, part: Part, job: Job, mailbox: Mailbox | None = None) -> Collated:
        """Label and collate what the plan has made."""
        plan, source, options = self.route.plan, self.source, self.options
        assert plan is not None and source is not None and self.rows is not None
        if not len(part.indices):
            return Collated(None, part.indices, part.key, job.bad)
        views, rows = [view[part.rows] for view in part.views], self.rows[part.indices]
        plain = options.batched and not (options.collate_fn or self._target_transform)
        if plain and all(isinstance(view, Tensor) for view in views):
            views = list(map(mailbox.post, views)) if mailbox else views
            targets = source.targets.batch(rows)
            targets = [mailbox.post(one) if mailbox and isinstance(one, Tensor) else one for one in targets]
            return Collated([views if plan.multi_view else views[0], *targets], part.indices, part.key, job.bad)
        columns = [
            found if isinstance(found, list) or view.steps or not view.program.wrapped else map(tv_tensors.Image, found)
            for view, found in zip(plan.views, views, strict=True)
        ]
        images = map(plan.multi_view, map(list, zip(*columns, strict=True))) if plan.multi_view else columns[0]
        with self._user_code(part.key, "collate"):
            rests = source.targets.samples(rows)
            if self._target_transform:
                rests = [(self._target_transform(label), *rest) for label, *rest in rests]
            samples = [(image, *rest) for image, rest in zip(images, rests, strict=True)]
            name = partial(_at, self._name, part.indices)
            batch = collate_samples(samples, options, name, mailbox or Pooled(self.buffers))
        return Collated(batch, part.indices, part.key, job.bad)

    def _collate(self, samples: Any, indices: Ints, key: int, stacker: Stacker) -> Any:
        with self._user_code(key, "collate"):
            name = partial(_at, self._name, indices)
            return collate_samples(samples, self.options, name, stacker) if len(indices) else None

    def finish(self, collated: Collated) -> Any:
        """The batch as the user gets it. This runs in the caller, whatever the workers."""
        if not len(collated.indices):
            return None
        if self.options.batch_transform is None:
            return finish_batch(collated.batch, self.options, collated.indices)
        with self._user_code(collated.key, "batch"):
            return finish_batch(collated.batch, self.options, collated.indices)

    @contextmanager
    def _user_code(self, key: int, purpose: str) -> Iterator[int]:
        try:
            with user_code(seed := mix(self.seed, key, purpose)):
                yield seed
        except StopIteration:
            # Raised `from` it, this would be taken for Python's own, and the StopIteration would go on.
            raise RuntimeError("A dataset or a transform raised StopIteration, which would end the epoch.")  # noqa: B904

    def warm(self, job: Job) -> None:
        """Load the kernels here, once, and not in every forked worker of every epoch. No code of the user's runs."""
        if self.route.plan is not None:
            few = Job(job.indices[:8].copy(), job.keys[:8], [0, 8], "skip")
            with suppress(Exception):  # A real fault will come again, in its turn.
                list(self._render.lead(few, self._tiles(few)))
            for view in self.route.plan.views:
                for program in (view.program, *(run.program for run in view.likely_runs().values())):
                    warm(program, view.program.channels, self.buffers)


def _length(dataset: Any) -> int:
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):
        return 0


def _at(name: Any, indices: Ints, place: int) -> str:
    return str(name(indices.item(place)))


def _take(pieces: Iterator[Piece]) -> tuple[list[Piece], bool]:
    """Some pieces, and whether there may be more."""
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        if (size := size + piece.size) > _LEAD_BYTES:
            return taken, True
    return taken, False


def _spawned(dataset: Any, options: Options, seed: int, kept: dict[str, Any]) -> BatchMaker:
    return BatchMaker(dataset, replace(options, num_threads=0, pin_memory=False), seed, Buffers(), kept)
