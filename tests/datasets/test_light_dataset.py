"""A user's own LightDataset, against a real server, real processes and real failed writes."""

import copy
import io
import multiprocessing
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from feedhorn.datasets import DownloadError, ImageFolder, LightDataset, cache_home, download
from tests.datasets.helpers import noise, pack, sha256, snapshot, write

ROW = noise(1, 3, 32, 32)
ARCHIVE = pack({"leaves/pixels": ROW.tobytes() * 10})  # 4 kB; 31 kB unpacked; 310 kB as a cache
URL = "/Leaves/leaves.tar.gz"
posix = pytest.mark.skipif(sys.platform != "linux", reason="forks, and limits the size of files")


class Leaves(LightDataset):
    DATASET_NAME = "Leaves"
    FILES = {"leaves.tar.gz": sha256(ARCHIVE)}
    classes = ("ash", "oak")

    def parse(self, folder, train):
        images = torch.from_numpy(np.fromfile(folder / "leaves/pixels", np.uint8)).view(-1, 3, 32, 32)
        images = images.repeat(10 if train else 1, 1, 1, 1)
        return images, torch.arange(len(images)) % 2


def check(dataset, count=100):
    assert np.array_equal(dataset.images, ROW.repeat(count, 0))
    assert dataset.item_labels.tolist() == [0, 1] * (count // 2)


@pytest.fixture
def host(server):
    server.files[URL[1:]] = ARCHIVE
    return server


def test_downloads_once_for_both_splits(host, tmp_path, capsys):
    check(Leaves(tmp_path))
    check(Leaves(tmp_path, train=False, download=False), 10)
    assert host.requests == [(URL, 0)] and "leaves.tar.gz: 100%" in capsys.readouterr().err
    kept = {name for name, content in snapshot(tmp_path / "Leaves").items() if content and "lock" not in name}
    caches = {f"complete/{split}.{kind}" for split in ("training", "test") for kind in ("pt", "parse")}
    assert kept == {*caches, "downloads/leaves.tar.gz"}


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["drop"] * 6, [0, 100, 200, 300, 400, 500, 600]),  # more drops than attempts, but each makes progress
        (["stall"], [0, 100]),
        ([503, 429], [0, 0, 0]),
        (["drop", "wrong"], [0, 100, 0]),
    ],
)
def test_resumes_and_retries(host, tmp_path, monkeypatch, faults, starts):
    monkeypatch.setattr(download, "TIMEOUT", 1 if "stall" in faults else 30)
    host.faults = list(faults)
    check(Leaves(tmp_path))
    assert host.requests == [(URL, start) for start in starts]


def test_starts_over_where_range_is_ignored(host, tmp_path):
    host.faults, host.ignores_range = ["drop"], True
    check(Leaves(tmp_path))
    assert host.requests == [(URL, 0), (URL, 100)]


@pytest.mark.parametrize("part", [ARCHIVE[:500], ARCHIVE, ARCHIVE + b"more", b"other bytes"], ids=len)
def test_an_earlier_part(host, tmp_path, part):
    write(tmp_path, {"Leaves/downloads/leaves.tar.gz.part": part})
    check(Leaves(tmp_path))
    assert [start for _, start in host.requests] == [len(part)] + [0] * (not ARCHIVE.startswith(part))


@pytest.mark.parametrize(
    ("fault", "cause", "tries"),
    [("html", "got " + sha256(b"<html>Sign in</html>"), 1), ("wrong", "expected SHA-256", 1), (403, "403", 1),
     (500, "500", 4), ("drop", "IncompleteRead", 5)],
)  # fmt: skip
def test_gives_up_with_a_way_out(host, tmp_path, fault, cause, tries):
    host.faults, host.ignores_range = [fault] * 50, True
    by_hand = tmp_path / "Leaves/downloads/leaves.tar.gz"
    with pytest.raises(DownloadError) as caught:
        Leaves(tmp_path)
    assert all(text in str(caught.value) for text in (host.url + URL, cause, str(by_hand)))
    assert [path for path, _ in host.requests].count(URL) == tries
    assert not by_hand.exists() and not list(tmp_path.rglob("*.pt"))
    by_hand.write_bytes(ARCHIVE)
    check(Leaves(tmp_path, download=False))


