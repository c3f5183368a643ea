"""Batches that are asked for one at a time, by a plain loader that is built as Accelerate builds it."""

import gc

import psutil
import pytest
import torch
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datasets import ImageFolder
from feedhorn.engine.loader import accelerating
from feedhorn.engine.sources import files
from tests.engine import cache_helpers
from tests.engine.cache_helpers import COUNT, edit
from tests.engine.helpers import epoch

photos, decodes = cache_helpers.photos, cache_helpers.decodes


def cropped(side):
    return T.Compose([T.CenterCrop(side), T.PILToTensor()])


def rebuilt(dataset, batch_size=4, **arguments):
    loader = DataLoader(dataset, batch_size, **arguments)
    collate = accelerating.collate_for(loader, data.default_collate)
    return data.DataLoader(accelerating.dataset_for(loader, dataset), batch_size, collate_fn=collate)


def assert_as_torch(loader, dataset):
    assert all(map(torch.equal, epoch(loader), epoch(data.DataLoader(dataset, 4))))


def test_the_whole_set_is_listed_once(photos, monkeypatch):
    listed, read = [], files.from_torchvision
    monkeypatch.setattr(files, "from_torchvision", lambda part, *rest: listed.append(len(part)) or read(part, *rest))
    dataset = data.Subset(datasets.ImageFolder(photos, cropped(9)), list(range(1, COUNT)))
    assert_as_torch(rebuilt(dataset), dataset)
    assert listed.count(COUNT) == 1


@pytest.mark.parametrize("kind", [datasets.ImageFolder, ImageFolder])
def test_every_edit_takes_effect(photos, kind):
    base = kind(photos, cropped(9))
    dataset = data.Subset(base, list(range(COUNT)))
    loader = rebuilt(dataset)
    changes = [
        lambda: None,
        lambda: edit(photos / "oak/020.png"),
        lambda: setattr(base, "transform", cropped(12)),
        dataset.indices.reverse,
        dataset.indices.pop,
    ]
    if kind is datasets.ImageFolder:
        changes += [base.samples.reverse, lambda: base.samples.__setitem__(9, (base.samples[9][0], 77))]
    for change in changes:
        change()
        assert_as_torch(loader, dataset)


def test_a_growing_disk_cache_keeps_few_files_open(photos, tmp_path, decodes):
    dataset = ImageFolder(photos, cropped(9))
    gc.collect()
    loader, before = rebuilt(dataset, 1, cache=tmp_path), psutil.Process().num_fds()
    for _ in range(2):
        assert_as_torch(loader, dataset)
    assert psutil.Process().num_fds() - before < COUNT // 2 and decodes.value == COUNT
