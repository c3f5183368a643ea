"""Running a plan over images with their masks or boxes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from feedhorn.datasets.annotations import DetectionFiles, SceneFiles, SegmentationFiles
from feedhorn.engine.cpu.buffers import memory_at
from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.bounds import readable_table
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, SLOT, WIDTH, Ints
from feedhorn.engine.cpu.moving_boxes import MovingBoxes, sides_of
from feedhorn.engine.cpu.moving_masks import Mask, MovingMasks
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.ops.base import run
from feedhorn.engine.pipeline.rendering import Piece, Renderer
from feedhorn.engine.pipeline.scenes.joint import TargetError
from feedhorn.engine.pipeline.scenes.plan import SceneView
from feedhorn.text import printable


@dataclass
class SceneRenderer(Renderer):
    """Its results have two views: the images, and their targets."""

    dataset: SceneFiles = field(kw_only=True)
    rows: Ints = field(kw_only=True)
    mask_tiles: Callable[[Job], Iterable[Images]] | None = field(kw_only=True)

    @property
    def view(self) -> SceneView:
        [view] = self.plan.views
        assert isinstance(view, SceneView)
        return view

    def lead(self, job: Job, tiles: Iterable[Images]) -> Iterator[Piece]:
        view = self.view
        for tile in tiles:
            slots = tile.slots.copy()
            rng, overlay = Draws(job.keys[slots], self.seed), self._overlay(job, slots)
            tile.overlay = overlay
            run(tile, self.plan.shared, rng)
            if self.plan.cached:
                overlay.resize(slots, tile.sizes)
            run(tile, view.program.ops, rng)
            tile.overlay, targets = None, self._targets(job, tile, overlay)
            size = int(tile.sizes.prod(axis=1).sum()) * 4 * tile.channels
            if view.steps:
                yield Piece(slots, [view.program.samples(tile, self._draws(job, slots, 0, "erase")), targets], size)
            else:
                yield Piece(slots, [tile.own() if len(slots) < len(job.indices) else tile, targets], size)

    def _overlay(self, job: Job, slots: Ints) -> MovingMasks | MovingBoxes:
        dataset, rows = self.dataset, self.rows[job.indices]
        if isinstance(dataset, SegmentationFiles):
            return self._masks(dataset, job, slots)
        assert isinstance(dataset, DetectionFiles)
        found = list(map(dataset.boxes, rows[slots].tolist()))
        places, owners = np.concatenate(found), np.repeat(slots, list(map(len, found)))
        return MovingBoxes(dataset.table.corners[places].astype(float), owners, places, dataset.frames.sizes[rows])

    def _masks(self, dataset: SegmentationFiles, job: Job, slots: Ints) -> MovingMasks:
        rows = self.rows[job.indices[slots]].tolist()
        if self.mask_tiles is None:
            return MovingMasks(dict(zip(slots.tolist(), map(dataset.mask, rows), strict=True)), None)
        own, dtype = Job(job.indices[slots], job.keys[slots], [0, len(slots)]), np.dtype(dataset.coding.dtype)
        tiles, masks = list(self.mask_tiles(own)), {}
        for tile in tiles:
            # With no cacheable step, a tile points at its images as they were decoded.
            for place, start, height, width in readable_table(tile)[:, [SLOT, ADDRESS, HEIGHT, WIDTH]].tolist():
                mask = np.ndarray((height, width), dtype, memory_at(start, height * width * dtype.itemsize))
                dataset.check_size(mask, rows[place], dataset.masks)
                masks[int(slots[place])] = mask
        job.cost += own.cost
        return MovingMasks(masks, tiles)

    def _targets(self, job: Job, tile: Images, overlay: MovingMasks | MovingBoxes) -> list[Any]:
        """As the dataset gives them where steps are still to run. Otherwise masks are yet to be written."""
        slots, more = tile.slots.tolist(), bool(self.view.steps)
        if isinstance(overlay, MovingMasks):
            masks = [overlay.masks[slot] for slot in slots]
            assert np.array_equal([mask.size for mask in masks], tile.sizes), "An operation did not tell the overlay."
            return [torch.from_numpy(mask.written()) for mask in masks] if more else masks
        assert isinstance(self.dataset, DetectionFiles)
        assert np.array_equal(overlay.sizes[slots], tile.sizes), "An operation did not tell the overlay."
        if not more:
            overlay.drop(np.flatnonzero((sides_of(overlay.corners.astype(np.float32)) <= 0).any(axis=1)))
        owns, rows = (overlay.owners == slot for slot in slots), self.rows[job.indices[slots]].tolist()
        return [
            self.dataset.target_of(row, overlay.places[own], overlay.corners[own])
            for row, own in zip(rows, owns, strict=True)
        ]

    def follow(self, job: Job, pieces: Iterable[Piece]) -> tuple[Ints, list[Any]]:
        present, images, targets = [], [], []
        for piece in pieces:
            for slot, *sample in zip(piece.slots.tolist(), *piece.views, strict=True):
                try:
                    image, target = self.view.rest(*sample)
                except TargetError as error:
                    raise TargetError(
                        f"{printable(self.dataset.paths[self.rows[job.indices[slot]]])}: {error}"
                    ) from None
                present.append(slot)
                images.append(image)
                targets.append(target)
        return np.array(present, np.int64), [images, targets]

    def _gather(self, job: Job, slots: list[Ints], pieces: list[list[Any]], ways: int) -> tuple[Ints, list[Any]]:
        present, [images] = super()._gather(job, slots, [piece[:1] for piece in pieces], ways)
        targets = [target for piece in pieces for target in piece[1]]
        return present, [images, self._written(job, targets, ways) if targets and type(targets[0]) is Mask else targets]

    def _written(self, job: Job, masks: list[Mask], ways: int) -> Any:
        """Masks of one size as one tensor, and others as a list."""
        if len({mask.size for mask in masks}) > 1:
            return [torch.from_numpy(mask.write(np.empty(mask.size, np.int64))) for mask in masks]
        shape = len(masks), *masks[0].size
        job.cost += (size := 8 * int(np.prod(shape)))
        stack = np.ndarray(shape, np.int64, self.buffers.take(size)[0])
        self.threads.share(lambda part: list(map(Mask.write, masks[part], stack[part])), len(masks), ways)
        return torch.from_numpy(stack)
