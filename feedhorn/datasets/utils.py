"""The helpers for archives that datasets written for pl_bolts call."""

import tarfile
from collections.abc import Iterable
from pathlib import Path

from feedhorn.datasets.archives import extract, is_archive, size_limit
from feedhorn.datasets.storage import StrPath
from feedhorn.text import printable


def extract_archive(from_path: StrPath, to_path: StrPath | None = None, remove_finished: bool = False) -> None:
    """Unpack a zip, a tar or a `.gz` into `to_path`, or else beside itself."""
    file = Path(from_path)
    if not (is_archive(file.name) or file.suffix == ".gz"):
        raise ValueError(f"Cannot unpack {printable(file)}: its name is not that of a zip, a tar or a .gz file.")
    folder = file.parent if to_path is None else Path(to_path)
    folder.mkdir(parents=True, exist_ok=True)
    extract(file, folder, size_limit(file.stat().st_size))
    if remove_finished:
        file.unlink()


def safe_extract_tarfile(
    tar: tarfile.TarFile, path: StrPath = ".", members: Iterable[tarfile.TarInfo] | None = None
) -> None:
    """Unpack an open tar into `path`, and nothing outside it."""
    tar.extractall(path, members, filter="data")
