"""This process's share of the machine, under a container's or a job scheduler's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in version 2 or version 1."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, names, group = line.split(":", 2)
        if not names or controller in names.split(","):
            inner = Path(group.lstrip("/"))
            yield from (CGROUPS / names / folder for folder in (inner, *inner.parents))


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]


def cores(local_ranks: int = 1) -> int:
    """The cores that this process may use, divided among the node's ranks."""
    total = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total
    for folder in _groups("cpu"):
        with suppress(OSError, ValueError):  # No quota here.
            quota, period = map(int, _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
            if quota > 0:
                total = min(total, math.ceil(quota / period))
    # Slurm binds each task to cores of its own, which need no dividing.
    own = allowed <= int(os.environ.get("SLURM_CPUS_PER_TASK", 0)) and int(os.environ.get("SLURM_NTASKS", 1)) > 1
    return max(1, min(allowed if own else allowed // local_ranks, total // local_ranks))


def available_memory() -> int:
    """The bytes that can still be taken without swapping or passing a limit."""
    available = int(psutil.virtual_memory().available)
    for folder in _groups("memory"):
        with suppress(OSError, ValueError):  # No limit here.
            files = "memory.max", "memory.current", "memory.limit_in_bytes", "memory.usage_in_bytes"
            limit, used = map(int, _words(folder, *files))
            words = _words(folder, "memory.stat")
            statistics = dict(zip(words[::2], words[1::2], strict=True))
            reclaimable = int(statistics.get("total_inactive_file", statistics.get("inactive_file", 0)))
            available = min(available, limit - used + reclaimable)
    # Slurm may enforce its limit, in MiB, by polling and not through a control group.
    granted = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    if granted := int(os.environ.get("SLURM_MEM_PER_NODE", granted)):
        available = min(available, (granted << 20) - psutil.Process().memory_info().rss)
    return max(0, available)
