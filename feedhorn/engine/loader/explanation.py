"""Which path a dataset takes through the engine, in words."""

from typing import Any

from torch.utils.data import IterableDataset

from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.route import Route
from feedhorn.engine.sources.arrays import Arrays


def explain(dataset: Any, options: Options) -> list[str]:
    """A line on the source and the workers, and then a line for each step."""
    route = Route.of(dataset)
    workers = route.workers(options)
    here = "the calling thread" + ("" if options.num_workers else "; pass num_workers for processes")
    where = f"on {workers if workers.processes or not route.runs_user_code else here}"
    if isinstance(dataset, IterableDataset):
        return [f"per sample, {where} (an iterable dataset)"]
    if route.plan is None:
        return [f"nothing is fused: per sample, {where} ({route.why})"]
    origin = "an array" if isinstance(route.source, Arrays) else "files"
    how = "partly per sample" if route.plan.per_sample else "fused"
    return [
        f"{'nothing is fused: per sample' if route.plan.fuses_nothing else how}, from {origin}, {where}",
        *route.plan.notes,
    ]
