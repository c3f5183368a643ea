"""One set of images, written in every format by the library that users write it with."""

import io
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from feedhorn.datasets import load_image

CLASSES = ["ant", "bee", "cow"]
SIDE = 12
SKIPS = pytest.mark.filterwarnings("ignore:Left out the unreadable image")
TO_TENSOR = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ToTensor()])


class Photo(NamedTuple):
    path: Path
    label: int

    @property
    def content(self):
        return self.path.read_bytes()

    @property
    def relative(self):
        return f"{self.path.parent.name}/{self.path.name}"


def draw_photos(root, count=24):
    """Noise of many sizes, in path order. Some are PNGs with transparency, and some JPEGs lie on their side."""
    rng, photos = np.random.default_rng(0), []
    for number in range(count):
        label, png = number * len(CLASSES) // count, number % 4 == 1
        path = root / CLASSES[label] / f"{number:03}.{'png' if png else 'jpg'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = 6 if number % 4 == 2 else 1
        Image.fromarray(rng.integers(256, size=(*rng.integers(13, 40, 2), 3 + png), dtype=np.uint8)).save(
            path, exif=exif
        )
        photos.append(Photo(path, label))
    return photos


def write_zip(path, photos, prefix="", **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for photo in photos:
            archive.write(photo.path, prefix + photo.relative)
    return path


def write_tar(path, members, **options):
    with tarfile.open(path, "w", **options) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def write_shards(folder, photos, split="train", each=10, labels=lambda photo: {"cls": photo.label}):
    import webdataset

    folder.mkdir(exist_ok=True)
    with webdataset.ShardWriter(str(folder / f"{split}-%03d.tar"), maxcount=each, verbose=0) as writer:
        for photo in photos:
            writer.write({"__key__": photo.path.stem, photo.path.suffix[1:]: photo.content, **labels(photo)})
    return str(folder / f"{split}-{{000..{(len(photos) - 1) // each:03}}}.tar")


def huggingface(photos, labelled=True):
    import datasets

    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=CLASSES)})
    images = [{"bytes": photo.content, "path": photo.path.name} for photo in photos]
    labels = [photo.label if labelled else -1 for photo in photos]
    return datasets.Dataset.from_dict({"image": images, "label": labels}, features)


def epoch(loader):
    images, labels = zip(*loader, strict=True)
    return torch.cat(images), torch.cat(labels).tolist()


def assert_holds(loader, photos, labels=None):
    """The loader gives these photos as Pillow resizes them: in order, unless a split has permuted its rows."""
    images, found = epoch(loader)
    expected = torch.stack([TO_TENSOR(load_image(photo.path)) for photo in photos])
    indices = getattr(loader.dataset, "indices", None)
    if indices is None:
        order = list(range(len(found)))
    elif len(indices) == len(found):
        order = np.argsort(indices).tolist()
    else:  # Some were skipped.
        order = torch.cdist(expected.flatten(1), images.flatten(1)).argmin(1).tolist()
    assert len(found) == len(photos)
    assert [found[at] for at in order] == ([photo.label for photo in photos] if labels is None else labels)
    torch.testing.assert_close(images[order], expected, atol=2.01 / 255, rtol=0)


def plainly(**arguments):
    """A datamodule's arguments for giving every training image, in order."""
    resizing = dict.fromkeys(("train_transforms", "val_transforms", "test_transforms", "predict_transforms"), TO_TENSOR)
    return {"val_split": 0, "shuffle": False, "batch_size": 5, **resizing, **arguments}
