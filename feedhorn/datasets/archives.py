"""Unpacking zip, tar and gzip files, within limits."""

import gzip
import json
import lzma
import math
import shutil
import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from feedhorn.datasets.storage import cache_entry, locked, scratch
from feedhorn.text import printable

MAX_DEPTH = 64  # folders inside one another
_MAX_RATIO, _ALLOWANCE = 200, 64_000_000
_ENTRY = 512  # what a member costs even when it is empty
_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password or a compression method that it lacks.
_FAULTS = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def size_limit(archive_size: int) -> int:
    """The most bytes that a user's archive may unpack to."""
    return _ALLOWANCE + _MAX_RATIO * archive_size


class Tally:
    """Counts an archive's members before they are written, and refuses one that goes past a limit."""

    def __init__(self, archive: object, limit: float) -> None:
        self._archive, self._limit, self._total = archive, limit, 0

    def add(self, name: str, size: int) -> None:
        depth = name.rstrip("/").count("/")
        self._total += size + _ENTRY * (1 + depth)
        if depth > MAX_DEPTH:
            raise self._refusal(f"its folders are nested more than {MAX_DEPTH} deep")
        if self._total > self._limit:
            raise self._refusal(f"it expands to more than {self._limit / 1e6:,.0f} MB")

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"Will not unpack {printable(self._archive)}: {cause}, which is the limit for this archive. "
            "If you trust it, unpack it yourself and pass the folder."
        )


def extract(file: Path, folder: Path, limit: float = math.inf, encoding: str = "utf-8") -> None:
    """Put the content of an archive or a `.gz`, or a copy of any other file, in `folder`, and nothing outside it."""
    tally = Tally(file, limit)

    def counted(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        tally.add(member.name, member.size)
        return tarfile.data_filter(member, destination)

    try:
        if file.suffix.lower() == ".zip":
            # macOS writes UTF-8 names without marking them as such.
            with zipfile.ZipFile(file, metadata_encoding=encoding) as archive:
                for entry in archive.infolist():
                    entry.filename = entry.filename.replace("\\", "/")  # as Windows PowerShell writes them
                    tally.add(entry.filename, entry.file_size)
                archive.extractall(folder, archive.infolist())
        elif is_archive(file.name):
            with tarfile.open(file, encoding=encoding) as tar:
                tar.extractall(folder, filter=counted)
        elif file.suffix == ".gz":
            with gzip.open(file) as source, open(folder / file.stem, "wb") as target:
                shutil.copyfileobj(source, target)
        else:
            shutil.copyfile(file, folder / file.name)
    except UnicodeDecodeError as error:
        raise wrong_encoding(file, encoding) from error
    except _FAULTS as error:
        raise ValueError(
            printable(f"Cannot unpack {file}: {error}. Fetch it again, or unpack it yourself and pass the folder.")
        ) from error


def wrong_encoding(archive: object, encoding: str) -> ValueError:
    return ValueError(
        f"The names in {printable(archive)} are not {encoding} text. Pass the encoding of the system that made it, "
        'such as encoding="gbk", "shift_jis" or "cp437", or unpack it yourself and pass the folder.'
    )


def unpacked(archive: Path, encoding: str = "utf-8", limit: int | None = None) -> Path:
    """Return a folder in `cache_home()` with the content of a user's archive, unpacking each version once."""
    stat = archive.stat()
    version = [stat.st_size, stat.st_mtime_ns]
    folder = cache_entry("archives", archive, *version, *([] if encoding == "utf-8" else [encoding]))
    if not folder.exists():
        with locked(folder), scratch(folder) as staging:
            if not folder.exists():
                _remove_outdated(folder.parent, archive.resolve(), version)
                extract(archive, staging, size_limit(stat.st_size) if limit is None else limit, encoding)
                staging.rename(folder)
    if not (origin := folder.with_name(f".{folder.name}.origin")).exists():
        with suppress(OSError):  # a shared cache may be read-only
            origin.write_text(json.dumps([str(archive.resolve()), version]))
    return folder


def _remove_outdated(home: Path, source: Path, version: list[int] | None) -> None:
    """Remove the copies of other versions of `source`, and the copies of the archives that those held."""
    for origin in list(home.glob(".*.origin")):
        with suppress(OSError, ValueError):  # another process is writing or removing it
            path, made_from = json.loads(origin.read_text())
            if Path(path).is_relative_to(source) and made_from != version:
                copy = home / origin.stem[1:]
                with scratch(copy) as staging:  # renamed first, so that half a copy is never taken for a whole one
                    origin.unlink()
                    copy.rename(staging / copy.name)
                _remove_outdated(home, copy.resolve(), None)
