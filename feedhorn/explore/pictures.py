"""Figures of a dataset. Importing this file imports matplotlib."""

import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from feedhorn.datasets import UnreadableImageError
from feedhorn.datasets.tasks import label_text
from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.sources.known_datasets import path_of
from feedhorn.engine.sources.wrappers import Transformed, labels_of, rebuilt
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
from feedhorn.explore.statistics import all_labels, count_labels, task_in
from feedhorn.explore.titles import fitted, prediction_text
from feedhorn.text import class_name, printable

Tile = tuple[np.ndarray, str | list[str]] | None  # An image and its title, which may have several parts.
_COLUMNS, _INCHES, _LARGEST, _NAMED_CLASSES, _HISTOGRAMS = 8, 1.25, 512, 40, 12
_POINTS, _LINE = 8, 0.14  # A title's font size, and the inches that a line of it takes.


class Picture(Figure):
    def _repr_mimebundle_(self, **_: Any) -> None:
        """Jupyter shows a cell's value and then every open figure, so one that has been shown is closed."""
        if "inline" in pyplot.get_backend():
            pyplot.close(self)


def show_batch(
    dataset: Any, classes: Sequence[str], count: int, seed: int, names: bool = False, predictions: Any = None
) -> Figure:
    reader, steps, task = Reader(seed), steps_of(dataset), task_in(dataset)
    if names or predictions is not None:
        require_indices(dataset, "Showing names or predictions")
    if predictions is not None and len(predictions) != len(dataset):
        raise ValueError(f"There are {len(predictions)} predictions for {len(dataset)} samples: pass their split too.")
    labels = None if task == "multiclass" else labels_of(dataset)
    groups: list[list[Tile]] = []
    for index, views, label in _random_samples(reader, dataset, count, seed):
        title = [class_name(label, classes) if labels is None else label_text(labels[index], classes, task)]
        if names:
            title.insert(0, _file_name(dataset, index))
        if predictions is not None:
            title.append("→ " + prediction_text(predictions[index], classes, task))
        titles = [title, *([f"view {number + 1}"] for number in range(1, len(views)))]
        groups.append(list(zip(_visible(views, steps), titles, strict=True)))
    note = f"{len(reader.bad_files)} unreadable file(s) left out: see dm.audit()" if reader.bad_files else ""
    return _grid(groups, note)


def _random_samples(reader: Reader, dataset: Any, count: int, seed: int) -> list[tuple[int, list[np.ndarray], int]]:
    """Readable samples, each with its index."""
    if isinstance(dataset, IterableDataset):
        return [(index, *sample) for index, sample in enumerate(_take(reader, dataset, count))]
    order = np.random.default_rng(seed).permutation(len(dataset)).tolist()
    samples = _take(reader, Subset(dataset, order), count)
    readable = (index for index in order if _file_of(dataset, index) not in reader.bad_files)
    return [(index, *sample) for sample, index in zip(samples, readable, strict=False)]


def _file_of(dataset: Any, index: int) -> str | None:
    while isinstance(dataset, Subset | ConcatDataset | Transformed):
        if isinstance(dataset, ConcatDataset):
            part = bisect_right(dataset.cumulative_sizes, index)
            dataset, index = dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part]
        else:
            dataset, index = dataset.dataset, int(dataset.indices[index]) if isinstance(dataset, Subset) else index
    return path_of(dataset, index)


def _file_name(dataset: Any, index: int) -> str:
    return os.path.basename(_file_of(dataset, index) or f"sample {index}")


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
    labels = None if (task := task_in(dataset)) == "multiclass" else labels_of(dataset)
    return _grid(groups, class_name(label, classes) if labels is None else label_text(labels[index], classes, task))


def plot_class_counts(splits: Mapping[str, Any], classes: Sequence[str]) -> Figure:
    if task_in(next(iter(splits.values()))) == "regression":
        return _histograms(splits, classes)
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


def _histograms(splits: Mapping[str, Any], names: Sequence[str]) -> Figure:
    tables = [np.reshape(labels_of(dataset), (len(dataset), -1)) for dataset in splits.values()]  # type: ignore[arg-type]
    if np.isnan(tables[0]).all():
        raise ValueError("These images have no targets to plot.")
    count = min(tables[0].shape[1], _HISTOGRAMS)
    figure = _figure(7, 0.6 + 1.8 * count, layout="constrained")
    for number, axes in enumerate(figure.subplots(count, squeeze=False)[:, 0]):
        axes.hist([table[:, number] for table in tables], 30, stacked=True, label=None if number else list(splits))
        axes.set_xlabel(_short(class_name(number, names), 60), parse_math=False)
        axes.set_ylabel("images")
        axes.spines[["top", "right"]].set_visible(False)
    if count < tables[0].shape[1]:
        figure.suptitle(f"The first {count} of {tables[0].shape[1]} targets", fontsize=10)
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
    titles = ["" if tile is None else _title(tile[1]) for tile in tiles]
    rows, pitch = -(-len(tiles) // columns), _INCHES + 0.2 + _LINE * max(title.count("\n") for title in titles)
    width, height = max(columns, 3 * bool(heading)) * _INCHES, rows * pitch + 0.3 * bool(heading)
    figure = _figure(width, height)
    for place, tile in enumerate(tiles):
        if tile is not None:
            row, column = divmod(place, columns)
            box = np.array([column * _INCHES + 0.04, (rows - 1 - row) * pitch + 0.04, *[_INCHES - 0.08] * 2])
            axes = figure.add_axes(tuple(box / [width, height, width, height]))
            axes.imshow(tile[0])
            axes.set_axis_off()
            axes.set_title(titles[place], fontsize=_POINTS, pad=3, y=1, parse_math=False)
    if heading:
        figure.suptitle(_short(heading, 60), y=1 - 0.05 / height, fontsize=10, parse_math=False)
    return figure


def _title(parts: str | list[str]) -> str:
    width = (_INCHES - 0.05) * 72 / _POINTS
    return "\n".join(line for part in ([parts] if isinstance(parts, str) else parts) for line in fitted(part, width, 3))


def _figure(width: float, height: float, **options: Any) -> Figure:
    return pyplot.figure(figsize=(width, height), FigureClass=Picture, **options)


def _short(name: str, limit: int) -> str:
    name = printable(name)
    return name if len(name) <= limit else name[: limit - 1] + "…"
