"""Which path a dataset takes through the engine, in words."""

from typing import Any

from torch.utils.data import IterableDataset

from feedhorn.engine.cache.forecast import cache_lines
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.route import Route
from feedhorn.engine.pipeline.fusion_plan import make_plan
from feedhorn.engine.pipeline.held_pipelines import pipelines_by_place
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.stand_ins.own_code import OwnCode
from feedhorn.text import printable


def explain(dataset: Any, options: Options, forecast: bool = True) -> list[str]:
    """A line on the source and the workers, and then one for each step. The cache's `forecast` decodes some files."""
    route = Route.of(dataset)
    workers = route.workers(options)
    where = f"on {workers}"
    if route.runs_user_code and not workers.processes:
        where = "on the calling thread; pass num_workers for processes"
    if isinstance(dataset, IterableDataset):
        return [f"per sample, {where} (an iterable dataset)"]
    if route.plan is None:
        return _own_code(dataset, f"per sample, {where} ({route.why})")
    how = "partly per sample" if route.plan.per_sample else "fused"
    how = "nothing is fused: per sample" if route.plan.fuses_nothing else how
    origin = "an array" if isinstance(route.source, Arrays) else "files"
    cache = cache_lines(route.source, route.rows, route.plan, options.cache, options.local_ranks) if forecast else []
    return [f"{how}, from {origin}, {where}", *route.plan.notes, *cache]


def _own_code(dataset: Any, head: str) -> list[str]:
    code, lines = OwnCode(dataset), []
    plans = {place: make_plan(pipeline, 3) for place, pipeline in pipelines_by_place(dataset).items()}
    if (code.steers_draws or code.reads_draws) and plans:
        does = "sets a random generator" if code.steers_draws else "reads what a step drew"
        lines.append(f"its code {does}, so its pipelines run as they are written")
        plans = {}
    for place, plan in plans.items():
        lines.append(f"{printable(place)}, where it is called with one image and its result is returned untouched:")
        lines += [f"  {note}" for note in plan.notes]
    if code.opens_images:
        lines.append("it decodes its files itself; feedhorn.datasets.load_image would use the threads and the cache")
    if code.loads_images:
        lines.append("load_image: decoded on threads, and kept for later epochs unless cache=None")
    fuses = any(not plan.fuses_nothing for plan in plans.values())
    return [f"partly {head}" if fuses else f"nothing is fused: {head}", *lines]
