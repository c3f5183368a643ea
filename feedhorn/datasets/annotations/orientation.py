"""Whether a photo with an EXIF orientation was annotated upright or as stored, told from the sizes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from simplejpeg import decode_jpeg_header

from feedhorn.datasets.annotations.box_table import Ints
from feedhorn.datasets.annotations.errors import fault
from feedhorn.datasets.decode import load_image

# For each orientation, what takes the upright pixels back to the stored ones: reverse rows, reverse columns, transpose.
_UNDO = {2: (0, 1, 0), 3: (1, 1, 0), 4: (1, 0, 0), 5: (0, 0, 1), 6: (0, 1, 1), 7: (1, 1, 1), 8: (1, 0, 1)}
_HEAD = 1 << 14
_METADATA = b"\xff\xe1"  # The marker of EXIF and XMP. It cannot occur among the pixels.


class Frames(NamedTuple):
    """How each image was seen when it was annotated."""

    sizes: Ints  # Height and width; 0 where neither the file nor its annotation says.
    undone: NDArray[np.uint8]  # The orientation to undo, for a photo that was annotated as stored; otherwise 0.


def as_stored(upright: np.ndarray, orientation: int) -> np.ndarray:
    rows, columns, transposed = _UNDO[orientation]
    pixels = upright[:: -1 if rows else 1, :: -1 if columns else 1]
    return np.ascontiguousarray(pixels.swapaxes(0, 1) if transposed else pixels)


def header(path: str) -> tuple[int, int, int]:
    """A file's upright height and width, and its orientation. Zeros where it cannot be read, which loading reports."""
    with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:
        # Five times as fast as Pillow, for a JPEG with nothing that could hold an orientation.
        if (head := file.read(_HEAD)).startswith(b"\xff\xd8") and _METADATA not in head:
            height, width, *_ = decode_jpeg_header(head)
            return height, width, 0
    with suppress(Exception), Image.open(path) as image:
        orientation = 0
        with suppress(Exception):  # Broken EXIF does not spoil the pixels. PNG's own method would decode them.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 0)
        orientation = int(orientation) if orientation in _UNDO else 0
        # Pillow gives a TIFF's size upright already.
        height, width = image.size if orientation > 4 and image.format != "TIFF" else image.size[::-1]
        return height, width, orientation
    with suppress(Exception):
        width, height = load_image(path).size  # HEIF, which comes upright.
        return height, width, 0
    return 0, 0, 0


def _settle(
    paths: Sequence[str], given: Ints, source: Callable[[int], str], orientation: str | None, advice: str
) -> Frames:
    """Match each image to the size that `source(row)` gives it, where that is not 0.

    A half turn, a mirror image and a square fit both ways. Those follow `orientation`, or the photos that can tell.
    """
    found = np.array([header(path) for path in paths], np.int64).reshape(-1, 3)
    upright, turns = found[:, :2], found[:, 2]
    if len(paths) and not upright.any():
        raise fault(source(0), f"none of the {len(paths)} images can be read, such as {paths[0]}. Are they elsewhere?")
    stored = np.where(turns[:, None] > 4, upright[:, ::-1], upright)
    unknown = ~(given > 0).all(axis=1) | ~upright.any(axis=1)
    fits_upright, fits_stored = (unknown | (sizes == given).all(axis=1) for sizes in (upright, stored))
    for row in np.flatnonzero(~(fits_upright | fits_stored))[:1].tolist():
        (height, width), (real_height, real_width) = given[row], upright[row]
        cause = f"its size is {width}x{height}, but {paths[row]} is {real_width}x{real_height}. {advice}"
        raise fault(source(row), cause)
    open_ = fits_upright & fits_stored & (turns > 0)
    if open_.any() and orientation is None:
        if fits_upright.all() == fits_stored.all():
            raise fault(
                paths[int(open_.argmax())],
                "this photo has an EXIF orientation, and the sizes do not tell how it was annotated. Pass "
                'orientation="upright" if it was as viewers show it, or orientation="stored" if it was not turned.',
            )
        orientation = "upright" if fits_upright.all() else "stored"
    undo = ~fits_upright | (open_ & (orientation == "stored"))
    sizes = np.where(upright.any(axis=1, keepdims=True), np.where(undo[:, None], stored, upright), given)
    return Frames(sizes, (turns * undo).astype(np.uint8))


def upright_frames(paths: Sequence[str]) -> Frames:
    """For images that nobody has annotated."""
    return _settle(paths, np.zeros((len(paths), 2), np.int64), paths.__getitem__, "upright", "")


def frames_by_split(
    splits: Mapping[str, tuple[Sequence[str], Ints, Callable[[int], str]]], orientation: str | None, advice: str
) -> dict[str, Frames]:
    """`_settle` for all the splits at once, so that the photos of one can tell for those of another."""
    parts = list(splits.values())
    starts = np.cumsum([0, *(len(paths) for paths, _, _ in parts)])

    def source(row: int) -> str:
        part = int(np.searchsorted(starts, row, side="right")) - 1
        return parts[part][2](row - int(starts[part]))

    paths = [path for part in parts for path in part[0]]
    whole = _settle(paths, np.concatenate([part[1] for part in parts]), source, orientation, advice)
    return dict(zip(splits, map(Frames, *(np.split(column, starts[1:-1]) for column in whole)), strict=True))
