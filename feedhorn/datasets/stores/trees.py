"""Zips, plain tars and remote folders, as folders that are read in place."""

import struct
import zipfile
import zlib
from array import array
from collections.abc import Sequence

import numpy as np

from feedhorn.datasets.archives import Tally, size_limit
from feedhorn.datasets.decode import UnreadableImageError
from feedhorn.datasets.stores.blobs import Blob, LocalBlob, check_unchanged
from feedhorn.datasets.stores.names import Folders, as_path, below, short_hash
from feedhorn.datasets.stores.protocol import Tree
from feedhorn.datasets.stores.read_ahead import ReadAhead
from feedhorn.datasets.stores.remote import Remote, version_of
from feedhorn.datasets.stores.tars import NotInPlace, checksum_of, members, read_member, tidy
from feedhorn.text import printable

# A zip member's own header: its signature, and the lengths of the name and the extra field that follow.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
# What counts for a file whose size the store does not list.
_GUESSED_SIZE = 1 << 20


class _Listed(ReadAhead, Tree):
    def __init__(self, root: str, names: Sequence[str], local: bool = False) -> None:
        super().__init__(local)
        self.root, self._names = root, Folders(root, names)

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        return self._names.listing(folder)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.root!r})"


class RemoteFolder(_Listed):
    def __init__(self, remote: Remote) -> None:
        files = {key: info for key, info in remote.files().items() if not key.endswith("/") or as_path(key) == key}
        if not files:
            raise FileNotFoundError(f"There are no files under {printable(remote.name)}. Check the URL.")
        names = list(map(as_path, files))
        super().__init__(remote.name, names)
        self._odd_keys = {row: key for row, key in enumerate(files) if key != names[row]}
        self._remote = remote
        self._sizes = array("q", (-1 if info.get("size") is None else info["size"] for info in files.values()))
        self._stamps = array("Q", (short_hash(version_of(info)) for info in files.values()))

    def fetch(self, path: str) -> bytes:
        size = self._sizes[row := self._names.row(path)]
        return self._remote.read(self._odd_keys.get(row) or below(self.root, path), None if size < 0 else size)

    def remote_size(self, path: str) -> int:
        size = self._sizes[self._names.row(path)]
        return _GUESSED_SIZE if size < 0 else size

    def stamp(self, path: str) -> str:
        return str(self._stamps[self._names.row(path)])


class _Archive(_Listed):
    """Each member has a row of numbers that begins with its start, its length in the archive, and its size."""

    def __init__(self, blob: Blob, rows: dict[str, tuple[int, ...]]) -> None:
        tally = Tally(blob.name, size_limit(blob.size))
        for name, row in rows.items():
            tally.add(name, row[2])
        super().__init__(blob.name, list(rows), isinstance(blob, LocalBlob))
        self._blob, self._rows = blob, np.array(list(rows.values()), np.int64)

    def _row(self, path: str) -> list[int]:
        return list(self._rows[self._names.row(path)].tolist())

    def remote_size(self, path: str) -> int | None:
        return self._row(path)[1] if self._blob.is_remote else None

    def stamp(self, path: str) -> str:
        return self._blob.version


class Tar(_Archive):
    def __init__(self, blob: Blob) -> None:
        with blob.open_whole() as stream:
            rows: dict[str, tuple[int, ...]] = {
                member.name: (member.start, member.size, member.size, checksum_of(blob, stream, member))
                for member in members(blob, stream)
            }
        super().__init__(blob, rows)

    def fetch(self, path: str) -> bytes:
        start, size, _, checksum = self._row(path)
        return read_member(self._blob, start, size, checksum)


class Zip(_Archive):
    def __init__(self, blob: Blob) -> None:
        try:
            # macOS writes UTF-8 names without marking them as such.
            with blob.open() as stream, zipfile.ZipFile(stream, metadata_encoding="utf-8") as archive:
                entries = archive.infolist()
        except UnicodeDecodeError:
            raise NotInPlace("its names are not in UTF-8") from None
        except (zipfile.BadZipFile, NotImplementedError) as error:
            raise NotInPlace(f"it is cut short, or no zip ({error})") from None
        # A member's header has no known length, so each is read up to the next one's start.
        starts = sorted({entry.header_offset for entry in entries})
        ends = dict(zip(starts, [*starts[1:], blob.size], strict=False))
        rows: dict[str, tuple[int, ...]] = {}
        for entry in entries:
            if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotInPlace("it has a password, or is compressed by another method than deflate")
            if not 0 <= (start := entry.header_offset) < blob.size:
                raise NotInPlace("it is damaged")
            span = min(ends[start] - start, _LOCAL_HEADER.size + 2 * 0xFFFF + entry.compress_size)
            written = entry.filename.replace("\\", "/")
            if name := tidy(written):
                sizes = entry.file_size, entry.compress_size
                rows[name + "/" * written.endswith("/")] = start, span, *sizes, entry.compress_type, entry.CRC
        super().__init__(blob, rows)

    def fetch(self, path: str) -> bytes:
        start, span, size, packed_size, deflated, checksum = self._row(path)
        record = self._blob.read(start, span)
        try:
            _, *lengths = _LOCAL_HEADER.unpack_from(record)
            packed = memoryview(record)[_LOCAL_HEADER.size + sum(lengths) :][:packed_size]
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, size + 1) if deflated else bytes(packed)
            if len(content) == size and zlib.crc32(content) == checksum:
                return content
        except (struct.error, zlib.error):
            pass
        check_unchanged(self._blob)
        raise UnreadableImageError(path, "the zip is damaged there")
