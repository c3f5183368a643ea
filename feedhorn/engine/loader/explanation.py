"""Which path a dataset takes through the engine, in words."""

from typing import Any

from torch.utils.data import IterableDataset

from feedhorn.engine.loader.workers import needs_no_help, workers_for
from feedhorn.engine.pipeline.fusion_plan import make_plan
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.known_datasets import read_source
from feedhorn.engine.sources.protocol import NoSource
from feedhorn.engine.sources.wrappers import unwrap


def explain(dataset: Any, num_workers: int | None = None, local_ranks: int = 1) -> list[str]:
    """A line on the source and the workers, and then a line for each step."""
    if isinstance(dataset, IterableDataset):
        return ["per sample, on the calling thread (an iterable dataset)"]
    base, _ = unwrap(dataset)
    source, why = None, ""
    try:
        source = read_source(base)
    except NoSource as reason:
        why = str(reason)
    plan = None if source is None else make_plan(base.transform, source.channels)
    workers = workers_for(base, source, plan, num_workers, local_ranks)
    held_back = num_workers is None and not workers.number and not needs_no_help(base, source, plan)
    where = f"on {workers}" + ("; pass num_workers for processes" if held_back else "")
    if plan is None:
        return [f"per sample, {where} ({why})"]
    origin = "an array" if isinstance(source, Arrays) else "files"
    return [f"{'partly per sample' if plan.per_sample else 'fused'}, from {origin}, {where}", *plan.notes]
