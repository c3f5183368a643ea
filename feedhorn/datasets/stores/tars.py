"""Where each member of a plain tar lies.

`tarfile` takes ten times as long over this, and reads a file that was cut between two members as a whole one.
"""

import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from feedhorn.datasets.stores.blobs import Blob, LocalBlob, changed
from feedhorn.text import printable

_RECORD, _PIECE = 512, 1 << 20
_END = bytes(_RECORD)
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
# Long names and attributes are members of their own. This is far more than any needs.
_LONGEST_ATTRIBUTES = 1 << 20


class NotInPlace(ValueError):
    """An archive has to be unpacked. The message says why."""


class Member(NamedTuple):
    name: str  # A folder's ends in a slash.
    start: int
    size: int


def tidy(name: str) -> str:
    """Return the relative path at which a member would be unpacked."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise NotInPlace(f"its member {printable(name)} leads out of its folder")
    return "/".join(parts)


def members(blob: Blob, stream: IO[bytes]) -> Iterator[Member]:
    """Yield the files and the folders in order. The caller may read from `stream` in between."""
    position, last = 0, ""
    given: dict[bytes, bytes] = {}  # What earlier records have said of the next member.
    seen: dict[str, Member] = {}
    while True:
        stream.seek(position)
        if (header := stream.read(_RECORD)) == _END:
            return _check_end(blob, stream, last)
        if not _is_sound(header):
            if not position and header.startswith(_COMPRESSED):
                raise NotInPlace("it is compressed")
            raise _broken(blob, "cut short" if len(header) < _RECORD else "damaged" if position else "no tar", last)
        kind, start = header[156:157], position + _RECORD
        size = 0 if kind in b"123456" else int(given.get(b"size") or _number(header[124:136]))
        prefix = _text(header[345:500]) + b"/" if header[257:263] == b"ustar\0" else b""
        name = (given.get(b"path") or prefix + _text(header[:100])).decode("utf-8", "surrogateescape")
        position = start + size + -size % _RECORD
        if size < 0 or position > blob.size:
            raise _broken(blob, "cut short", last)
        if kind in b"xLKg":
            content = stream.read(min(size, _LONGEST_ATTRIBUTES))
            if kind == b"x":
                given |= _attributes(content)
            elif kind != b"g":
                given[b"path" if kind == b"L" else b"linkpath"] = _text(content)
            continue
        is_folder, last = kind == b"5" or name.endswith("/"), tidy(name)
        if kind == b"1":
            target = tidy((given.get(b"linkpath") or _text(header[157:257])).decode("utf-8", "surrogateescape"))
            if target not in seen:
                raise NotInPlace(f"its member {printable(last)} is a link to a file that it lacks")
            _, start, size = seen[target]
        elif kind not in b"057\0" or b"GNU.sparse.major" in given or b"GNU.sparse.size" in given:
            raise NotInPlace(f"its member {printable(last)} is a symbolic link, or another special file")
        given = {}
        if last:
            seen[last] = Member(last + "/" * is_folder, start, size)
            yield seen[last]


def checksum_of(blob: Blob, stream: IO[bytes], member: Member) -> int:
    """A tar has no checksums, and a remote one may be replaced unseen. A local one is looked at with each read."""
    if isinstance(blob, LocalBlob):
        return -1
    stream.seek(member.start)
    checksum = 0
    for done in range(0, member.size, _PIECE):
        checksum = zlib.crc32(stream.read(min(_PIECE, member.size - done)), checksum)
    return checksum


def read_member(blob: Blob, start: int, size: int, checksum: int) -> bytes:
    content = blob.read(start, size)
    if not isinstance(blob, LocalBlob) and zlib.crc32(content) != checksum:
        raise changed(blob)
    return content


def _check_end(blob: Blob, stream: IO[bytes], last: str) -> None:
    """Only padding may follow the end. Anything else is a second tar, or what lies beyond a hole."""
    while rest := stream.read(_PIECE):
        if rest.count(0) < len(rest):
            raise _broken(blob, "damaged, or joined to another tar,", last)


def _broken(blob: Blob, state: str, last: str) -> ValueError:
    where = f" after its member {printable(last)}" if last else ""
    return ValueError(f"{printable(blob.name)} is {state}{where}. Fetch it or write it again.")


def _is_sound(header: bytes) -> bool:
    if len(header) < _RECORD:
        return False
    # Adler-32's low half is one more than the sum of the bytes, for as few as these.
    total = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
    try:
        return _number(header[148:156]) == total - sum(header[148:156]) + 8 * ord(" ")
    except ValueError:
        return False


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    return int.from_bytes(field[1:]) if field[0] == 0x80 else int(_text(field).strip() or b"0", 8)


def _attributes(content: bytes) -> dict[bytes, bytes]:
    """Read records of the form `<length> <key>=<value>\\n`."""
    found, start = {}, 0
    while (digits := content[start : start + 20].partition(b" ")[0]).isdigit() and int(digits):
        key, _, value = content[start + len(digits) + 1 : start + int(digits) - 1].partition(b"=")
        found[key], start = value, start + int(digits)
    return found
