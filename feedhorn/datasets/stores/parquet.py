"""Parquet files of encoded images.

Parquet gives out a whole row group or nothing. So a group is read once, when one of its images is first wanted, to
learn where each image lies: in the file itself if that is local and uncompressed, and otherwise in a plain copy of the
group, which is kept in `cache_home()` for every process to share.
"""

import mmap
import os
import struct
import threading
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from feedhorn.datasets.image_files import Layout
from feedhorn.datasets.storage import cache_home, locked, scratch
from feedhorn.datasets.stores import columns
from feedhorn.datasets.stores.blobs import Blob, LocalBlob, check_unchanged, kept_at
from feedhorn.datasets.stores.layouts import Finder, Rows, by_split, make_layout
from feedhorn.datasets.stores.names import below
from feedhorn.datasets.stores.parquet_copies import make_room
from feedhorn.datasets.stores.per_process import PerProcess
from feedhorn.datasets.stores.places import Patterns, common_folder, find_files, for_each
from feedhorn.datasets.stores.protocol import StoreError
from feedhorn.datasets.stores.read_ahead import ReadAhead
from feedhorn.datasets.stores.remote import Options
from feedhorn.datasets.stores.split_names import by_name, check_apart
from feedhorn.text import printable

if TYPE_CHECKING:
    import pyarrow.parquet as pq

_BUFFER = 8 << 20
# Reading a row group may take as much memory as it has bytes.
_GROUPS_AT_ONCE = 8


def parquet_finder(
    files: Patterns | Mapping[str, Patterns], image: str | None, label: str | None, options: Options
) -> Finder:
    """The files are chosen now, so that a pattern cannot come to mean others."""
    if isinstance(files, Mapping):
        splits = {split: find_files(patterns, ".parquet", options) for split, patterns in by_split(files).items()}
    else:
        splits = _named_splits(find_files(files, ".parquet", options))
    check_apart(splits)
    return partial(_layout, splits, image, label)


def _layout(
    splits: dict[str, list[Blob]], image: str | None, label: str | None, classes: Sequence[str] | None
) -> Layout:
    files = {split: _files(blobs, image, label, split in ("train", "val")) for split, blobs in splits.items()}
    make_room({file.copies: size for found in files.values() for file in found if (size := file.size_of_copies())})
    return make_layout({split: _rows(found) for split, found in files.items()}, classes)


def _named_splits(blobs: list[Blob]) -> dict[str, list[Blob]]:
    named = by_name(blobs)
    if len(named) == 1:
        return {"train": blobs}
    if None in named or "train" not in named:
        odd = (named.get(None) or blobs)[0]
        raise ValueError(
            f"Some of these files are named after a split, and it is not clear what {printable(odd.name)} is for. "
            "Pass a dict, such as {'train': 'train-*.parquet', 'test': 'test-*.parquet'}."
        )
    return {str(split): found for split, found in named.items()}


def _files(blobs: list[Blob], image: str | None, label: str | None, labelled: bool) -> list["_File"]:
    files = for_each(lambda blob: _File(blob, image, label, labelled), blobs, any(blob.is_remote for blob in blobs))
    if other := next((file for file in files if file.columns != files[0].columns), None):
        raise ValueError(
            f"{printable(files[0].blob.name)} and {printable(other.blob.name)} differ in their columns or classes. "
            "Pass only files of one dataset."
        )
    return files


def _rows(files: list["_File"]) -> Rows:
    root = common_folder(file.blob for file in files)
    names = [name for file in files for name in columns.row_names(below(root, file.blob.name) + "#", file.links())]
    labels = [label for file in files for label in file.labels]
    for file in files:
        file.labels = []
    return Rows(_Files(files), root, names, labels, files[0].columns.classes)


class _Group(NamedTuple):
    blob: Blob
    spans: np.ndarray  # The start and the size of each image. The size is -1 where a row has no bytes.


