"""The limit on the copies of Parquet row groups, of which each file has a folder in `cache_home()`."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from feedhorn.datasets.storage import cache_home, is_writable, locked
from feedhorn.datasets.stores.protocol import StoreError
from feedhorn.text import printable


def make_room(wanted: Mapping[Path, int]) -> None:
    """Delete other copies, longest unused first, until these folders can grow to these sizes within the limit."""
    root, needed = cache_home() / "parquet", sum(wanted.values())
    if not (wanted and is_writable(root)):
        return
    advice = "Set FEEDHORN_CACHE to a folder with more room, or use local Parquet files that are not compressed."
    try:
        with locked(root / "room"):
            folders = sorted(filter(Path.is_dir, root.iterdir()), key=os.path.getmtime)
            sizes = {folder: _size(folder) for folder in folders}
            limit = (shutil.disk_usage(root).free + sum(sizes.values())) // 2
            if needed > limit and any(sizes.get(folder, 0) < size for folder, size in wanted.items()):
                raise StoreError(
                    f"Copies of these Parquet files need {needed / 1e9:.3g} GB, and may take {limit / 1e9:.3g} GB, "
                    f"which is half of the room in {printable(cache_home())}. {advice}"
                )
            excess = needed + sum(size for folder, size in sizes.items() if folder not in wanted) - limit
            for folder in folders:
                if folder in wanted:
                    with suppress(PermissionError):  # It is another user's.
                        os.utime(folder)
                elif excess > 0:
                    shutil.rmtree(folder, ignore_errors=True)
                    excess -= sizes[folder]
    except OSError as error:
        raise StoreError(f"Cannot copy row groups to {printable(cache_home())}: {error.strerror}. {advice}") from error


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.images"))
