"""Telling URLs from paths, and keeping their credentials out of sight."""

import os
import re
from urllib.parse import unquote

from feedhorn.datasets.storage import StrPath

_URL = re.compile(r"(\w[\w+.-]*::)*[A-Za-z][\w+.-]+://")
# In a URL, `user:password@` and a query, which is where signatures and tokens go.
_LOGIN = re.compile(r"(?<=://)(?:[^/@:]*:(?!\d+/)[^@]*|[^/@]*)@(?:[^/@]*@)*")
_QUERY = re.compile(r"\?[^?]*=.*")
# Azure writes a container's name where others write a user's.
_CONTAINERS = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://")


def is_url(place: object) -> bool:
    return isinstance(place, str) and _URL.match(place) is not None


def public(place: StrPath) -> str:
    """Return a URL without its login and its query, fit to be shown or saved. A path stays as it is."""
    text = os.fspath(place)
    if not is_url(text):
        return text
    text = _QUERY.sub("", text)
    return text if text.startswith(_CONTAINERS) else _LOGIN.sub("", text)


def secrets_in(url: str) -> list[str]:
    """Return the pieces of a URL that `public` removes, as written and as decoded."""
    parts = [match.group() for pattern in (_LOGIN, _QUERY) for match in pattern.finditer(url)]
    pieces = [piece for part in parts for piece in re.split(r"[:@]|[?&][^=&]*=", part) if piece]
    return pieces + [unquote(piece) for piece in pieces]
