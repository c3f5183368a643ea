import io
import pickle
import random
import sys
import warnings

import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps
from torch.utils.data import DataLoader

from feedhorn.datasets import ImageFolder, UnreadableImageError, load_array, load_image
from feedhorn.datasets.deep_images import PixelFormatError
from tests.datasets.helpers import encode, noise, write

PIXELS = noise(11, 17, 3)
SMOOTH = Image.fromarray(noise(3, 4, 3)).resize((200, 150), Image.Resampling.BICUBIC)
JPEG = encode(SMOOTH, "JPEG")
# How a camera stores an upright picture under each orientation.
STORED = {
    0: lambda a: a, 1: lambda a: a, 2: np.fliplr, 3: lambda a: np.rot90(a, 2), 4: np.flipud,
    5: lambda a: a.swapaxes(0, 1), 6: np.rot90, 7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}  # fmt: skip


def both(path, **options):
    """Load a file both ways, and check that they agree."""
    array = load_array(path, **options)
    assert array.dtype == np.uint8 and array.flags.c_contiguous and array.flags.writeable
    assert np.array_equal(array, np.atleast_3d(load_image(path, **options)))
    return array


@pytest.fixture
def load(tmp_path):
    """Load bytes from a file named .jpg, whatever they hold."""
    return lambda content, **options: both(write(tmp_path, {"a.jpg": content}) / "a.jpg", **options)


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian, tags[0x0112] = endian, orientation
    return tags.tobytes()


def distance(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - np.asarray(b)).mean()


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_orientation(load, format, orientation):
    stored = STORED[orientation](np.asarray(SMOOTH))
    content = encode(stored, format, exif=exif(orientation, "<>"[orientation % 2]))
    assert distance(load(content), SMOOTH) < 3
    assert distance(load(content, max_side=40), SMOOTH.resize((40, 30))) < 5


def test_orientation_in_other_places(load, tmp_path):
    turned = np.rot90(load(JPEG), -1)
    assert np.array_equal(load(encode(SMOOTH, "JPEG", xmp=b'<x tiff:Orientation="6"/>')), turned)
    at, segment = JPEG.index(b"\xff\xda"), exif(6)
    assert np.array_equal(load(JPEG[:at] + b"\xff\xe1\0%c" % (len(segment) + 2) + segment + JPEG[at:]), turned)
    assert np.array_equal(ImageOps.exif_transpose(load_image(tmp_path / "a.jpg")), turned)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("broken", [b"Exif\0\0nonsense", exif(6)[:20], exif(99)])
def test_broken_exif_is_as_stored(load, format, broken):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Pillow's own remark
        assert np.array_equal(load(encode(SMOOTH, format, exif=broken)), load(encode(SMOOTH, format)))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("mode", "format"), [("L", "JPEG"), ("CMYK", "JPEG"), ("RGB", "JPEG"), ("P", "GIF"), ("1", "PNG"), ("RGB", "BMP")]
)
def test_modes(load, mode, format, channels):
    image = SMOOTH.convert(mode)
    expected = np.atleast_3d(image.convert("RGB").convert("L" if channels == 1 else "RGB"))
    assert distance(load(encode(image, format), channels=channels), expected) < 2


def test_ycck(load):
    inverted = 255 - np.asarray(SMOOTH.convert("CMYK"))
    content = simplejpeg.encode_jpeg(inverted, 95, "CMYK")
    assert simplejpeg.decode_jpeg_header(content)[2] == "YCCK" and distance(load(content), SMOOTH) < 2


def test_stray_and_trailing_bytes(load):
    at = JPEG.index(b"\xff\xdb")
    for content in (JPEG + b"more", JPEG[:-2] + bytes(9) + JPEG[-2:], JPEG[:at] + b"\0\xff\xff" + JPEG[at:]):
        assert np.array_equal(load(content), load(JPEG))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(load, format):
    assert np.array_equal(load(encode(PIXELS[..., 0].astype(np.uint16) * 257, format), channels=1), PIXELS[..., :1])


def test_transparency_is_on_white(load):
    rgba = np.array([[[0, 0, 0, 0], [200, 0, 0, 255], [0, 0, 0, 128]]], np.uint8)
    assert load(encode(rgba)).tolist() == [[[255] * 3, [200, 0, 0], [127] * 3]]
    assert load(encode(rgba[..., 2:]), channels=1).ravel().tolist() == [255, 0, 127]
    for grey in (np.array([[0, 9]], np.uint8), np.array([[0, 9 * 257]], np.uint16)):
        assert load(encode(grey, transparency=0), channels=1).ravel().tolist() == [255, 9]
    palette = Image.fromarray(rgba[..., :3]).quantize()
    assert load(encode(palette, "GIF", transparency=palette.getpixel((0, 0))))[0, :2].tolist() == [
        [255] * 3,
        [200, 0, 0],
    ]


