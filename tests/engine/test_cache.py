"""The pixel cache changes the speed, and nothing else."""

import gc
import os
import resource
import shutil
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets import ImageFolder, load_array
from feedhorn.engine import machine
from feedhorn.engine.cache import budgets, disk, pixel_file, scratch, temporary, tiles
from feedhorn.engine.cache.forecast import cache_lines
from feedhorn.engine.cache.growing_paths import GrowingPaths
from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.cache.sizes import parse_size
from feedhorn.engine.cache.stamps import stamps_of
from feedhorn.engine.cpu.buffers import LARGE, Buffers
from feedhorn.engine.cpu.kernels.entries import FILE
from feedhorn.engine.cpu.output import pil_images
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.fusion_plan import make_plan
from feedhorn.engine.sources.files import from_paths
from tests.datamodules.helpers import Recorder, trainer
from tests.engine import cache_helpers
from tests.engine.cache_helpers import COUNT, PIPELINES, SET_BYTES, edit, epochs, in_fork, module
from tests.engine.helpers import epoch, write_folder

photos, decodes = cache_helpers.photos, cache_helpers.decodes
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, /proc or a resource limit")


def stores(dm):
    return [kept.store for kept in dm._pixels._stores.values()]


def used(*modules):
    return sum(found.memory.used for dm in modules for found in stores(dm))


@pytest.fixture
def fresh_budgets(monkeypatch):
    """Modules of earlier tests may not have been collected yet."""
    monkeypatch.setattr(budgets, "_budgets", weakref.WeakValueDictionary())


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_batches_are_identical_in_every_state(
    photos, tmp_path, pipeline, channels, monkeypatch, decodes, fresh_budgets
):
    def run(**arguments):
        decodes.value = 0
        return epochs(module(photos, pipeline, channels=channels, **{"num_workers": 0} | arguments))

    expected, little = run(cache=None), 3500 * channels
    assert decodes.value == 3 * COUNT
    for arguments in ({"num_workers": 1}, {"cache_memory": little, "num_workers": 2}, {"cache": tmp_path / "disk"}):
        assert torch.equal(run(**arguments), expected)
        assert decodes.value == COUNT

    # As if nothing fitted in the system's cache, so that the files are read and not mapped.
    monkeypatch.setattr(disk, "memory_share", lambda: 0)
    monkeypatch.setattr(scratch, "_MOST_WRITES", COUNT)
    monkeypatch.setattr(tiles, "_TILE_BYTES", 4000 * channels)
    for arguments, count in ({"cache": tmp_path / "disk"}, 0), ({"cache_memory": 0}, COUNT):
        assert torch.equal(run(**arguments), expected)
        assert decodes.value == count
    for arguments in {"cache": "memory"}, {"cache_disk": 20_000}:
        assert torch.equal(run(cache_memory=little + 1, **arguments), expected)
        assert COUNT < decodes.value < 3 * COUNT


@linux
def test_only_a_crops_rows_are_read(photos, monkeypatch):
    lengths, read = [], pixel_file.read_spans
    monkeypatch.setattr(pixel_file, "read_spans", lambda *given: (lengths.extend(given[0][:, 2]), read(*given))[1])
    monkeypatch.setattr(temporary.Pace, "disk_was_slow", True)  # Or whole pages would be read.
    epochs(module(photos, "cropped and flipped", cache_memory=0), 2)
    assert sorted(lengths) == sorted(3 * (15 * (64 - number) + 16) for number in range(COUNT))


@pytest.mark.parametrize("pipeline", ["raw", "resized, then random"])
def test_jpegs_reach_the_scratch_file_unchanged(tmp_path, photos, pipeline, decodes):
    """They are written straight from where they were decoded, while the pipeline goes on."""
    write_folder(tmp_path / "jpegs", suffix="jpg")
    expected, decodes.value = epochs(module(tmp_path / "jpegs", pipeline, cache=None)), 0
    assert torch.equal(epochs(module(tmp_path / "jpegs", pipeline, cache_memory=0)), expected)
    assert decodes.value == COUNT


