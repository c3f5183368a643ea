"""Many paths in little memory, and the orders they come in."""

import hashlib
import os
import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedhorn.datasets.storage import StrPath

_RUN = 4096  # paths decoded at a time


class PathList(Sequence[str]):
    """The full paths of files under `root`, in two flat buffers that forked workers share without copying.

    The relative paths come in runs of `(prefix, names)`, so that a scan makes no string for each one.
    """

    def __init__(self, root: StrPath, runs: Iterable[tuple[str, list[str]]]) -> None:
        self.root = os.fspath(root)
        self._prefix = os.path.join(self.root, "")
        self._text, self._starts = bytearray(), array("q", [0])
        self._digest: bytes | None = None
        for prefix, names in runs:
            if not names:
                continue
            text = (prefix + f"\0{prefix}".join(names) + "\0").encode("utf-8", "surrogatepass")
            ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 0).astype(np.int64) + len(self._text) + 1
            self._starts.frombytes(ends.tobytes())
            self._text += text

    @classmethod
    def of(cls, paths: Sequence[str]) -> "PathList":
        """Hold absolute paths, with their deepest common folder as the root."""
        # `commonpath` would turn "s3://" into "s3:/".
        root = os.path.dirname(os.path.commonprefix(paths and [min(paths), max(paths)]))  # noqa: RUF071
        start = len(os.path.join(root, ""))
        names = [path[start:] for path in paths]
        return cls(root, [("", names if os.sep == "/" else [name.replace(os.sep, "/") for name in names])])

    def names(self) -> list[str]:
        """Return every path below `root`, with forward slashes."""
        return self._text.decode("utf-8", "surrogatepass").split("\0")[:-1]

    def among(self, names: list[str]) -> "PathList":
        """Hold some of `names()`, with their deepest common folder as the root."""
        inner = os.path.commonprefix([min(names), max(names)]).rpartition("/")[0]  # noqa: RUF071
        if not inner:
            return PathList(self.root, [("", names)])
        return PathList(self._prefix + inner.replace("/", os.sep), [("", [name[len(inner) + 1 :] for name in names])])

    def relative(self, index: int) -> str:
        """Return a path below `root`, with forward slashes."""
        index = range(len(self._starts) - 1)[index]
        return self._text[self._starts[index] : self._starts[index + 1] - 1].decode("utf-8", "surrogatepass")

    def at(self, rows: Iterable[int]) -> list[str]:
        """Return the paths at these places, none negative, several times quicker than one by one."""
        text, starts = self._text, self._starts
        return self._whole(b"".join([text[starts[row] : starts[row + 1]] for row in rows]))

    def encoded(self) -> tuple[bytes, memoryview, np.ndarray] | None:
        """Return the root's prefix, the text and each name's start in it, if the system spells the paths just so."""
        if not self._is_native:
            return None
        return os.fsencode(self._prefix), memoryview(self._text).toreadonly(), np.frombuffer(self._starts, np.int64)

    @cached_property
    def _is_native(self) -> bool:
        try:
            return os.sep == "/" and (self._text.isascii() or os.fsencode(self._text.decode()) == self._text)
        except UnicodeError:
            return False

    def _whole(self, text: bytes | bytearray) -> list[str]:
        names = text.decode("utf-8", "surrogatepass").replace("/", os.sep).split("\0")
        return list(map(self._prefix.__add__, names[:-1]))

    def digest(self) -> bytes:
        """Return a hash of the relative paths in order, the same for any root and on any system."""
        if self._digest is None:
            text = composed(self._text.decode("utf-8", "surrogatepass"))
            self._digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()
        return self._digest

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return self._prefix + self.relative(index).replace("/", os.sep)

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _RUN):
            yield from self._whole(self._text[self._starts[start] : self._starts[min(start + _RUN, len(self))]])

    def __repr__(self) -> str:
        return f"PathList({len(self)} files under {self.root!r})"


def paths_at(paths: Sequence[str], rows: Iterable[int]) -> list[str]:
    return paths.at(rows) if type(paths) is PathList else [paths[row] for row in rows]


def composed(name: str) -> str:
    """Return the one spelling of a name whose accents macOS and Linux store differently."""
    return unicodedata.normalize("NFC", name)


def path_order(path: str) -> str:
    """Sort key: folder by folder, by code point."""
    return composed(path).replace(os.sep, "\0").replace("/", "\0")


def in_path_order(names: list[str]) -> list[int]:
    """Return the places of relative paths, sorted by `path_order`."""
    text = "".join(names)
    keys = names if text.isascii() and "/" not in text else list(map(path_order, names))
    return sorted(range(len(names)), key=keys.__getitem__)


def natural_order(path: str) -> tuple[list[Any], str]:
    """Sort key: as `path_order`, but 2 comes before 10."""
    pieces = re.split(r"(\d+)", path_order(path))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], path
