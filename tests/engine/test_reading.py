"""However cached pixels come back from their files, the batches are those of decoding."""

import os
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision import transforms as T

from feedhorn.engine.cache import disk, pixel_file, read_queues, scratch, temporary
from feedhorn.engine.cache.housekeeping import pixel_files
from feedhorn.engine.cpu.kernels import reading
from feedhorn.engine.cpu.kernels.bounds import KernelError
from tests.engine.cache_helpers import epochs, in_fork, module
from tests.engine.helpers import write_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Other systems read one span at a time.")

# More than one queue holds, so that a batch is read in several goes.
COUNT = 90
STEPS = {
    "while resizing": [T.RandomVerticalFlip(), T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToTensor()],
    "beforehand": [T.RandomResizedCrop(16), T.ColorJitter(0.3), T.ToTensor()],
}


@pytest.fixture(params=STEPS)
def make(request, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDHORN_SCRATCH", str(tmp_path / "scratch"))
    monkeypatch.setattr(scratch, "_MOST_WRITES", COUNT)
    monkeypatch.setattr(disk, "memory_share", lambda: 0)
    write_folder(tmp_path / "photos", COUNT, size=lambda number: (30 + number, 130 - number))
    shared = {"train_transforms": T.Compose(STEPS[request.param]), "batch_size": 70}
    return lambda **arguments: module(tmp_path / "photos", **shared | arguments)


@pytest.fixture
def plain_reads(monkeypatch):
    """How many spans each ordinary read was given."""
    counts, read = [], pixel_file.PixelFiles._read_plainly
    monkeypatch.setattr(
        pixel_file.PixelFiles, "_read_plainly", lambda *given: (counts.append(len(given[1])), read(*given))[1]
    )
    return counts


@pytest.mark.parametrize("queue", ["real", "none", "refusing"])
@pytest.mark.parametrize("memory", [0, 700_000])
def test_with_or_without_a_queue(make, monkeypatch, plain_reads, queue, memory):
    if queue != "real":
        monkeypatch.setattr(read_queues.queues, "_idle", [])
        monkeypatch.setattr(read_queues, "open_queue", lambda: 0 if queue == "none" else 8)
    assert torch.equal(epochs(make(cache_memory=memory)), epochs(make(cache=None)))
    assert not plain_reads


def test_on_other_systems(make, monkeypatch, plain_reads):
    monkeypatch.setattr(pixel_file, "sys", SimpleNamespace(platform="darwin"))
    assert torch.equal(epochs(make(cache_memory=0)), epochs(make(cache=None)))
    assert sum(plain_reads) == 2 * COUNT


@pytest.mark.parametrize("room", [1 << 10, 1 << 15, 1 << 16, 1 << 18])
def test_images_that_fill_or_exceed_the_room_for_reading(make, monkeypatch, room):
    monkeypatch.setattr(pixel_file, "_STREAMING_BYTES", room)
    assert torch.equal(epochs(make(cache_memory=0)), epochs(make(cache=None)))


def test_one_batch_from_several_files(make, tmp_path, plain_reads):
    for share in 0.7, 0.3, 0:
        epochs(make(cache=tmp_path / "disk", val_split=share), 1)
    assert len(pixel_files(tmp_path / "disk")) == 3
    assert torch.equal(epochs(make(cache=tmp_path / "disk")), epochs(make(cache=None)))
    assert not plain_reads


def test_a_file_that_loses_its_last_pixels_is_an_error(make, tmp_path):
    dm = make(cache=tmp_path / "disk")
    epochs(dm, 2)
    (path,) = pixel_files(tmp_path / "disk")
    os.truncate(path, path.stat().st_size - 30_000)
    with pytest.raises(OSError, match="cut short"):
        epochs(dm, 1)


def test_signals_interrupt_no_read(make):
    expected, dm = epochs(make(cache=None), 12), make(cache_memory=0, num_threads=0)

    def work():
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        assert np.array_equal(epochs(dm, 12), expected)

    epochs(make(cache_memory=0), 2)  # The kernels are compiled in peace.
    torch.manual_seed(0)
    assert in_fork(work) == 0


def test_a_read_that_a_fork_overlaps_is_not_trusted():
    def forking(_):
        assert in_fork(int) == 0
        return True, 1, 1

    assert read_queues.queues.run(forking) == (False, 1, 1)
    assert read_queues.queues.run(lambda _: (True, 1, 1)) == (True, 1, 1)


@pytest.mark.parametrize("span", [(-1, 0, 4, 4, 0), (5, 0, 4, 4, 0), (0, 0, -1, 0, 0), (0, 0, 4, 4, 1)])
def test_a_span_outside_its_memory_or_its_files_is_stopped(span):
    with pytest.raises(KernelError, match="read was stopped"):
        reading.read_spans(np.array([span]), np.zeros(8, np.uint8), np.zeros((1, 3), np.int64), 0)


@pytest.mark.parametrize("make", ["while resizing"], indirect=True)
@pytest.mark.parametrize("flip", [T.RandomHorizontalFlip(), T.RandomVerticalFlip()])
def test_an_image_that_is_flipped_before_its_resize_is_read_once(make, monkeypatch, flip):
    reads = []
    monkeypatch.setattr(temporary.Pace, "read", lambda _, count, seconds: reads.append(count))
    steps = T.Compose([flip, T.RandomResizedCrop(16), T.ToTensor()])
    found = epochs(make(cache_memory=0, train_transforms=steps), 2)
    assert sum(reads) == COUNT
    assert torch.equal(found, epochs(make(cache=None, train_transforms=steps), 2))
