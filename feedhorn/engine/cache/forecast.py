"""How much of a split each tier of the cache will hold, in words."""

from contextlib import suppress

import numpy as np
from PIL import Image

from feedhorn.datasets.jpeg import Reduction
from feedhorn.datasets.spread import spread_rows
from feedhorn.engine.cache.budgets import disk_limit
from feedhorn.engine.cache.housekeeping import pixel_files, size_of
from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.cache.reduction import reduction_for
from feedhorn.engine.cache.sizes import size_text
from feedhorn.engine.cache.tiles import prepare
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.machine import ranks_here
from feedhorn.engine.pipeline.fusion_plan import Plan
from feedhorn.engine.sources.files import Files
from feedhorn.text import printable

# Files are decoded for the estimate until either is reached.
_SAMPLE_FILES, _SAMPLE_BYTES = 48, 100 << 20


def cache_lines(
    source: object, rows: Ints | None, plan: Plan | None, cache: PixelCache | None, local_ranks: int = 1
) -> list[str]:
    """Lines for `explain`, estimated from a few of the files. A source that needs no decoding has none."""
    if not isinstance(source, Files) or plan is None:
        return []
    rows = np.arange(len(source)) if rows is None else rows
    shapes, reduced = _sample(source, rows, plan)
    lines = ["large JPEGs are decoded at a reduced scale, since the pipeline shrinks them anyway"] if reduced else []
    if not cache:
        return [*lines, "cache: none, so every epoch decodes every file"]
    if not len(shapes):
        return lines
    scale = len(rows) / len(shapes) * source.channels
    needed = float(shapes.prod(axis=1).sum() * scale)
    tiers, ranks = _tiers(cache, local_ranks), 1 if cache.folder else ranks_here(local_ranks)
    left, shares = needed, []
    for name, room in tiers:
        if held := min(left, max(room, 0)):
            shares.append(f"{held / needed:.0%} {name} (room for {size_text(room)})")
            left -= held
    if left:
        shares.append(f"{left / needed:.0%} decoded again in each epoch")
    lines.append(f"cache: about {size_text(needed)} of pixels; {', '.join(shares)}")
    first = max(tiers[0][1], 0)
    if needed > first:
        remedies = [f'{"cache_disk" if cache.folder else "cache_memory"}="{_budget(needed * ranks)}"']
        sides = (shapes / np.maximum(shapes.max(axis=1, keepdims=True) / side, 1) for side in range(1024, 200, -32))
        if (fitting := next((s for s in sides if s.prod(axis=1).sum() * scale <= first), None)) is not None:
            remedies.append(f"max_side={round(fitting.max())}")
        lines.append(f"cache: {' or '.join(remedies)} would fit it all {'on disk' if cache.folder else 'in memory'}")
    if left and not cache.folder:
        lines.append(f"cache: {_more_disk(cache, len(tiers) > 1, (needed - first) * ranks)}")
    if needed > first and ranks > 1:
        lines.append(f'cache: each of {ranks} ranks keeps its own copy; with cache="disk" they would share one')
    return lines


def _budget(size: float) -> str:
    """With a margin for the estimate's error."""
    return size_text(max(size * 1.15, 1000)).replace(" ", "").replace(",", "")


def _more_disk(cache: PixelCache, has_scratch: bool, size: float) -> str:
    if cache.settings.where == "memory":
        return 'cache="auto" would keep the rest in a scratch file'
    if has_scratch or cache.settings.disk == 0:
        return f'cache_disk="{_budget(size)}" would keep the rest in a scratch file, if its disk has that much room'
    return "no local disk was found for a scratch file; set FEEDHORN_SCRATCH to a folder on one"


def _tiers(cache: PixelCache, local_ranks: int) -> list[tuple[str, int]]:
    if cache.folder:
        held = size_of(pixel_files(cache.folder))
        return [(f"on disk in {printable(cache.folder)}", disk_limit(cache.folder, cache.settings.disk, held))]
    memory, scratch = cache.budgets(local_ranks)
    tiers = [("in memory", memory.limit)]
    return [*tiers, (f"in a scratch file in {printable(scratch[0])}", scratch[1].limit)] if scratch else tiers


def _sample(source: Files, rows: Ints, plan: Plan) -> tuple[Ints, bool]:
    """The heights and widths at which some files would be cached, and whether any was decoded at a reduced scale."""
    reduction, factors = reduction_for(plan) or Reduction(1 << 30, 0), [1]

    def shrink(height: int, width: int) -> int:
        factors.append(reduction.factor(height, width))
        return factors[-1]

    places = spread_rows(len(rows), _SAMPLE_FILES)
    paths = source.paths_at(rows if len(rows) <= _SAMPLE_FILES else rows[places])
    _ticket = source.store and source.store.preview(paths)
    shapes, decoded = [], 0
    for path in paths:
        # An unreadable file is reported when it is loaded.
        with suppress(OSError, ValueError, Image.DecompressionBombError):
            pixels = source.decode_reduced(path, None, shrink) if source.decode_reduced else source.decode(path, None)
            images = Images.of_arrays([pixels], np.zeros(1, np.int64), Buffers())
            prepare(images, plan.cached)
            shapes.append(min(images.sizes[0].tolist(), list(pixels.shape[:2]), key=lambda size: size[0] * size[1]))
            if (decoded := decoded + pixels.size) > _SAMPLE_BYTES:
                break
    return np.array(shapes, np.int64).reshape(-1, 2), max(factors) > 1
