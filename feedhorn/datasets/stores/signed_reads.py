"""Reading S3 objects by plain signed requests, for a fraction of the processor time that s3fs takes.

s3fs spends as long on a request as decoding a photo takes, and holds the GIL. It still finds the address and the keys,
and whatever fails here is left to it, since it follows redirects and words the errors.
"""

import hmac
import os
import ssl
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from hashlib import sha256
from http.client import HTTPConnection, HTTPSConnection
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qs, quote, urlsplit
from urllib.request import getproxies, proxy_bypass

# Any other option may change how a request has to be sent.
_HARMLESS = {
    "key", "secret", "token", "anon", "profile", "endpoint_url", "region_name", "max_concurrency", "retries",
    "use_listings_cache", "max_pool_connections", "signature_version", "s3", "aws_access_key_id",
    "aws_secret_access_key", "aws_session_token",
}  # fmt: skip
_METHOD, _NO_BODY = "AWS4-HMAC-SHA256", sha256().hexdigest()
_LONGEST_LINE, _MOST_LINES = 1 << 16, 100
# Signing is given up once it has failed this many times more than it has worked.
_PATIENCE = 8
# Temporary keys are renewed some minutes before they expire.
_ASK_AGAIN_SECONDS = 60


class _Access(NamedTuple):
    bucket: SplitResult
    region: str
    keys: tuple[str, str, str | None] | None  # None for anonymous access.
    until: float


class _Connection:
    """Takes only the answer that it expects, and so need not parse headers, which is most of `http.client`'s time."""

    def __init__(self, host: str, silence: float, trusted: ssl.SSLContext | None) -> None:
        kind = HTTPConnection if trusted is None else partial(HTTPSConnection, context=trusted)
        self._link, self.reusable = kind(host, timeout=silence), True
        self._link.connect()
        self._answers = self._link.sock.makefile("rb")

    def get(self, target: str, headers: dict[str, str], status: int, size: int) -> bytes | None:
        lines = [f"GET {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        self._link.sock.sendall("\r\n".join(lines).encode("ascii"))
        answer = iter(partial(self._answers.readline, _LONGEST_LINE), b"\r\n")
        head = b"".join(islice(answer, _MOST_LINES)).lower()
        whole = b"\r\ncontent-length: %d\r\n" % size in head and b"\r\ntransfer-encoding:" not in head
        if not (whole and head.startswith(b"http/1.1 %d" % status) and next(answer, None) is None):
            return None
        self.reusable = b"\r\nconnection: close" not in head
        content: bytes = self._answers.read(size)
        return content if len(content) == size else None

    def close(self) -> None:
        self._answers.close()
        self._link.close()


class SignedReads:
    """For one bucket of one `S3FileSystem`. A connection that is silent for `silence` seconds is given up."""

    def __init__(self, system: Any, silence: float) -> None:
        self._system, self._silence = system, silence
        options = dict(system.storage_options)
        options |= (options.pop("client_kwargs", None) or {}) | options.pop("config_kwargs", {})
        plain = options.keys() <= _HARMLESS and not _is_proxied(options.get("endpoint_url"))
        self._credit = _PATIENCE if plain else 0
        self._asking, self._idle = threading.Lock(), deque[_Connection]()
        self._known: _Access | None = None
        weakref.finalize(self, _close, self._idle)

    def read(self, path: str, size: int, start: int | None) -> bytes | None:
        """Return a whole object, or `size` bytes from `start`; or None if anything at all is amiss."""
        content = None
        if self._credit > 0:
            with suppress(Exception):  # s3fs will meet the same fault, or get past it.
                content = self._read(path, size, start)
            self._credit += -1 if content is None else 1
        return content

    def _read(self, path: str, size: int, start: int | None) -> bytes | None:
        name, _, key = path.partition("/")
        bucket, region, keys, _ = self._access(name)
        target, now = bucket.path + quote(key), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = {"host": bucket.netloc} if keys is None else signature(bucket.netloc, target, region, now, *keys)
        headers |= {} if start is None else {"range": f"bytes={start}-{start + size - 1}"}
        connection, content = self._connection(bucket), None
        try:
            content = connection.get(target, headers, 200 if start is None else 206, size)
        finally:
            if content is None or not connection.reusable:
                connection.close()
            else:
                self._idle.append(connection)
        return content

    def _connection(self, bucket: SplitResult) -> _Connection:
        with suppress(IndexError):
            return self._idle.pop()
        with self._asking:
            trusted = None if bucket.scheme == "http" else self._trusted
        return _Connection(bucket.netloc, self._silence, trusted)

    @cached_property
    def _trusted(self) -> ssl.SSLContext:
        """The certificates that botocore would trust."""
        return ssl.create_default_context(cafile=os.getenv("AWS_CA_BUNDLE") or os.getenv("REQUESTS_CA_BUNDLE"))

    def _access(self, bucket: str) -> _Access:
        from fsspec.asyn import sync

        with self._asking:
            if self._known is None or self._known.until < time.monotonic():
                # A presigned URL shows the bucket's address and its region, whatever settings they come from.
                url = urlsplit(self._system.url(f"{bucket}/x"))
                region, keys = "", None
                if scope := parse_qs(url.query).get("X-Amz-Credential"):
                    frozen = sync(self._system.loop, self._system.s3._get_credentials().get_frozen_credentials)
                    region, keys = scope[0].split("/")[-3], frozen[:3]
                self._known = _Access(
                    url._replace(path=url.path[:-1]), region, keys, time.monotonic() + _ASK_AGAIN_SECONDS
                )
            return self._known


def signature(host: str, path: str, region: str, now: str, key: str, secret: str, token: str | None) -> dict[str, str]:
    """The headers of AWS's Signature Version 4, for a GET with no query. botocore takes several times as long."""
    headers = {"host": host, "x-amz-content-sha256": _NO_BODY, "x-amz-date": now}
    headers |= {"x-amz-security-token": token} if token else {}
    names, scope = ";".join(headers), f"{now[:8]}/{region}/s3/aws4_request"
    request = "\n".join(["GET", path, "", *map(":".join, headers.items()), "", names, _NO_BODY])
    text = "\n".join([_METHOD, now, scope, sha256(request.encode()).hexdigest()])
    proof = hmac.new(_signing_key(secret, scope), text.encode(), sha256).hexdigest()  # `digest` would yield the GIL.
    return headers | {"Authorization": f"{_METHOD} Credential={key}/{scope}, SignedHeaders={names}, Signature={proof}"}


@lru_cache(8)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def _close(connections: Iterable[_Connection]) -> None:
    for connection in connections:
        connection.close()


def _is_proxied(endpoint: str | None) -> bool:
    host = urlsplit(endpoint or "").hostname
    return bool(getproxies().keys() & {"http", "https"}) and not (host and proxy_bypass(host))