@pytest.mark.parametrize("mirror", ["", "no-such-folder"])
def test_own_hosts_are_tried_in_turn_and_may_redirect(host, tmp_path, monkeypatch, mirror):
    monkeypatch.setenv("FEEDHORN_MIRROR", mirror)
    monkeypatch.setattr(Leaves, "BASE_URL", (host.url + "/gone/", host.url + "/moved/Leaves"))
    check(Leaves(tmp_path))
    assert [path for path, _ in host.requests] == ["/gone/leaves.tar.gz", "/moved" + URL, URL]


@pytest.mark.parametrize("name", ["leaves.tar.gz", "Leaves/leaves.tar.gz"])
def test_a_folder_as_mirror(tmp_path, monkeypatch, name):
    monkeypatch.setenv("FEEDHORN_MIRROR", str(write(tmp_path / "mirror", {name: ARCHIVE})))
    check(Leaves(tmp_path / "data"))


def test_a_cut_short_archive_is_named_and_left_alone(host, tmp_path):
    write(tmp_path, {"leaves.tar.gz": ARCHIVE[:500]})
    with pytest.raises(FileNotFoundError, match=r"training.pt is missing.*500 bytes.*download=True.*prepare_data"):
        Leaves(tmp_path, download=False)
    assert snapshot(tmp_path) == {"leaves.tar.gz": ARCHIVE[:500]} and not host.requests
    check(Leaves(tmp_path))
    assert (tmp_path / "leaves.tar.gz").read_bytes() == ARCHIVE[:500]


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("damage", ["empty", "cut", "lengths", "code"])
def test_a_damaged_cache_is_rebuilt(tmp_path, damage):
    cache = Path(Leaves(write(tmp_path, {"leaves.tar.gz": ARCHIVE})).cached_folder_path, "training.pt")
    if damage in ("empty", "cut"):
        cache.write_bytes(cache.read_bytes()[: 5000 * (damage == "cut")])
    else:
        torch.save((torch.from_numpy(ROW), Marker(tmp_path / "ran") if damage == "code" else torch.arange(2)), cache)
    check(Leaves(tmp_path, download=False))
    assert not (tmp_path / "ran").exists()


def test_a_bad_parse_leaves_no_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(Leaves, "parse", lambda *_: (torch.zeros(1, 3, 4, 4), torch.tensor([0])))
    with pytest.raises(TypeError, match="uint8"):
        Leaves(write(tmp_path, {"leaves.tar.gz": ARCHIVE}))
    assert not list(tmp_path.rglob("*.pt"))


def test_a_read_only_folder(tmp_path, monkeypatch):
    Leaves(write(tmp_path / "ready", {"leaves.tar.gz": ARCHIVE}))
    write(tmp_path / "packed", {"leaves.tar.gz": ARCHIVE})
    before = snapshot(tmp_path)
    monkeypatch.setattr(os, "access", lambda *_: False)  # file modes do not bind root
    check(Leaves(tmp_path / "ready"))
    check(packed := Leaves(tmp_path / "packed"))
    assert snapshot(tmp_path) == before and Path(packed.cached_folder_path).is_relative_to(cache_home())


def test_pickles_hold_edits_but_not_the_map(tmp_path):
    with torch.inference_mode():
        dataset = Leaves(write(tmp_path, {"leaves.tar.gz": ARCHIVE}))
    restored = pickle.loads(pickle.dumps(dataset))
    check(restored)
    assert len(pickle.dumps(restored)) < 5000 and copy.copy(dataset).images is dataset.images
    dataset.data[0] = 9
    assert pickle.loads(pickle.dumps(dataset))[0][0].eq(9).all()
    check(Leaves(tmp_path))


