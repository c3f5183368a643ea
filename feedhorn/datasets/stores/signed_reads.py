"""Reading S3 objects through signed URLs, at a quarter of the processor time that s3fs takes for a request.

That time is as much as decoding a photo takes, and it holds the GIL. Whatever fails here is left to s3fs, which
follows redirects and words the errors.
"""

import asyncio
import atexit
import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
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
_VALID_SECONDS = 300
# Signing is given up once it has failed this many times more than it has worked.
_PATIENCE = 8

_sessions = PerProcess["ClientSession"]()


class SignedReads:
    """For one `S3FileSystem`, on its event loop."""

    def __init__(self, system: Any, in_flight: int, silence: float) -> None:
        self._system, self._in_flight, self._silence = system, in_flight, silence
        options = dict(system.storage_options)
        options |= (options.pop("client_kwargs", None) or {}) | options.pop("config_kwargs", {})
        plain = options.keys() <= _HARMLESS and "AWS_CA_BUNDLE" not in os.environ
        self._credit = _PATIENCE if plain and not _is_proxied(options.get("endpoint_url")) else 0

    def start(self, path: str, size: int, start: int | None, otherwise: Callable[[], Future[bytes]]) -> Future[bytes]:
        if self._credit <= 0:
            return otherwise()
        return asyncio.run_coroutine_threadsafe(self._read(path, size, start, otherwise), self._system.loop)

    async def _read(self, path: str, size: int, start: int | None, otherwise: Callable[[], Future[bytes]]) -> bytes:
        from aiohttp import ClientTimeout
        from yarl import URL

        try:
            async with _sessions.get(self._new_session).get(
                URL(await self._system._url(path, _VALID_SECONDS), encoded=True),
                headers=None if start is None else {"Range": f"bytes={start}-{start + size - 1}"},
                timeout=ClientTimeout(sock_connect=self._silence, sock_read=self._silence),
                allow_redirects=False,
            ) as response:
                if response.status == (200 if start is None else 206) and response.content_length == size:
                    content = await response.read()
                    self._credit += 1
                    return content
        except Exception:  # It may name the signed URL, so it goes no further.
            pass
        self._credit -= 1
        return await asyncio.wrap_future(otherwise())

    def _new_session(self) -> "ClientSession":
        from aiohttp import ClientSession, DummyCookieJar, TCPConnector

        session = ClientSession(
            connector=TCPConnector(limit=self._in_flight),
            cookie_jar=DummyCookieJar(),
            headers={"Accept-Encoding": "identity"},
            auto_decompress=False,
        )
        atexit.register(_close, session, self._system.loop, os.getpid())
        return session


def _close(session: "ClientSession", loop: asyncio.AbstractEventLoop, owner: int) -> None:
    if os.getpid() == owner:
        asyncio.run_coroutine_threadsafe(session.close(), loop).result(5)


def _is_proxied(endpoint: str | None) -> bool:
    host = urlsplit(endpoint or "").hostname
    return bool(getproxies().keys() & {"http", "https"}) and not (host and proxy_bypass(host))