def test_fused_draws_do_not_depend_on_the_batch_size(photos):
    assert torch.equal(epochs(module(photos, batch_size=1)), epochs(module(photos, batch_size=17)))


def test_evaluation_caches_its_resized_result(photos):
    dm = ImageFolderDataModule(photos, val_split=10, image_size=16)
    epoch(dm.val_dataloader())
    assert used(dm) == 10 * 3 * 16 * 16


def test_the_splits_the_modules_and_the_ranks_share_a_quarter(photos, monkeypatch, fresh_budgets):
    monkeypatch.setattr(machine, "available_memory", lambda: 320_000)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    first, second = (ImageFolderDataModule(photos, val_split=6, image_size=32) for _ in range(2))
    epoch(first.val_dataloader()), epoch(second.val_dataloader()), epoch(second.train_dataloader())
    assert used(first) == 6 * 3 * 32 * 32
    assert 40_000 - 3 * 32 * 32 * 2 < used(first, second) <= 40_000


def test_a_fold_frees_the_one_before_it(photos, fresh_budgets):
    folds = []
    for fold in range(3):
        folds.append(ImageFolderDataModule(photos, num_folds=3, fold=fold, image_size=16))
        trainer(max_epochs=1).fit(Recorder(), folds[-1])
        assert used(folds[-1]) == COUNT * 3 * 16 * 16
        assert used(*folds[:-1]) == 0


def test_an_abandoned_cache_makes_way_and_one_in_use_does_not(photos, fresh_budgets):
    first, second, third = (module(photos, cache="memory", cache_memory=SET_BYTES, num_threads=0) for _ in range(3))
    epochs(first, 1)
    # Validation in the middle of an epoch.
    batches = iter(first.train_dataloader())
    for _ in range(2):
        next(batches), epochs(second, 1)
    batches.close()
    assert (used(first), used(second)) == (SET_BYTES, 0)
    epochs(third, 2)
    assert (used(first, second), used(third)) == (0, SET_BYTES)


@pytest.mark.parametrize("where", ["memory", "disk"])
@pytest.mark.parametrize("change", [{"image_size": 12}, {"channels": 1}, {"max_side": 18}])
def test_other_settings_never_get_the_old_pixels(photos, where, change):
    dm = ImageFolderDataModule(photos, image_size=16, cache=where)
    before = epoch(dm.val_dataloader())[0]
    setattr(dm, *next(iter(change.items())))
    after = epoch(dm.val_dataloader())[0]
    assert torch.equal(
        after, epoch(ImageFolderDataModule(photos, cache=None, **{"image_size": 16} | change).val_dataloader())[0]
    )
    assert not torch.equal(after, before)


def test_max_side_is_the_same_on_both_paths(photos):
    dm = module(photos, max_side=30, shuffle=False, train_transforms=T.Compose([T.CenterCrop(32), T.PILToTensor()]))
    images = epoch(dm.train_dataloader())[0]
    assert torch.equal(images, torch.stack([image for image, _ in dm.dataset_train]))
    assert (images.any(1).any(1).sum(1) <= 30).all()


@pytest.mark.parametrize("arguments", [{}, {"cache_memory": 0}, {"pipeline": "user code", "num_workers": 2}])
def test_after_setup_an_edited_file_is_decoded_again(photos, decodes, arguments):
    cached, plain = module(photos, **arguments), module(photos, cache=None, **arguments)
    for dm in cached, plain:
        torch.manual_seed(0)
        epochs(dm, 1)
    edit(photos / "oak/020.png")
    cached.setup("fit"), plain.setup("fit")
    expected, decodes.value = epochs(plain, 2), 0
    assert torch.equal(epochs(cached, 2), expected)
    assert decodes.value == 1


def test_files_that_are_rewritten_for_each_epoch_do_not_use_up_the_budget(photos, fresh_budgets):
    dm = module(photos)
    for seed in range(6):
        for path in photos.rglob("*.png"):
            edit(path, seed)
        epochs(dm, 1)
    assert used(dm) <= 2 * SET_BYTES


