"""Where feedhorn keeps its own files, and how it writes them without leaving half of one."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

StrPath = str | os.PathLike[str]


def cache_home() -> Path:
    """Return `$FEEDHORN_CACHE`, else `$XDG_CACHE_HOME/feedhorn`, else `~/.cache/feedhorn`."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "feedhorn"
    return absolute(os.environ.get("FEEDHORN_CACHE") or default)


def cache_entry(kind: str, source: Path, *version: object) -> Path:
    """Return the place in `cache_home()` for what is made from one version of `source`."""
    key = hashlib.sha256(ascii((str(source.resolve()), *version)).encode()).hexdigest()[:16]
    return cache_home() / kind / f"{source.name[:40]}-{key}"


def absolute(path: StrPath) -> Path:
    """Expand `~` and pin the path against a later change of directory. Links stay as they are."""
    if url := re.match(r"[\w:+.-]{2,}://", os.fspath(path)):  # The rest may hold a password, so it is not shown.
        raise ValueError(
            f"Expected a local path; got a URL, {url[0]}... ImageFolderDataModule reads URLs, and so do its from_csv, "
            "from_dataframe, from_shards and from_parquet."
        )
    return Path(path).expanduser().absolute()


def is_writable(folder: Path) -> bool:
    """Whether `folder` can be written to, or made."""
    return os.access(next(place for place in (folder, *folder.parents) if place.exists()), os.W_OK)


def locked(target: Path) -> FileLock:
    """Return the lock under which one process at a time may make `target`. It dies with its process."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(target.with_name(f".{target.name}.lock"))


@contextmanager
def scratch(target: Path) -> Iterator[Path]:
    """Yield an empty hidden folder beside `target`, to build it in and rename it from.

    The name is fixed so that what a killed process left is cleared. The caller must hold a lock.
    """
    folder = target.with_name(f".{target.name}.partial")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
