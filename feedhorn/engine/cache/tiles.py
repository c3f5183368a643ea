"""The one way from a source to a job's image tables."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.cache.pixel_reading import ArrayTiles, FileTiles
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.fusion_plan import Plan
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.files import Files


@dataclass
class Tiles:
    _whole: Any

    def __call__(self, job: Job, part: slice = slice(None)) -> Iterator[Images]:
        piece = replace(job, indices=job.indices[part], keys=job.keys[part], cost=0)
        for tile in self._whole(piece):
            tile.slots[:] += part.start or 0
            yield tile
        job.cost += piece.cost


def tiles_for(
    source: Arrays | Files,
    rows: Ints,
    plan: Plan,
    buffers: Buffers,
    guard: Guard,
    cache: PixelCache | None,
    name: Hashable,
    *,
    forks: bool = False,
    local_ranks: int = 1,
) -> Tiles:
    if isinstance(source, Arrays):
        return Tiles(ArrayTiles(source, rows, plan.cached, buffers))
    store = None
    if cache:
        store = cache.store(str(name), source.paths, f"{source.recipe}, then {plan.cached}", forks, local_ranks)
        store.refresh()
    return Tiles(FileTiles(source, rows, plan.cached, buffers, store, guard, plan.per_sample))
