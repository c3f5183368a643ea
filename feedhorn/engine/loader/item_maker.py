"""Batches of a dataset whose own `__getitem__` must run."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import get_worker_info
from torchvision.datasets.folder import default_loader

from feedhorn.datasets import ImageFiles, UnreadableImageError, load_image
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.cpu.output import Memory, pinned
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.collation import collate_samples
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.route import Route
from feedhorn.engine.loader.seeded_code import SeededCode
from feedhorn.engine.loader.shared_batches import Mailbox, Pooled, Stacker
from feedhorn.engine.loader.threads import Threads
from feedhorn.engine.loader.work_units import Collated, Job
from feedhorn.engine.pipeline.fusion_plan import make_plan
from feedhorn.engine.pipeline.rendering import warm
from feedhorn.engine.stand_ins.deferred_files import TORCHVISION, USUAL, File, Reading, Shelf
from feedhorn.engine.stand_ins.filling import Call, Filling
from feedhorn.engine.stand_ins.held import Held, unpacked
from feedhorn.engine.stand_ins.own_code import OwnCode
from feedhorn.engine.stand_ins.placeholders import placeholder, swap_in
from feedhorn.engine.stand_ins.session import Session


@dataclass
class _Skeleton:
    """A worker's batch, in which the caller's threads are still to make some tensors, from files that it may cache."""

    batch: Any = None
    # Each such tensor, its steps, and for each row the way of reading, the path, the file's stamp and the key.
    columns: list[tuple[Tensor, bytes, list[tuple[Reading, str, int, int]]]] = field(default_factory=list)


@dataclass
class _Columns:
    """Stacks a batch's tensors. Placeholders of one program are made straight into the batch."""

    session: Session
    plain: Stacker
    memory: Memory | None
    skeleton: _Skeleton | None

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        calls = [call for tensor in tensors if (call := self.session.call_of(tensor))]
        if len(calls) < len(tensors) or any(call.program is not calls[0].program for call in calls):
            self.session.make_real(tensors)
            if any(tensor.is_meta for tensor in tensors):  # Aliases of placeholders, which are filled with those.
                self.session.make_real()
            if any(tensor.is_meta for tensor in tensors) and self.session.filling.calls:
                raise RuntimeError(
                    "For some samples only, the dataset hands its transform's result to code that feedhorn cannot "
                    "follow, such as torch.Tensor(image). Add `.clone()` where the transform is called."
                )
            return self.plain.stack(tensors)
        files = [call.given for call in calls if call.packed and isinstance(call.given, File)]
        if self.skeleton is None or len(files) < len(calls):
            self.session.filling.begin(self.session.filling.calls)
            return self.session.filling.stacked(calls, self.memory)
        rows = [(file.reading, file.path, file.stamp, call.key) for file, call in zip(files, calls, strict=True)]
        self.skeleton.columns.append((column := placeholder(), calls[0].packed or b"", rows))
        return column

    def post(self, tensor: Tensor) -> Tensor:
        return self.plain.post(tensor)


