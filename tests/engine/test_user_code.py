"""Where a user's code runs, what it sees there, and what becomes of its batches."""

import logging
import multiprocessing
import os
import threading
import time
from itertools import count, islice

import albumentations as A
import numpy as np
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from torch.utils.data import get_worker_info
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datamodules import TensorDataModule
from feedhorn.datasets import ArrayDataset, ImageFolder, load_image
from feedhorn.engine.loader import production, slow_code
from feedhorn.engine.pipeline import rendering
from feedhorn.engine.sources import files as sources
from tests.engine.helpers import noise, write_folder

IMAGES = np.stack([noise(16, 16, seed=seed) for seed in range(32)])


class Calls:
    def __init__(self, get, size=8):
        self.get, self.size, self.count, self.mark = get, size, 0, -1

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.count += 1
        return self.get(self, index)


def column(loader):
    return torch.cat(list(loader)).tolist()


@pytest.mark.parametrize(("persistent", "second"), [(False, [1, 2, 3, 4]), (True, [5, 6, 7, 8])])
def test_persistent_workers_keep_their_state(persistent, second):
    dataset, before = Calls(lambda self, _: self.count, 4), multiprocessing.active_children()
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=persistent)
    assert [column(loader), column(loader), dataset.count] == [[1, 2, 3, 4], second, 0]
    assert len(multiprocessing.active_children()) == len(before) + persistent


