"""Telling which samples a split holds, in a form that a checkpoint can keep."""

import os
import zlib
from collections.abc import Callable
from hashlib import blake2b, sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, TensorDataset

from feedhorn.datasets.spread import spread_rows
from feedhorn.datasets.stores.urls import is_url
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.files import names_digest
from feedhorn.engine.sources.known_datasets import path_of, source_of
from feedhorn.engine.sources.wrappers import Transformed, labels_of, unwrap

# How many training samples a checkpoint knows again: fewer where each is a request to a store.
_MARKS, _REMOTE_MARKS = 4096, 256
_HEAD_BYTES = 16384
_MARK = np.dtype([("name", "<u4"), ("content", "<u8")])


def fingerprint(dataset: Any) -> str:
    """Which samples a split holds, and in what order: the same on any machine, wherever the data lies."""
    if dataset is None or isinstance(dataset, IterableDataset):
        return "none"
    base, rows = unwrap(dataset)
    if not len(rows):
        return "none"
    source, digest = source_of(base), sha256(rows.astype("<i8").tobytes())
    if path_of(base, 0) is not None:
        paths = base.paths if hasattr(base, "paths") else [path for path, _ in base.samples]
        digest.update(source.identity(rows) if source else names_digest(paths, base.root))
    if (labels := labels_of(base)) is not None:
        digest.update(labels.astype(labels.dtype.newbyteorder("<")).tobytes())
    if isinstance(source, Arrays):
        digest.update(source.identity(rows))
    if value_range := getattr(base, "decoding", {}).get("value_range"):
        digest.update(repr(value_range).encode())
    return f"{len(rows)} samples, {digest.hexdigest()[:16]}"


class _Marks(NamedTuple):
    """A cheap hash of every sample, and a way to hash the content of some."""

    names: NDArray[np.uint32]
    contents: Callable[[Ints], list[int]]
    remote: bool = False

    @property
    def most(self) -> int:
        return _REMOTE_MARKS if self.remote else _MARKS


def _marks(dataset: Any) -> _Marks:
    base, rows = unwrap(dataset)
    while isinstance(base, Transformed):
        base, inner = unwrap(base.dataset)
        rows = inner[rows]
    if path_of(base, 0) is not None:
        return _file_marks([path_of(base, row) or "" for row in rows.tolist()], getattr(base, "store", None))
    source = source_of(base)
    if isinstance(source, Arrays) or isinstance(base, TensorDataset):
        values = source.pixels if isinstance(source, Arrays) else base.tensors[0].detach().cpu()
        middle = values[(slice(None), *(side // 2 for side in values.shape[1:-1]))][rows]
        return _Marks(
            np.array([zlib.crc32(_bytes(line)) for line in middle], np.uint32),
            lambda places: [_hash(_bytes(values[row])) for row in rows[places].tolist()],
        )
    # Nothing is known of such samples but their rows, and those mean something only where a seed has chosen them.
    kind, known = type(base).__qualname__, rows if len(rows) < len(base) else rows[:0]
    return _Marks(known.astype(np.uint32), lambda places: [_hash(f"{kind} {row}".encode()) for row in known[places]])


def _bytes(values: Any) -> bytes:
    return np.asarray(values if isinstance(values, np.ndarray) else values.double()).tobytes()


def _hash(data: bytes, length: int = 0) -> int:
    return int.from_bytes(blake2b(data, digest_size=8, salt=length.to_bytes(8)).digest())


def _file_marks(paths: list[str], store: Any) -> _Marks:
    def content(path: str) -> int:
        try:
            if store is not None:
                whole = store.read(path)
                return _hash(whole[:_HEAD_BYTES], len(whole))
            with open(path, "rb", buffering=0) as file:
                return _hash(file.read(_HEAD_BYTES), os.fstat(file.fileno()).st_size)
        except OSError:
            return 0  # The loader says what is wrong with it.

    def contents(places: Ints) -> list[int]:
        chosen = [paths[place] for place in places.tolist()]
        _ticket = store and store.preview(chosen)
        return list(map(content, chosen))

    names = [zlib.crc32(os.path.basename(path).encode(errors="surrogatepass")) for path in paths]
    remote = store is not None and "://" in paths[0]
    return _Marks(np.array(names, np.uint32), contents, remote)


def is_remote(dataset: Any) -> bool:
    if dataset is None or isinstance(dataset, IterableDataset):
        return False
    base, rows = unwrap(dataset)
    return is_remote(base.dataset) if isinstance(base, Transformed) else len(rows) > 0 and is_url(path_of(base, 0))


def sample_marks(dataset: Any) -> str:
    """Hashes of the names and the content of a split's samples, or of a fixed draw from a larger split."""
    if fingerprint(dataset) == "none":
        return ""
    marks = _marks(dataset)
    places = np.argsort(marks.names, kind="stable")[: marks.most]
    return np.array(list(zip(marks.names[places], marks.contents(places), strict=True)), _MARK).tobytes().hex()


def known_again(stored: str, dataset: Any) -> list[int]:
    """The places in `dataset` of samples that `sample_marks` stored."""
    if not stored or fingerprint(dataset) == "none":
        return []
    known, marks = np.frombuffer(bytes.fromhex(stored), _MARK), _marks(dataset)
    # A file may have been renamed, so others are read besides those that have a known name.
    total, count = len(marks.names), 4 * marks.most
    others = np.arange(total) if total <= count else spread_rows(total, count)
    places = np.union1d(np.flatnonzero(np.isin(marks.names, known["name"])), others)
    contents = set(known["content"].tolist()) - {0}
    return [place for place, found in zip(places.tolist(), marks.contents(places), strict=True) if found in contents]
