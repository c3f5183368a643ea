"""How much memory and scratch space the caches of one process may take between them."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Protocol

import psutil

from feedhorn.datasets.storage import absolute, cache_home, is_writable
from feedhorn.engine.machine import memory_share, ranks_here

# Left on any disk, for checkpoints and logs.
KEEP_FREE = 1 << 30
_LOCAL_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "bcachefs", "zfs", "f2fs", "overlay", "apfs", "hfs", "NTFS"}
_SCRATCH_FOLDERS: tuple[Callable[[], str | Path], ...] = tempfile.gettempdir, lambda: "/var/tmp", cache_home


class _User(Protocol):
    @property
    def used(self) -> int: ...


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._users: list[weakref.ref[_User]] = []

    def add(self, user: _User) -> None:
        self._users = [*(other for other in self._users if other()), weakref.ref(user)]

    @property
    def left(self) -> int:
        return self.limit - sum(user.used for other in self._users if (user := other()))


# A budget lasts while something draws on it, so a later run measures the machine afresh.
_budgets: weakref.WeakValueDictionary[Hashable, Budget] = weakref.WeakValueDictionary()


def _shared(key: Hashable, limit: Callable[[], int]) -> Budget:
    return _budgets.get((key, os.getpid())) or _budgets.setdefault((key, os.getpid()), Budget(limit()))


def memory_budget(asked: int | None, local_ranks: int) -> Budget:
    def limit() -> int:
        share = memory_share(local_ranks)
        return share // 4 if asked is None else min(asked // ranks_here(local_ranks), share * 9 // 10)

    return _shared(("memory", asked, local_ranks), limit)


def scratch_budget(folder: Path, asked: int | None, local_ranks: int) -> Budget:
    return _shared((folder, asked, local_ranks), lambda: disk_limit(folder, asked) // ranks_here(local_ranks))


def disk_limit(folder: Path, asked: int | None, held: int = 0) -> int:
    """The most that a cache in `folder`, which has `held` bytes there now, may grow to."""
    room = free_space(folder) + held
    return max(0, min(room // 2 if asked is None else asked, room - KEEP_FREE))


def free_space(folder: Path) -> int:
    return shutil.disk_usage(folder).free if os.path.exists(folder) else free_space(folder.parent)


def scratch_folder() -> Path | None:
    """`$FEEDHORN_SCRATCH`, or else the first usual folder that is on a local disk."""
    if asked := os.environ.get("FEEDHORN_SCRATCH"):
        return absolute(asked)
    mounts = {Path(mount.mountpoint): mount for mount in psutil.disk_partitions(all=True)}
    for folder in (Path(find()).resolve() for find in _SCRATCH_FOLDERS):
        mount = next((mounts[place] for place in (folder, *folder.parents) if place in mounts), None)
        in_memory = mount is not None and mount.device.startswith(("/dev/ram", "/dev/zram"))
        if mount and mount.fstype in _LOCAL_DISKS and not in_memory and folder.is_dir() and is_writable(folder):
            return folder
    return None
