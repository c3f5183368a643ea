"""The pixel cache that lasts."""

import gc
import os
import resource
import shutil
import signal
import sys
import time
from hashlib import blake2b
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datasets import ImageFolder
from feedhorn.engine.cache import disk, disk_format, disk_writer, store
from feedhorn.engine.cache.housekeeping import pixel_files, size_of, tidy
from feedhorn.engine.sources.files import from_paths
from tests.engine import cache_helpers
from tests.engine.cache_helpers import COUNT, SET_BYTES, edit, epochs, in_fork, module
from tests.engine.helpers import epoch, noise, pil

photos, decodes = cache_helpers.photos, cache_helpers.decodes


def test_disk_notices_added_removed_and_edited_files(photos, tmp_path, decodes):
    epochs(module(photos, cache=tmp_path / "disk"), 1)
    (photos / "ash/000.png").unlink()
    pil(noise(30, 30)).save(photos / "ash/new.png")
    edited = photos / "oak/020.png"
    status = edited.stat()
    pil(noise(60, 44)).save(edited)
    os.utime(edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    expected, decodes.value = epochs(module(photos, cache=None)), 0
    assert torch.equal(epochs(module(photos, cache=tmp_path / "disk")), expected)
    assert decodes.value == 2


@pytest.mark.parametrize("when", [0, 2, 5, 7])
def test_disk_can_be_deleted_at_any_time(photos, tmp_path, when, decodes):
    expected, dm, found = (
        epochs(module(photos, cache=None), 4),
        module(photos, cache=tmp_path / "disk", num_workers=0),
        [],
    )
    for number in range(4):
        decodes.value = 0
        for images, _ in dm.train_dataloader():
            if len(found) == when:
                shutil.rmtree(tmp_path / "disk")
            found.append(images)
        assert number < 3 or decodes.value == 0
    assert torch.equal(torch.cat(found), expected)


@pytest.mark.parametrize("damage", ["cut", "zeros"])
@pytest.mark.parametrize("keep", [0, 17, 40, 41, 9000, 30_000])
def test_disk_survives_a_write_that_stopped_anywhere(photos, tmp_path, keep, damage):
    expected = epochs(module(photos, cache=tmp_path / "disk", num_workers=0), 1)
    (file,) = (tmp_path / "disk").rglob("*.pixels")
    os.truncate(file, keep)
    if damage == "zeros":
        os.truncate(file, keep + 100)
    assert torch.equal(epochs(module(photos, cache=tmp_path / "disk"), 1), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="uses fork and a limit on file size")
@pytest.mark.parametrize("fate", ["killed", "full"])
def test_disk_survives_a_kill_and_a_full_disk(photos, tmp_path, fate, decodes):
    expected = epochs(module(photos, cache=None)).numpy()

    def work():
        torch.set_num_threads(1)
        if fate == "killed":  # With half an image written.
            disk_writer.log.warning = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        assert (epochs(module(photos, cache=tmp_path / "disk")).numpy() == expected).all()

    assert in_fork(work) == (-signal.SIGKILL if fate == "killed" else 0)
    decodes.value = 0
    assert (epochs(module(photos, cache=tmp_path / "disk")).numpy() == expected).all()
    assert 0 < decodes.value < COUNT


def test_disk_leaves_room_for_checkpoints(photos, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 29))
    assert torch.equal(epochs(module(photos, cache=tmp_path / "disk")), epochs(module(photos, cache=None)))
    assert sum(file.stat().st_size for file in (tmp_path / "disk").rglob("*.pixels")) == 0
    assert caplog.text.count("nearly full") == 1


def test_the_disk_format_is_version_1(tmp_path, monkeypatch):
    """A file as version 1 writes it. If this fails, the format needs a new name and a migration."""
    stored = bytes.fromhex(
        "045ef494009bdd33d9f803780c2eba2f0600000000000000010000000200000000000000df0901ce616263646566"
    )
    folder = tmp_path / "pixels-v1" / "7fce557310cbfc84a28b8d3e"
    folder.mkdir(parents=True)
    (folder / "first.pixels").write_bytes(stored)
    monkeypatch.setattr(store, "stamps_of", lambda *_: np.array([[5, 6, 7]]))
    monkeypatch.setattr(disk, "memory_share", lambda: 0)
    found = disk.DiskStore(from_paths(["/photos/a.png"]), "a recipe", tmp_path, None, 0)
    found.begin(None, 1)
    ((offset, height, width, planar, number, *_),) = found.find(np.array([0]), None).tolist()
    assert (os.pread(found.files[number].descriptor, 6, offset), height, width, planar) == (b"abcdef", 1, 2, 0)