def test_stamps_are_those_of_stat(photos):
    paths = [*map(str, photos.rglob("*.png")), str(photos / "gone"), os.fsdecode(bytes(photos) + b"/\xff.png")]
    shutil.copy(paths[0], paths[-1])
    os.utime(paths[0], ns=(1, -1_500_000_001))
    found = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths[:-2] + paths[-1:])]
    assert list(map(tuple, stamps_of(paths, np.arange(len(paths))).tolist())) == [*found[:-1], (-1, -1, -1), found[-1]]


@linux
def test_the_scratch_file_has_no_name_and_keeps_to_its_budget(photos, tmp_path):
    dm = module(photos, cache_memory=0, cache_disk="50kB")
    epochs(dm)
    (found,) = stores(dm)
    descriptor = found.scratch.file.descriptor
    assert os.readlink(f"/proc/self/fd/{descriptor}").startswith(str(tmp_path / "scratch"))
    assert (os.fstat(descriptor).st_nlink, os.listdir(tmp_path / "scratch")) == (0, [])
    assert 40_000 < os.fstat(descriptor).st_size - pixel_file.PAGE <= 50_000


@pytest.mark.parametrize(
    ("kind", "device", "chosen"),
    [
        ("ext4", "/dev/a", True),
        ("tmpfs", "", False),
        ("nfs4", "", False),
        ("lustre", "", False),
        ("xfs", "/dev/zram0", False),
    ],
)
def test_scratch_goes_only_to_a_local_disk(tmp_path, monkeypatch, kind, device, chosen):
    mounts = [("ext4", "/dev/b", tmp_path.anchor), (kind, device, tmp_path)]
    listed = [SimpleNamespace(fstype=k, device=d, mountpoint=str(place)) for k, d, place in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    monkeypatch.setattr(budgets, "_SCRATCH_FOLDERS", [lambda: tmp_path])
    assert budgets.scratch_folder() == (tmp_path.resolve() if chosen else None)


def test_scratch_takes_half_of_the_free_space(photos, monkeypatch, fresh_budgets):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=80 << 30))
    assert PixelCache().budgets(4)[1][1].limit == 10 << 30
    assert PixelCache(cache_disk="1TB").budgets(1)[1][1].limit == 79 << 30


@linux
def test_scratch_survives_a_disk_that_fills(photos, decodes):
    expected = epochs(module(photos, cache=None)).numpy()

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))
        assert (epochs(module(photos, cache_memory=0, batch_size=1, num_workers=0)).numpy() == expected).all()

    decodes.value = 0
    assert in_fork(work) == 0
    assert COUNT < decodes.value < 3 * COUNT


@linux
def test_workers_do_not_wait_for_writes_that_were_under_way_when_they_forked(photos, monkeypatch):
    expected, parent, forked = epochs(module(photos, "user code", cache=None), 1), os.getpid(), threading.Event()
    free = scratch.free_space

    def slow_in_the_parent(folder):
        if os.getpid() == parent:
            forked.wait(20)
        return free(folder)

    monkeypatch.setattr(scratch, "free_space", slow_in_the_parent)
    dm = module(photos, "user code", cache_memory=0, num_workers=1, worker_init_fn=int, timeout=15)
    try:
        assert torch.equal(epochs(dm, 1), expected)
    finally:
        forked.set()


@pytest.mark.parametrize("threads", [0, 2])
def test_a_bad_file_among_large_batches_is_skipped(photos, threads):
    arguments = {"train_transforms": T.Compose([T.CenterCrop(99), T.ToTensor()]), "shuffle": False}
    expected = epochs(module(photos, **arguments), 1)
    dm = module(photos, on_error="skip", num_threads=threads, **arguments)
    min(photos.rglob("*.png")).write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="Left out"):
        assert torch.equal(epochs(dm, 2), torch.cat([expected[1:]] * 2))


def test_scratch_is_given_back_when_something_else_fills_the_disk(photos, monkeypatch, fresh_budgets):
    expected, dm = epochs(module(photos, cache=None)), module(photos, cache_memory=0)
    first = epochs(dm, 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 20))
    assert torch.equal(torch.cat([first, epochs(dm, 2)]), expected)
    assert os.fstat(stores(dm)[0].scratch.file.descriptor).st_size == 0


