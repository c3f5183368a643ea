"""Which way a dataset takes through the engine, and on what threads and processes."""

import math
import multiprocessing
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import Subset

from feedhorn.datasets import ImageFiles
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.options import Options
from feedhorn.engine.machine import cores, most_threads
from feedhorn.engine.pipeline.flattening import flatten, library_of, step_name
from feedhorn.engine.pipeline.fusion_plan import Plan, make_plan
from feedhorn.engine.pipeline.scenes.plan import scene_plan
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.known_datasets import is_known, path_of, read_source
from feedhorn.engine.sources.protocol import NoSource, Source
from feedhorn.engine.sources.scenes import Scenes
from feedhorn.engine.sources.wrappers import unwrap
from feedhorn.engine.stand_ins.own_code import OwnCode
from feedhorn.text import printable

_TINY_BYTES = 4096


class Workers(NamedTuple):
    """Threads decode and run fused steps. The user's code draws from global generators, so it needs processes."""

    threads: int
    processes: int = 0
    start_method: str | None = None

    @property
    def share_memory(self) -> bool:
        """Whether the processes inherit the caller's memory files."""
        return self.start_method == "fork" and sys.platform == "linux"

    def __str__(self) -> str:
        if self.processes:
            return f"{self.processes} process(es), started by {self.start_method}"
        return f"{self.threads} thread(s)" if self.threads else "the calling thread"


@dataclass(frozen=True)
class Route:
    """With a plan, `source` is read in place of the dataset. Without one, `why` says why `__getitem__` must run."""

    base: Any  # The dataset under any plain Subsets.
    rows: Ints | None  # Each sample's row in it, if it is of a kind that we know.
    source: Source | None
    plan: Plan | None
    why: str

    @classmethod
    def of(cls, dataset: Any) -> "Route":
        base, rows = dataset, None
        while type(base) is Subset:
            base = base.dataset
        if is_known(base) or isinstance(base, ImageFiles):
            rows = unwrap(dataset)[1]
        try:
            source = read_source(base)
        except NoSource as reason:
            return cls(base, rows, None, None, str(reason))
        if isinstance(source, Scenes):
            return cls(base, rows, source, scene_plan(base), "")
        if (code := OwnCode(base.transform)).pairs_pipelines:
            return cls(base, rows, source, None, "Albumentations pipelines with one seed must draw alike")
        plan = make_plan(base.transform, source.channels)
        if plan.per_sample and code.reads_draws:
            return cls(base, rows, source, None, "it has code of your own")
        if plan.per_sample and code.steers_draws:
            plan = plan.without_resuming()
        if getattr(source, "store", None) is None and _starts_with_a_wrapper(plan):
            return cls(base, rows, source, None, f"{step_name(plan.views[0].steps[0])} is your own code")
        return cls(base, rows, source, plan, "")

    @property
    def runs_user_code(self) -> bool:
        return self.plan is None or self.plan.per_sample

    def path(self, index: int) -> str | None:
        return None if self.rows is None else path_of(self.base, int(self.rows[index]))

    def name(self, index: Any) -> str:
        return printable(self.path(index) or f"sample {index}")

    def name_at(self, indices: Ints, place: int) -> str:
        return self.name(indices.item(place))

    def workers(self, options: Options) -> Workers:
        asked, threads = options.num_workers or 0, options.num_threads
        if threads is None:
            threads = asked or (0 if self._is_quicker_in_the_caller() else cores(options.local_ranks))
            threads = min(threads, most_threads())
        # Such functions are cheap enough for the caller, unless they count on a worker's set-up.
        prepared = options.worker_init_fn and (options.collate_fn or getattr(self.base, "target_transform", None))
        if not asked or not (self.runs_user_code or prepared):
            return Workers(threads)
        return Workers(threads, asked, start_method(options.multiprocessing_context))

    def _is_quicker_in_the_caller(self) -> bool:
        """Whether making a batch takes less time than receiving it would."""
        tiny = isinstance(self.source, Arrays) and math.prod(self.source.pixels.shape[1:]) <= _TINY_BYTES
        return tiny and self.plan is not None and self.plan.only_converts


def _starts_with_a_wrapper(plan: Plan) -> bool:
    """Whether the image goes first to code that holds pipelines, which stand-ins can then fuse."""
    view = plan.views[0]
    if plan.multi_view or view.leading or not view.steps or library_of(view.steps[0]):
        return False
    return any(len(flatten(held)) > 1 for held in OwnCode(view.steps[0]).pipelines)


def start_method(context: Any = None) -> str:
    """How worker processes start, given torch's `multiprocessing_context`."""
    if context is not None:
        return context if isinstance(context, str) else str(context.get_start_method())
    # Asking without `allow_none` would fix the method for the whole program.
    method, default = multiprocessing.get_start_method(allow_none=True), multiprocessing.get_all_start_methods()[0]
    # Only a fork needs neither a picklable transform nor a `__main__` guard. So on Linux it is used even where Python's
    # own default is forkserver.
    return "fork" if sys.platform == "linux" and method in (None, default) else method or default