class _File:
    def __init__(self, blob: Blob, image: str | None, label: str | None, labelled: bool) -> None:
        self.blob, self._metadata = blob, None
        with self._opened() as file:
            self._metadata = metadata = file.metadata
            self.columns = chosen = columns.choose_columns(file.schema_arrow, image, label, labelled, blob.name)
            leaves = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
            light = [name for name in (chosen.label, f"{chosen.image}.path") if name in leaves or name == chosen.label]
            table = file.read(list(filter(None, light)), use_threads=False)
        self._column = f"{chosen.image}.bytes" if chosen.has_paths else chosen.image
        self._leaf = leaves.index(self._column)
        self.labels = columns.labels_in(table, chosen) if chosen.label else [None] * metadata.num_rows
        self._links = columns.paths_in(table, chosen).combine_chunks() if chosen.image in table.column_names else None
        self._starts = [0, *accumulate(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))]
        self._groups: dict[int, _Group] = {}
        self.copies = kept_at("parquet", blob, self._column)

    def size_of_copies(self) -> int:
        chunks = map(self._chunk, range(len(self._starts) - 1))
        return sum(chunk.total_uncompressed_size for chunk in chunks if not self._is_plain(chunk))

    def links(self) -> list[str | None]:
        return [None] * self._starts[-1] if self._links is None else list(self._links.to_pylist())

    def link(self, row: int) -> str | None:
        return None if self._links is None else self._links[row].as_py()

    def group_of(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def has(self, number: int) -> bool:
        """Another run may have deleted a copy, to make room for its own."""
        group = self._groups.get(number)
        return group is not None and (group.blob is self.blob or group.blob.is_unchanged())

    def load(self, number: int) -> None:
        self._groups[number] = self._found_in_place(number) or self._copied(number)

    def content(self, row: int) -> bytes | None:
        blob, spans = self._groups[number := self.group_of(row)]
        start, size = spans[row - self._starts[number]].tolist()
        return None if size < 0 else blob.read(start, size)

    @contextmanager
    def _opened(self, mapped: bool = False) -> Iterator["pq.ParquetFile"]:
        try:
            import pyarrow as pa
            import pyarrow.parquet as pq
        except ImportError as error:
            raise ImportError("Reading Parquet files needs: pip install 'feedhorn[parquet]'") from error
        try:
            with pa.memory_map(os.fsencode(self.blob.name)) if mapped else self.blob.open() as stream:
                buffer = 0 if mapped else _BUFFER
                yield pq.ParquetFile(stream, metadata=self._metadata, buffer_size=buffer, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise StoreError(f"Cannot read the Parquet file {printable(self.blob.name)}: {error}") from error

    def _contents(self, number: int) -> Iterator[bytes | None]:
        with self._opened(self._is_plain(self._chunk(number))) as file:
            for batch in file.iter_batches(4, [number], [self._column], use_threads=False):
                images = batch.column(0)
                yield from (images.flatten()[0] if self.columns.has_paths else images).to_pylist()

    def _chunk(self, number: int) -> "pq.ColumnChunkMetaData":
        assert self._metadata is not None
        return self._metadata.row_group(number).column(self._leaf)

    def _is_plain(self, chunk: "pq.ColumnChunkMetaData") -> bool:
        return isinstance(self.blob, LocalBlob) and chunk.compression == "UNCOMPRESSED"

    def _found_in_place(self, number: int) -> _Group | None:
        if not self._is_plain(chunk := self._chunk(number)):
            return None
        check_unchanged(self.blob)
        at = first = chunk.dictionary_page_offset or chunk.data_page_offset
        end, spans = first + chunk.total_compressed_size, []
        with self.blob.open() as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for content in self._contents(number):
                if content is None:
                    spans.append((0, -1))
                    continue
                # A plain value is its length and then itself. An image that a dictionary repeats lies behind us.
                at = data.find(struct.pack("<I", len(content)) + content[:16], at, end) + 4
                if data[at : at + len(content)] != content and (at := data.find(content, first, end)) < 0:
                    return None
                spans.append((at, len(content)))
                at += len(content)
        return _Group(self.blob, np.array(spans, np.int64))

    def _copied(self, number: int) -> _Group:
        """The copy holds the images, and then their spans."""
        target = self.copies / f"{number}.images"
        if not target.exists():
            try:
                with locked(target), scratch(target) as folder:
                    if not target.exists():
                        self._write(number, folder / target.name)
                        os.replace(folder / target.name, target)
            except OSError as error:
                raise StoreError(
                    f"Cannot copy a row group of {printable(self.blob.name)} to {cache_home()}: {error.strerror}. "
                    "Make room there, or set FEEDHORN_CACHE to another folder."
                ) from error
        copy, size = LocalBlob(target), 16 * (self._starts[number + 1] - self._starts[number])
        return _Group(copy, np.frombuffer(copy.read(copy.size - size, size), "<i8").reshape(-1, 2))

    def _write(self, number: int, path: os.PathLike[str]) -> None:
        with open(path, "wb") as stream:
            spans = [(stream.tell(), -1 if data is None else stream.write(data)) for data in self._contents(number)]
            stream.write(np.array(spans, "<i8").tobytes())
        check_unchanged(self.blob)


class _Files(ReadAhead):
    """A path is a file's, then `#` and a row's number, then perhaps a slash and the image's own name."""

    numbered = True

    def __init__(self, files: list[_File]) -> None:
        super().__init__(all(isinstance(file.blob, LocalBlob) for file in files))
        self._files = {file.blob.name.replace(os.sep, "/"): file for file in files}
        self._locks = PerProcess["tuple[threading.Semaphore, dict[tuple[str, int], threading.Lock]]"]()

    def _locate(self, path: str) -> tuple[_File, int]:
        name, _, row = path.replace(os.sep, "/").rpartition("#")
        while name not in self._files and name:  # The image's own name has a `#` too.
            name, _, row = name.rpartition("#")
        return self._files[name], int(row.partition("/")[0])

    def remote_size(self, path: str) -> int | None:
        file, row = self._locate(path)
        return 1 << 18 if file.blob.is_remote and not file.has(file.group_of(row)) else None

    def fetch(self, path: str) -> bytes:
        file, row = self._locate(path)
        if not file.has(number := file.group_of(row)):
            turns, locks = self._locks.get(lambda: (threading.Semaphore(_GROUPS_AT_ONCE), {}))
            with locks.setdefault((file.blob.name, number), threading.Lock()):
                if not file.has(number):
                    with turns:
                        file.load(number)
        content = file.content(row)
        return columns.linked_bytes(path, file.link(row)) if content is None else content

    def stamp(self, path: str) -> str:
        file, row = self._locate(path)
        return f"{file.blob.version} {file.columns.image} {columns.linked_stamp(file.link(row))}"
