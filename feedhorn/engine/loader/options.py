"""How a loader makes its batches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.loader.work_units import OnError


@dataclass(frozen=True)
class Options:
    """The fields mean what the loader's arguments of the same names do."""

    split: str = "train"
    num_workers: int = 0
    num_threads: int | None = None
    pin_memory: bool = False
    collate_fn: Callable[[list[Any]], Any] | None = None
    batch_transform: Callable[..., Any] | None = None
    batch_format: str = "tuple"
    on_error: OnError = "raise"
    drops_empty: bool = False  # Whether a batch with nothing readable is left out even if the split is "train".
    cache: PixelCache | None = None
    local_ranks: int = 1  # How many ranks share this machine.
    batched: bool = True  # False for torch's `batch_size=None`, where a batch is one sample as it stands.
    persistent_workers: bool = False
    worker_init_fn: Callable[[int], None] | None = None
    prefetch_factor: int | None = None
    timeout: float = 0
    multiprocessing_context: Any = None
