"""Every request to an fsspec file system, with its deadline, its retries and its errors."""

import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

from feedhorn.datasets.stores.per_process import PerProcess
from feedhorn.datasets.stores.protocol import StoreError
from feedhorn.datasets.stores.s3_reads import read_object
from feedhorn.datasets.stores.urls import Private, guarded, login_of, public, revealed, without_secrets
from feedhorn.text import printable

T = TypeVar("T")
Options = Mapping[str, Any] | None
Info = dict[str, Any]

IN_FLIGHT = 128
# The longest pause before each further attempt, in seconds.
PAUSES: tuple[float, ...] = (0.1, 0.5, 2, 5)
# An attempt may take this many seconds, and as long again for each megabyte.
DEADLINE = 30.0

_S3 = ("s3://", "s3a://")
# botocore's work on a request holds the GIL, so it is asked for no more than it has to do.
_BOTOCORE = {
    "max_pool_connections": IN_FLIGHT,
    "retries": {"mode": "standard", "total_max_attempts": 2},
    "parameter_validation": False,
    "response_checksum_validation": "when_required",
}
# These list a whole tree in one go. The `find` of the others passes over a folder that it fails to list.
_FLAT = {"s3", "gs", "abfs"}
# Other blocking file systems, such as FTP's, may have one connection, so their requests take turns.
_SAFE_IN_THREADS = {"memory", "file", "hf", "hdfs", "webhdfs"}
_VERSIONS = ("ETag", "etag", "md5Hash", "generation", "blob_id", "LastModified", "Last-Modified", "mtime", "created")

_turns = PerProcess["threading.RLock"]()


class Remote:
    """A URL and the options that open it. `name` is the URL without its credentials, and nothing else is shown."""

    def __init__(self, url: str, options: Options = None) -> None:
        self._url, self._options = guarded(url), Private(options or {})
        self.name = public(url).rstrip("/")
        self._opened = PerProcess[tuple[Any, str]]()

    def info(self, below: str = "") -> Info:
        return self._attempt(_joined(self.name, below), lambda system, path: dict(system.info(_joined(path, below))))

    def files(self) -> dict[str, Info]:
        """Return every file below this folder, by relative path."""

        def find(system: Any, path: str) -> dict[str, Info]:
            found = system.find(path, detail=True).values() if _is_among(system, _FLAT) else _walk(system, path)
            start = os.path.join(path, "").lstrip("/")
            named = ((info["name"].lstrip("/"), info) for info in found)
            return {name.removeprefix(start): info for name, info in named if name.startswith(start)}

        return self._attempt(self.name, find)

    def read(self, below: str = "", size: int | None = None, start: int | None = None) -> bytes:
        """Return this file, or one below this folder: all of it, or `size` bytes from `start`."""
        span = {} if start is None or size is None else {"start": start, "end": start + size}
        first = True

        def fetch(system: Any, folder: str) -> bytes:
            nonlocal first
            limit = {"timeout": DEADLINE * (1 + (size or 0) / 2**20)} if system.async_impl else {}
            ask: Callable[[], bytes] = partial(system.cat_file, path := _joined(folder, below), **span, **limit)
            if first and size and self.name.startswith(_S3):
                first, ask = False, partial(read_object, system, path, start, size, DEADLINE, ask)
            content = ask()
            if size is not None and len(content) != size:
                cause = "the file has changed" + (", or the server cannot send parts of files" if span else "")
                raise OSError(f"{len(content):,} bytes came in place of {size:,}, so {cause}")
            return content

        return self._attempt(_joined(self.name, below), fetch)

    def _attempt(self, name: str, action: Callable[[Any, str], T]) -> T:
        for pause in (*PAUSES, None):
            try:
                system, path = self._opened.get(self._open)
                shared = system.async_impl or _is_among(system, _SAFE_IN_THREADS)
                with nullcontext() if shared else _turns.get(threading.RLock):
                    return action(system, path)
            except ImportError:
                raise
            except Exception as error:  # Each file system has types of its own.
                cause = without_secrets(f"{type(error).__name__}: {error}", revealed(self._url), self._options)
                settled = _is_settled(error)
            if settled or pause is None:
                break
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        advice = (
            "Check the URL, and the credentials in storage_options."
            if settled
            else f"It was tried {len(PAUSES) + 1} times. Check the connection to the store."
        )
        # Raised out here, so that the first error, which may hold credentials, is not chained to this one.
        raise StoreError(f"Cannot read {printable(name)} ({cause.rstrip(': ')}). {advice}")

    def _open(self) -> tuple[Any, str]:
        from fsspec import url_to_fs

        url, options = revealed(self._url), dict(self._options)
        if not url.startswith(_S3):
            system, path = url_to_fs(url, **options)
            return system, path
        options["config_kwargs"] = _BOTOCORE | options.get("config_kwargs", {})
        login = dict(zip(("key", "secret"), login_of(url), strict=False))
        try:
            # With any more concurrency, s3fs asks for each file's size before it asks for the file.
            system, path = url_to_fs(self.name, **{"max_concurrency": 1, "use_listings_cache": False} | login | options)
        except ImportError as error:
            raise ImportError(f"Reading {printable(self.name)} needs: pip install 'feedhorn[s3]'") from error
        system.retries = 1  # Its own two loops would multiply each of our attempts by 25.
        return system, path


def version_of(info: Info) -> str:
    """Return text that changes when the file does. Where the store does not say, it is new each time."""
    marks = [str(info[key]) for key in _VERSIONS if info.get(key)] or [os.urandom(8).hex()]
    return " ".join([str(info.get("size")), *marks])


def _is_among(system: Any, protocols: set[str]) -> bool:
    return not protocols.isdisjoint([system.protocol] if isinstance(system.protocol, str) else system.protocol)


def _joined(path: str, below: str) -> str:
    return f"{path.rstrip('/')}/{below}" if below else path


def _walk(system: Any, folder: str) -> Iterator[Info]:
    for info in system.ls(folder, detail=True):
        if info["type"] != "directory":
            yield info
        elif len(info["name"].strip("/")) > len(folder.strip("/")):
            yield from _walk(system, info["name"])


def _is_settled(error: BaseException) -> bool:
    """Whether asking again would get the same answer."""
    if isinstance(error, FileNotFoundError) and isinstance(error.__cause__, OSError):
        return False  # Over HTTP, a failed connection is reported as a missing file.
    refused = getattr(error, "status", None) in (401, 403) or "Credential" in type(error).__name__
    return refused or isinstance(error, FileNotFoundError | PermissionError | TypeError | ValueError)
