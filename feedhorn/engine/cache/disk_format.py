"""The files of the cache that lasts.

`<root>/pixels-v1/<digest of the recipe>/` holds `*.pixels`, each a run of images with a header before each. A header's
key is a hash of the image's path, size and times, so an edited image misses. Beside each file, `*.names` lists the
paths behind the keys, so that dead entries can be told from live ones. A file may lack that list.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from feedhorn.engine.cache.pixel_file import PixelFile

FORMAT = "pixels-v1"
# The key, the length in bytes, the height, the width, and whether the cacheable steps are applied; then their CRC-32.
_FIELDS = struct.Struct("<16sQIII")
_HEADER = struct.Struct(f"<{_FIELDS.size}sI")
HEADER_SIZE = _HEADER.size
# feedhorn 0.1 clipped the values and dropped the bands of such files where it now refuses them. Its entries must miss.
_MAY_BE_CLIPPED = ".tif", ".tiff", ".pfm"


class Stored(NamedTuple):
    offset: int
    size: int
    height: int
    width: int
    planar: int


def folder_of(root: Path, recipe: str) -> Path:
    return root / FORMAT / blake2b(recipe.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def key_of(path: str, stamp: Sequence[int], scale: int = 0) -> bytes:
    """With a `scale`, the key of pixels that hold only for pipelines with that reduction."""
    text = "\0{} {} {}".format(*stamp) + (f" at {scale}" if scale else "")
    if path.lower().endswith(_MAY_BE_CLIPPED):
        text += " checked"
    return blake2b(os.fsencode(path) + text.encode(), digest_size=16).digest()


def header(key: bytes, size: int, height: int, width: int, planar: int) -> bytes:
    fields = _FIELDS.pack(key, size, height, width, planar)
    return _HEADER.pack(fields, zlib.crc32(fields))


def entries_in(file: PixelFile, position: int) -> Iterator[tuple[bytes, Stored]]:
    """From `position` to the first header that is damaged, or whose pixels are not all there."""
    end, found = os.fstat(file.descriptor).st_size, memoryview(bytearray(HEADER_SIZE))
    while position + HEADER_SIZE <= end and file.read_into(found, position) == HEADER_SIZE:
        fields, checksum = _HEADER.unpack(found)
        key, size, *shape = _FIELDS.unpack(fields)
        position += HEADER_SIZE + size
        if zlib.crc32(fields) != checksum or position > end:
            return
        yield key, Stored(position - size, size, *shape)


def name_record(path: str, stamp: Sequence[int]) -> bytes:
    path = os.path.abspath(path)
    return key_of(path, stamp).hex().encode() + os.fsencode(path) + b"\0"


def names_in(file: Path) -> list[tuple[str, str]]:
    """The key in hexadecimal and the path, for each entry of a `*.pixels` file that was made from a local file."""
    records = os.fsdecode(file.with_suffix(".names").read_bytes()).split("\0")[:-1]
    return [(record[:32], record[32:]) for record in records]
