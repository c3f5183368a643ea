"""Turning jobs into batches, for one epoch of one dataset."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from torchvision import tv_tensors

from feedhorn.engine.cache.pixel_reading import ArrayTiles, FileTiles
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.cpu.image_table import GeometryError, Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.collation import as_dict, stack_samples
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.shared_batches import Mailbox
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.loader.workers import workers_for
from feedhorn.engine.pipeline.fusion_plan import make_plan
from feedhorn.engine.pipeline.rendering import Renderer
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.files import Files
from feedhorn.engine.sources.known_datasets import path_of, source_of
from feedhorn.engine.sources.wrappers import unwrap


class Part(NamedTuple):
    """A batch before labelling and collating. Without a plan, its one view is the dataset's own items."""

    indices: Ints
    views: list[Any]  # Those of the whole job.
    rows: slice
    key: int


class BatchMaker:
    """`prepare` is safe in threads unless `per_sample`; `finish` runs the user's label and collate functions."""

    def __init__(self, dataset: Any, options: Options, seed: int, buffers: Buffers) -> None:
        self.dataset, self.options, self.seed, self.buffers = dataset, options, seed, buffers
        self.base, self.rows = unwrap(dataset)
        self.source = source = source_of(self.base)
        self.plan = None if source is None else make_plan(self.base.transform, source.channels)
        self.per_sample = self.plan is None or self.plan.per_sample
        self.workers = workers_for(self.base, source, self.plan, options.num_workers, options.local_ranks)
        # Not a method: in a cycle with the guard, this maker would keep the pixel cache alive.
        self.path = partial(_path, self.base, self.rows)
        self.guard = Guard(len(self.rows), self.path, seed, options.split == "predict")
        self._target_transform = getattr(self.base, "target_transform", None)
        if self.plan is None or source is None:
            return
        self._targets = source.targets
        # Samples that are collated afterwards would be pinned for nothing.
        pin = options.pin_memory and not self.per_sample and options.collate_fn is None
        self._render = Renderer(self.plan, seed, buffers, pin, in_caller=not self.workers.number)
        self._tiles: Callable[[Job], Iterator[Images]]
        if isinstance(source, Arrays):
            self._tiles = ArrayTiles(source, self.rows, self.plan.cached, buffers)
            return
        assert isinstance(source, Files)
        store, cache = None, options.cache
        forks = self.workers.share_memory
        if cache and (cache.folder or forks or not self.workers.start_method):
            recipe = f"{source.recipe}, then {self.plan.cached}"
            store = cache.store(options.split, source.paths, recipe, forks, options.local_ranks)
            store.refresh()
        self._tiles = FileTiles(source, self.rows, self.plan.cached, buffers, store, self.guard, self.per_sample)

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in a spawned worker, so it starts afresh.
        cache = self.options.cache if self.options.cache and self.options.cache.folder else None
        return _in_worker, (self.dataset, replace(self.options, cache=cache), self.seed)

    def _name(self, index: int) -> str:
        return self.path(index) or f"sample {index}"

    def prepare(self, job: Job) -> list[Part]:
        present, views = self._images(job)
        bounds = job.bounds if len(present) == len(job.indices) else np.searchsorted(present, job.bounds).tolist()
        indices, parts = job.indices[present], []
        for (first, last), (start, end) in zip(pairwise(job.bounds), pairwise(bounds), strict=True):
            if start == end and self.options.split == "train":
                # Lightning, the other ranks and a resumed run all count on this step taking place.
                parts += self.prepare(
                    Job(job.indices[first:last], job.keys[first:last], [0, last - first], "replace", job.bad)
                )
            else:
                parts.append(Part(indices[start:end], views, slice(start, end), int(job.keys[first])))
        return parts

    def _images(self, job: Job) -> tuple[Ints, list[Any]]:
        if self.plan is None:
            items = [self.guard.read(job, slot, self._item) for slot in range(len(job.indices))]
            return np.flatnonzero([bool(item) for item in items]), [[item[0] for item in items if item]]
        try:
            return self._render(job, self._tiles(job))
        except GeometryError as error:
            raise ValueError(f"{self._name(job.indices[error.slot])}: {error}.") from None

    def _item(self, index: int) -> tuple[Any]:
        return (self.base[int(self.rows[index])],)

    def finish(self, part: Part, mailbox: Mailbox | None = None) -> Any:
        """The batch, or None where nothing in it could be read."""
        if not len(part.indices):
            return None
        views = [view[part.rows] for view in part.views]
        plain = not (self.per_sample or self.options.collate_fn or self._target_transform)
        if plain and self.plan and not any(isinstance(view, list) for view in views):
            batch = [views if self.plan.multi_view else views[0], *self._targets.batch(self.rows[part.indices])]
        else:
            with self._user_code(part.key, "collate"):
                samples, collate = self._samples(views, part.indices), self.options.collate_fn
                batch = (
                    collate(samples)
                    if collate
                    else stack_samples(samples, lambda i: self._name(part.indices[i]), mailbox)
                )
        return as_dict(batch, part.indices) if self.options.batch_format == "dict" else batch

    def _samples(self, views: list[Any], indices: Ints) -> list[Any]:
        """What the dataset's own `__getitem__` would have given."""
        if self.plan is None:
            return list(views[0])
        columns = [
            found if isinstance(found, list) or not view.program.wrapped else list(map(tv_tensors.Image, found))
            for view, found in zip(self.plan.views, views, strict=True)
        ]
        images = (
            list(map(self.plan.multi_view, map(list, zip(*columns, strict=True))))
            if self.plan.multi_view
            else columns[0]
        )
        targets = self._targets.samples(self.rows[indices])
        if self._target_transform:
            targets = [(self._target_transform(label), *rest) for label, *rest in targets]
        return [(image, *rest) for image, rest in zip(images, targets, strict=True)]

    @contextmanager
    def _user_code(self, key: int, purpose: str) -> Iterator[None]:
        try:
            with user_code(mix(self.seed, key, purpose)):
                yield
        except StopIteration as error:
            raise RuntimeError("A dataset or a transform raised StopIteration, which would end the epoch.") from error

    def complete(self, job: Job, mailbox: Mailbox | None = None) -> tuple[list[Any], dict[str, str]]:
        """Do all of a per-sample job. This is what worker processes call."""
        with self._user_code(int(job.keys[0]), "samples"):
            parts = self.prepare(job)
        return [self.finish(part, mailbox) for part in parts], job.bad

    def warm(self, job: Job) -> None:
        """Load the kernels here, once, and not in every forked worker of every epoch. No code of the user's runs."""
        if self.plan is not None:
            few = Job(job.indices[:8].copy(), job.keys[:8], [], "skip")
            plan = replace(
                self.plan, views=[replace(view, steps=[_unchanged], tail=[], tails={}) for view in self.plan.views]
            )
            # A real fault will come again, in its turn.
            with suppress(Exception):
                replace(self._render, plan=plan)(few, self._tiles(few))
                self._render.warm_tails(few)


def _path(dataset: Any, rows: Ints, index: int) -> str | None:
    return path_of(dataset, int(rows[index]))


def _unchanged(sample: Any) -> Any:
    return sample


def _in_worker(dataset: Any, options: Options, seed: int) -> BatchMaker:
    return BatchMaker(dataset, replace(options, num_workers=0), seed, Buffers())
