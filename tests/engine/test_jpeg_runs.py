"""JPEGs that are read, inspected and decoded many at a time give what `load_image` gives for each."""

import random
import sys

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets import ImageFiles, PathList, UnreadableImageError, load_array, load_image
from feedhorn.datasets.jpeg_markers import frame_of
from feedhorn.engine.cache import plain_jpegs, tiles
from feedhorn.engine.cpu.kernels.jpeg_frames import frames_of
from tests.datasets.helpers import encode, noise, write
from tests.datasets.test_decode import exif

TURNED_XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def kinds(seed):
    pixels = noise(3 + seed % 19, 2 + seed % 13, 3, seed=seed)
    plain = encode(pixels, "JPEG")
    return [
        plain,
        encode(pixels, "JPEG", progressive=True, exif=exif(1, ">")),
        encode(pixels, "JPEG", exif=exif(2 + seed % 7, "<>"[seed % 2])),
        encode(pixels, "JPEG", xmp=TURNED_XMP),
        encode(pixels[..., 0], "JPEG"),
        encode(Image.fromarray(pixels).convert("CMYK"), "JPEG"),
        encode(pixels),
        plain[:-2] + bytes(9) + plain[-2:],  # The strict decoder refuses this, and Pillow does not.
        plain[:-20],
        b"",
    ]


@pytest.mark.filterwarnings("ignore:.*unreadable")
@pytest.mark.parametrize(("read_bytes", "tile_bytes"), [(1, 1), (5000, 2000), (1 << 20, 1 << 20)])
def test_files_of_every_kind_in_one_batch(tmp_path, monkeypatch, read_bytes, tile_bytes):
    monkeypatch.setattr(plain_jpegs, "_READ_BYTES", read_bytes)
    monkeypatch.setattr(tiles, "_TILE_BYTES", tile_bytes)
    contents = [content for seed in range(8) for content in kinds(seed)]
    names = [f"{number:03}.{'png' if number % 7 == 0 else 'jpg'}" for number in range(len(contents))]
    paths, expected = [write(tmp_path, dict(zip(names, contents, strict=True))) / name for name in names], {}
    for number, path in enumerate(paths):
        try:
            expected[number] = np.asarray(load_image(path)).transpose(2, 0, 1)
        except UnreadableImageError:
            continue
    assert len(expected) == 64
    options = {"batch_size": 30, "val_split": 0, "on_error": "skip", "collate_fn": list, "task": "multiclass"}
    module = ImageFolderDataModule.from_files(paths, range(len(paths)), train_transforms=T.PILToTensor(), **options)
    for _ in range(2):
        found = {label: image for batch in module.train_dataloader() for image, label in batch}
        assert found.keys() == expected.keys()
        assert all(np.array_equal(found[number], pixels) for number, pixels in expected.items())


def test_damaged_markers_are_read_alike_when_compiled_and_never_past_their_end():
    rng, contents = random.Random(0), []
    for _ in range(3000):
        content = bytearray(rng.choice(kinds(5)[:5]) if not contents or rng.random() < 0.05 else contents[-1])
        if len(content) < 200:
            content = bytearray(kinds(5)[rng.randrange(4)])
        content[rng.randrange(200)] = rng.choice([0, 1, 0xC0, 0xE1, 0xFF, rng.randrange(256)])
        contents.append(bytes(content[: rng.choice([None, None, None, rng.randrange(200)])]))
    memory, ends = np.frombuffer(bytearray(b"".join(contents)), np.uint8), np.cumsum(list(map(len, contents)))
    expected = [frame_of(content, True) for content in contents]
    rows = [[h, w, h * w * 3, *xmp] if h * w else [0] * 5 for h, w, _, *xmp in expected]
    assert frames_of(memory, ends, True, 3, 1 << 16, 1 << 32).T.tolist() == rows


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
@pytest.mark.parametrize(
    "names", [["a.JPG", "b.Jpeg", "c.jfif"], ["é.jpg", "猫.jpeg"], ["\udcff.jpg", "\udced\udcb3\udcbf.jpg"]]
)
def test_each_name_leads_to_its_own_file(tmp_path, names):
    """As UTF-8 with its surrogate let through, the first of the last two names would be the second."""
    folder = write(tmp_path / "ü", {name: kinds(20 + number)[0] for number, name in enumerate(names)})
    paths = [folder / name for name in names]
    options = {"val_split": 0, "collate_fn": list, "task": "multiclass", "train_transforms": T.PILToTensor()}
    module = ImageFolderDataModule.from_files(paths, range(len(paths)), **options)
    for _ in range(2):
        found = {label: image for batch in module.train_dataloader() for image, label in batch}
        assert all(np.array_equal(found[n].permute(1, 2, 0), load_image(path)) for n, path in enumerate(paths))
        paths[0].write_bytes(kinds(7)[0])


@pytest.mark.parametrize(("name", "value"), [("channels", 2), ("channels", 4), ("max_side", 0)])
def test_an_option_that_load_image_refuses_is_refused_for_a_plain_jpeg(tmp_path, name, value):
    path = write(tmp_path, {"grey.jpg": kinds(5)[4]}) / "grey.jpg"
    with pytest.raises(ValueError, match=f"{name} must be"):
        load_array(path, **{name: value})
    dataset = ImageFiles(PathList.of([str(path)]), [0], ["any"], transform=T.PILToTensor())
    setattr(dataset, name, value)
    with pytest.raises(ValueError, match=f"{name} must be"):
        list(DataLoader(dataset))