class ItemMaker:
    def __init__(
        self,
        dataset: Any,
        route: Route,
        options: Options,
        buffers: Buffers,
        threads: Threads,
        guard: Guard,
        seeded: SeededCode,
    ) -> None:
        self._dataset, self._route, self._options, self._buffers = dataset, route, options, buffers
        self._threads, self._guard, self._seeded = threads, guard, seeded
        self.code, self._shelf = OwnCode(dataset), Shelf(options, buffers, guard.size)
        self._held = {id(pipeline): Held(pipeline) for pipeline in self.code.pipelines}
        self._new_filling = partial(Filling, mix(seeded.seed, "stand-ins"), buffers, threads)
        self._unpacked = cache(unpacked)
        # A plain Subset has `__getitems__` whether or not its dataset does.
        self._batchwise = options.batched and bool(getattr(route.base, "__getitems__", None))

    def prepare_to_fork(self, warm_kernels: bool) -> None:
        things = list(self.code.graph.objects.values())
        if any(thing is load_image or isinstance(thing, ImageFiles) for thing in things):
            self._shelf.share(USUAL)
        if any(thing is default_loader for thing in things):
            self._shelf.share(TORCHVISION)
        for pipeline in self.code.pipelines if warm_kernels else ():
            warm(make_plan(pipeline, 3), self._buffers)

    def collated(self, job: Job, mailbox: Mailbox | None) -> Collated:
        options, key = self._options, int(job.keys[0])
        by_default, in_worker = options.batched and options.collate_fn is None, get_worker_info() is not None
        skeleton = _Skeleton() if by_default and in_worker and options.num_workers else None
        session = Session(
            self.code, self._held, self._shelf, self._new_filling, skips=job.on_error != "raise", sends=bool(skeleton)
        )
        with self._seeded.running(key, "samples") as seed, session.active():
            self.code.reseed(seed)
            samples, indices = self._samples(job, session)
        if not by_default:
            session.make_real()
        memory = mailbox.reserve if mailbox else pinned if options.pin_memory and not in_worker else None
        with nullcontext() if by_default else self._seeded.running(key, "collate"):
            columns = _Columns(session, mailbox or Pooled(self._buffers), memory, skeleton)
            name = partial(self._route.name_at, indices)
            batch = collate_samples(samples, options, name, columns) if len(indices) else None
        del samples
        session.settle()
        if skeleton and skeleton.columns:
            skeleton.batch, batch = batch, skeleton
        return Collated(batch, indices, key, job.bad)

    def _samples(self, job: Job, session: Session) -> tuple[Any, Any]:
        """The batch's samples, and the indices of those that could be read."""
        dataset, keys = self._dataset, job.keys.tolist()
        if self._batchwise:
            try:
                return session.fetch(dataset.__getitems__, keys[0], job.indices.tolist()), job.indices
            except UnreadableImageError:
                if job.on_error == "raise":
                    raise
        get = (lambda index: dataset.__getitems__([index])[0]) if self._batchwise else dataset.__getitem__
        items: list[Any] = []
        try:
            if job.on_error == "raise":
                for key, index in zip(keys, job.indices.tolist(), strict=True):
                    items.append(session.fetch(get, key, index))
                return items, job.indices
        except UnreadableImageError as error:
            raise self._guard.advised(error, job.indices.item(len(items))) from error
        items = [self._guard.read(job, slot, partial(_boxed, session, get, key)) for slot, key in enumerate(keys)]
        return [item[0] for item in items if item], job.indices[np.array([bool(item) for item in items])]

    def filled(self, results: Iterator[Collated]) -> Iterator[Collated]:
        """The workers' batches. While they are skeletons, a few are filled ahead of the caller."""
        depth = 0

        def received(collated: Collated) -> Collated:
            nonlocal depth
            columns = collated.batch.columns if isinstance(collated.batch, _Skeleton) else []
            for _, packed, _ in columns:
                self._unpacked(packed)  # Here, since reading a wrapper borrows the global generators.
            depth = min(self._threads.number + 1, 4) if columns else 0
            return collated

        return self._threads.ahead(self._fill, map(received, results), lambda: depth)

    def _fill(self, collated: Collated) -> Collated:
        if not isinstance(skeleton := collated.batch, _Skeleton):
            return collated
        filling, file = self._new_filling(), cache(partial(File, self._shelf))
        columns = [
            [Call(self._unpacked(packed), file(reading, path, stamp), key, path) for reading, path, stamp, key in rows]
            for _, packed, rows in skeleton.columns
        ]
        # Sample by sample, so that the views of one file go to one thread.
        for call in sorted((call for calls in columns for call in calls), key=lambda call: call.key):
            filling.add(call)
        filling.begin(filling.calls)
        for (column, _, _), calls in zip(skeleton.columns, columns, strict=True):
            swap_in(column, filling.stacked(calls, pinned if self._options.pin_memory else None))
        return replace(collated, batch=skeleton.batch)


def _boxed(session: Session, get: Any, key: int, index: Any) -> tuple[Any]:
    return (session.fetch(get, key, index),)