def test_persistent_workers_outlive_a_break_and_an_error():
    loader = DataLoader(Calls(lambda _, i: (os.getpid(), 12 // (i - 4))), 2, num_workers=2, persistent_workers=True)
    processes = {pids[0].item() for pids, _ in islice(loader, 2)}
    batches = iter(loader)
    found = [next(batches), next(batches)]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    found += batches
    assert [values.tolist() for _, values in found] == [[-3, -4], [-6, -12], [6, 4]]
    assert {pids[0].item() for pids, _ in found} == processes


def test_worker_init_fn_and_worker_info_see_the_users_dataset():
    def prepare(worker):
        get_worker_info().dataset.mark = 10 * worker

    def get(self, _):
        info = get_worker_info()
        return self.mark + info.id + 100 * info.num_workers * (info.dataset is self)

    assert column(DataLoader(Calls(get), 2, num_workers=2, worker_init_fn=prepare)) == [200, 200, 211, 211] * 2


def test_a_transform_set_by_worker_init_fn_is_used():
    def prepare(_):
        get_worker_info().dataset.transform = lambda image: torch.ones(1)

    dataset = ArrayDataset(IMAGES, None, lambda image: torch.zeros(1))
    assert all(batch[0].all() for batch in DataLoader(dataset, 16, num_workers=1, worker_init_fn=prepare))


def test_prefetch_factor_bounds_the_work_ahead_even_of_an_endless_sampler():
    made = multiprocessing.Value("i", 0)

    def get(_, index):
        made.value += 1
        return index

    batches = iter(DataLoader(Calls(get), 1, sampler=count(), num_workers=1, prefetch_factor=3))
    assert next(batches).item() == 0
    deadline = time.monotonic() + 60
    while made.value < 4 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.1)
    assert made.value == 4


def test_timeout_ends_the_wait():
    with pytest.raises(RuntimeError, match="timed out"):
        list(DataLoader(Calls(lambda *_: time.sleep(0.5), 1), 1, num_workers=1, timeout=0.05))


class Photos:
    def __init__(self, paths):
        self.paths, self.steps = paths, T.Compose([T.RandomResizedCrop(12), T.RandomHorizontalFlip(), T.ToTensor()])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.steps(load_image(self.paths[index])), index


def test_spawned_workers_give_the_same_batches(tmp_path):
    dataset = Photos(write_folder(tmp_path, 8))
    spawned = DataLoader(dataset, 2, seed=1, num_workers=1, multiprocessing_context="spawn")
    assert "started by spawn" in spawned.explain()
    torch.testing.assert_close(list(spawned), list(DataLoader(dataset, 2, seed=1)), atol=0, rtol=0)


@pytest.mark.parametrize("held_by", ["dataset", "loader"])
def test_albumentations_draws_afresh_in_every_worker_and_epoch(held_by):
    def run(workers):
        pipeline = A.Compose([A.GaussNoise(p=1), ToTensorV2()])
        dataset = Calls(lambda *_: (pipeline(image=IMAGES[0])["image"], 0))
        if held_by == "loader":
            dataset = ArrayDataset(IMAGES[[0] * 8], range(8), pipeline)
        loader = DataLoader(dataset, 2, num_workers=workers, seed=0)
        return torch.cat([images for _ in range(2) for images, _ in loader])

    images = run(2)
    assert len(images.unique(dim=0)) == 16
    assert torch.equal(images, run(0))


def test_albumentations_pipelines_with_one_seed_stay_paired():
    first, second = (A.Compose([A.RandomCrop(4, 4), ToTensorV2()], seed=7) for _ in range(2))
    dataset = Calls(lambda _, i: (first(image=IMAGES[i])["image"], second(image=IMAGES[i])["image"]))
    assert all(torch.equal(*batch) for batch in DataLoader(dataset, 4))


def test_steps_run_in_the_caller_and_not_ahead_while_threads_decode(tmp_path, monkeypatch):
    write_folder(tmp_path, 12)
    decoders, callers, load = set(), [], sources.load_array
    monkeypatch.setattr(sources, "load_array", lambda *a, **k: decoders.add(threading.get_ident()) or load(*a, **k))
    steps = [T.CenterCrop(8), lambda image: callers.append(threading.get_ident()) or image, T.ToTensor()]
    for number, _ in enumerate(DataLoader(ImageFolder(tmp_path, transform=T.Compose(steps)), 3, num_threads=2), 1):
        assert callers == [threading.get_ident()] * 3 * number
    assert decoders and threading.get_ident() not in decoders


def test_an_error_in_a_job_of_several_batches_comes_in_its_own_turn(tmp_path):
    write_folder(tmp_path, 40, size=lambda number: (9, 9) if number == 25 else (20, 20))
    dataset = ImageFolder(tmp_path, transform=T.Compose([T.RandomCrop(16), T.ToTensor()]))
    batches, outcomes = iter(DataLoader(dataset, 2, num_threads=1)), []
    for _ in range(20):
        try:
            outcomes.append(len(next(batches)[0]))
        except ValueError as error:
            outcomes.append("025.png" in str(error))
    assert [repr(outcome) for outcome in outcomes] == ["2"] * 12 + ["True"] + ["2"] * 7


def test_batches_too_large_to_queue_are_shared_among_the_threads(tmp_path, monkeypatch):
    write_folder(tmp_path, 36)
    dataset = ImageFolder(tmp_path, transform=T.Compose([T.RandomResizedCrop(16), T.ToTensor(), T.RandomErasing()]))
    expected, sizes, lead = list(DataLoader(dataset, 12, num_threads=0, seed=0)), [], rendering.Renderer.lead

    def watched(self, job, tiles):
        for piece in lead(self, job, tiles):
            sizes.append(len(piece.slots))
            yield piece

    monkeypatch.setattr(production, "_AHEAD_BYTES", 1)
    monkeypatch.setattr(rendering, "SHARE_BYTES", 1)
    monkeypatch.setattr(rendering.Renderer, "lead", watched)
    torch.testing.assert_close(list(DataLoader(dataset, 12, num_threads=12, seed=0)), expected, atol=0, rtol=0)
    assert max(sizes) <= 3


@pytest.mark.parametrize("workers", [0, 2])
def test_batch_transform_is_seeded_and_runs_in_the_caller_before_the_dict_is_packed(workers):
    seen = []

    def shift(images, labels):
        seen.append(torch.rand(()))
        return images, labels + 100

    def run():
        torch.manual_seed(0)
        arguments = {"val_split": 0, "shuffle": False, "batch_size": 16, "batch_format": "dict", "num_workers": workers}
        module = TensorDataModule(IMAGES, range(32), train_transforms=lambda x: T.ToTensor()(x), **arguments)
        module.batch_transform = shift
        return [label for batch in module.train_dataloader() for label in batch["data_samples"]["label"].tolist()]

    assert run() == run() == list(range(100, 132))
    assert seen[:2] == seen[2:] and seen[0] != seen[1]


def test_slow_code_is_reported_once_with_the_remedy(monkeypatch, caplog):
    monkeypatch.setattr(slow_code, "_SECONDS", 0.02)
    monkeypatch.setattr(slow_code, "_SHARE", 0)
    monkeypatch.setattr(slow_code, "cores", lambda _: 6)
    with caplog.at_level(logging.WARNING, "feedhorn"):
        list(DataLoader(ArrayDataset(IMAGES, None, T.ToTensor()), 2))
        assert not caplog.messages
        loader = DataLoader(Calls(lambda _, i: time.sleep(0.01) or i), 2)
        list(loader), list(loader)
    (message,) = caplog.messages
    assert "your own code in Calls" in message and "num_workers=6" in message
