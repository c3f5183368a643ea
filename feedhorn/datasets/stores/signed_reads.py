"""Reading S3 objects with plain signed requests, at a quarter of the processor time that s3fs takes.

s3fs spends as long on a request as decoding a photo takes, and holds the GIL. Whatever fails here is still left to it,
since it follows redirects and words the errors.
"""

import asyncio
import atexit
import hmac
import os
import ssl
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, parse_qs, quote, urlsplit
from urllib.request import getproxies, proxy_bypass

from feedhorn.datasets.stores.per_process import PerProcess

if TYPE_CHECKING:
    from aiohttp import ClientSession

# Any other option may change how a request has to be sent.
_HARMLESS = {
    "key", "secret", "token", "anon", "profile", "endpoint_url", "region_name", "max_concurrency", "retries",
    "use_listings_cache", "max_pool_connections", "signature_version", "s3", "aws_access_key_id",
    "aws_secret_access_key", "aws_session_token",
}  # fmt: skip
_METHOD, _NO_BODY = "AWS4-HMAC-SHA256", sha256().hexdigest()
# Signing is given up once it has failed this many times more than it has worked.
_PATIENCE = 8

_sessions = PerProcess["ClientSession"]()


class SignedReads:
    """For one bucket of one `S3FileSystem`, on its event loop."""

    def __init__(self, system: Any, in_flight: int, silence: float) -> None:
        self._system, self._in_flight, self._silence = system, in_flight, silence
        options = dict(system.storage_options)
        options |= (options.pop("client_kwargs", None) or {}) | options.pop("config_kwargs", {})
        plain = options.keys() <= _HARMLESS and not _is_proxied(options.get("endpoint_url"))
        self._credit = _PATIENCE if plain else 0
        self._asking = asyncio.Lock()
        self._address: tuple[SplitResult, str, Any] | None = None

    def start(self, path: str, size: int, start: int | None, otherwise: Callable[[], Future[bytes]]) -> Future[bytes]:
        if self._credit <= 0:
            return otherwise()
        return asyncio.run_coroutine_threadsafe(self._read(path, size, start, otherwise), self._system.loop)

    async def _read(self, path: str, size: int, start: int | None, otherwise: Callable[[], Future[bytes]]) -> bytes:
        from aiohttp import ClientTimeout
        from yarl import URL

        span = {} if start is None else {"Range": f"bytes={start}-{start + size - 1}"}
        try:
            url, headers = await self._signed(path)
            async with _sessions.get(self._new_session).get(
                URL(url, encoded=True),
                headers=headers | span,
                timeout=ClientTimeout(sock_connect=self._silence, sock_read=self._silence),
                allow_redirects=False,
            ) as response:
                if response.status == (200 if start is None else 206) and response.content_length == size:
                    content = await response.read()
                    self._credit += 1
                    return content
        except Exception:  # s3fs will meet the same fault, or get past it.
            pass
        self._credit -= 1
        return await asyncio.wrap_future(otherwise())

    async def _signed(self, path: str) -> tuple[str, dict[str, str]]:
        bucket, _, key = path.partition("/")
        if self._address is None:
            async with self._asking:
                self._address = self._address or await self._find(bucket)
        url, region, credentials = self._address
        target = url.path + quote(key)
        whole = f"{url.scheme}://{url.netloc}{target}"
        if credentials is None:
            return whole, {}
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return whole, signature(url.netloc, target, region, now, *(await credentials.get_frozen_credentials())[:3])

    async def _find(self, bucket: str) -> tuple[SplitResult, str, Any]:
        """A bucket's address and region, both of which one presigned URL shows; and its keys, which renew themselves."""
        url = urlsplit(await self._system._url(f"{bucket}/x"))
        url, scope = url._replace(path=url.path[:-1]), parse_qs(url.query).get("X-Amz-Credential")
        if not scope:  # Access is anonymous.
            return url, "", None
        return url, scope[0].split("/")[-3], (await self._system.get_s3())._get_credentials()

    def _new_session(self) -> "ClientSession":
        from aiohttp import ClientSession, DummyCookieJar, TCPConnector

        trusted = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE")  # As botocore chooses.
        session = ClientSession(
            connector=TCPConnector(limit=self._in_flight, ssl=ssl.create_default_context(cafile=trusted)),
            cookie_jar=DummyCookieJar(),
            headers={"Accept-Encoding": "identity"},
            auto_decompress=False,
        )
        atexit.register(_close, session, self._system.loop, os.getpid())
        return session


def signature(host: str, path: str, region: str, now: str, key: str, secret: str, token: str | None) -> dict[str, str]:
    """The headers of AWS's Signature Version 4, for a GET with no query. botocore takes ten times as long."""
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


def _close(session: "ClientSession", loop: asyncio.AbstractEventLoop, owner: int) -> None:
    if os.getpid() == owner:
        asyncio.run_coroutine_threadsafe(session.close(), loop).result(5)


def _is_proxied(endpoint: str | None) -> bool:
    host = urlsplit(endpoint or "").hostname
    return bool(getproxies().keys() & {"http", "https"}) and not (host and proxy_bypass(host))
