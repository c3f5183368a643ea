"""Unpacking zip, tar and gzip files."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from feedhorn.datasets.storage import cache_entry, locked, scratch

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password or a compression method that it lacks.
_FAULTS = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def extract(file: Path, folder: Path) -> None:
    """Put the content of an archive or a `.gz`, or a copy of any other file, in `folder`, and nothing outside it."""
    try:
        if file.suffix.lower() == ".zip":
            # macOS writes UTF-8 names without marking them as such.
            with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
                archive.extractall(folder)
        elif is_archive(file.name):
            with tarfile.open(file) as tar:
                tar.extractall(folder, filter="data")
        elif file.suffix == ".gz":
            with gzip.open(file) as source, open(folder / file.stem, "wb") as target:
                shutil.copyfileobj(source, target)
        else:
            shutil.copyfile(file, folder / file.name)
    except (*_FAULTS, UnicodeDecodeError) as error:
        raise ValueError(
            f"Cannot unpack {file}: {error}. Fetch it again, or unpack it yourself and pass the folder."
        ) from error


def unpacked(archive: Path) -> Path:
    """Return a folder in `cache_home()` with the content of a user's archive, unpacking each version once."""
    stat = archive.stat()
    folder = cache_entry("archives", archive, stat.st_size, stat.st_mtime_ns)
    if not folder.exists():
        with locked(folder), scratch(folder) as staging:
            if not folder.exists():
                extract(archive, staging)
                staging.rename(folder)
    return folder
