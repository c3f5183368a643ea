"""Downloads that are verified, resumed and retried."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from ssl import SSLError
from urllib.error import HTTPError, URLError
from urllib.parse import quote
from urllib.request import Request, urlopen

from tqdm import tqdm

from feedhorn.datasets.archives import extract
from feedhorn.datasets.storage import absolute, locked, scratch
from feedhorn.text import printable

TIMEOUT = 30.0  # seconds of silence that count as a stall
ATTEMPTS = 4  # for each address, not counting those that got further than any before
PAUSE = 1.0  # seconds before a retry, times the failures so far

# Narrower than OSError, so that a full disk is not retried as a fault of the network.
_NETWORK_FAULTS = (URLError, HTTPException, ConnectionError, TimeoutError, SSLError)


class DownloadError(OSError):
    """No address gave the right file."""


def sources(dataset: str, hosts: Sequence[str], built_in: bool = True) -> list[str]:
    """Return the base URLs or folders to try. A mirror replaces built-in hosts and goes before a user's own."""
    mirror = os.environ.get("FEEDHORN_MIRROR")
    if not mirror:
        return list(hosts)
    return [f"{mirror.rstrip('/')}/{dataset}", mirror, *([] if built_in else hosts)]


def mismatch(file: Path, sha256: str) -> str | None:
    """Say why `file` is not the one with this checksum, or return None if it is. One of 32 digits is an MD5."""
    kind = "MD5" if len(sha256) == 32 else "SHA-256"
    if not file.is_file():
        return "no such file"
    with open(file, "rb") as stream:
        found = hashlib.file_digest(stream, kind.replace("-", "").lower()).hexdigest()
    if found == sha256.lower():
        return None
    return (
        f"wrong checksum: expected {kind} {sha256}, got {found} from {file.stat().st_size} bytes "
        "(a file cut short, an error page or another version)"
    )


def find_copy(name: str, sha256: str, folders: Iterable[Path]) -> Path | None:
    """Return the first intact copy of a file in `folders`."""
    return next((folder / name for folder in folders if not mismatch(folder / name, sha256)), None)


def fetch(bases: Sequence[str], target: Path, sha256: str) -> Path:
    """Return an intact file: `target`, downloaded from a base URL, or its namesake in a folder. Hold a lock."""
    if not mismatch(target, sha256):
        return target
    causes = []
    for base in bases:
        if "://" in base:
            address = f"{base.rstrip('/')}/{quote(target.name)}"
            cause, file = _download(address, target, sha256), target
        else:
            file = absolute(base) / target.name
            cause, address = mismatch(file, sha256), str(file)
        if not cause:
            return file
        causes.append(printable(f"  {address}: {cause}") + "\n")
    raise DownloadError(
        f"Cannot download {target.name}.\n{''.join(causes)}"
        f"Try again, set FEEDHORN_MIRROR, or fetch the file by hand and save it as {printable(target)}."
    )


def fetch_folder(
    folder: Path, dataset: str, host: str, name: str, sha256: str, tidy: Callable[[Path], None] | None = None
) -> None:
    """Make `folder` from its namesake in the archive `name`, which is downloaded unless it lies beside `folder`."""
    with locked(folder), scratch(folder) as staging:
        if folder.exists():
            return
        archive = find_copy(name, sha256, [folder.parent])
        extract(
            archive or fetch(sources(dataset, [host]), folder.parent / dataset / "downloads" / name, sha256), staging
        )
        if tidy:
            tidy(staging / folder.name)
        (staging / folder.name).rename(folder)


def fetch_unverified(url: str, target: Path) -> None:
    """Download a file whose checksum is not known. It appears under its name only when it is whole."""
    with locked(target):
        # Nothing could show that what an earlier run left belongs to the same file.
        target.with_name(target.name + ".part").unlink(missing_ok=True)
        if cause := _download(url, target, None):
            raise DownloadError(printable(f"Cannot download {url}: {cause}"))


def _download(url: str, target: Path, sha256: str | None) -> str | None:
    """Download `url` to `target`, or return the cause of the failure."""
    target.parent.mkdir(parents=True, exist_ok=True)
    part = target.with_name(target.name + ".part")
    cause, failures, furthest = None, 0, _size(part)
    while failures < ATTEMPTS:
        time.sleep(PAUSE * failures)
        resumed = _size(part) > 0
        try:
            _append(url, part)
        except HTTPError as error:
            error.close()
            cause = str(error)
            if error.code < 500 and error.code not in (408, 429):
                break
        except _NETWORK_FAULTS as error:
            cause = f"{type(error).__name__}: {error}"
        else:
            if not (cause := mismatch(part, sha256) if sha256 else None):
                part.replace(target)
                return None
            part.unlink()
            if not resumed:  # all of it came from this address, which would only send the same again
                break
        failures += _size(part) <= furthest
        furthest = max(furthest, _size(part))
    return cause


def _append(url: str, part: Path) -> None:
    """Add the bytes that `part` lacks, or start it again where the server ignores `Range`."""
    start = _size(part)
    headers = {"User-Agent": "feedhorn"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        response = urlopen(Request(url, headers=headers), timeout=TIMEOUT)
    except HTTPError as error:
        if error.code != 416 or not start:
            raise
        return error.close()  # nothing lies beyond `start`, so the checksum decides
    start = start if response.status == 206 else 0
    length = response.headers.get("Content-Length")
    total = start + int(length) if length else None
    with (
        response,
        open(part, "ab" if start else "wb") as stream,
        tqdm(desc=part.stem, initial=start, total=total, unit="B", unit_scale=True) as bar,
    ):
        while chunk := response.read1(1 << 18):
            bar.update(stream.write(chunk))
        if total and stream.tell() < total:
            raise IncompleteRead(b"", total - stream.tell())


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
