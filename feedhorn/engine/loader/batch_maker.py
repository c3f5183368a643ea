"""Turning jobs into batches, for one pass over one dataset."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor
from torchvision import tv_tensors

from feedhorn.engine.cache.tiles import tiles_for
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.image_table import GeometryError
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.cpu.output import pinned
from feedhorn.engine.cpu.unwritten import Unwritten
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.batch_mixing import mixes_once
from feedhorn.engine.loader.collation import collate_samples, finish_batch
from feedhorn.engine.loader.item_maker import ItemMaker
from feedhorn.engine.loader.mixing_ahead import mixed_ahead
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.route import Route
from feedhorn.engine.loader.scene_batches import collate_scenes, scene_renderer
from feedhorn.engine.loader.seeded_code import SeededCode
from feedhorn.engine.loader.shared_batches import Mailbox, Pooled
from feedhorn.engine.loader.threads import Threads
from feedhorn.engine.loader.work_units import Collated, Draft, Job
from feedhorn.engine.pipeline.rendering import Piece, Renderer, warm
from feedhorn.engine.pipeline.scenes.rendering import SceneRenderer
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.files import Files
from feedhorn.engine.sources.scenes import Scenes
from feedhorn.engine.sources.targets import Targets
from feedhorn.engine.stand_ins.own_code import OwnCode

# How much of one batch is made ready for the user's steps at a time.
_LEAD_BYTES = 64 << 20
_STACKED = frozenset({Tensor, Unwritten})


@dataclass(slots=True)
class Made:
    """A job's samples that have an image, before they are cut into batches."""

    indices: Ints
    views: list[Any]
    targets: Targets


# One batch: its rows of what was made, and the key of its first sample.
Part = tuple[Made, slice, int]


