"""This process's share of the machine, under a container's, a launcher's or a job scheduler's limits."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

# A limit and its use, in versions 2 and 1 of control groups. Past `memory.high` a process is slowed to a crawl.
_MEMORY_FILES = (
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)

_SPARE_FILES = 512
# The address space that a training and a validation loader reserve between them, and what each thread adds. Much of it
# is never written, and takes no memory.
_LOADER_SPACE, _THREAD_SPACE = 2 << 30, 1 << 30


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in version 2 or version 1."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, names, group = line.split(":", 2)
        if not names or controller in names.split(","):
            inner = Path(group.lstrip("/"))
            yield from (CGROUPS / names / folder for folder in (inner, *inner.parents))


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]


def _variable(*names: str) -> int:
    """The first of these that is set, or 0. Slurm writes lists such as "8(x2),4", whose first number is the largest."""
    return next((int(found[0]) for name in names if (found := re.match(r"\d+", os.environ.get(name, "")))), 0)


def _slurm_tasks() -> int:
    """The tasks that Slurm has started on this node. It is 0 in a batch script itself, which has all their cores."""
    if os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ:
        return 0
    known = _variable("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE")
    return known or math.ceil(_variable("SLURM_NTASKS") / (_variable("SLURM_NNODES") or 1))


def ranks_here(local_ranks: int = 1) -> int:
    """How many ranks share this machine. Outside a Trainer, only the launcher knows."""
    return max(local_ranks, _variable("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"), _slurm_tasks())


def cores(local_ranks: int = 1) -> int:
    """This rank's share of the cores."""
    total, ranks, tasks = os.cpu_count() or 1, ranks_here(local_ranks), _slurm_tasks()
    # Slurm may bind a task to cores of its own, or grant it some without binding. Only its own ranks share those.
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total
    if tasks:
        own = min(own, _variable("SLURM_CPUS_PER_TASK") or own)
    total = min(total, _variable("SLURM_CPUS_ON_NODE") or total)
    for folder in _groups("cpu"):
        with suppress(OSError, ValueError):  # No quota here.
            quota, period = map(int, _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
            if quota > 0:
                total = min(total, math.ceil(quota / period))
    return max(1, min(own // math.ceil(ranks / max(tasks, 1)), total // ranks))


def available_memory() -> int:
    """The bytes that this machine's ranks can still take between them, without swapping or passing a limit."""
    available = int(psutil.virtual_memory().available)
    for folder in _groups("memory"):
        for files in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # No limit here.
                limit, used = map(int, _words(folder, *files))
                words = _words(folder, "memory.stat")
                statistics = dict(zip(words[::2], words[1::2], strict=True))
                reclaimable = int(statistics.get("total_inactive_file", statistics.get("inactive_file", 0)))
                available = min(available, limit - used + reclaimable)
    # Slurm may enforce its limit, in MiB, by polling and not through a control group.
    if granted := _variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * _variable("SLURM_CPUS_ON_NODE"):
        available = min(available, (granted << 20) - psutil.Process().memory_info().rss * ranks_here())
    return max(0, available)


def memory_share(local_ranks: int = 1) -> int:
    """The bytes that this rank can still take. `ulimit -v` and `ulimit -d` hold for each process by itself."""
    return min(available_memory() // ranks_here(local_ranks), _space_left(_space_limits()))


def most_threads() -> int:
    """How many threads `ulimit -v` and `ulimit -d` leave room for, beside the cache's quarter."""
    return _space_at_first(_space_limits()) // _THREAD_SPACE


def _space_limits() -> tuple[int, int]:
    """On the whole address space, and on data. Where there is none, it is negative."""
    if sys.platform != "linux":
        return -1, -1
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0], resource.getrlimit(resource.RLIMIT_DATA)[0]


def _space_left(limits: tuple[int, int]) -> int:
    if max(limits) < 0:
        return sys.maxsize
    used = psutil.Process().memory_info()
    left = min(limit - taken for limit, taken in zip(limits, (used.vms, used.data), strict=True) if limit >= 0)
    return max(0, left - _LOADER_SPACE)


# Later, the threads' own buffers would count against them.
_space_at_first = cache(_space_left)


def allow_open_files(count: int) -> None:
    """Raise the soft limit, often only 1,024, so that this many more leave enough for the rest of the program."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):
            if 0 <= soft < (wanted := psutil.Process().num_fds() + count + _SPARE_FILES):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
