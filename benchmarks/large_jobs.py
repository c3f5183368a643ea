"""The measurements of `benchmarks.large`. Each runs in a process of its own."""

import os
from contextlib import redirect_stderr, suppress
from functools import cache, partial
from importlib import import_module
from io import StringIO
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import psutil
from PIL import Image
from torchvision import transforms as T

from benchmarks.data import list_photos
from benchmarks.epochs import rate
from benchmarks.gil import seconds_held
from benchmarks.loaders import WORKERS
from benchmarks.workloads import WORKLOADS, Workload

CROP = WORKLOADS["photos-train"]


def datamodule(folder: Path, workload: Workload = CROP, **options: Any) -> Any:
    from feedhorn.datamodules import ImageFolderDataModule

    transform = workload.transform(T, T.ToTensor())
    options = {"val_split": 0, "batch_size": workload.batch_size, "train_transforms": transform} | options
    return ImageFolderDataModule(folder, **options)


def warm_up(folder: Path, workload: Workload = CROP) -> None:
    """Load the kernels, with next to no memory that a timed cache could take over."""
    list(islice(datamodule(folder, workload, cache="memory", cache_memory="1MB").train_dataloader(), 2))


def evict(folder: Path) -> None:
    """Drop from the system's cache the files under `folder`, and this process's open files that have no name."""
    for path in [*folder.rglob("*"), *Path("/proc/self/fd").iterdir()]:
        with suppress(OSError):
            if path.is_file() and (path.is_relative_to(folder) or not path.stat().st_nlink):
                with open(path, "rb") as stream:
                    os.fsync(stream.fileno())
                    os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def uncached(folder: Path, workload: Workload, seconds: float) -> float:
    warm_up(folder, workload)
    return rate(datamodule(folder, workload, cache=None).train_dataloader(), seconds)


def epochs(folder: Path, workload: Workload, count: int, options: dict[str, Any]) -> tuple[list[float], list[int]]:
    """Each epoch's speed, and the process's memory before the first and after each."""
    warm_up(folder, workload)
    loader, rates = datamodule(folder, workload, **options).train_dataloader(), []
    memory = [psutil.Process().memory_info().rss]
    for _ in range(count):
        evict(folder.with_name("cache"))
        rates.append(rate(loader))
        memory.append(psutil.Process().memory_info().rss)
    return rates, memory


def dali(folder: Path, workload: Workload) -> float:
    loader = import_module("benchmarks.loaders.with_dali").Loader(workload, folder)
    rate(loader)  # It reads ahead, so its second epoch is its steady speed.
    return rate(loader)


class _Decoded:
    """Converting is not timed, so a photo that the set repeats is decoded once."""

    def __init__(self, folder: Path) -> None:
        self.paths = [path.resolve() for path in list_photos(folder / "train")]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return _pixels(self.paths[index]), index % 10


@cache
def _pixels(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.array(image.convert("RGB"))


def ffcv_convert(folder: Path) -> int:
    """Write the raw file, with photos at most 500 pixels a side as elsewhere in these benchmarks."""
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    from benchmarks.loaders.with_ffcv import beton

    fields = {"image": RGBImageField("raw", max_resolution=500), "label": IntField()}
    with redirect_stderr(StringIO()):
        DatasetWriter(str(beton("ffcv", folder)), fields, num_workers=WORKERS).from_indexed_dataset(_Decoded(folder))
    return beton("ffcv", folder).stat().st_size


def ffcv(folder: Path, mapped: bool, seconds: float) -> float:
    """Part of an epoch, from a file that is not in the system's cache. Its compiling is not timed."""
    from ffcv.loader import OrderOption

    from benchmarks.loaders import with_ffcv

    if not mapped:  # What its manual advises for a set that is larger than memory.
        make = with_ffcv.Loader
        with_ffcv.Loader = lambda *a, **k: make(
            *a, **k | {"os_cache": False, "order": OrderOption.QUASI_RANDOM, "seed": 0}
        )
    loader = with_ffcv.prepare("ffcv", CROP, folder)()
    with open(with_ffcv.beton("ffcv", folder), "rb") as stream:
        os.fsync(stream.fileno())
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    batches = iter(loader)
    list(islice(batches, 3))
    try:
        return rate(batches, seconds)
    finally:
        batches.close()


def gil(folder: Path) -> dict[str, float]:
    """The microseconds for each photo, in four states of the cache: the median of three new loaders."""
    warm_up(folder)
    states = {
        "decoded": {},
        "in memory": {},
        "in memory, batches of 256": {"batch_size": 256},
        "in the scratch file": {"cache_memory": 0},
    }
    found: dict[str, list[float]] = {name: [] for name in states}
    for name, options in [*states.items()] * 3:
        loader = datamodule(folder, num_threads=0, **options).train_dataloader()
        before, count = (0, 1) if name == "decoded" else (2, 5)
        for _ in range(before):
            rate(loader)
        seconds = seconds_held(partial(list, map(rate, [loader] * count)))
        found[name].append(seconds / count / len(loader.dataset))
    return {name: median(seconds) * 1e6 for name, seconds in found.items()}


def start_up(folder: Path, small: Path) -> float:
    """Seconds from making a datamodule to its first batch and its state for a checkpoint."""
    warm_up(small)
    start = perf_counter()
    module = datamodule(folder)
    next(iter(module.train_dataloader()))
    module.state_dict()
    return perf_counter() - start
