"""Threads and processes: what they hold, and how they end."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import transforms as T

import feedhorn
from feedhorn.datamodules import ImageFolderDataModule, TensorDataModule, VisionDataModule
from feedhorn.engine.loader import production as loader_module
from feedhorn.engine.sources import files as sources
from tests.engine.helpers import epoch, noise, our_threads, write_folder

IMAGES = np.stack([noise(32, 32, seed=seed) for seed in range(200)])


def arrays(**arguments):
    torch.manual_seed(0)
    return TensorDataModule(IMAGES, range(200), **{"val_split": 0, "batch_size": 8, "augment": True} | arguments)


@pytest.fixture
def files(tmp_path, monkeypatch):
    write_folder(tmp_path, 60)
    monkeypatch.setattr(loader_module, "_JOB_BYTES", 1)
    return ImageFolderDataModule(tmp_path, val_split=0, batch_size=2, image_size=8, num_workers=2, cache=None)


def watch_decoder(monkeypatch, before):
    load = sources.load_array
    monkeypatch.setattr(sources, "load_array", lambda path, **rest: (before(path), load(path, **rest))[1])


@pytest.mark.parametrize("job_bytes", [1, 300_000, 1 << 30])
@pytest.mark.parametrize("workers", [1, 2, 5, None])
def test_any_threads_and_any_jobs_give_the_same_batches(workers, job_bytes, monkeypatch):
    expected = [[part.clone() for part in batch] for batch in arrays(num_workers=0).train_dataloader()]
    monkeypatch.setattr(loader_module, "_JOB_BYTES", job_bytes)
    torch.testing.assert_close(list(arrays(num_workers=workers).train_dataloader()), expected, atol=0, rtol=0)


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: x[3, 1], torch.Tensor.numpy, lambda x: x.numpy()[2:].T])
def test_a_batch_stays_valid_while_any_part_of_it_is_held(hold):
    loader = arrays(batch_size=50).train_dataloader()
    held = hold(next(iter(loader))[0])
    before = np.array(held.tolist())
    addresses = {images.data_ptr() for _ in range(8) for images, _ in loader}
    assert np.array_equal(held.tolist(), before)
    assert len(addresses) < 24  # Other buffers were used again.


def test_a_batch_is_a_plain_tensor_of_its_own_size():
    with torch.inference_mode():
        *_, (images, labels) = arrays().train_dataloader()
    assert (images.dtype, labels.dtype, images.is_contiguous()) == (torch.float32, torch.int64, True)
    assert images.untyped_storage().nbytes() == images.nbytes


def test_look_ahead_is_bounded_and_starts_at_the_first_next(files, monkeypatch):
    read = []
    watch_decoder(monkeypatch, read.append)
    iterator = iter(files.train_dataloader())
    assert not read
    assert not our_threads()
    next(iterator)
    time.sleep(0.3)
    assert 2 < len(read) <= 2 * 5


def test_what_is_quicker_in_the_caller_gets_no_workers_unasked():
    tensors = torch.utils.data.TensorDataset(torch.arange(40.0).view(10, 4), torch.arange(10))
    for dm in arrays(augment=False), VisionDataModule.from_datasets(tensors, val_split=0, batch_size=2):
        assert "on the calling thread" in dm.explain()
        for _ in dm.train_dataloader():
            assert not our_threads()
            assert not multiprocessing.active_children()
        dm.num_workers = 2
        assert "on 2 " in dm.explain()


@pytest.mark.parametrize("batch_size", [1, 7, 300])
def test_batches_that_are_written_on_delivery_hold_their_own_images(batch_size):
    images = np.stack([noise(32, 32, seed=seed) for seed in range(1500)])
    dm = TensorDataModule(images, range(1500), val_split=0, batch_size=batch_size)
    found, labels = epoch(dm.train_dataloader())
    assert sorted(labels.tolist()) == list(range(1500))
    torch.testing.assert_close(found, torch.from_numpy(images)[labels].permute(0, 3, 1, 2) / 255, atol=1e-6, rtol=0)


def test_a_batch_too_large_for_the_caches_is_written_whole():
    images = np.stack([noise(224, 224, seed=seed) for seed in range(20)])
    found, labels = epoch(TensorDataModule(images, range(20), val_split=0).train_dataloader())
    torch.testing.assert_close(found, torch.from_numpy(images)[labels].permute(0, 3, 1, 2) / 255, atol=1e-6, rtol=0)


def test_no_thread_is_left_after_a_break(files):
    for _ in files.train_dataloader():
        assert our_threads()
        break
    assert not our_threads()


def test_no_thread_is_left_after_the_last_batch_of_an_iterator_that_is_still_held(files):
    iterator = iter(files.train_dataloader())
    for _ in range(30):
        next(iterator)
    assert not our_threads()


def test_an_error_in_a_thread_reaches_the_caller_in_its_turn(files, monkeypatch):
    files.shuffle = False
    files.setup()
    faulty = files.dataset_train.dataset.paths[files.dataset_train.indices[9]]
    watch_decoder(monkeypatch, lambda path: 1 / (path != faulty))
    delivered = []
    with pytest.raises(ZeroDivisionError):
        delivered.extend(files.train_dataloader())
    assert len(delivered) == 4
    assert not our_threads()


def test_ctrl_c_stops_the_threads_in_mid_batch(files, monkeypatch):
    read = []

    def slowly(path):
        read.append(path)
        time.sleep(0.05)
        if path is read[0]:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    files.batch_size = 30
    watch_decoder(monkeypatch, slowly)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(files.train_dataloader())
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not our_threads()
    assert len(read) < 30


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_batches_from_processes_stay_valid_and_need_no_dev_shm(dtype):
    def views(image):
        pixels = T.PILToTensor()(image)
        return [(pixels > 99).to(dtype), pixels[:, :5].transpose(1, 2), pixels[:0]]

    expected = list(arrays(train_transforms=views, num_workers=0).train_dataloader())
    found = list(arrays(train_transforms=views, num_workers=2).train_dataloader())
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    assert {type(view) for batch, _ in found for view in batch} == {torch.Tensor}
    if sys.platform == "linux":
        assert not any(view.is_shared() for batch, _ in found for view in batch[:2])


def test_no_process_is_left_after_a_break_or_an_error():
    before = multiprocessing.active_children()
    for _ in arrays(train_transforms=lambda image: T.ToTensor()(image), num_workers=2).train_dataloader():
        assert len(multiprocessing.active_children()) == len(before) + 2
        break
    with pytest.raises(ZeroDivisionError):
        list(arrays(train_transforms=lambda image: 1 / 0, num_workers=2).train_dataloader())
    assert multiprocessing.active_children() == before


def test_user_code_never_runs_in_two_threads_at_once():
    inside, overlaps = [], []

    def step(image):
        inside.append(1)
        time.sleep(0.0005)
        overlaps.append(len(inside) > 1)
        inside.pop()
        return torch.zeros(1)

    loaders = [arrays(train_transforms=step, num_workers=0).train_dataloader() for _ in range(2)]
    threads = [threading.Thread(target=list, args=[loader]) for loader in loaders]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert overlaps == [False] * 400


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_in_mid_epoch(files):
    expected = epoch(
        ImageFolderDataModule(files.data_dir, val_split=0, image_size=8, shuffle=False).train_dataloader()
    )[0]
    files.shuffle = False
    loader = files.train_dataloader()
    iterator = iter(loader)
    next(iterator)

    def child():
        torch.set_num_threads(1)
        with pytest.raises(RuntimeError, match="forked"):
            next(iterator)
        assert torch.equal(epoch(loader)[0], expected)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert torch.equal(epoch(iterator)[0], expected[2:])


def test_a_used_module_and_loader_pickle_without_their_pixels(files):
    files.cache, files.image_size, files.shuffle = "memory", 40, False
    loader = files.train_dataloader()
    expected = epoch(loader)[0]
    pickled = pickle.dumps((files, loader))
    assert len(pickled) < 20_000
    twin, twin_loader = pickle.loads(pickled)
    assert torch.equal(epoch(twin.train_dataloader())[0], expected)
    assert torch.equal(epoch(twin_loader)[0], expected)


READ_ONLY = """
import multiprocessing, random, warnings, numpy as np, torch, pytorch_lightning, torchvision, numba
from PIL import Image, ImageFile
def settings():
    return (torch.get_num_threads(), torch.initial_seed(), multiprocessing.get_start_method(True), random.getstate(),
            Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, np.geterr())
before = settings()
import feedhorn.datamodules
assert settings() == before
dm = feedhorn.datamodules.TensorDataModule(np.full((4, 5, 6), 255, np.uint8), val_split=0)
print(feedhorn.__file__, next(iter(dm.train_dataloader()))[0].sum().item())
"""


def test_an_install_with_nowhere_to_write_works_and_changes_no_setting(tmp_path):
    package = tmp_path / "feedhorn"
    shutil.copytree(Path(feedhorn.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the way stops root too, which permissions would not.
    blocked = package / "engine/cpu/kernels/__pycache__"
    blocked.touch()
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    done = subprocess.run(
        [sys.executable, "-c", READ_ONLY], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == [str(package / "__init__.py"), "120.0"], done.stderr
    assert not list(tmp_path.rglob("*.nbi"))
