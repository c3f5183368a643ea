"""More than 8 bits, and more bands than colour and transparency."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from feedhorn.datasets import ImageFolder, UnreadableImageError, load_array, load_image
from tests.datasets.helpers import PICTURE, encode, noise, write

LEVELS = np.arange(256).reshape(16, 16)
COLOURS = noise(16, 16, 3)


def tiff(values, order="<", photometric=2, extra=(), more=None, deflate=False):
    """Pillow writes neither deep colour nor many bands."""
    height, width, bands = values.shape
    data = values.astype(values.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: [width], 257: [height], 258: [8 * values.itemsize] * bands, 259: [8 if deflate else 1]}
    tags |= {262: [photometric], 273: [8], 277: [bands], 278: [height], 279: [len(data)], 338: list(extra)}
    tags |= {339: [3] * bands if values.dtype.kind == "f" else []} | (more or {})
    entries, data = [], data + bytes(len(data) % 2)
    for tag, items in tags.items():
        raw = items if isinstance(items, bytes) else struct.pack(f"{order}{len(items)}H", *items)
        if len(raw) > 4:
            raw, data = struct.pack(f"{order}I", 8 + len(data)), data + raw + bytes(len(raw) % 2)
        if items:
            entries.append(struct.pack(f"{order}HHI4s", tag, 2 if isinstance(items, bytes) else 3, len(items), raw))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return header + data + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def deep_png(values):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0)
    return PICTURE[:8] + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def scaled(levels, low, high, dtype):
    values = low + levels / 255 * (high - low)
    return (values if dtype == np.float32 else values.round()).astype(dtype)


def folder(root, contents, suffix=".tif"):
    return write(root, {f"{'ab'[k % 2]}/{k}{suffix}": content for k, content in enumerate(contents)})


@pytest.mark.parametrize(
    ("low", "high", "dtype", "format"),
    [
        (0, 4095, np.uint16, "PNG"),
        (0, 16383, np.uint16, "TIFF"),
        (29000, 31000, np.uint16, "PNG"),
        (0, 3000, np.float32, "TIFF"),
        (-1, 1, np.float32, "TIFF"),
        (0, 0.01, np.float32, "TIFF"),
        (-1024, 3071, np.int32, "TIFF"),
    ],
)
def test_a_set_that_needs_a_range_asks_for_it(tmp_path, low, high, dtype, format):
    folder(tmp_path, [encode(scaled(LEVELS, low, high, dtype), format)] * 4)
    with pytest.raises(ValueError, match=r"\d\.tif.*value_range"):
        ImageFolder(tmp_path)
    for value_range in ((low, high), "image"):
        assert np.array_equal(np.asarray(ImageFolder(tmp_path, value_range=value_range)[0][0])[..., 0], LEVELS)


@pytest.mark.parametrize(
    "save", [deep_png, tiff, lambda values: tiff(values, ">"), lambda values: tiff(values, ">", deflate=True)]
)
def test_deep_colour_keeps_its_low_bits(tmp_path, save):
    folder(tmp_path, [save(scaled(COLOURS, 0, 4095, np.uint16))] * 2)
    with pytest.raises(ValueError, match="value_range"):
        ImageFolder(tmp_path)
    assert np.array_equal(ImageFolder(tmp_path, value_range=(0, 4095))[0][0], COLOURS)


def test_dark_frames_hot_pixels_and_bad_files(tmp_path):
    sound, dark = (encode(scaled(LEVELS, 0, high, np.uint16)) for high in (65535, 900))
    assert len(ImageFolder(folder(tmp_path / "sound", [dark, sound, b"", sound]))) == 4
    assert len(ImageFolder(folder(tmp_path / "shallow", [dark, PICTURE]))) == 2
    with pytest.raises(ValueError, match="value_range"):
        ImageFolder(folder(tmp_path / "dark", [dark] * 9 + [sound]))


@pytest.mark.parametrize("save", [lambda values: encode(values[..., 0]), tiff], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("low", "high", "place", "stray"),
    [(0, 1023, (3, 5), 65535), (0, 4095, (3, 5), 60000), (0, 4095, 7, 65535), (29000, 31000, (3, 5), 0)],
    ids=["saturated", "hot", "line", "dead"],
)
def test_stray_pixels_in_every_frame_hide_nothing(tmp_path, save, low, high, place, stray):
    narrow, sound = (scaled(noise(32, 32, 3), *ends, np.uint16) for ends in ((low, high), (0, 65535)))
    narrow[place] = sound[place] = stray
    with pytest.raises(ValueError, match="value_range"):
        ImageFolder(folder(tmp_path / "narrow", [save(narrow)] * 4))
    assert len(ImageFolder(folder(tmp_path / "sound", [save(sound)] * 4))) == 4


def test_dark_ink_on_white_and_white_dots_on_black_are_sound(tmp_path):
    ink, dots = np.where(LEVELS < 40, LEVELS * 50, 65535), np.where(LEVELS < 3, 65535, 0)
    for name, values in (("ink", ink), ("dots", dots)):
        assert len(ImageFolder(folder(tmp_path / name, [encode(values.astype(np.uint16))] * 4))) == 4


def test_a_range_clips_and_leaves_8_bits_alone(tmp_path):
    write(tmp_path, {"deep": encode(np.array([[np.nan, -5, 10, 15.1, 20, np.inf]], np.float32), "TIFF")})
    assert load_array(tmp_path / "deep", 1, value_range=(10, 20)).ravel().tolist() == [0, 0, 0, 130, 255, 255]
    with pytest.raises(ValueError, match=r"deep has values from -5 to inf") as caught:
        load_array(tmp_path / "deep")
    assert not isinstance(caught.value, UnreadableImageError)
    write(tmp_path, {"shallow": encode(COLOURS)})
    assert np.array_equal(load_image(tmp_path / "shallow", value_range=(0, 4095)), COLOURS)
    for wrong in ((5, 5), (0, np.inf), "auto", 4095):
        with pytest.raises(ValueError, match="value_range must be"):
            load_image(tmp_path / "shallow", value_range=wrong)


@pytest.mark.parametrize(
    ("content", "bands"),
    [
        (tiff(noise(4, 4, 4), extra=[0]), 4),
        (tiff(noise(4, 4, 4)), 4),
        (tiff(noise(4, 4, 4), extra=[2], more={42112: b'<Item role="description">NIR</Item>\0'}), 4),
        (tiff(noise(4, 4, 5), extra=[2, 0]), 5),
        (tiff(noise(4, 4, 13).astype(np.uint16), photometric=1, extra=[0] * 12), 13),
        (tiff(noise(4, 4, 3).astype(np.float32)), 3),
    ],
    ids=range(6),
)
def test_other_bands_ask_for_a_loader(tmp_path, content, bands):
    with pytest.raises(ValueError, match=rf"\.tif has {bands} band.*loader="):
        ImageFolder(folder(tmp_path, [content] * 2))
    assert ImageFolder(tmp_path, loader=lambda path: "mine")[0] == ("mine", 0)


def test_a_band_that_is_marked_as_alpha_is_transparency(tmp_path):
    write(tmp_path, {"a.tif": encode(Image.new("RGBA", (2, 2)), "TIFF")})
    assert load_array(tmp_path / "a.tif").min() == 255
