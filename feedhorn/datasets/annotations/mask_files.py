"""What a mask file stores, and a survey of many."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from feedhorn.datasets.annotations.errors import fault
from feedhorn.datasets.decode import UnreadableImageError, reading
from feedhorn.datasets.paths import PathList
from feedhorn.datasets.storage import cache_entry, locked

# A stored value is a number, or this plus a colour's 24 bits. A grey is its level, so the file's mode does not matter.
COLOUR = 1 << 40
# A survey of fewer files is made again faster than it is looked for.
_WORTH_KEEPING = 200


class Found(NamedTuple):
    """One mask, as the survey saw it."""

    size: Sequence[int] = (0, 0)
    values: Sequence[int] = ()
    colours: Sequence[int] | None = None  # In a palette, the colour of each value.
    unreadable: str | None = None


def pack(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.int64), -1, 0)[:3]
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def unpack(value: int) -> int | tuple[int, ...]:
    return tuple((value - COLOUR).to_bytes(3)) if value >= COLOUR else value


class Runs(NamedTuple):
    """A mask as runs of one value. They are few, so values are checked and mapped at little cost."""

    size: tuple[int, int]
    values: np.ndarray
    lengths: np.ndarray
    palette: np.ndarray | None


def read_runs(path: str) -> Runs:
    with reading(path), Image.open(path) as image:
        lossy = image.format in ("JPEG", "MPO")
        ImageOps.exif_transpose(image, in_place=True)
        palette = image.getpalette() if image.mode == "P" else None
        mode = {"1": "L", "LA": "RGBA", "PA": "RGBA", "RGB": "RGBA", "CMYK": "RGBA"}.get(image.mode)
        pixels = np.asarray(image.convert("L" if lossy else mode) if lossy or mode else image)
    if lossy:
        pixels = _black_and_white(path, pixels)
    flat = pixels.reshape(-1) if pixels.ndim == 2 else pixels.view(np.uint32).reshape(-1)
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    values = flat[starts]
    if pixels.ndim == 3:
        colours = values.view(np.uint8).reshape(-1, 4)
        values, opaque = pack(colours), colours[:, 3] == 255
        if not opaque.all() and np.isin(values[~opaque], values[opaque]).any():
            raise fault(path, "only transparency tells its classes apart. Save the classes as grey levels or colours.")
    elif values.dtype.kind == "f" and not (np.isfinite(values).all() and (values == values.round()).all()):
        raise fault(path, "its values are not whole numbers, so they are not classes.")
    return Runs(
        pixels.shape[:2],
        values.astype(np.int64),
        np.diff(starts, append=len(flat)),
        None if palette is None else pack(np.resize(palette + [0] * (768 - len(palette)), (256, 3))),
    )


def _black_and_white(path: str, grey: np.ndarray) -> np.ndarray:
    """JPEG smears values, and only black and white can be told apart again for certain."""
    doubt = np.minimum(grey, 255 - grey) > 24
    # Smears are speckles along edges. A third class is a patch.
    patch = doubt[:-3] & doubt[1:-2] & doubt[2:-1] & doubt[3:]
    patch = patch[:, :-3] & patch[:, 1:-2] & patch[:, 2:-1] & patch[:, 3:]
    if 0 < grey.max() < 128 or patch.sum() > 0.1 * doubt.sum():
        raise fault(path, "JPEG has smeared its classes, and it is not black and white. Export the masks as PNG.")
    return (grey > 127) * np.uint8(255)


def _look(path: str) -> Found:
    try:
        runs = read_runs(path)
    except UnreadableImageError as error:
        return Found(unreadable=error.cause)
    values = np.unique(runs.values)
    if len(values) > 1 << 12:
        raise fault(path, f"it has {len(values):,} different values, as a photo does. Is it a mask?")
    return Found(runs.size, values.tolist(), None if runs.palette is None else runs.palette[values].tolist())


def _look_at_all(paths: Sequence[str]) -> list[Found]:
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "masks")
    try:
        return list(tqdm(pool.map(_look, paths), "Reading masks", len(paths), leave=False, delay=3))
    finally:
        pool.shutdown(cancel_futures=True)


def survey(paths: PathList) -> list[Found]:
    """Read every mask. The result is kept in `cache_home()` until one of the files changes."""
    if len(paths) < _WORTH_KEEPING:
        return _look_at_all(paths)
    with suppress(OSError):  # A file is missing, or the cache cannot be written.
        times = np.array([(one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, paths)])
        stamp = hashlib.sha256(times.tobytes()).hexdigest()
        kept = cache_entry("masks-v1", Path(paths.root), paths.digest())
        with locked(kept):
            with suppress(OSError, ValueError, KeyError):
                return [Found(*row) for row in json.loads(kept.read_bytes())[stamp]]
            found = _look_at_all(paths)
            if not any(one.unreadable for one in found):
                kept.write_text(json.dumps({stamp: found}))
            return found
    return _look_at_all(paths)
