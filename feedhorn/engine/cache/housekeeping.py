"""Showing and freeing the space of the cache that lasts. Any of its files may be deleted at any time."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedhorn.datasets.storage import StrPath, absolute, cache_home
from feedhorn.engine.cache.budgets import disk_limit
from feedhorn.engine.cache.disk_format import FORMAT, key_of, names_in
from feedhorn.engine.cache.sizes import size_text
from feedhorn.engine.cache.stamps import stamps_of
from feedhorn.text import printable

# The images of one file that are looked at, so that a sweep stays quick on a network drive.
_SAMPLE = 64
# Written in each folder, to say what it holds. Its date is that of the folder's last use.
RECIPE = "recipe.txt"


def pixel_files(root: Path) -> list[Path]:
    return sorted(root.glob(f"{FORMAT}/*/*.pixels"))


def size_of(files: Iterable[Path]) -> int:
    total = 0
    for file in files:
        with suppress(OSError):
            total += file.stat().st_size
    return total


def _delete(file: Path) -> None:
    with suppress(OSError):
        file.unlink()
        file.with_suffix(".names").unlink()


def _dead_share(file: Path, sample: int | None) -> float:
    """The share of its images that have since been edited or removed, as far as that is known."""
    try:
        names = names_in(file)
    except OSError:
        return 0
    if sample and len(names) > sample:
        names = [names[number * len(names) // sample] for number in range(sample)]
    stamps = stamps_of([path for _, path in names], np.arange(len(names))).tolist()
    dead = sum(key != key_of(path, stamp).hex() for (key, path), stamp in zip(names, stamps, strict=True))
    return dead / max(len(names), 1)


def sweep(files: Iterable[Path]) -> None:
    """Delete the files that are at least half dead. The rest of their images are decoded again when next needed."""
    for file in files:
        if _dead_share(file, _SAMPLE) >= 0.5:
            _delete(file)


def last_written(files: Iterable[Path]) -> float:
    with suppress(OSError):
        return max((file.stat().st_mtime for file in files), default=0)
    return time.time()  # Another process is at work on them.


def _last_used(folder: Path) -> float:
    return last_written(folder.glob("*"))


def make_room(root: Path, size: int, idle_since: float) -> None:
    """Shrink the cache to `size`: dead files go first, and then the folders that have been idle longest."""
    sweep(pixel_files(root))
    files = pixel_files(root)
    held, used = size_of(files), {folder: _last_used(folder) for folder in {file.parent for file in files}}
    for file in sorted(files, key=lambda file: used[file.parent]):
        if held > size and used[file.parent] < idle_since:
            held -= size_of([file])
            _delete(file)


def tidy(folder: StrPath | None = None, prune: bool = False, clear: bool = False) -> str:
    """Do what `feedhorn cache` is asked to, and return its report. Only the cache's own files are touched."""
    root = cache_home() if folder is None else absolute(folder)
    if folder is not None and not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}. Give the path that was passed as cache=.")
    before = size_of(files := pixel_files(root))
    for file in files:
        if clear or (prune and _dead_share(file, None)):
            file.unlink(missing_ok=True)
            file.with_suffix(".names").unlink(missing_ok=True)
    lines = []
    for place in sorted(root.glob(f"{FORMAT}/*/"), key=_last_used, reverse=True):
        if kept := list(place.glob("*.pixels")):
            date = time.strftime("%Y-%m-%d %H:%M", time.localtime(_last_used(place)))
            about = (place / RECIPE).read_text("utf-8", "replace") if (place / RECIPE).exists() else place.name
            lines.append(f"{size_text(size_of(kept)):>10}  last used {date}  {printable(about)}")
        elif clear or prune:
            with suppress(OSError):
                (place / RECIPE).unlink(missing_ok=True)
                place.rmdir()
    held = size_of(pixel_files(root))
    limit = size_text(disk_limit(root, None, held))
    summary = f"The pixel cache in {printable(root)} holds {size_text(held)}. By default it may grow to {limit}."
    return "\n".join([*([f"Freed {size_text(before - held)}."] if prune or clear else []), summary, *lines])
