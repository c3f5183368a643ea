"""What the tests of the pixel cache share."""

import multiprocessing
import os
from functools import partial

import pytest
import torch
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets import jpeg, load_array
from tests.engine.helpers import epoch, noise, pil, write_folder

PIPELINES = {
    "raw": [
        T.RandomResizedCrop(16),
        T.ColorJitter(0.3, 0.3),
        T.RandAugment(),
        T.ToTensor(),
        T.RandomErasing(value="random"),
    ],
    "cropped and flipped": [T.RandomVerticalFlip(), T.RandomCrop(16), T.RandomHorizontalFlip(), T.ToTensor()],
    "resized": [T.Resize(20), T.CenterCrop(16), T.ToTensor()],
    "resized, then random": [T.Resize(20, 3), T.RandomCrop(16), T.RandomSolarize(99), T.ToTensor()],
    "larger for some": [T.Resize((51, 51)), T.ToTensor()],
    "user code": [T.Resize(20), lambda image: image.rotate(90 * torch.rand(1).item()), T.RandomCrop(16), T.ToTensor()],
}
COUNT = 24
SET_BYTES = sum(3 * (40 + number) * (64 - number) for number in range(COUNT))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDHORN_SCRATCH", str(tmp_path / "scratch"))
    write_folder(tmp_path / "photos", COUNT)
    return tmp_path / "photos"


@pytest.fixture
def decodes(monkeypatch):
    """The number of files decoded, in this process and its forks."""
    counter = multiprocessing.Value("i")

    def counting(decode, *arguments, **options):
        with counter.get_lock():
            counter.value += 1
        return decode(*arguments, **options)

    for name in "decode_jpeg", "decode_image":
        monkeypatch.setattr(jpeg, name, partial(counting, getattr(jpeg, name)))
    return counter


def module(photos, pipeline="raw", **arguments):
    torch.manual_seed(0)
    arguments = {"val_split": 0, "batch_size": 5, "train_transforms": T.Compose(PIPELINES[pipeline])} | arguments
    return ImageFolderDataModule(photos, **arguments)


def epochs(dm, count=3):
    return torch.cat([epoch(dm.train_dataloader())[0] for _ in range(count)])


def in_fork(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(60)
    return process.exitcode


def edit(path, seed=0):
    """Other pixels in a file of the same length and date."""
    status, (height, width, _) = path.stat(), load_array(path).shape
    pil(noise(height, width, seed=seed) // 128 * 255).save(path)
    os.truncate(path, max(status.st_size, path.stat().st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
