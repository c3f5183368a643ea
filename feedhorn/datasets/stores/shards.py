"""WebDataset's tar shards, in which the members `<key>.jpg`, `<key>.cls` and so on make one sample."""

import json
import os
import re
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO

from feedhorn.datasets.image_files import Layout
from feedhorn.datasets.storage import is_writable, locked, scratch
from feedhorn.datasets.stores.blobs import Blob, LocalBlob, kept_at
from feedhorn.datasets.stores.layouts import Finder, Label, Rows, by_split, make_layout
from feedhorn.datasets.stores.names import Names, below
from feedhorn.datasets.stores.places import Patterns, common_folder, find_files, for_each
from feedhorn.datasets.stores.read_ahead import ReadAhead
from feedhorn.datasets.stores.remote import Options
from feedhorn.datasets.stores.split_names import by_name, check_apart
from feedhorn.datasets.stores.tars import Member, NotInPlace, checksum_of, members, read_member
from feedhorn.datasets.walk import IMAGE_SUFFIXES
from feedhorn.text import printable

_FORMAT = 2
# The key runs to the first dot of the file's own name. Hidden files and `__folders__` belong to no sample.
_SAMPLE = re.compile(r"(?!__[^/]*__(?:/|$)|__MACOSX/)((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_INTEGER = re.compile(r"-?[0-9]{1,18}")
# Lists, records and measurements, each of which would otherwise become a class of its own.
_NOT_ONE_CLASS = re.compile(r"[\[{]|tensor\(|-?[0-9]+(\.[0-9]+|([ ,]+[0-9]+)+)$")
_USUAL_LABELS = ("cls", "label")
_LONGEST_LABEL = 1 << 20


def shard_finder(
    shards: Mapping[str, Patterns | None], image: str | None, label: str | None, options: Options
) -> Finder:
    """The shards are chosen now, so that a pattern cannot come to mean others."""
    found = by_split({split: _shards(given, split, options) for split, given in shards.items() if given is not None})
    check_apart(found)
    return partial(_layout, found, image, label)


def _shards(given: Patterns, split: str, options: Options) -> list[Blob]:
    blobs = find_files(given, ".tar", options)
    if isinstance(given, str | os.PathLike) and len(named := by_name(blobs)) > 1:
        examples = " and ".join(printable(found[0].name) for found in named.values())
        raise ValueError(
            f"The shards for {split} are named after different splits: {examples}. Pass each split's own, as in "
            "from_shards('train-*.tar', 'val-*.tar'). To join them on purpose, pass a list of patterns."
        )
    return blobs


def _layout(
    shards: dict[str, list[Blob]], image: str | None, label: str | None, classes: Sequence[str] | None
) -> Layout:
    splits = {}
    for split, blobs in shards.items():
        remote, root = any(blob.is_remote for blob in blobs), common_folder(blobs)
        indices = for_each(partial(_index, image=image, label=label), blobs, remote)
        pairs = zip(blobs, indices, strict=True)
        names = [f"{below(root, blob.name)}/{name}" for blob, index in pairs for name in index.names]
        labels = [label for index in indices for label in index.labels]
        splits[split] = Rows(_Shards(Names(root, names), blobs, indices), root, names, labels)
    return make_layout(splits, classes)


@dataclass
class _Index:
    """One shard's images."""

    names: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    # A part of a remote file does not show that the file has been replaced, so each image has a CRC-32. Others have -1.
    checksums: list[int] = field(default_factory=list)


class _Shards(ReadAhead):
    def __init__(self, names: Names, blobs: list[Blob], indices: list[_Index]) -> None:
        super().__init__(all(isinstance(blob, LocalBlob) for blob in blobs))
        self._names, self._blobs = names, blobs
        self._shards = array("i", (number for number, index in enumerate(indices) for _ in index.names))
        self._starts = array("q", (start for index in indices for start in index.starts))
        self._sizes = array("q", (size for index in indices for size in index.sizes))
        self._checksums = array("q", (checksum for index in indices for checksum in index.checksums))

    def _locate(self, path: str) -> tuple[Blob, int, int]:
        row = self._names.row(path)
        return self._blobs[self._shards[row]], self._starts[row], self._sizes[row]

    def fetch(self, path: str) -> bytes:
        return read_member(*self._locate(path), self._checksums[self._names.row(path)])

    def remote_size(self, path: str) -> int | None:
        blob, _, size = self._locate(path)
        return size if blob.is_remote else None

    def stamp(self, path: str) -> str:
        return self._locate(path)[0].version


def _index(blob: Blob, image: str | None, label: str | None) -> _Index:
    """Index each version of a shard once, whichever process or run comes first."""
    target = kept_at("shards", blob, _FORMAT, image, label)
    if not is_writable(target.parent):
        return _read_index(blob, image, label)
    with locked(target), scratch(target) as folder:
        with suppress(FileNotFoundError, ValueError):
            return _Index(**json.loads(target.read_bytes()))
        index = _read_index(blob, image, label)
        (folder / target.name).write_text(json.dumps(vars(index)))
        os.replace(folder / target.name, target)
        return index


def _read_index(blob: Blob, image: str | None, label: str | None) -> _Index:
    # A sample's images, and the content of whichever members may hold its label.
    samples: dict[str, tuple[dict[str, Member], dict[str, bytes]]] = {}
    checksums: dict[int, int] = {}
    holders = {"json", *(_USUAL_LABELS if label is None else [label.lower()])}
    try:
        with blob.open_whole() as stream:
            for member in members(blob, stream):
                if match := _SAMPLE.fullmatch(member.name):
                    parts, texts = samples.setdefault(match[1], ({}, {}))
                    if parts.setdefault(extension := match[2].lower(), member) is not member:
                        raise ValueError(f"{printable(blob.name)} holds {member.name!r} twice. Give each its own key.")
                    if extension in holders:
                        texts[extension] = _content(stream, member)
                    else:
                        checksums[member.start] = checksum_of(blob, stream, member)
    except NotInPlace as error:
        raise ValueError(
            f"{printable(blob.name)} cannot be read in any order, because {error}. Use plain .tar shards."
        ) from None
    index = _Index()
    for key, (parts, texts) in samples.items():
        try:
            name, start, size = _image(parts, image)
            index.labels.append(_label(texts, label))
        except ValueError as error:
            raise ValueError(f"The sample {key!r} of {printable(blob.name)} {error}") from None
        index.names.append(name)
        index.starts.append(start)
        index.sizes.append(size)
        index.checksums.append(checksums.get(start, -1))
    return index


def _content(stream: IO[bytes], member: Member) -> bytes:
    stream.seek(member.start)
    return stream.read(min(member.size, _LONGEST_LABEL))


def _image(parts: dict[str, Member], column: str | None) -> Member:
    if column is None:
        found = [extension for extension in parts if f".{extension}".endswith(IMAGE_SUFFIXES)]
    else:
        found = [extension for extension in parts if extension in column.lower().split(";")]
    if not found:
        raise ValueError(f"has no image, only {list(parts)}. Remove it, or pass its image's extension as image_column.")
    if len(found) > 1:
        raise ValueError(f"has several images, {found}. Pass one of these as image_column.")
    return parts[found[0]]


def _label(texts: dict[str, bytes], column: str | None) -> Label:
    """The label is a member of its own, or else a field of the sample's JSON."""
    wanted = _USUAL_LABELS if column is None else [column]
    try:
        for name in wanted:
            if name.lower() in texts:
                text = texts[name.lower()].decode("utf-8-sig").strip()
                value: object = int(text) if _INTEGER.fullmatch(text) else text
                break
        else:
            record = json.loads(texts.get("json", b"{}"))
            value = next((record[name] for name in wanted if isinstance(record, dict) and name in record), None)
    except ValueError as error:
        raise ValueError(f"has a label that cannot be read ({error}).") from None
    if isinstance(value, str) and not _NOT_ONE_CLASS.match(value):
        return value
    if value is None or isinstance(value, int):
        return value if value is None else int(value)
    raise ValueError(f"has the label {value!r:.60}, but a label must be one class: an integer or a name.")
