"""The pixel cache changes the speed, and nothing else."""

import gc
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest
import torch
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.engine import machine
from feedhorn.engine.cache import disk as disk_cache
from feedhorn.engine.cache import memory as cache
from feedhorn.engine.cache import pixel_reading as tiles
from feedhorn.engine.cpu.buffers import memory_at
from feedhorn.engine.loader.progress import Place
from feedhorn.engine.sources import files as sources
from tests.engine.helpers import epoch, noise, pil, write_folder

PIPELINES = {
    "raw": [
        T.RandomResizedCrop(16),
        T.ColorJitter(0.3, 0.3),
        T.RandAugment(),
        T.ToTensor(),
        T.RandomErasing(value="random"),
    ],
    "resized": [T.Resize(20), T.CenterCrop(16), T.ToTensor()],
    "resized, then random": [T.Resize(20, 3), T.RandomCrop(16), T.RandomSolarize(99), T.ToTensor()],
    "larger for some": [T.Resize((51, 51)), T.ToTensor()],
    "user code": [T.Resize(20), lambda image: image.rotate(90 * torch.rand(1).item()), T.RandomCrop(16), T.ToTensor()],
}
COUNT = 24


@pytest.fixture
def photos(tmp_path):
    write_folder(tmp_path / "photos", COUNT)
    return tmp_path / "photos"


@pytest.fixture
def decodes(monkeypatch):
    """The number of files decoded, in this process and its forks."""
    counter, load = multiprocessing.Value("i"), sources.load_array

    def counting(*arguments, **options):
        with counter.get_lock():
            counter.value += 1
        return load(*arguments, **options)

    monkeypatch.setattr(sources, "load_array", counting)
    return counter


def module(photos, pipeline="raw", **arguments):
    torch.manual_seed(0)
    arguments = {"val_split": 0, "batch_size": 5, "train_transforms": T.Compose(PIPELINES[pipeline])} | arguments
    return ImageFolderDataModule(photos, **arguments)


def epochs(dm, count=3):
    return torch.cat([epoch(dm.train_dataloader())[0] for _ in range(count)])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_batches_are_identical_in_every_state(photos, tmp_path, pipeline, channels, monkeypatch, decodes):
    def run(**arguments):
        decodes.value = 0
        return epochs(module(photos, pipeline, channels=channels, **arguments))

    expected = run(cache=None, num_workers=0)
    assert decodes.value == 3 * COUNT
    for arguments in ({"num_workers": 1}, {"num_workers": 3}, {"cache": tmp_path / "disk", "num_workers": 0}):
        assert torch.equal(run(**arguments), expected)
        assert decodes.value == COUNT
    assert torch.equal(run(cache=tmp_path / "disk"), expected)
    assert decodes.value == 0

    monkeypatch.setattr(cache, "available_memory", lambda: 4 * 3500 * channels)
    monkeypatch.setattr(tiles, "_TILE_BYTES", 4000)
    assert torch.equal(run(num_workers=0), expected)
    assert COUNT < decodes.value < 3 * COUNT


def test_fused_draws_do_not_depend_on_the_batch_size(photos):
    assert torch.equal(epochs(module(photos, batch_size=1)), epochs(module(photos, batch_size=17)))


def used(dm):
    return sum(int(counter[0]) for counter in dm._pixels._budget.counters.values())


def test_evaluation_caches_its_resized_result(photos):
    dm = ImageFolderDataModule(photos, val_split=10, image_size=16)
    epoch(dm.val_dataloader())
    assert used(dm) == 10 * 3 * 16 * 16


def test_the_splits_and_the_ranks_share_a_quarter(photos, monkeypatch):
    monkeypatch.setattr(cache, "available_memory", lambda: 160_000)
    dm = ImageFolderDataModule(photos, val_split=10, image_size=32)
    dm._run.given_place = Place(0, 1, local_ranks=2)
    epoch(dm.val_dataloader()), epoch(dm.train_dataloader())
    assert 20_000 - 3 * 32 * 32 < used(dm) <= 20_000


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


