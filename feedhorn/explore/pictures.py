"""Figures of a dataset. Importing this file imports matplotlib."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from torch.utils.data import IterableDataset, Subset

from feedhorn.datasets import UnreadableImageError
from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.sources.wrappers import rebuilt
from feedhorn.explore.samples import (
    Reader,
    Steps,
    plain,
    require_indices,
    steps_of,
    undo_scaling,
    unpack,
    with_classes,
)
from feedhorn.explore.statistics import all_labels, count_labels
from feedhorn.text import class_name, printable

Tile = tuple[np.ndarray, str] | None
_COLUMNS, _INCHES, _LARGEST, _NAMED_CLASSES = 8, 1.25, 512, 40


class Picture(Figure):
    def _repr_mimebundle_(self, **_: Any) -> None:
        """Jupyter shows a cell's value and then every open figure, so one that has been shown is closed."""
        if "inline" in pyplot.get_backend():
            pyplot.close(self)


def show_batch(dataset: Any, classes: Sequence[str], count: int, seed: int) -> Figure:
    reader, steps = Reader(seed), steps_of(dataset)
    groups: list[list[Tile]] = []
    for views, label in _take(reader, dataset, count, shuffle=True):
        titles = [class_name(label, classes), *(f"view {number + 1}" for number in range(1, len(views)))]
        groups.append(list(zip(_visible(views, steps), titles, strict=True)))
    note = f"{len(reader.bad_files)} unreadable file(s) left out: see dm.audit()" if reader.bad_files else ""
    return _grid(groups, note)


def show_augmentations(dataset: Any, classes: Sequence[str], index: int, count: int, seed: int) -> Figure:
    require_indices(dataset, "show_augmentations()")
    if not -len(dataset) <= index < len(dataset):
        raise IndexError(f"index must be below {len(dataset)}, the size of the split; got {index}.")
    reader, steps = Reader(seed), steps_of(dataset)
    try:
        [(originals, label)] = _take(reader, Subset(plain(dataset), [index]), 1)
    except UnreadableImageError as error:
        cause = reader.bad_files.get(error.path, error.cause)
        raise UnreadableImageError(error.path, f"{cause}. Choose another index.") from None
    groups: list[list[Tile]] = [[(_visible(originals, [])[0], "original")]]
    for views, _ in _take(reader, Subset(dataset, [index] * count), count, cache=PixelCache("memory")):
        titles = [f"view {number + 1}" if len(views) > 1 else "" for number in range(len(views))]
        groups.append(list(zip(_visible(views, steps), titles, strict=True)))
    return _grid(groups, class_name(label, classes))


def plot_class_counts(splits: Mapping[str, Any], classes: Sequence[str]) -> Figure:
    counts = {split: count_labels(dataset) for split, dataset in splits.items()}
    labels = all_labels(list(counts.values()), classes)
    table = np.array([[found[label] for label in labels] for found in counts.values()])
    named = len(labels) <= _NAMED_CLASSES
    if not named:
        order = np.argsort(-table.sum(0), kind="stable")
        table, labels = table[:, order], [labels[place] for place in order]
    names, totals = [_short(class_name(label, classes), 30) for label in labels], table.sum(0)
    figure = _figure(7, 1.2 + 0.25 * len(labels) if named else 3.2, layout="constrained")
    axes = figure.add_subplot()
    for split, row, end in zip(counts, table, table.cumsum(0), strict=True):
        if named:
            bars = axes.barh(range(len(row)), row, left=end - row, label=split)
        else:  # One shape for each split, since thousands of bars take seconds to draw.
            axes.stairs(end, np.arange(len(row) + 1), baseline=end - row, fill=True, label=split)
    if named:
        axes.bar_label(bars, [f"{total:,}" for total in totals], padding=3)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.set(xlabel="images", xlim=(0, 1.12 * totals.max()), ylim=(len(names) - 0.4, -0.6))
    else:
        axes.set(xlabel=f"{len(names):,} classes, largest first", ylabel="images", xlim=(0, len(names)))
        ends = f"Class {names[0]} has {totals[0]:,} images, and class {names[-1]} has {totals[-1]:,}"
        axes.set_title(ends, fontsize=10, parse_math=False)
    (axes.xaxis if named else axes.yaxis).set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _take(reader: Reader, dataset: Any, count: int, **options: Any) -> list[tuple[list[np.ndarray], int]]:
    if count < 1:
        raise ValueError(f"count must be at least 1; got {count}.")
    dataset = dataset if isinstance(dataset, IterableDataset) else rebuilt(dataset, with_classes)
    with closing(reader.batches(dataset, count, num_threads=0, collate_fn=list, **options)) as batches:
        return list(islice((unpack(item) for batch in batches for item in batch), count))


def _visible(views: list[np.ndarray], steps: Steps) -> list[np.ndarray]:
    """Each view as uint8 (H, W, 3), with its normalisation undone."""
    images = []
    for number, pixels in enumerate(views):
        if pixels.dtype != np.uint8:
            pixels = np.nan_to_num(undo_scaling(pixels, steps, number))
            # Noise and erasing leave the range at a few pixels. An unknown scaling leaves it at many.
            if np.mean((pixels < -0.01) | (pixels > 1.01)) > 0.2:
                pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
            pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
        image = Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0])
        image.thumbnail((_LARGEST, _LARGEST))
        images.append(np.asarray(image.convert("RGB")))
    return images


def _grid(groups: list[list[Tile]], heading: str) -> Figure:
    """Each group's tiles stay side by side."""
    span = max(map(len, groups))
    tiles = [tile for group in groups for tile in group + [None] * (span - len(group))]
    columns = min(len(tiles), span * max(1, round(_COLUMNS / span)))
    rows, pitch = -(-len(tiles) // columns), _INCHES + 0.2
    width, height = max(columns, 3 * bool(heading)) * _INCHES, rows * pitch + 0.3 * bool(heading)
    figure = _figure(width, height)
    for place, tile in enumerate(tiles):
        if tile is not None:
            row, column = divmod(place, columns)
            box = np.array([column * _INCHES + 0.04, (rows - 1 - row) * pitch + 0.04, *[_INCHES - 0.08] * 2])
            axes = figure.add_axes(tuple(box / [width, height, width, height]))
            axes.imshow(tile[0])
            axes.set_axis_off()
            axes.set_title(_short(tile[1], 18), fontsize=8, pad=3, y=1, parse_math=False)
    if heading:
        figure.suptitle(_short(heading, 60), y=1 - 0.05 / height, fontsize=10, parse_math=False)
    return figure


def _figure(width: float, height: float, **options: Any) -> Figure:
    return pyplot.figure(figsize=(width, height), FigureClass=Picture, **options)


def _short(name: str, limit: int) -> str:
    name = printable(name)
    return name if len(name) <= limit else name[: limit - 1] + "…"
