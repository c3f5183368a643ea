"""Finding out, before a run, that a set's deep images would come out nearly blank."""

from contextlib import suppress

import numpy as np
from PIL import Image

from feedhorn.datasets.decode import UnreadableImageError, decode_image, opened
from feedhorn.datasets.deep_images import PixelFormatError, deep_values, finite_range, white_of
from feedhorn.datasets.image_files import ImageFiles
from feedhorn.datasets.spread import spread_rows
from feedhorn.datasets.walk import IMAGE_SUFFIXES
from feedhorn.text import printable

_SHALLOW = tuple(set(IMAGE_SUFFIXES) - {".png", ".tif", ".tiff", ".pgm", ".pnm", ".jp2"})
# How many names are looked at, how many of those files are opened, and how many deep ones are decoded.
_NAMES, _HEADERS, _DECODED = 512, 64, 16
_SMALL_PART = 0.25
_STRAY, _MARK = 1000, 0.05  # One value in so many at each end may be stray, and this share may be saturated.


def check_depth(files: ImageFiles) -> None:
    """Raise if a fixed sample of the files needs `value_range` or `loader`, and neither is set."""
    if files.loader is not None or files.value_range is not None:
        return
    sample = _sample(files)
    _ticket = files.store and files.store.preview(sample)
    ranges: dict[int, dict[str, tuple[float, float]]] = {}
    for path in sample:
        if sum(map(len, ranges.values())) == _DECODED:
            break
        with suppress(UnreadableImageError, Image.DecompressionBombError):  # loading reports these, or skips them
            content = None if files.store is None else files.store.read(path)
            with opened(path, content) as (image, stream):
                if not (white := white_of(image)):
                    continue
                values = deep_values(image, stream)
            low, high = finite_range(values)
            ranges.setdefault(white, {})[path] = _usual_range(values, white)
            if low < 0 or high > white:
                decode_image(path, content)  # raises, unless rounding is all that is clipped
    for white, found in ranges.items():
        if len(found) > 1 or len(sample) == 1:  # one dark frame says nothing about a set
            _check_use(found, white)


def _sample(files: ImageFiles) -> list[str]:
    rows = dict.fromkeys(spread_rows(len(files), min(_NAMES, 3 * len(files))).tolist())
    # A store's rows may have no file names to go by.
    return [path for row in rows if not (path := files.paths[row]).lower().endswith(_SHALLOW)][:_HEADERS]


def _usual_range(values: np.ndarray, white: int) -> tuple[float, float]:
    """The range without what hot and dead pixels, or a burnt-in mark, add to it."""
    kept = values[np.isfinite(values)]
    if np.count_nonzero(saturated := kept == white) <= _MARK * kept.size:
        kept = kept[~saturated]
    few = max(kept.size // _STRAY, values[0, 0].size)
    return finite_range(np.partition(kept, (few, -few - 1))[few:-few] if kept.size > 2 * few else kept)


def _check_use(ranges: dict[str, tuple[float, float]], white: int) -> None:
    # A few bright files do not make the others any brighter.
    usual = sorted(ranges, key=lambda path: ranges[path][1])[: len(ranges) - len(ranges) // 5]
    low, high = min(ranges[path][0] for path in usual), ranges[usual[-1]][1]
    flat = all(least == most for least, most in ranges.values())
    if 0 < (high if flat else high - low) <= _SMALL_PART * white:
        raise PixelFormatError(
            printable(
                f"Of {len(ranges)} deep images sampled, {len(usual)} have nearly all their values in {low:g} to "
                f"{high:g}, of their type's 0 to {white}, and would come out nearly blank; one is {usual[-1]}. "
                "Pass the range that the data can take, "
                f'such as value_range=(0, 4095) for 12 bits; or value_range="image" for each image\'s own; or '
                f"value_range=(0, {white}) to keep them as they are."
            )
        )
