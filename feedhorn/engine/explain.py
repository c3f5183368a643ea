"""Which path a dataset takes through the engine, in words."""

from typing import Any

from torch.utils.data import IterableDataset

from feedhorn.engine.plan import make_plan
from feedhorn.engine.sources import Arrays, describe, unwrap
from feedhorn.engine.workers import needs_no_help, workers_for


def explain(dataset: Any, num_workers: int | None = None, local_ranks: int = 1) -> list[str]:
    """A line on the source and the workers, and then a line for each step."""
    if isinstance(dataset, IterableDataset):
        return ["per sample, on the calling thread (an iterable dataset)"]
    base, _ = unwrap(dataset)
    source = describe(base)
    plan = None if isinstance(source, str) else make_plan(base.transform, source.channels)
    workers = workers_for(base, source, plan, num_workers, local_ranks)
    held_back = num_workers is None and not workers.number and not needs_no_help(base, source, plan)
    where = f"on {workers}" + ("; pass num_workers for processes" if held_back else "")
    if plan is None:
        return [f"per sample, {where} ({source})"]
    origin = "an array" if isinstance(source, Arrays) else "files"
    return [f"{'partly per sample' if plan.per_sample else 'fused'}, from {origin}, {where}", *plan.notes]