def test_pickles_hold_edits_that_were_made_through_numpy(tmp_path):
    dataset = Leaves(write(tmp_path, {"leaves.tar.gz": ARCHIVE}))
    dataset.data.numpy()[0] = 9
    assert pickle.loads(pickle.dumps(dataset))[0][0].eq(9).all()


def test_a_changed_parse_or_archive_builds_the_cache_again(tmp_path):
    class Inverted(Leaves):
        def parse(self, folder, train):
            images, labels = super().parse(folder, train)
            return 255 - images, labels

    class Newer(Leaves):
        FILES = {"newer.tar.gz": sha256(newer := pack({"leaves/pixels": ROW.tobytes() * 2}))}

    first = Leaves(write(tmp_path, {"leaves.tar.gz": ARCHIVE, "newer.tar.gz": Newer.newer}))
    assert np.array_equal(Inverted(tmp_path).images[0], 255 - ROW[0])
    check(pickle.loads(pickle.dumps(first)))
    check(Newer(tmp_path), 20)
    (tmp_path / "Leaves/complete/training.parse").unlink()  # as in a cache of the first release
    check(Inverted(tmp_path, download=False), 20)
    check(Leaves(tmp_path))


@pytest.mark.parametrize("edit", [("= 1", "= 2"), ("+ 0", "+ 1"), ("* 1", "* 2"), ('"a", "b"', '"b", "a"')])
def test_an_edit_to_what_parse_uses_builds_the_cache_again(tmp_path, edit):
    program = """
START = 1
def level(): return [START + 0 for _ in range(1)][0]
class Own(Leaves):
    classes = "a", "b"
    @staticmethod
    def scaled(value): return value * 1
    def parse(self, folder, train):
        images, labels = super().parse(folder, train)
        return images * 0 + self.scaled(level()) + self.classes.index("a"), labels
"""
    write(tmp_path, {"leaves.tar.gz": ARCHIVE})
    for text, wanted in (program, 1), (program.replace(*edit), 2):
        exec(text, scope := {"Leaves": Leaves, "__name__": "typed"})
        assert scope["Own"](tmp_path)[0][0].eq(wanted).all()


def run_forked(function, count=1):
    def child():
        torch.set_num_threads(1)
        sys.stderr = io.StringIO()
        function()

    processes = [multiprocessing.get_context("fork").Process(target=child) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        process.kill()
    return [process.exitcode for process in processes]


def limit_files(size, killed):
    """Make the write that passes `size` kill this process, or else fail as on a full disk."""
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@posix
def test_eight_processes_download_once(host, tmp_path):
    barrier = multiprocessing.get_context("fork").Barrier(8)
    assert run_forked(lambda: (barrier.wait(), check(Leaves(tmp_path))), 8) == [0] * 8
    assert host.requests == [(URL, 0)]


@posix
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "disk full"])
@pytest.mark.parametrize(("limit", "file"), [(1000, "leaves.tar.gz.part"), (20000, "pixels"), (100000, "training.pt")])
def test_a_write_that_stops_half_way(host, tmp_path, limit, file, killed):
    def fail():
        limit_files(limit, killed)
        with pytest.raises(OSError, match="File too large"):
            Leaves(tmp_path)

    assert run_forked(fail) == [-signal.SIGXFSZ if killed else 0]
    if killed:
        assert next(tmp_path.rglob(file)).stat().st_size == limit
    check(Leaves(tmp_path))
    assert host.requests == [(URL, 0), (URL, 1000)][: 1 + (limit == 1000)]
    assert not list(tmp_path.rglob("*.part*"))


@posix
def test_a_users_archive_after_a_kill_and_from_eight_processes(tmp_path):
    archive = write(tmp_path, {"a.tgz": pack({"a/1.png": b"1", "b/2.png": bytes(5000), "c/3.png": b"3"})}) / "a.tgz"

    def scan():
        assert [os.path.getsize(path) for path in ImageFolder(archive).paths] == [1, 5000, 1]

    assert run_forked(lambda: (limit_files(1000, killed=True), scan())) == [-signal.SIGXFSZ]
    assert run_forked(scan, 8) == [0] * 8
