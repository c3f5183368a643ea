"""Images with more than 8 bits, or with bands that are neither colour nor transparency."""

import math
import re
import sys
from numbers import Real
from typing import IO, Any, Literal

import numpy as np
from PIL import Image, TiffImagePlugin

from feedhorn.datasets.storage import StrPath
from feedhorn.text import printable

ValueRange = tuple[float, float] | Literal["image"]

_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_COLOUR_BANDS = {2: 3, 5: 4, 6: 3, 8: 3}  # by TIFF's photometric interpretation: RGB, CMYK, YCbCr and Lab
_GDAL_METADATA = 42112
_INFRARED = re.compile(r">[^<]*(\b[ns]w?ir\b|infra.?red)[^<]*<", re.IGNORECASE)


class PixelFormatError(ValueError):
    """A sound file's pixels have no one meaning. Skipping it would only hide that, so `on_error` does not."""

    def __init__(self, path: StrPath, cause: str | None = None) -> None:
        super().__init__(path if cause is None else printable(f"{path} {cause}"))  # workers raise it again by message
        self.cause = cause or str(path)


def checked_range(value_range: Any) -> ValueRange:
    """Return a user's `value_range` in the one spelling that names its cache."""
    if isinstance(value_range, str) and value_range == "image":
        return "image"
    if isinstance(value_range, tuple | list) and [isinstance(end, Real) for end in value_range] == [True, True]:
        low, high = map(float, value_range)
        if -math.inf < low < high < math.inf:
            return low, high
    raise ValueError(f'value_range must be (low, high) with low below high, or "image"; got {value_range!r}.')


def white_of(image: Image.Image) -> int | None:
    """The top of the default range of a deep image that is not loaded yet, and None for an image of 8 bits."""
    if image.mode == "F":
        return 1
    return 65535 if image.mode.startswith("I") or _low_byte_tiles(image) else None


def deep_values(image: Image.Image, stream: IO[bytes]) -> np.ndarray:
    """A deep image's values, as (H, W) or (H, W, 3)."""
    tiles = _low_byte_tiles(image)
    values = np.asarray(image)
    if not tiles:
        return values
    # Pillow keeps only the high byte of 16-bit colour. Read in the other byte order, it keeps the low one.
    again: Any = Image.open(stream)
    again.tile = tiles
    return (values.astype(np.uint16) << 8 | np.asarray(again))[..., :3]


def finite_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def eight_bits(image: Image.Image, stream: IO[bytes], path: StrPath, value_range: ValueRange | None) -> Image.Image:
    """Load an image, and bring it to 8 bits if it has more."""
    grey = image.mode == "F" or image.mode.startswith("I")
    if not (white := white_of(image) if grey or value_range else None):
        image.load()
        return image
    values = deep_values(image, stream)
    low, high = finite_range(values) if value_range == "image" else value_range or (0, white)
    levels = np.nan_to_num((values.astype(np.float32) - low) * (255 / (high - low or 1)), copy=False).round()
    if value_range is None and (levels.min() < 0 or levels.max() > 255):
        raise PixelFormatError(
            path,
            f"has values from {np.nanmin(values):g} to {np.nanmax(values):g}, and those outside 0 to {white} would be "
            'clipped. Pass value_range=(low, high) for the whole set, or value_range="image" for each image\'s own.',
        )
    pixels = levels.clip(0, 255).astype(np.uint8)
    if grey and "transparency" in image.info:
        pixels[values == image.info["transparency"]] = 255
    shallow = Image.fromarray(pixels)
    if image.mode == "RGBA":
        shallow.putalpha(image.getchannel("A"))
    return shallow


def _low_byte_tiles(image: Image.Image) -> list[Any]:
    """For 16-bit colour, the instructions to Pillow's decoder with the byte order exchanged."""
    tiles = []
    for tile in getattr(image, "tile", ()):
        raw, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else [tile.args]
        if not (isinstance(raw, str) and (match := _DEEP_COLOUR.fullmatch(raw))):
            return []
        tiles.append(tile._replace(args=(match[1] + _OTHER_ORDER[match[2]], *rest)))
    return tiles


def refuse_bands(stream: IO[bytes], path: StrPath) -> None:
    """Raise if a TIFF says that it holds what Pillow would drop, take for transparency, or fail to recognise."""
    tags = _first_directory(stream)
    count, bits = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1), max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
    colour = _COLOUR_BANDS.get(tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, 1), 1)
    alpha = not {1, 2}.isdisjoint(tags.get(TiffImagePlugin.EXTRASAMPLES, ()))
    infrared = count > colour and _INFRARED.search(str(tags.get(_GDAL_METADATA, "")))
    if count > colour + alpha or infrared:
        extra = "one of them infrared" if infrared else f"and marks only {colour + alpha} as colour or transparency"
        problem = f"has {count} bands, {extra}"
    elif bits > (32 if count == 1 else 16):
        problem = f"has {count} band(s) of {bits} bits, which Pillow cannot read"
    else:
        return
    raise PixelFormatError(path, f"{problem}. Pass loader=, a function from a path to the image that you want.")


def _first_directory(stream: IO[bytes]) -> Any:
    stream.seek(0)
    header = stream.read(16)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == 43 else header[:8])  # 43 is BigTIFF
    stream.seek(tags.next)
    tags.load(stream)
    return tags
