"""The image and label columns of an Arrow table, as Hugging Face's `datasets` lays them out."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from feedhorn.datasets.decode import UnreadableImageError, reading
from feedhorn.datasets.stores.blobs import file_version
from feedhorn.datasets.stores.layouts import Label
from feedhorn.datasets.stores.names import below
from feedhorn.datasets.stores.remote import Remote
from feedhorn.datasets.stores.urls import is_url, public
from feedhorn.text import printable

if TYPE_CHECKING:
    import pyarrow as pa

_BINARY = ("binary", "large_binary", "binary_view")


@dataclass(frozen=True)
class Columns:
    image: str
    has_paths: bool  # Whether an image is a record of `bytes` and `path`, and not bare bytes.
    label: str | None
    classes: list[str] | None


def image_columns(schema: "pa.Schema") -> list[str]:
    features = _features(schema)
    return [
        field.name
        for field in schema
        if _holds_bytes(field.type) and features.get(field.name, {}).get("_type") in (None, "Image", "Value")
    ]


def choose_columns(schema: "pa.Schema", image: str | None, label: str | None, labelled: bool, where: str) -> Columns:
    """Check the columns that the user named, and find the others. Unless `labelled`, there may be no labels."""
    features, has = _features(schema), f"{printable(where)} has the columns {schema.names}"
    usable = image_columns(schema)
    declared = [name for name in usable if features.get(name, {}).get("_type") == "Image"] or usable
    if image is None and len(declared) == 1:
        image = declared[0]
    if image is None or image not in usable:
        advice = f"Pass one of {usable} as image_column." if usable else "For file names, use from_dataframe."
        raise ValueError(f"{has}, of which {len(usable)} hold encoded images. {advice}")
    if (mode := features.get(image, {}).get("mode")) not in (None, "RGB"):
        raise ValueError(
            f"The column {image!r} converts its images to mode {mode!r}, which feedhorn would not do. "
            f"Pass dataset.cast_column({image!r}, datasets.Image()), with channels=1 for grey."
        )
    if label is None:
        named = [name for name in schema.names if name in ("label", "labels")]
        likely = named or [name for name in schema.names if features.get(name, {}).get("_type") == "ClassLabel"]
        if len(likely) > 1 or (labelled and not likely):
            raise ValueError(f"{has}. Pass the one that holds the classes as label_column.")
        label = likely[0] if likely else None
    elif label not in schema.names:
        if labelled:
            raise ValueError(f"{has}, and no {label!r}. Correct label_column.")
        label = None
    classes = features.get(label or "", {}).get("names")
    return Columns(image, str(schema.field(image).type) not in _BINARY, label, classes)


def labels_in(table: "pa.Table", columns: Columns) -> list[Label]:
    if columns.label is None:
        return [None] * table.num_rows
    column = table[columns.label]
    kind = str(column.type.value_type if str(column.type).startswith("dictionary") else column.type)
    if not (kind.startswith(("int", "uint")) or kind in ("null", "bool", "string", "large_string", "string_view")):
        raise ValueError(
            f"The column {columns.label!r} holds values of type {column.type}, but a label must be one class: "
            "an integer or a name. Cast the column, or pass another label_column."
        )
    return list((column.cast("int64") if kind == "bool" else column).to_pylist())


def paths_in(table: "pa.Table", columns: Columns) -> "pa.ChunkedArray":
    """Each image's recorded path, which may be null."""
    import pyarrow as pa

    images = table[columns.image] if columns.has_paths else None
    if images is None or images.type.get_field_index("path") < 0:
        return pa.chunked_array([pa.nulls(table.num_rows)])
    return images.flatten()[images.type.get_field_index("path")]


def row_names(prefix: str, paths: Iterable[str | None]) -> list[str]:
    """A name for each row: its number, then its image's file name if that is on record."""
    files = (public(path).partition("::")[0].replace("\\", "/").rpartition("/")[2] if path else "" for path in paths)
    return [f"{prefix}{row}/{file}" if file else f"{prefix}{row}" for row, file in enumerate(files)]


def row_in(root: str, name: str) -> int:
    return int(below(root, name).partition("/")[0])


def linked_bytes(name: str, path: str | None) -> bytes:
    """The image of a row that holds no bytes, and perhaps a path."""
    if not path:
        raise UnreadableImageError(name, "its row holds no image")
    if path.startswith("zip://") and os.path.isabs(path.partition("::")[2]):
        return Remote(path).read()
    if is_url(path):
        raise ValueError(
            f"{printable(name)} holds only a link, to {printable(public(path))}. "
            "Put the images into the dataset, as save_to_disk does, or list them in a table for from_dataframe."
        )
    try:
        with reading(path), open(path, "rb") as stream:
            return stream.read()
    except UnreadableImageError as error:
        raise UnreadableImageError(name, f"{error.cause}: {printable(path)}") from None


def linked_stamp(path: str | None) -> str:
    """The version of the local file that a row may stand for."""
    with suppress(OSError, ValueError):
        return file_version(os.stat(path.rpartition("::")[2])) if path else ""
    return ""


def _features(schema: "pa.Schema") -> dict[str, dict[str, Any]]:
    recorded = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {name: feature for name, feature in recorded.items() if isinstance(feature, dict)}


def _holds_bytes(kind: "pa.DataType") -> bool:
    return str(kind) in _BINARY or (str(kind).startswith("struct") and kind.get_field_index("bytes") >= 0)