def held(folder):
    return size_of(pixel_files(folder))


def test_the_cap_holds_and_idle_recipes_make_way(photos, tmp_path, decodes, caplog):
    folder, cap = tmp_path / "disk", SET_BYTES * 5 // 4
    epochs(module(photos, "larger for some", cache=folder, cache_disk=cap), 1)
    time.sleep(0.02)
    decodes.value = 0
    epochs(module(photos, cache=folder, cache_disk=cap))
    assert (decodes.value, held(folder)) == (COUNT, SET_BYTES + 40 * COUNT)

    dm = module(photos, cache=tmp_path / "small", cache_disk=SET_BYTES // 2)
    assert torch.equal(epochs(dm), epochs(module(photos, cache=None)))
    assert SET_BYTES // 3 < held(tmp_path / "small") <= SET_BYTES // 2
    assert caplog.text.count("which cache_disk sets") == 1


def test_the_splits_of_one_run_do_not_evict_each_other(photos, tmp_path):
    dm = module(photos, val_split=8, image_size=16, cache=tmp_path / "disk", cache_disk=SET_BYTES // 2)
    epoch(dm.val_dataloader())
    files = pixel_files(tmp_path / "disk")
    epochs(dm, 2)
    assert files and all(file.exists() for file in files)


def test_entries_of_edited_files_are_reclaimed(photos, tmp_path):
    for seed in range(4):
        for path in photos.rglob("*.png"):
            edit(path, seed)
        time.sleep(0.02)
        epochs(module(photos, cache=tmp_path / "disk"), 1)
    assert held(tmp_path / "disk") == SET_BYTES + 40 * COUNT


def test_the_command_shows_prunes_and_clears_only_pixels(photos, tmp_path):
    folder = tmp_path / "disk"
    epochs(module(photos, cache=folder), 1)
    (folder / "notes.txt").write_text("mine")
    assert "holds 192 kB" in tidy(folder, prune=True)
    assert str(photos) in tidy(folder)
    (photos / "ash/000.png").unlink()
    assert tidy(folder, prune=True).startswith("Freed 192 kB")
    epochs(module(photos, cache=folder), 1)
    assert "holds 0 B" in tidy(folder, clear=True)
    assert sorted(path.name for path in folder.rglob("*")) == ["notes.txt", "pixels-v1"]


def test_a_file_that_is_cut_short_while_in_use_is_an_error(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "memory_share", lambda: 0)
    dm = module(photos, cache=tmp_path / "disk")
    epochs(dm, 2)
    os.truncate(*pixel_files(tmp_path / "disk"), 100)
    with pytest.raises(OSError, match="cut short"):
        epochs(dm, 1)


def test_pixels_that_version_0_1_clipped_are_not_served(tmp_path):
    (tmp_path / "set/a").mkdir(parents=True)
    path = tmp_path / "set/a/0.tif"
    pil(noise(2, 2)).save(path)
    dataset = ImageFolder(tmp_path / "set", T.ToTensor(), classes=["a"])
    Image.fromarray(np.full((2, 2), 1000, np.float32)).save(path)  # As if the check of a sample had missed it.
    status = path.stat()
    key = blake2b(f"{path}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode(), digest_size=16)
    folder = disk_format.folder_of(tmp_path, f"load_image(3, None) under {tmp_path / 'set'}, then ()")
    folder.mkdir(parents=True)
    (folder / "old.pixels").write_bytes(disk_format.header(key.digest(), 12, 2, 2, 0) + b"\xff" * 12)
    with pytest.raises(ValueError, match="would be clipped"):
        list(DataLoader(dataset, cache=tmp_path))
    assert (folder / "recipe.txt").exists()


def test_many_files_do_not_use_up_the_limit_on_open_ones(photos, tmp_path, decodes):
    dataset = ImageFolder(photos, T.Compose([T.CenterCrop(9), T.ToTensor()]))
    expected = [next(iter(DataLoader(Subset(dataset, [row]), cache=tmp_path)))[0] for row in range(COUNT)]
    gc.collect()
    limits, decodes.value = resource.getrlimit(resource.RLIMIT_NOFILE), 0
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + COUNT, limits[1]))
    try:
        found = epoch(DataLoader(dataset, 5, cache=tmp_path))[0]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert torch.equal(found, torch.cat(expected)) and decodes.value == 0
