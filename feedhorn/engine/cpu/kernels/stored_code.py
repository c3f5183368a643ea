"""Compiled kernels on disk. Whatever is wrong with a file or its folder, the kernel is compiled again.

Numba's own files have a shared index with no lock and no checksum, and miss an edit to a helper in another file. Here
each signature has one file that vouches for itself, and a new version replaces the old.
"""

import ast
import contextlib
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_ROOT = Path(__file__).parents[4]


@cache
def _sources(path: Path) -> bytes:
    """A digest of a file, and of every module of feedhorn's that it imports, directly or not."""
    text, names = path.read_bytes(), set[str]()
    for node in ast.parse(text).body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("feedhorn."):
            names |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
    imported = (file for name in sorted(names) if (file := _ROOT / f"{name.replace('.', '/')}.py").exists())
    return hashlib.sha256(text + b"".join(map(_sources, imported))).digest()


class _Files:
    """Stands in for Numba's index and data files."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        source = Path(function.__code__.co_filename)
        self._stem = Path(folder, f"{source.stem}.{function.__name__}")
        self._version = _sources(source) + numba.__version__.encode()

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature, processor = key[:2]
        options = signature, processor, sys.implementation.cache_tag, numba.config.BOUNDSCHECK
        return Path(f"{self._stem}-{hashlib.sha256(repr(options).encode()).hexdigest()[:16]}.kernel")

    def _seal(self, path: Path, code: bytes) -> bytes:
        return hashlib.sha256(self._version + path.name.encode() + code).digest()

    def load(self, key: tuple[Any, ...]) -> Any:
        stored = (path := self._path(key)).read_bytes()
        seal, code = stored[:32], stored[32:]
        return pickle.loads(code) if seal == self._seal(path, code) else None

    def save(self, key: tuple[Any, ...], compiled: Any) -> None:
        path, code = self._path(key), serialize.dumps(compiled)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            partial.write_bytes(self._seal(path, code) + code)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


class StoredCode(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, function)

    def _guard_against_spurious_io_errors(self) -> contextlib.suppress:
        return contextlib.suppress(OSError)