def test_a_disk_that_is_slower_than_decoding_is_passed_over(photos, decodes):
    expected, dm = epochs(module(photos, cache=None), 2), module(photos, cache_memory=0)
    first = epochs(dm, 1)
    stores(dm)[0].scratch.wait()
    stores(dm)[0].files.timed(2000, 1e6)
    decodes.value = 0
    assert torch.equal(torch.cat([first, epochs(dm, 1)]), expected)
    assert decodes.value == COUNT


@pytest.mark.parametrize("pipeline", ["raw", "resized, then random"])
@pytest.mark.parametrize(("budget", "moves"), [(SET_BYTES * 2, True), (SET_BYTES // 20, False)])
def test_slow_memory_is_filled_in_the_second_epoch_if_the_set_fits(
    photos, monkeypatch, decodes, budget, moves, pipeline
):
    monkeypatch.setattr(temporary.Pace, "memory_is_slow", True)
    monkeypatch.setattr(temporary.Pace, "knows_memory", True)
    monkeypatch.setattr(scratch, "_MOST_WRITES", COUNT)
    expected, decodes.value = epochs(module(photos, pipeline, cache=None)), 0
    dm = module(photos, pipeline, cache_memory=budget)
    first = epochs(dm, 1)
    assert used(dm) == 0
    assert torch.equal(torch.cat([first, epochs(dm, 2)]), expected)
    assert (used(dm) > 0, decodes.value) == (moves, COUNT)
    assert (stores(dm)[0].find(np.arange(COUNT), None)[:, FILE] == 0).all() == moves


@linux
def test_a_forked_rank_does_not_write_into_its_parents_scratch_file(photos):
    dm, plain = (module(photos, cache_memory=0, cache=cache, num_workers=0, batch_size=1) for cache in ("auto", None))
    for each in dm, plain:
        torch.manual_seed(0)
        next(iter(each.train_dataloader()))
    stores(dm)[0].scratch.wait()
    before = os.fstat(stores(dm)[0].scratch.file.descriptor).st_size

    def work():
        assert torch.equal(epochs(dm, 2), epochs(plain, 2))

    assert in_fork(work) == 0
    assert os.fstat(stores(dm)[0].scratch.file.descriptor).st_size == before


def test_jpegs_are_cached_and_a_broken_one_takes_no_room(tmp_path):
    paths = write_folder(tmp_path, 8, suffix="jpg")
    paths[3].write_bytes(paths[3].read_bytes()[:-200])
    options = {"val_split": 0, "shuffle": False, "on_error": "skip", "num_workers": 0, "image_size": 24}
    flip = T.Compose([T.RandomHorizontalFlip(1), T.CenterCrop(30), T.ToTensor()])
    cached, plain = (
        ImageFolderDataModule(tmp_path, cache=c, train_transforms=flip, **options) for c in ("memory", None)
    )
    with pytest.warns(UserWarning, match="003.jpg"):
        expected, first = epoch(plain.train_dataloader())[0], epoch(cached.train_dataloader())[0]
    assert torch.equal(first, expected)
    assert torch.equal(epoch(cached.train_dataloader())[0], expected)
    assert used(cached) == sum(3 * (40 + n) * (64 - n) for n in range(8) if n != 3)


def test_a_dropped_module_frees_its_cache_at_once(photos):
    dm = module(photos)
    epochs(dm, 1)
    gc.disable()
    try:
        kept = weakref.ref(stores(dm)[0])
        del dm
        assert kept() is None
    finally:
        gc.enable()


def read(source, cache, rows, forks=False):
    """The tiles of a list of paths, and a job over some of its rows."""
    guard = Guard(len(rows), source.paths.__getitem__, 0, False)
    found = tiles.tiles_for(source, None, make_plan(None, 3), Buffers(), guard, cache, "any", forks=forks)
    return found, Job(np.array(rows), np.array(rows), [0, len(rows)])


def pixels(tables):
    return {
        int(slot): np.asarray(image)
        for tile in tables
        for slot, image in zip(tile.slots, pil_images(tile), strict=True)
    }


@linux
def test_paths_that_workers_find_are_cached_for_all(photos, decodes):
    names, paths, cache = sorted(map(str, photos.rglob("*.png"))), GrowingPaths(COUNT), PixelCache()
    found, _ = read(from_paths(paths), cache, [0], forks=True)

    expected, decodes.value = {name: load_array(name) for name in names}, 0

    def load(chosen):
        rows = paths.rows(chosen)
        got = pixels(found(Job(rows, rows, [0, len(rows)])))
        assert all(np.array_equal(got[slot], expected[name]) for slot, name in enumerate(chosen))

    assert in_fork(lambda: load(names[:10])) == in_fork(lambda: load(names[15:5:-1])) == 0
    load(names)
    assert decodes.value == COUNT


def test_paths_past_the_capacity_are_read_but_not_cached(photos, decodes):
    names, paths = sorted(map(str, photos.rglob("*.png"))), GrowingPaths(1)
    paths.capacity = 20
    found, job = read(from_paths(paths), PixelCache(), paths.rows(names))
    expected, decodes.value = list(map(load_array, names)), 0
    for _ in range(2):
        got = pixels(found(job))
        assert all(np.array_equal(got[slot], image) for slot, image in enumerate(expected))
    assert decodes.value == COUNT + 4


def test_threads_share_one_job(photos):
    names = sorted(map(str, photos.rglob("*.png")))
    found, job = read(from_paths(names), PixelCache(cache_memory=SET_BYTES // 2), [*range(COUNT)] * 4)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda start: pixels(found(job, slice(start, start + 7))), range(0, 4 * COUNT, 7)))
    got = {slot: image for part in parts for slot, image in part.items()}
    assert all(np.array_equal(got[slot], load_array(name)) for slot, name in enumerate(names * 4))


def test_the_forecast_gives_each_tiers_share_and_a_budget_that_fits(photos, fresh_budgets):
    source, plan = from_paths(sorted(map(str, photos.rglob("*.png")))), make_plan(T.RandomCrop(8), 3)
    first, second, third = cache_lines(source, None, plan, PixelCache("auto", SET_BYTES // 4, SET_BYTES // 2))
    assert all(text in first for text in ("191 kB", "25% in memory", "50% in a scratch file", "25% decoded again"))
    assert "cache_disk=" in third
    (line,) = cache_lines(source, None, plan, PixelCache(cache_memory=second.split('"')[1]))
    assert "100% in memory" in line
    assert "about 5 kB" in cache_lines(source, None, make_plan(T.Resize((8, 8)), 3), PixelCache())[0]


def test_sizes():
    sizes = ["20GB", "1.5 gb", "2GiB", "500 MB", "7B", 0, 2e10, None]
    assert [parse_size("x", size) for size in sizes] == [2e10, 1.5e9, 2 << 30, 5e8, 7, 0, 2e10, None]
    for size in "20", "20G", "-1GB", "half", 20, 0.5, -1, True, float("nan"), float("inf"):
        with pytest.raises(ValueError, match="cache_memory must be"):
            PixelCache(cache_memory=size)


@pytest.mark.parametrize("word", ["ram", "None", "Disk"])
def test_a_mistaken_name_is_not_taken_for_a_folder(word, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=f"write './{word}'"):
        PixelCache(word)
    assert PixelCache(f"./{word}").folder == tmp_path / word


def test_the_memory_for_decoding_is_freed_once_every_file_is_cached(tmp_path):
    write_folder(tmp_path, suffix="jpg")
    loader = DataLoader(ImageFolder(tmp_path, T.Compose([T.CenterCrop(99), T.ToTensor()])), 5, cache="memory")
    tracemalloc.start()
    try:
        held = [(len(list(loader)), tracemalloc.get_traced_memory()[0])[1] for _ in range(2)]
    finally:
        tracemalloc.stop()
    assert held[1] < held[0] - LARGE
