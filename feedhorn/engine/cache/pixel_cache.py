"""The pixel cache, as users set it."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from feedhorn.datasets.storage import absolute, cache_home
from feedhorn.engine.cache import memory
from feedhorn.engine.cache.sizes import parse_size

Where = str | os.PathLike[str] | None
Size = int | float | str | None


class CacheSettings(NamedTuple):
    where: str | Path | None  # "auto", "memory", the folder of a cache that lasts, or None.
    memory: int | None
    disk: int | None

    @classmethod
    def of(cls, cache: Where = "auto", cache_memory: Size = None, cache_disk: Size = None) -> "CacheSettings":
        """Check a user's arguments."""
        if not isinstance(cache, str | os.PathLike | None) or cache == "":
            raise ValueError(f"cache must be 'auto', 'memory', 'disk', a folder's path or None; got {cache!r}.")
        where: Any = cache
        if cache not in (None, "auto", "memory"):
            where = cache_home() if cache == "disk" else absolute(where)
        return cls(where, parse_size("cache_memory", cache_memory), parse_size("cache_disk", cache_disk))


class PixelCache(memory.PixelCache):
    def __init__(self, cache: Where = "auto", cache_memory: Size = None, cache_disk: Size = None) -> None:
        self.settings = CacheSettings.of(cache, cache_memory, cache_disk)
        super().__init__(self.settings.where if isinstance(self.settings.where, Path) else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return PixelCache, tuple(self.settings)

    def __bool__(self) -> bool:
        return self.settings.where is not None

    def recheck(self) -> None:
        """From now on, a file that has been edited is decoded again."""
        if self.folder is None:
            self._stores.clear()

    def rest(self) -> None:
        """Say that the run is over, so that another cache may take this one's room."""
