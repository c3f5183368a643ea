"""Hugging Face datasets, read straight from their Arrow tables. `datasets` itself is never imported."""

import os
import sys
import zlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.image_files import ImageFiles, Layout
from feedhorn.datasets.stores import columns
from feedhorn.datasets.stores.blobs import file_version
from feedhorn.datasets.stores.layouts import Rows, by_split, make_layout, whole_dataset
from feedhorn.datasets.stores.names import short_hash
from feedhorn.datasets.stores.protocol import ByteStore

if TYPE_CHECKING:
    import pyarrow as pa
    from datasets import Dataset


class HuggingFaceImages(ImageFiles):
    """A Hugging Face `Dataset` as a dataset of `(image, label)`, which `feedhorn.DataLoader` reads at full speed.

    Every row is kept, in its place. A row without a label has the label -1.
    """

    def __init__(
        self,
        dataset: "Dataset",
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        image_column: str | None = None,
        label_column: str | None = None,
    ) -> None:
        rows = _rows(dataset, "dataset", image_column, label_column, labelled=label_column is not None)
        found = whole_dataset(rows)
        super().__init__(found.paths, found.item_labels, found.classes, transform, target_transform)
        self.store = rows.store


def huggingface_layout(
    dataset: "Dataset | Mapping[str, Dataset]",
    image_column: str | None,
    label_column: str | None,
    classes: Sequence[str] | None,
) -> Layout:
    splits = by_split(dataset if isinstance(dataset, Mapping) else {"train": dataset})
    return make_layout(
        {
            split: _rows(part, split, image_column, label_column, labelled=split in ("train", "val"))
            for split, part in splits.items()
        },
        classes,
    )


def is_dataset_dict(value: object) -> bool:
    return _is(value, "DatasetDict")


def is_plain(value: Any) -> bool:
    """Whether this is a `Dataset` whose rows hold PIL images, with no format or transform of the user's."""
    return (
        _is(value, "Dataset")
        and value.format["type"] is None
        and any(_is(feature, "Image") and feature.decode for feature in value.features.values())
    )


def as_images(datasets: Mapping[str, Any]) -> dict[str, Any]:
    """Return `from_datasets`'s splits, with plain Hugging Face ones as `ImageFiles` that share one class map."""
    plain = {split: dataset for split, dataset in datasets.items() if is_plain(dataset)}
    found = {split: HuggingFaceImages(dataset) for split, dataset in plain.items()}
    for split, images in found.items():
        if split != "predict" and (images.item_labels < 0).all() and len(plain[split].column_names) > 1:
            raise ValueError(
                f"No labels were found in the {split} dataset's columns, {plain[split].column_names}. "
                "Use ImageFolderDataModule.from_huggingface(dataset, label_column=...)."
            )
    # Bare integers mean the same in every split, but names are numbered by sorting those that a split has.
    named = {
        tuple(images.classes)
        for images in found.values()
        if (images.item_labels >= 0).any() and images.classes != list(map(str, range(len(images.classes))))
    }
    if len(named) > 1:
        raise ValueError("These datasets have different classes. Use ImageFolderDataModule.from_huggingface({...}).")
    return {**datasets, **found}


def refuse_undecoded(dataset: object, collate_fn: object) -> None:
    """Stop, before a loader starts, where torch would fail on the first batch."""
    if is_dataset_dict(dataset):
        raise TypeError("A loader takes one split of a DatasetDict, such as dataset['train'].")
    if collate_fn is None and is_plain(dataset):
        raise TypeError(
            "This Hugging Face Dataset gives PIL images, which cannot be stacked into a batch. "
            "Pass feedhorn.datasets.HuggingFaceImages(dataset, transform) in its place."
        )


def _is(value: object, name: str) -> bool:
    kind = getattr(sys.modules.get("datasets"), name, None)  # The user may have a module of that name.
    return isinstance(kind, type) and hasattr(sys.modules["datasets"], "arrow_dataset") and isinstance(value, kind)


def _rows(dataset: "Dataset", split: str, image: str | None, label: str | None, labelled: bool) -> Rows:
    if not _is(dataset, "Dataset"):
        advice = "Load it without streaming=True." if "Iterable" in type(dataset).__name__ else ""
        raise TypeError(f"Expected a Hugging Face Dataset; got a {type(dataset).__name__}. {advice}".strip())
    if dataset.format["type"] == "custom":
        raise ValueError(
            "This Dataset has a transform, which would not be run. Pass dataset.with_format(None), and give the "
            "transform to feedhorn; or give the Dataset as it is to VisionDataModule.from_datasets."
        )
    chosen = columns.choose_columns(dataset.features.arrow_schema, image, label, labelled, f"The {split} dataset")
    store = _Table(dataset, chosen, f"huggingface:{split}")
    table = dataset.data.table
    labels, paths = columns.labels_in(table, chosen), columns.paths_in(table, chosen).to_pylist()
    order = store.rows.tolist()
    names = columns.row_names("", (paths[row] for row in order))
    return Rows(store, store.root, names, [labels[row] for row in order], chosen.classes)


class _Table(ByteStore):
    """A path holds the row's position in the dataset, as it is after any `select`, `filter` and `shuffle`."""

    numbered = True

    def __init__(self, dataset: "Dataset", chosen: columns.Columns, root: str) -> None:
        # This object pickles as the names of its files, where the Arrow table within it would be copied.
        self._data, self._columns, self.root = dataset.data, chosen, root
        indices = dataset._indices
        self.rows = np.arange(len(dataset)) if indices is None else indices.column(0).to_numpy().astype(np.int64)
        # A dataset that was built again from other files keeps its fingerprint.
        files = [file_version(os.stat(file["filename"])) for file in dataset.cache_files]
        self._version = f"{dataset._fingerprint} {chosen.image} {short_hash(' '.join(files))}"
        self._in_memory = not files

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chunks"}

    @cached_property
    def _chunks(self) -> tuple[list["pa.Array"], list[int]]:
        """Arrow's own indexing goes through the chunks one by one, and there is one for every hundred images."""
        chunks = self._data.table[self._columns.image].chunks
        return chunks, [0, *accumulate(map(len, chunks))]

    def _cell(self, path: str) -> "pa.Scalar":
        row, (chunks, starts) = int(self.rows[columns.row_in(self.root, path)]), self._chunks
        number = bisect_right(starts, row) - 1
        return chunks[number][row - starts[number]]

    def read(self, path: str) -> bytes:
        value = self._cell(path).as_py()
        content, link = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
        return columns.linked_bytes(path, link) if content is None else bytes(content)

    def stamp(self, path: str) -> str:
        cell = self._cell(path)
        linked = self._columns.has_paths and cell.is_valid and not cell["bytes"].is_valid and "path" in cell
        if linked:
            return f"{self._version} {columns.linked_stamp(cell['path'].as_py())}"
        # With no files to go by, only the content tells apart two results of one `map`.
        content = cell["bytes"] if self._columns.has_paths and cell.is_valid else cell
        return f"{self._version} {zlib.crc32(content.as_buffer()) if self._in_memory and content.is_valid else ''}"
