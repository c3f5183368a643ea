"""Reading small S3 objects with obstore, whose requests take a fifth of s3fs's processor time, and not the GIL.

obstore is never left to find an endpoint or an identity. s3fs reads one object, which applies the user's options, the
AWS configuration and any redirect to another region, and obstore is set up to send what s3fs was seen to send.
"""

import multiprocessing
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from urllib.request import getproxies

from feedhorn.datasets.stores.per_process import PerProcess

if TYPE_CHECKING:
    from obstore.store import S3Credential, S3Store

# Above this many bytes, the cost of the request itself no longer shows.
LARGEST = 2 << 20
# Seconds until s3fs is watched again. botocore renews credentials ten minutes or more before they expire.
TRUSTED_FOR = 60.0

# The options whose whole effect on a read can be seen in its request.
_UNDERSTOOD: dict[str, Any] = {
    **dict.fromkeys(("key", "secret", "token", "username", "password", "anon", "profile", "requester_pays")),
    **dict.fromkeys(("endpoint_url", "use_ssl", "max_concurrency", "use_listings_cache")),
    "client_kwargs": dict.fromkeys(
        ("region_name", "endpoint_url", "use_ssl", "aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    ),
    "config_kwargs": dict.fromkeys(
        (
            *("region_name", "signature_version", "s3", "retries", "max_pool_connections"),
            *("parameter_validation", "response_checksum_validation"),
        )
    ),
}
_HEADERS = {
    *("authorization", "x-amz-security-token", "x-amz-request-payer", "x-amz-date", "x-amz-content-sha256"),
    *("range", "user-agent", "accept-encoding", "amz-sdk-invocation-id", "amz-sdk-request"),
}
_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(?P<key>.+?)/\d{8}/(?P<region>[^/]+)/s3/aws4_request,")

# A task on fsspec's event loop inherits the context of the thread that waits for it.
_sent: ContextVar[list[Any]] = ContextVar("sent")
_buckets = PerProcess["dict[tuple[int, str, float], _Bucket]"]()
# obstore's threads do not survive a fork, and a request in the child would wait for them for ever.
_forked = "obstore" in sys.modules and multiprocessing.parent_process() is not None


def _note_fork() -> None:
    global _forked
    _forked = "obstore" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def read_object(
    system: Any, path: str, start: int | None, size: int, seconds: float, by_s3fs: Callable[[], bytes]
) -> bytes:
    """Return `size` bytes: a whole object, or a part from `start`. Any error that is raised is that of `by_s3fs`."""
    name, _, key = path.partition("/")
    if _forked or size > LARGEST or key != key.strip("/"):  # obstore would drop such a slash.
        return by_s3fs()
    # File systems with equal options count as equal, though each found its endpoint in the environment of its day.
    buckets, which = _buckets.get(dict), (id(system), name, seconds)
    bucket = buckets.get(which) or buckets.setdefault(which, _Bucket(system, name, seconds))
    if time.monotonic() >= bucket.until:
        return bucket.learn(key, by_s3fs)
    return bucket.read(key, start, size) or by_s3fs()


@dataclass(repr=False)
class _Settings:
    endpoint: str
    payer: bool
    region: str = "unsigned"
    key: str = ""
    secret: str = ""
    token: str | None = None

    def credentials(self) -> "S3Credential":
        return {"access_key_id": self.key, "secret_access_key": self.secret, "token": self.token, "expires_at": None}


class _Bucket:
    def __init__(self, system: Any, name: str, seconds: float) -> None:
        self._system, self._name, self._seconds, self._lock = system, name, seconds, threading.Lock()
        self._settings: _Settings | None = None
        self._store: S3Store | None = None
        self._has_worked = self._has_failed = False
        self.until = 0.0

    def read(self, key: str, start: int | None, size: int) -> bytes | None:
        if (store := self._store) is None or (self._has_failed and not self._has_worked):
            return None
        with suppress(Exception):  # s3fs asks again, and says what is wrong.
            # A range is one call, where `get` is two. The extra byte comes only if a whole object has grown.
            content = store.get_range(key, start=start or 0, length=size + (start is None))
            if len(content) == size:
                self._has_worked = True
                return content.to_bytes()
        self._has_failed = True
        return None

    def learn(self, key: str, by_s3fs: Callable[[], bytes]) -> bytes:
        requests: list[Any] = []
        token = _sent.set(requests)
        try:
            with self._lock:
                self._system.s3.meta.events.register("before-send.s3.GetObject", _note_request, __name__)
            content = by_s3fs()
        finally:
            _sent.reset(token)
        with self._lock:
            if time.monotonic() >= self.until:
                settings = _settings(self._system, key, requests[-1]) if requests else None
                if settings != self._settings:
                    self._store = _new_store(self._name, settings, self._seconds) if settings else None
                self._settings, self._has_worked, self._has_failed = settings, False, False
                self.until = time.monotonic() + TRUSTED_FOR
        return content


def _note_request(request: Any, **_: object) -> None:
    _sent.get([]).append(request)


def _settings(system: Any, key: str, request: Any) -> _Settings | None:
    """What makes obstore ask for any key as this request asked for one, or None if that is not known."""
    headers = {
        name.lower(): text.decode() if isinstance(text, bytes) else text for name, text in request.headers.items()
    }
    endpoint = request.url.removesuffix("/" + quote(key))
    if endpoint == request.url or not headers.keys() <= _HEADERS or not _connects_plainly(system, endpoint):
        return None
    if "authorization" not in headers:
        return _Settings(endpoint, "x-amz-request-payer" in headers)
    signature, (access_key, secret) = _SIGNATURE.match(headers["authorization"]), _keys(system)
    if not (signature and secret and signature["key"] == access_key):
        return None
    token = headers.get("x-amz-security-token")
    return _Settings(endpoint, "x-amz-request-payer" in headers, signature["region"], signature["key"], secret, token)


def _connects_plainly(system: Any, endpoint: str) -> bool:
    """Proxies, certificates and the like do not show in a request."""
    own_roots = system.session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
    proxied = getproxies().keys() & {"http", "https", "all"} or os.getenv("AWS_PROXY_URL")
    return _is_within(system.storage_options, _UNDERSTOOD) and not (proxied or (own_roots and "https:" in endpoint))


def _is_within(options: Mapping[str, Any], known: Mapping[str, Any]) -> bool:
    return all(
        name in known and (known[name] is None or _is_within(value or {}, known[name]))
        for name, value in options.items()
    )


def _keys(system: Any) -> tuple[str | None, str | None]:
    from fsspec.asyn import sync

    given = system.client_kwargs
    if secret := system.secret or given.get("aws_secret_access_key"):
        return system.key or given.get("aws_access_key_id"), secret
    found = sync(system.loop, system.session.get_credentials)
    return sync(system.loop, found.get_frozen_credentials)[:2] if found else (None, None)


def _new_store(bucket: str, settings: _Settings, seconds: float) -> "S3Store | None":
    try:
        from obstore.store import S3Store
    except ImportError as error:
        raise ImportError("Reading from S3 needs: pip install 'feedhorn[s3]'") from error
    # Whatever is left unsaid, obstore takes from the environment by rules of its own.
    with suppress(Exception):  # It may refuse a variable there that botocore takes.
        return S3Store(
            bucket,
            endpoint=settings.endpoint,
            aws_endpoint_url_s3=settings.endpoint,
            virtual_hosted_style_request=True,  # That is, the endpoint names the bucket already.
            s3_express=False,
            region=settings.region,
            request_payer=settings.payer,
            skip_signature=not settings.key,
            credential_provider=settings.credentials,
            client_options={"allow_http": True, "allow_invalid_certificates": False, "timeout": timedelta(0, seconds)},
            retry_config={"max_retries": 0},
        )
    return None
