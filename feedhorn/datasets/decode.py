"""What the pixels of an image file are."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

from PIL import ExifTags, Image, UnidentifiedImageError

from feedhorn.datasets.deep_images import PixelFormatError, ValueRange, checked_range, eight_bits, refuse_bands
from feedhorn.datasets.storage import StrPath
from feedhorn.text import printable

_MODES = {1: "L", 3: "RGB"}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Set by a loader while it runs a user's code. Given `load_image`'s path and keywords, it may put the decoding off.
deferred_decoding: ContextVar[Callable[[StrPath, dict[str, Any]], Image.Image] | None] = ContextVar(
    "deferred_decoding", default=None
)


class UnreadableImageError(OSError):
    """The file at `path` gives no image, because of `cause`.

    With one argument it is a finished message and `path` is empty: torch's workers raise errors again that way.
    """

    def __init__(self, path: StrPath, cause: str | None = None) -> None:
        super().__init__(path if cause is None else printable(f"Cannot read the image {path}: {cause}"))
        self.path, self.cause = ("", str(path)) if cause is None else (os.fspath(path), cause)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self)


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Blame `path` for a decoder's failure. Faults that skipping a file would only hide keep their own type."""
    try:
        yield
    except (UnreadableImageError, PixelFormatError, ImportError, MemoryError, Image.DecompressionBombError):
        raise
    except Exception as error:  # decoders raise nearly every type on damaged data
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImageError(path, cause) from error


def load_image(
    path: StrPath, channels: int = 3, max_side: int | None = None, value_range: ValueRange | None = None
) -> Image.Image:
    """Return a file's first frame as a viewer shows it: upright, in 8 bits, with transparency on white.

    Args:
        path: The file, whose content decides the format.
        channels: 3 for RGB, 1 for grey.
        max_side: A larger image is shrunk until its longer side has this many pixels.
        value_range: For an image of more than 8 bits, the `(low, high)` that become 0 and 255, or "image" for its own
            least and greatest values. By default, 0 to 65,535 for integers and 0 to 1 for floats.

    Raises:
        UnreadableImageError: The file is missing, empty, cut short or no image.
        ValueError: It has values outside the default range, or bands that are neither colour nor transparency.
        ImportError: It is a HEIF file, and the `heif` extra is not installed.
        PIL.Image.DecompressionBombError: It has more than `PIL.Image.MAX_IMAGE_PIXELS` pixels.
    """
    if defer := deferred_decoding.get():
        later = {} if value_range is None else {"value_range": checked_range(value_range)}
        return defer(path, {"channels": channels, "max_side": max_side, **later})
    return decode_image(path, None, channels, max_side, value_range)


def decode_image(
    path: StrPath,
    content: bytes | None,
    channels: int = 3,
    max_side: int | None = None,
    value_range: ValueRange | None = None,
) -> Image.Image:
    """`load_image`, at once. Given a file's `content`, `path` only names it in errors."""
    if channels not in _MODES:
        raise ValueError(f"channels must be 1 or 3, got {channels!r}.")
    if max_side is not None and max_side < 1:
        raise ValueError(f"max_side must be at least 1, or None, got {max_side!r}.")
    value_range = None if value_range is None else checked_range(value_range)
    with opened(path, content) as (image, stream):
        size = _shrunk(image.size, max_side)
        draft = image.draft(None, size) if size != image.size else None
        shallow = eight_bits(image, stream, path, value_range)
        turn = _turn(image)  # only now, because loading a TIFF turns it
        image = _on_white(shallow).convert(_MODES[channels])
        if draft:
            image = image.resize(size, Image.Resampling.BILINEAR, draft[1])
        elif max_side:
            image = image.resize(_shrunk(image.size, max_side), Image.Resampling.BILINEAR, reducing_gap=3)
        image.info = {}  # or a later exif_transpose would turn it again
        return image if turn is None else image.transpose(turn)


@contextmanager
def opened(path: StrPath, content: bytes | None) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    """Yield an image of which only the header has been read, and its stream."""
    with reading(path), open(path, "rb") if content is None else io.BytesIO(content) as stream:
        try:
            yield _open(stream, path), stream
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise Image.DecompressionBombError(
                f"{printable(path)} has more than {Image.MAX_IMAGE_PIXELS} pixels, Pillow's limit against "
                "decompression bombs. Remove the file or, if you trust it, raise PIL.Image.MAX_IMAGE_PIXELS."
            ) from error


def most_pixels() -> int:
    return sys.maxsize if Image.MAX_IMAGE_PIXELS is None else int(min(Image.MAX_IMAGE_PIXELS, sys.maxsize))


def _open(stream: IO[bytes], path: StrPath) -> Image.Image:
    start = stream.read(12)
    if start.startswith(_TIFF):
        refuse_bands(stream, path)
    try:
        image: Any = Image.open(stream)
    except UnidentifiedImageError:
        if start[4:8] != b"ftyp" or start[8:] not in _HEIF_BRANDS:
            raise OSError("not an image in a known format" if start else "the file is empty") from None
        try:
            import pillow_heif
        except ImportError as error:
            raise ImportError(f"{printable(path)} is a HEIF image: pip install 'feedhorn[heif]'") from error
        # Opened directly, since registering the plugin would change Pillow for the whole process.
        image = pillow_heif.open_heif(stream)
    if image.size[0] * image.size[1] > most_pixels():  # Pillow itself only warns, up to twice its limit
        raise Image.DecompressionBombError
    return image if isinstance(image, Image.Image) else image.to_pillow()


def _shrunk(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    scale = min(1, max_side / max(size)) if max_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # broken EXIF does not spoil the pixels
        return None


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB") if image.mode == "LAB" else image
