"""The pixel cache, as users set it."""

import os
import time
import weakref
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from feedhorn.datasets import PathList
from feedhorn.datasets.jpeg import Reduction
from feedhorn.datasets.storage import absolute, cache_home
from feedhorn.engine.cache.budgets import Budget, memory_budget, scratch_budget, scratch_folder
from feedhorn.engine.cache.disk import DiskStore
from feedhorn.engine.cache.sizes import parse_size
from feedhorn.engine.cache.store import Store
from feedhorn.engine.cache.temporary import TemporaryStore
from feedhorn.engine.sources.files import Files

Where = str | os.PathLike[str] | None
Size = int | float | str | None

_NAMES = "auto", "memory", "disk"
# Taken for a path, each would make a folder in the working directory, and fill up to half of its disk.
_MISTAKES = {*_NAMES, "ram", "mem", "gpu", "none", "null", "off", "on", "no", "yes", "false", "true"}


class _Kept(NamedTuple):
    store: Store
    key: Hashable
    earlier: "weakref.WeakKeyDictionary[PixelCache, int]"  # What each other cache had served when this was made.


class CacheSettings(NamedTuple):
    where: str | Path | None  # "auto", "memory", the folder of a cache that lasts, or None.
    memory: int | None
    disk: int | None

    @classmethod
    def of(cls, cache: Where = "auto", cache_memory: Size = None, cache_disk: Size = None) -> "CacheSettings":
        """Check a user's arguments."""
        if not isinstance(cache, str | os.PathLike | None) or cache == "":
            raise ValueError(f"cache must be 'auto', 'memory', 'disk', a folder's path or None; got {cache!r}.")
        if isinstance(cache, str) and cache not in _NAMES and cache.lower() in _MISTAKES and not os.path.isdir(cache):
            raise ValueError(
                f"cache must be 'auto', 'memory', 'disk', a folder's path or None; got {cache!r}. "
                f"For a folder of that name, write './{cache}'."
            )
        where: Any = cache
        if cache not in (None, "auto", "memory"):
            where = cache_home() if cache == "disk" else absolute(where)
        return cls(where, parse_size("cache_memory", cache_memory), parse_size("cache_disk", cache_disk))


class PixelCache:
    """The stores of one datamodule or loader. The arguments are the users' own.

    Caches with the same budgets share them, so several loaders in one process take no more room than one.
    """

    def __init__(self, cache: Where = "auto", cache_memory: Size = None, cache_disk: Size = None) -> None:
        self.settings = CacheSettings.of(cache, cache_memory, cache_disk)
        self._stores: dict[Hashable, _Kept] = {}
        self._began, self._resting = time.time(), False

    def __reduce__(self) -> tuple[Any, ...]:
        return PixelCache, tuple(self.settings)

    def __bool__(self) -> bool:
        return self.settings.where is not None

    @property
    def folder(self) -> Path | None:
        """Where it is kept, if it outlasts the process."""
        return self.settings.where if isinstance(self.settings.where, Path) else None

    def recheck(self) -> None:
        """From now on, a file that has been edited is decoded again."""
        for kept in self._stores.values():
            kept.store.recheck()

    def rest(self) -> None:
        """Say that the run is over, so that the next cache to start filling frees this one."""
        self._resting = True

    def budgets(self, local_ranks: int) -> tuple[Budget, tuple[Path, Budget] | None]:
        """The budgets of a cache that ends with the process: for memory, and for a scratch file in some folder."""
        where, memory, disk = self.settings
        folder = scratch_folder() if where == "auto" and disk != 0 and hasattr(os, "pwrite") else None
        scratch = (folder, scratch_budget(folder, disk, local_ranks)) if folder else None
        return memory_budget(memory, local_ranks), scratch

    def store(
        self,
        name: Hashable,
        source: Files,
        recipe: str,
        reduction: Reduction | None,
        count: int,
        forks: bool,
        local_ranks: int,
    ) -> Store:
        """The store for an epoch over `count` of these files. It replaces any other that has this name."""
        self._resting = False
        key, kept = (recipe, forks and not self.folder), self._stores.pop(name, None)
        if kept and kept.key == key and _same_paths(kept.store.source.paths, source.paths):
            kept.store.source = source
            if kept.store.begin(reduction, count):
                if isinstance(kept.store, TemporaryStore) and kept.store.is_short_of_memory:
                    # A loader that takes turns with this one has read something since. An earlier fold's has not.
                    _empty(other for other, served in kept.earlier.items() if other._served == served)
                self._stores[name] = kept
                return kept.store
        del kept  # Its room is free before the new store measures the machine.
        store: Store
        if self.folder:
            store = DiskStore(source, recipe, self.folder, self.settings.disk, self._began)
        else:
            _empty(other for other in _filling if other._resting)
            _filling.add(self)
            store = TemporaryStore(source, forks, *self.budgets(local_ranks), local_ranks)
        store.begin(reduction, count)
        earlier = weakref.WeakKeyDictionary({other: other._served for other in _filling if other is not self})
        self._stores[name] = _Kept(store, key, earlier)
        return store

    @property
    def _served(self) -> int:
        return sum(kept.store.served for kept in list(self._stores.values()))


def _empty(caches: Iterable[PixelCache]) -> None:
    for cache in list(caches):
        cache._stores = {}


_filling: weakref.WeakSet[PixelCache] = weakref.WeakSet()


def _same_paths(first: Sequence[str], second: Sequence[str]) -> bool:
    if isinstance(first, PathList) and isinstance(second, PathList) and first is not second:
        return first.root == second.root and first.digest() == second.digest()
    return first is second or first == second
