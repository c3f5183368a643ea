"""A rank's share of the machine."""

import os
import resource
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from feedhorn.engine import machine
from feedhorn.engine.cache.pixel_cache import PixelCache
from tests.engine.cache_helpers import epochs, in_fork, module
from tests.engine.helpers import write_folder


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "1000000",
                "job/memory.current": "700000",
                "job/memory.stat": "anon 5\ninactive_file 200000",
                "job/step/memory.max": "max",
                "job/step/memory.current": "1",
                "job/cpu.max": "100000 100000",
            },
        ),
        (
            "0::/job",
            {
                "job/memory.max": "max",
                "job/memory.high": "600000",
                "job/memory.current": "100000",
                "job/cpu.max": "1 2",
            },
        ),
        (
            "5:memory:/gone\n4:cpu,cpuacct:/gone",
            {
                "memory/memory.limit_in_bytes": "600000",
                "memory/memory.usage_in_bytes": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    assert (machine.available_memory(), machine.cores()) == (500_000, 1)


@pytest.mark.parametrize(
    ("variables", "allowed", "local_ranks", "expected"),
    [
        ("", 8, 4, 2),
        ("LOCAL_WORLD_SIZE=8", 64, 1, 8),
        ("SLURM_NTASKS=4 SLURM_CPUS_PER_TASK=8", 8, 4, 8),
        # Bound, with no count of cores for each task.
        ("SLURM_NTASKS=16 SLURM_NNODES=2", 8, 8, 8),
        ("SLURM_TASKS_PER_NODE=8(x2) SLURM_CPUS_ON_NODE=64", 8, 1, 8),
        # Granted, and not bound.
        ("SLURM_NTASKS=2 SLURM_CPUS_PER_TASK=4", 64, 2, 4),
        ("SLURM_NTASKS=8 SLURM_CPUS_ON_NODE=16", 16, 8, 2),
        # torchrun in one task, and a plain program in a batch script.
        ("SLURM_NTASKS=1 SLURM_CPUS_PER_TASK=32 LOCAL_WORLD_SIZE=8", 32, 8, 4),
        ("ENVIRONMENT=BATCH SLURM_NTASKS=8 SLURM_CPUS_ON_NODE=8", 8, 1, 8),
    ],
)
def test_cores_under_launchers(tmp_path, monkeypatch, variables, allowed, local_ranks, expected):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "none")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(allowed), raising=False)
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert machine.cores(local_ranks) == expected


def test_memory_under_launchers(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "none")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8000))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert machine.memory_share() == 1000
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert machine.memory_share() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="uses fork and a limit on address space")
def test_a_limit_on_address_space_counts():
    def work():
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (2048 + 200 << 20), -1))
        assert 40 << 20 < PixelCache().budgets(1)[0].limit <= 50 << 20

    assert in_fork(work) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="uses fork and a limit on address space")
@pytest.mark.parametrize(("megabytes", "threads"), [(1500, "the calling thread"), (4500, "2 thread(s)")])
def test_a_limit_on_address_space_leaves_fewer_threads_and_the_same_batches(tmp_path, megabytes, threads):
    write_folder(tmp_path, 120, size=lambda number: (30, 40), suffix="jpg")
    expected = epochs(module(tmp_path, cache_memory=0)).numpy()

    def work():
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (megabytes << 20), -1))
        torch.set_num_threads(1)
        dm = module(tmp_path, num_workers=40, cache_memory=0)
        assert (epochs(dm).numpy() == expected).all()
        assert f"on {threads}" in dm.explain()

    assert in_fork(work) == 0
