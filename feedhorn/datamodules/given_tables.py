"""What `from_csv` and `from_dataframe` share."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from feedhorn.datasets import Layout
from feedhorn.datasets.file_lists import layout_of
from feedhorn.datasets.listing import TRAIN, Listing
from feedhorn.datasets.stores.places import read_bytes
from feedhorn.datasets.stores.urls import is_url, public
from feedhorn.datasets.tables.file_finder import FileFinder
from feedhorn.datasets.tables.table_frames import FrameTable
from feedhorn.datasets.tables.table_reading import Columns, read_listing, read_unlabelled
from feedhorn.datasets.tables.table_text import Table, TextTable
from feedhorn.datasets.walk import Folder
from feedhorn.text import printable

LayoutFinder = Callable[[Sequence[str] | None], Layout]


def table_finder(
    table: Any,
    images: Folder,
    predict: Any,
    predict_images: Folder | None,
    columns: Columns,
    encoding: str,
    storage: Mapping[str, Any] | None,
) -> LayoutFinder:
    def opened(source: Any, wanted: list[str], name: str, least_columns: int) -> Table:
        if not isinstance(source, str | os.PathLike):
            return FrameTable(source, wanted, name)
        content = read_bytes(source, storage) if is_url(source) else None
        return TextTable(public(source), wanted, encoding, content, least_columns)

    finder = FileFinder(images)
    listing = read_listing(opened(table, columns.named, "The DataFrame", 2), finder, columns).packed()
    if predict is not None and listing.rows is not None:
        columns = replace(columns, path=listing.rows.heading)
        second = opened(predict, [listing.rows.heading, *columns.extras], "The predict DataFrame", 1)
        predict = read_unlabelled(second, FileFinder(predict_images) if predict_images else finder, columns).packed()
        if predict_images is None:
            _refuse_training_files(predict, listing)
    elif predict_images is not None:
        raise ValueError("predict_dir holds the images of the table in predict. Pass that too, or use for_prediction.")
    return partial(layout_of, listing, predict=predict)


def _refuse_training_files(predict: Listing, listing: Listing) -> None:
    """Where both sets are numbered from 0, the test ids find training images."""
    if not set(predict.paths).difference(compress(listing.paths, listing.splits == TRAIN)):
        raise ValueError(
            f"Every row of predict names a training image, such as {printable(predict.paths[0])}. Pass predict_dir=, "
            "the folder of the images to predict on. It may be image_dir."
        )