class BatchMaker:
    """`prepare` and `lead` are safe in threads. The others run the user's code."""

    def __init__(self, dataset: Any, options: Options, seed: int, buffers: Buffers, route: Route | None = None) -> None:
        self.dataset, self.options, self.seed, self.buffers = dataset, options, seed, buffers
        self.route = route = route or Route.of(dataset)
        self.source, self.rows, self.path = route.source, route.rows, route.path
        self.workers = route.workers(options)
        self.threads, self.code = Threads(self.workers.threads, options.pin_memory), SeededCode(seed)
        self.guard = Guard(_length(dataset), route.path, seed, options.split == "predict")
        self.items: ItemMaker | None = None
        forks = self.workers.share_memory
        if route.plan is None:
            self.items = ItemMaker(dataset, route, options, buffers, self.threads, self.guard, self.code)
            return
        assert isinstance(route.source, Arrays | Files) and route.rows is not None
        self._target_transform = getattr(route.base, "target_transform", None)
        self._own = OwnCode(route.base.transform)
        # Samples that are collated afterwards would be pinned for nothing.
        pin = options.pin_memory and not self.workers.processes and options.collate_fn is None
        self._plain = options.batched and not (options.collate_fn or self._target_transform)
        whole = self._plain and not self.workers.processes
        single = not (route.plan.per_sample or route.plan.multi_view or isinstance(route.source, Scenes))
        mixed = whole and single and mixes_once(options.batch_transform)
        self._render = Renderer(route.plan, seed, buffers, pinned if pin else None, self.threads, mixed)
        cache = options.cache
        if cache and self.workers.processes and not (forks or cache.folder):
            cache = None
        arguments = route.source, route.rows, route.plan, buffers, self.guard, cache, options.split
        self._tiles = tiles_for(*arguments, forks=forks, local_ranks=options.local_ranks)
        if isinstance(route.source, Scenes):
            read = partial(tiles_for, cache=cache, forks=forks, local_ranks=options.local_ranks)
            self._render = scene_renderer(self._render, route.source, route.rows, options.split, read)

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in a spawned worker, so it starts afresh.
        cache = self.options.cache if self.options.cache and self.options.cache.folder else None
        options = replace(self.options, cache=cache, batch_transform=None, multiprocessing_context="spawn")
        return _spawned, (self.dataset, options, self.seed)

    def enter_worker(self) -> None:
        """From now on this copy is a worker process's, which has no threads."""
        self.options = replace(self.options, num_threads=0, pin_memory=False)
        self.threads.number, self.code.restores = 0, False
        self.threads.close()

    def again(self, seed: int) -> "BatchMaker":
        """A maker for another pass, which reads the dataset and its transforms anew."""
        maker = BatchMaker(self.dataset, self.options, seed, self.buffers)
        maker.code.restores = self.code.restores
        return maker

    def close(self) -> None:
        self.guard.stop.set()
        self.threads.close()

    def expect(self, job: Job) -> object:
        """Start fetching the job's files, if they are remote and will be read in this process."""
        here = self.route.plan is not None and not self.workers.processes
        return self._tiles.expect(job) if here else None

    @property
    def can_draft(self) -> bool:
        plan, plain = self.route.plan, type(self.source) is Files and not self.workers.processes
        return plain and plan is not None and plan.only_moves

    def draft(self, job: Job, at_once: int, following: Job | None) -> Draft | None:
        """Draw the crops and flips of many cached batches in one go, since Python takes as long for one as for all."""
        with suppress(Exception):  # A real fault will come again, in its turn.
            if following and (check := self._tiles.checking(following)):
                self.threads.start(check)
            if (images := self._tiles.at_hand(job, at_once, self.threads)) is not None:
                return Draft(*self._render.draft(job, images), job.indices, self._targets(job.indices))
        return None

    @contextmanager
    def _naming(self, job: Job) -> Iterator[None]:
        try:
            yield
        except GeometryError as error:
            raise ValueError(f"{self.route.name(job.indices[error.slot])}: {error}.") from None

    def prepare(self, job: Job, ways: int = 1) -> list[Part]:
        """Run a fully fused plan, on up to `ways` threads."""
        if job.draft is not None and job.draft.stacker is not None:
            stack = self._render.stacked(job, job.draft.stacker, job.drafted, ways)
            return _parts(job, Made(job.draft.indices, [stack], job.draft.targets), job.drafted.start)
        with self._naming(job):
            present, views = self._render(job, self._tiles, ways)
        made, parts = self._made(job, present, views), list[Part]()
        if len(present) == len(job.indices):
            return _parts(job, made, 0)
        bounds = np.searchsorted(present, job.bounds).tolist()
        for single, (start, end) in zip(job.batches(), pairwise(bounds), strict=True):
            if start == end and self._must_fill(single):
                parts += self.prepare(replace(single, on_error="replace"))
            else:
                parts.append((made, slice(start, end), int(single.keys[0])))
        return parts

    def _made(self, job: Job, present: Ints, views: list[Any]) -> Made:
        indices = job.indices[present]
        return Made(indices, views, self._targets(indices))

    def _targets(self, indices: Ints) -> Targets:
        assert self.source is not None and self.rows is not None
        return self.source.targets.at(self.rows[indices])

    def _must_fill(self, job: Job) -> bool:
        # Lightning, the other ranks and a resumed run all count on a training step taking place.
        return self.options.split == "train" and job.on_error == "skip" and not self.options.drops_empty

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
        if self.items is not None:
            collated = self.items.collated(job, mailbox)
        else:
            with self.code.running(key, "samples") as seed, self._naming(job):
                self._own.reseed(seed)
                present, views = self._render.follow(job, pieces or self._render.lead(job, self._tiles(job)))
            collated = self.collate((self._made(job, present, views), slice(0, len(present)), key), job, mailbox)
        if not len(collated.indices) and self._must_fill(job):
            return self.collated(replace(job, on_error="replace"), mailbox)
        return collated

    def collate(self, part: Part, job: Job, mailbox: Mailbox | None = None) -> Collated:
        """Label and collate what the plan has made."""
        plan, options, (made, rows, key) = self.route.plan, self.options, part
        assert plan is not None
        if not len(indices := made.indices[rows]):
            return Collated(None, indices, key, job.bad)
        views = [view[rows] for view in made.views]
        if isinstance(self._render, SceneRenderer):
            with self.code.running(key, "collate"):
                name, stacker = partial(self.route.name_at, indices), mailbox or Pooled(self.buffers)
                batch = collate_scenes(views[0], views[1], self._render.view.joint, options, name, stacker)
            return Collated(batch, indices, key, job.bad)
        if self._plain and _STACKED.issuperset(map(type, views)):
            targets = made.targets.batch(rows)
            if mailbox:
                views = list(map(mailbox.post, views))
                targets = [mailbox.post(one) if isinstance(one, Tensor) else one for one in targets]
            return Collated([views if plan.multi_view else views[0], *targets], indices, key, job.bad)
        columns = [
            found if isinstance(found, list) or view.steps or not view.program.wrapped else map(tv_tensors.Image, found)
            for view, found in zip(plan.views, views, strict=True)
        ]
        images = map(plan.multi_view, map(list, zip(*columns, strict=True))) if plan.multi_view else columns[0]
        with self.code.running(key, "collate"):
            rests = made.targets.samples(rows)
            if self._target_transform:
                rests = [(self._target_transform(label), *rest) for label, *rest in rests]
            samples = [(image, *rest) for image, rest in zip(images, rests, strict=True)]
            name = partial(self.route.name_at, indices)
            batch = collate_samples(samples, options, name, mailbox or Pooled(self.buffers))
        return Collated(batch, indices, key, job.bad)

    def writes_later(self, job: Job) -> bool:
        """Whether `prepare` leaves all of the job's pixels to `mixed`."""
        return job.draft is not None and self._render.leaves_unwritten

    def mixed(self, batches: Iterator[Collated], depth: Callable[[], int]) -> Iterator[Collated]:
        """The batches after their MixUp or CutMix, if their pixels have been left for that."""
        if not self._render.mixed:
            return batches
        return mixed_ahead(self.options.batch_transform, batches, self.code, self.threads, depth)

    def finish(self, collated: Collated) -> Any:
        """The batch as the user gets it. This runs in the caller, whatever the workers."""
        if not len(collated.indices):
            return None
        if self.options.batch_transform is None or collated.mixed:
            return finish_batch(collated.batch, self.options, collated.indices, transformed=True)
        with self.code.running(collated.key, "batch"):
            return finish_batch(collated.batch, self.options, collated.indices)

    def prepare_to_fork(self, job: Job | None) -> None:
        """Given a job, load the kernels here, and not in every worker of every epoch. No code of the user's runs."""
        if self.items is not None:
            self.items.prepare_to_fork(warm_kernels=job is not None)
        elif job is not None and self.route.plan is not None:
            few = Job(job.indices[:8].copy(), job.keys[:8], [0, 8], "skip")
            with suppress(Exception):  # A real fault will come again, in its turn.
                list(self._render.lead(few, self._tiles(few)))
            warm(self.route.plan, self.buffers)


def _parts(job: Job, made: Made, first: int) -> list[Part]:
    """The batches of a job that has left out no sample, and whose rows begin at `first`."""
    return [(made, slice(first + start, first + end), job.keys.item(start)) for start, end in pairwise(job.bounds)]


def _length(dataset: Any) -> int:
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):
        return 0


def _take(pieces: Iterator[Piece]) -> tuple[list[Piece], bool]:
    """Some pieces, and whether there may be more."""
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        if (size := size + piece.size) > _LEAD_BYTES:
            return taken, True
    return taken, False


def _spawned(dataset: Any, options: Options, seed: int) -> BatchMaker:
    return BatchMaker(dataset, replace(options, num_threads=0, pin_memory=False), seed, Buffers())
