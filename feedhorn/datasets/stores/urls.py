"""Telling URLs from paths, and keeping credentials out of sight."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote

from feedhorn.datasets.storage import StrPath
from feedhorn.text import printable

T = TypeVar("T")

_URL = re.compile(r"(\w[\w+.-]*::)*[A-Za-z][\w+.-]+://")
# `user:password@`, where a password may hold a slash; and a query, which is where signatures and tokens go.
_LOGIN = re.compile(r"(?<=://)(?:[^/@:]*:(?!\d+/)[^@]*|[^/@]*)@(?:[^/@]*@)*")
_QUERY = re.compile(r"\?[^?]*=.*")
_SIGNED = re.compile(r"(credential|signature|token|accesskeyid|\bsig)=[^\s&,'\"]+", re.IGNORECASE)
# Azure writes a container's name where others write a user's.
_CONTAINERS = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://")
# What a saved config holds in place of a credential. With a colon, YAML would make it a dict.
HIDDEN = "<hidden, so pass it again>"


class Private(Mapping[str, Any]):
    """`storage_options`, which are never shown. A checkpoint holds plain dicts only, so it leaves these out."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if not isinstance(options, Mapping):
            raise ValueError(f"storage_options must be a dict, or None; got a {type(options).__name__}.")
        if HIDDEN in _secrets(options):
            raise ValueError("storage_options came from a saved config, which holds no credentials. Pass them again.")
        self._options = dict(options)

    def __getitem__(self, name: str) -> Any:
        return self._options[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)

    def __repr__(self) -> str:
        return f"<{len(self)} hidden storage options>"


class PrivateURL(str):
    """Reads as a URL without its credentials. A checkpoint holds plain strings only, so it leaves this out."""

    whole: str


def is_url(place: object) -> bool:
    return isinstance(place, str) and _URL.match(place) is not None


def public(place: StrPath) -> str:
    """Return a URL without its login and its query, fit to be shown or saved. A path stays as it is."""
    text = str(os.fspath(place))
    if not is_url(text):
        return text
    text = _QUERY.sub("", text)
    return text if text.startswith(_CONTAINERS) else _LOGIN.sub("", text)


def guarded(place: T) -> T | PrivateURL:
    """Return a URL that holds credentials as a `PrivateURL`, and anything else as it is."""
    if not isinstance(place, str) or public(place) == place:
        return place
    hidden = PrivateURL(public(place))
    hidden.whole = place
    return hidden


def revealed(url: str) -> str:
    return url.whole if isinstance(url, PrivateURL) else url


def login_of(url: str) -> list[str]:
    """Return the user and the password that a URL holds, or as much of them as there is."""
    match = _LOGIN.search(url)
    return [unquote(part) for part in match.group()[:-1].split(":", 1)] if match else []


def without_secrets(message: str, *holders: object) -> str:
    """Return another library's message, less whatever it repeats from these URLs and options."""
    for secret in sorted({secret for holder in holders for secret in _secrets(holder)}, key=len, reverse=True):
        if len(secret) > 3:  # Or the 1 of `?download=1` would vanish from every number.
            message = message.replace(secret, "***")
    message = _SIGNED.sub(r"\1=***", message)  # Keys that came from the environment, which a server may repeat.
    return printable(re.sub(r"\w+://[^\s'\"]+", lambda match: public(match.group()), message))


def _secrets(holder: object) -> Iterator[str]:
    if isinstance(holder, Mapping | list | tuple):
        for item in holder.values() if isinstance(holder, Mapping) else holder:
            yield from _secrets(item)
    elif isinstance(holder, str) and is_url(holder):
        for match in filter(None, (_LOGIN.search(holder), _QUERY.search(holder))):
            for piece in re.split(r"[:@]|[?&][^=&]*=", match.group()):
                yield from (piece, unquote(piece))
    elif isinstance(holder, str):
        yield holder
