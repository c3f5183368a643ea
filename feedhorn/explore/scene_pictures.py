"""Figures of images with their masks or boxes. Importing this file imports matplotlib."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from torch import Tensor
from torch.utils.data import Subset

from feedhorn.engine.sources.wrappers import unwrap
from feedhorn.explore.pictures import _figure, _file_name, _file_of, _short, _visible
from feedhorn.explore.samples import Reader, steps_of, unpack
from feedhorn.text import class_name

_COLUMNS, _INCHES, _LEGEND = 4, 2.4, 40
# Ten strong colours and then ten pale ones, over and over.
_COLOURS = np.array(colormaps["tab20"].colors).reshape(10, 2, 3).swapaxes(0, 1).reshape(20, 3)  # type: ignore[attr-defined]
_SURE = 0.5  # Predicted boxes with a lower score are not drawn.


class _Tile(NamedTuple):
    pixels: np.ndarray
    size: Sequence[int]  # The image's, which `pixels` may be a thumbnail of.
    target: Any
    title: str


def show_batch(
    dataset: Any, classes: Sequence[str], count: int, seed: int, names: bool, predictions: Sequence[Any] | None
) -> Figure:
    reader, order = Reader(seed), np.random.default_rng(seed).permutation(len(dataset)).tolist()
    found, tiles = _take(reader, Subset(dataset, order), count), []
    readable = (index for index in order if _file_of(dataset, index) not in reader.bad_files)
    for tile, index in zip(found, readable, strict=False):
        tiles.append(tile._replace(title=_file_name(dataset, index) if names else ""))
        if predictions is not None:
            tiles.append(tile._replace(target=predictions[index], title="predicted"))
    note = f"{len(reader.bad_files)} unreadable file(s) left out: see dm.audit()" if reader.bad_files else ""
    return _draw(tiles, classes, dataset, note)


def show_augmentations(dataset: Any, classes: Sequence[str], index: int, count: int, seed: int) -> Figure:
    files, rows = unwrap(dataset)
    if not -len(rows) <= index < len(rows):
        raise IndexError(f"index must be below {len(rows)}, the size of the split; got {index}.")
    files = copy.copy(files)
    files.transform = None
    original = _tile(files[int(rows[index])], [])._replace(title="original")
    return _draw([original, *_take(Reader(seed), Subset(dataset, [index] * count), count)], classes, dataset, "")


def _take(reader: Reader, dataset: Any, count: int) -> list[_Tile]:
    if count < 1:
        raise ValueError(f"count must be at least 1; got {count}.")
    with closing(reader.batches(dataset, count, num_threads=0, collate_fn=list)) as batches:
        return [_tile(item, steps_of(dataset)) for item in islice((one for batch in batches for one in batch), count)]


def _tile(item: tuple[Any, Any], steps: list[Any]) -> _Tile:
    views = unpack(item[0])[0]
    return _Tile(_visible(views, steps)[0], views[0].shape[1:], item[1], "")


def _draw(tiles: list[_Tile], classes: Sequence[str], dataset: Any, heading: str) -> Figure:
    columns, rows = min(len(tiles), _COLUMNS), -(-len(tiles) // _COLUMNS)
    figure = _figure(columns * _INCHES + 1.4, rows * _INCHES, layout="constrained")
    ignored, shown = getattr(getattr(unwrap(dataset)[0], "coding", None), "ignore_index", None), set[int]()
    for place, (pixels, (height, width), target, title) in enumerate(tiles, 1):
        axes, extent = figure.add_subplot(rows, columns, place), (0, width, height, 0)
        axes.imshow(pixels, extent=extent)
        if isinstance(target, Mapping):
            _boxes(axes, target, classes)
        else:
            shown |= _mask(axes, target, ignored, extent)
        axes.set(xlim=extent[:2], ylim=extent[2:])
        axes.set_axis_off()
        axes.set_title(_short(title, 36), fontsize=8, parse_math=False)
    if shown:
        patches = [
            Patch(color="black", label="ignored")
            if label == ignored
            else Patch(color=_COLOURS[label % 20], label=" " + _short(class_name(label, classes), 20))
            for label in sorted(shown)[:_LEGEND]
        ]
        for text in figure.legend(handles=patches, loc="outside right upper", frameon=False, fontsize=8).get_texts():
            text.set_parse_math(False)
    if heading:
        figure.suptitle(heading, fontsize=10)
    return figure


def _mask(axes: Axes, target: Tensor, ignored: int | None, extent: tuple[int, int, int, int]) -> set[int]:
    mask = (target.argmax(dim=0) if target.ndim == 3 else target).numpy(force=True).astype(np.int64)
    tints = np.where((mask == ignored)[..., None], 0, _COLOURS[mask % 20])
    axes.imshow((tints * 255).astype(np.uint8), alpha=0.5, extent=extent, interpolation="nearest")
    return set(np.unique(mask).tolist())


def _boxes(axes: Axes, target: Mapping[str, Any], classes: Sequence[str]) -> None:
    count = len(target["boxes"])
    columns = (target.get(name, np.full(count, usual)).tolist() for name, usual in (("scores", 1), ("iscrowd", 0)))
    for (left, top, right, bottom), label, score, crowd in zip(
        target["boxes"].tolist(), target["labels"].tolist(), *columns, strict=True
    ):
        if score >= _SURE:
            colour, style = _COLOURS[label % 20], "--" if crowd else "-"
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, ls=style))
            backing = {"color": colour, "pad": 0.5}
            name = _short(class_name(label, classes), 20)
            axes.text(left, top, name, fontsize=6, va="top", bbox=backing, parse_math=False, clip_on=True)