def in_fork(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(60)
    return process.exitcode


@pytest.mark.skipif(sys.platform != "linux", reason="uses fork and a limit on file size")
@pytest.mark.parametrize("fate", ["killed", "full"])
def test_disk_survives_a_kill_and_a_full_disk(photos, tmp_path, fate, decodes):
    expected = epochs(module(photos, cache=None)).numpy()

    def work():
        torch.set_num_threads(1)
        if fate == "killed":  # With half an image written.
            disk_cache.log.warning = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        assert (epochs(module(photos, cache=tmp_path / "disk")).numpy() == expected).all()

    assert in_fork(work) == (-signal.SIGKILL if fate == "killed" else 0)
    decodes.value = 0
    assert (epochs(module(photos, cache=tmp_path / "disk")).numpy() == expected).all()
    assert 0 < decodes.value < COUNT


def test_disk_leaves_room_for_checkpoints(photos, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(disk_cache.shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 29))
    assert torch.equal(epochs(module(photos, cache=tmp_path / "disk")), epochs(module(photos, cache=None)))
    assert sum(file.stat().st_size for file in (tmp_path / "disk").rglob("*.pixels")) == 0
    assert caplog.text.count("nearly full") == 1


def test_jpegs_are_decoded_into_the_cache_and_a_broken_one_takes_room_once(tmp_path):
    paths = write_folder(tmp_path, 8, suffix="jpg")
    paths[3].write_bytes(paths[3].read_bytes()[:-200])
    options = {"val_split": 0, "shuffle": False, "on_error": "skip", "num_workers": 0, "image_size": 24}
    flip = T.Compose([T.RandomHorizontalFlip(1), T.CenterCrop(30), T.ToTensor()])
    cached, plain = (
        ImageFolderDataModule(tmp_path, cache=c, train_transforms=flip, **options) for c in ("memory", None)
    )
    with pytest.warns(UserWarning, match="003.jpg"):
        expected, first = epoch(plain.train_dataloader())[0], epoch(cached.train_dataloader())[0]
    for path in paths[4:]:
        path.unlink()
    assert torch.equal(first, expected)
    assert torch.equal(epoch(cached.train_dataloader())[0], expected)
    assert cached._pixels._budget.counters["train"][0] == sum(3 * (40 + n) * (64 - n) for n in range(8))


def test_the_disk_format_is_version_1(tmp_path, monkeypatch):
    """A file as version 1 writes it. If this fails, the format needs a new name and a migration."""
    stored = bytes.fromhex(
        "045ef494009bdd33d9f803780c2eba2f0600000000000000010000000200000000000000df0901ce616263646566"
    )
    folder = tmp_path / "pixels-v1" / "7fce557310cbfc84a28b8d3e"
    folder.mkdir(parents=True)
    (folder / "first.pixels").write_bytes(stored)
    store = disk_cache.DiskStore(tmp_path, ["/photos/a.png"], "a recipe")
    store.refresh()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: SimpleNamespace(st_size=5, st_mtime_ns=6, st_ctime_ns=7))
        ((start, *shape),) = store.find(torch.tensor([0]).numpy()).tolist()
    assert (bytes(memory_at(start, 6)), shape) == (b"abcdef", [1, 2, 0])


def test_a_dropped_module_frees_its_cache_at_once(photos):
    dm = module(photos)
    epochs(dm, 1)
    gc.disable()
    try:
        store = disk_cache.weakref.ref(dm._pixels._stores["train"][2])
        del dm
        assert store() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "1000000",
                "job/memory.current": "700000",
                "job/memory.stat": "anon 5\ninactive_file 200000",
                "job/step/memory.max": "max",
                "job/step/memory.current": "1",
                "job/cpu.max": "100000 100000",
            },
        ),
        (
            "5:memory:/gone\n4:cpu,cpuacct:/gone",
            {
                "memory/memory.limit_in_bytes": "600000",
                "memory/memory.usage_in_bytes": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    assert (machine.available_memory(), machine.cores()) == (500_000, 1)


def test_a_schedulers_limits_count(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "none")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    assert machine.cores(local_ranks=4) == 2
    for name, value in {"SLURM_CPUS_PER_TASK": "8", "SLURM_NTASKS": "4", "SLURM_MEM_PER_NODE": "1"}.items():
        monkeypatch.setenv(name, value)
    assert (machine.cores(local_ranks=4), machine.available_memory()) == (8, 0)