@pytest.mark.parametrize("format", ["GIF", "PNG", "TIFF", "WEBP", "MPO"])
def test_first_frame(load, format):
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    assert distance(load(encode(red, format, save_all=True, append_images=[blue])), red) < 2


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize(("size", "shrunk"), [((1, 1), (1, 1)), ((10000, 10), (100, 1)), ((333, 1001), (33, 100))])
def test_sizes(load, format, size, shrunk):
    image = SMOOTH.resize(size)
    assert load(content := encode(image, format)).shape[1::-1] == size
    bound = 3 if shrunk[1] > 1 else 10  # a single row depends much on how its ten sources are weighted
    assert distance(load(content, max_side=100), image.resize(shrunk, Image.Resampling.BILINEAR)) < bound


@pytest.mark.parametrize("seed", range(40))
def test_any_jpeg_equals_pillow(load, seed):
    rng = random.Random(seed)
    pixels = noise(rng.randint(1, 40), rng.randint(1, 40), 3, seed=seed)
    content = rng.choice([
        encode(pixels, "JPEG", quality=rng.randint(5, 100), subsampling=seed % 3, progressive=seed % 2),
        simplejpeg.encode_jpeg(pixels, colorsubsampling=rng.choice(["444", "422", "420", "440", "411", "Gray"])),
    ])  # fmt: skip
    assert np.array_equal(load(content), Image.open(io.BytesIO(content)).convert("RGB"))


def test_plain_jpegs_never_reach_pillow(tmp_path, monkeypatch):
    files = {"large": encode(noise(600, 600, 3), "JPEG", quality=98), "tagged": encode(PIXELS, "JPEG", exif=exif(1))}
    expected = [load_image(write(tmp_path, files) / name) for name in files]
    monkeypatch.delattr(Image, "open")
    assert all(map(np.array_equal, (load_array(tmp_path / name, max_side=600) for name in files), expected))


@pytest.mark.parametrize("function", [load_image, load_array])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (JPEG[:1500], "truncated"),
        (JPEG[:30], "runcated"),
        (encode(PIXELS)[:200], "truncated"),
        (b"<html>", "not an image"),
    ],
    ids=range(5),
)
def test_unreadable(tmp_path, function, content, cause):
    with pytest.raises(UnreadableImageError, match=r"a\.jpg") as caught:
        function(write(tmp_path, {"a.jpg": content}) / "a.jpg")
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.path == str(tmp_path / "a.jpg") and cause in error.cause and str(error) == str(caught.value)


def test_the_error_crosses_from_a_worker(tmp_path):
    batches = iter(DataLoader(ImageFolder(write(tmp_path, {"cat/a.jpg": b""}), classes=["cat"]), num_workers=1))
    with pytest.raises(UnreadableImageError, match=r"a\.jpg: the file is empty"):
        next(batches)
    assert not list(batches)


@pytest.mark.parametrize("action", ["ignore", "error"])
@pytest.mark.parametrize("limit", [100, 20000])
def test_decompression_limit(load, monkeypatch, limit, action):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    with (
        warnings.catch_warnings(action=action),
        pytest.raises(Image.DecompressionBombError, match=r"a\.jpg.*MAX_IMAGE"),
    ):
        load(JPEG)


def test_heif(load, monkeypatch):
    stream = io.BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(SMOOTH).save(stream, quality=90)
    assert distance(load(stream.getvalue()), SMOOTH) < 3 and "HEIF" not in Image.OPEN
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImportError, match=r"a\.jpg.*feedhorn\[heif\]"):
        load(stream.getvalue())


@pytest.mark.parametrize("options", [{"channels": 4}, {"max_side": 0}])
def test_bad_arguments_are_not_bad_files(load, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        load(JPEG, **options)


def test_real_files(real_data):
    files = [*(real_data / "formats").glob("*/*"), *(real_data / "PetImages").glob("*/*.jpg")]
    unreadable = set()
    for path in files + sorted((real_data / "imagenet").iterdir())[::4]:
        try:
            both(path)
        except PixelFormatError as error:
            assert path.suffix in (".tif", ".tiff") and (
                "loader=" in str(error) or both(path, value_range="image").any()
            )
        except UnreadableImageError:
            unreadable.add(path.name)
    certain = {"LICENSE.txt", "666.jpg", "cut_half.jpg", "truncated_jpeg.jpg"}
    assert certain <= unreadable <= certain | {path.name for path in (real_data / "formats/damaged").iterdir()}


def test_real_orientations(real_data):
    upright, *others = (both(path, max_side=60) for path in sorted(real_data.glob("formats/exif-orientation/*.jpg")))
    assert len(others) == 8 and all(distance(other, upright) < 4 for other in others)
