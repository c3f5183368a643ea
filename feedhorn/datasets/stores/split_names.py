"""Keeping shards and Parquet files in their splits, so that test images are never trained on."""

import re
from collections import defaultdict
from collections.abc import Mapping

from feedhorn.datasets.stores.blobs import Blob
from feedhorn.datasets.stores.names import below
from feedhorn.datasets.stores.places import common_folder
from feedhorn.datasets.walk import split_of
from feedhorn.text import printable


def by_name(blobs: list[Blob]) -> dict[str | None, list[Blob]]:
    """Part files by the first split word in their paths. A word that all of them have tells nothing."""
    root = common_folder(blobs)
    words = [re.findall(r"[a-z]+", below(root, blob.name).lower()) for blob in blobs]
    shared = set(words[0]).intersection(*words)
    named: dict[str | None, list[Blob]] = defaultdict(list)
    for blob, own in zip(blobs, words, strict=True):
        named[next(filter(None, (split_of(word) for word in own if word not in shared)), None)].append(blob)
    return dict(named)


def check_apart(splits: Mapping[str, list[Blob]]) -> None:
    trained = {blob.name for blob in splits["train"]}
    for split in ("val", "test"):
        if both := next((blob for blob in splits.get(split, ()) if blob.name in trained), None):
            raise ValueError(f"{printable(both.name)} is in both the train and the {split} split. Leave it out of one.")
