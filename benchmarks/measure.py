"""Measure one loader on one workload. This runs in a process of its own."""

import gc
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from types import ModuleType
from typing import Any

import psutil
import torch

from benchmarks.data import CIFAR_CACHE, Sources, list_photos
from benchmarks.loaders import LIBRARIES, family
from benchmarks.results import Result
from benchmarks.verify import verify
from benchmarks.workloads import Workload

MIN_SECONDS = 0.6  # Quick epochs are repeated for at least this long.


def stage(jobs: list[tuple[Workload, str]], sources: Sources) -> list[Path]:
    """Put on disk what each loader needs before it starts, and return their folders."""
    folders = [sources.stage(workload.data, workload.images_for(name)) for workload, name in jobs]
    for (workload, name), folder in zip(jobs, folders, strict=True):
        if family(name) == "ffcv":
            _module(name).convert(name, workload, folder)
    return folders


def measure(workload: Workload, name: str, folder: Path, repeats: int) -> Result:
    build = _module(name).prepare(name, workload, folder)
    count = _count(workload, folder)
    if workload.fit:
        return Result(count, later=_fit_rate(workload, build, count, repeats))

    start = perf_counter()
    loader = build()
    batches = iter(loader)
    images, _ = next(batches)
    result = Result(count, first_batch=perf_counter() - start)
    verify(images, workload)
    if name == "feedhorn-cold":
        return result

    # That start is every loader's warm-up. A peer keeps its workers and compiled code in the loader, and no pixels;
    # feedhorn keeps its kernels in the process and its pixels in the loader, which is therefore built again.
    caches = family(name) == "feedhorn"
    if caches:
        del batches, loader, images
        gc.collect()
        loader = build()
    else:
        for _ in batches:
            pass

    def epoch() -> float:
        rate = _rate(partial(_read, loader), count)
        if workload.main and len(result.memory) < 5:
            result.memory.append(_memory())
        return rate

    firsts = [epoch()] if caches else []
    result.later = _median(epoch, repeats)
    if workload.main:
        result.peak = max([*result.memory, _peak_memory(loader)])
    if name == "feedhorn" and any(target.metric == "first" for target in workload.targets):
        for _ in range(repeats - 1):
            loader = build()
            gc.collect()
            firsts.append(_rate(partial(_read, loader), count))
    result.firsts = firsts
    # FFCV has no first epoch to compare: its conversion did the decoding.
    result.first = median(firsts) if caches else None if family(name) == "ffcv" else result.later
    return result


def _module(name: str) -> ModuleType:
    return import_module(f"benchmarks.loaders.{LIBRARIES[family(name)][1]}")


def _count(workload: Workload, folder: Path) -> int:
    if workload.data == "cifar":
        return len(torch.load(folder / CIFAR_CACHE / "training.pt", weights_only=True, mmap=True)[1])
    return len(list_photos(folder / "train"))


def _read(loader: Iterable) -> int:
    return sum(len(labels) for _, labels in loader)


def _rate(run: Callable[[], int], count: int) -> float:
    start = perf_counter()
    seen = run()
    seconds = perf_counter() - start
    if seen != count:
        raise ValueError(f"The loader should deliver {count} images; it delivered {seen}.")
    return count / seconds


def _median(run: Callable[[], float], repeats: int) -> float:
    rates: list[float] = []
    start = perf_counter()
    while len(rates) < repeats or perf_counter() - start < MIN_SECONDS:
        rates.append(run())
    return median(rates)


def _fit_rate(workload: Workload, build: Callable[[], Any], count: int, repeats: int) -> float:
    from benchmarks.fit import EPOCHS, fit  # Lightning stays out of the peers' other measurements.

    run = partial(fit, build(), workload)
    run()
    return _median(partial(_rate, run, EPOCHS * count), repeats)


def _memory() -> float:
    """The MB of this process and its workers, with each shared page counted once."""
    total = 0
    for process in psutil.Process(), *psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def _peak_memory(loader: Iterable) -> float:
    # Reading PSS stalls the process that is read, so it gets an epoch that nobody times.
    with ThreadPoolExecutor(1) as pool:
        epoch = pool.submit(_read, loader)
        peak = _memory()
        while wait([epoch], timeout=0.05).not_done:
            peak = max(peak, _memory())
        epoch.result()
    return peak
