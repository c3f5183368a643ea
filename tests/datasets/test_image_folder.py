import copy
import os
import pickle
import random
import tracemalloc
import unicodedata
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from torchvision.datasets import ImageFolder as TorchvisionFolder

from feedhorn.datasets import ImageFolder, UnreadableImageError, cache_home, list_files, scan_folder
from tests.datasets.helpers import PICTURE, encode, listing, noise, pack, snapshot, write

PLAIN = ["cat/1.png", "cat/deep/2.png", "dog/3.png"]
PAIRS = list(zip(PLAIN, [0, 0, 1], strict=True))
links = pytest.mark.skipif(os.name == "nt", reason="links need a privilege")


def under(folder, names=PLAIN):
    return [f"{folder}/{name}" for name in names]


def test_equals_torchvision(tmp_path):
    names = [f"{folder}/{number}.png" for folder in ("0", "1", "2", "10", "a", "a-b") for number in (1, 2, 10)]
    write(tmp_path, {name: encode(noise(4, 5, 3, seed=seed)) for seed, name in enumerate(names)})
    ours, theirs = (cls(tmp_path, np.array, str) for cls in (ImageFolder, TorchvisionFolder))
    assert (ours.classes, ours.class_to_idx, ours.imgs) == (theirs.classes, theirs.class_to_idx, theirs.imgs)
    assert ours.samples[-3:] == theirs.samples[-3:] and ours.targets.tolist() == theirs.targets
    assert all(np.array_equal(a, b) and i == j for (a, i), (b, j) in zip(ours, theirs, strict=True))


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Training", "VALID", "Testing"), ("training_set", "validation", "test_set")]
)
def test_split_folders(tmp_path, names):
    write(
        tmp_path,
        [*under(names[0]), f"{names[1]}/dog/4.png", f"{names[1]}/cat/", f"{names[2]}/dog/5.png", "notes/a.txt"],
    )
    layout = scan_folder(tmp_path)
    assert layout.classes == layout.val.classes == ["cat", "dog"] and layout.predict is None
    assert [listing(split) for split in (layout.train, layout.val, layout.test)] == [
        PAIRS,
        [("dog/4.png", 1)],
        [("dog/5.png", 1)],
    ]
    assert listing(ImageFolder(tmp_path)) == PAIRS


@pytest.mark.parametrize("depth", ["", "2020/"])
def test_a_class_named_train(tmp_path, depth):
    layout = scan_folder(write(tmp_path, [f"{name}/{depth}train.png" for name in ("bus", "car", "train")]))
    assert layout.classes == ["bus", "car", "train"] and layout.train.targets.tolist() == [0, 1, 2]
    assert layout.val is layout.test is None


def test_train_beside_one_other_folder_needs_classes(tmp_path):
    write(tmp_path, [*under("train"), "extra/1.png"])
    with pytest.raises(ValueError, match="split or a class"):
        scan_folder(tmp_path)
    assert listing(scan_folder(tmp_path, ["cat", "dog"]).train) == PAIRS
    assert scan_folder(tmp_path, ["train", "extra"]).train.targets.tolist() == [1, 0, 0, 0]


def test_images_that_are_left_out_are_reported(tmp_path, caplog):
    layout = scan_folder(
        write(tmp_path, [*under("train"), *under("val"), "extra/1.png", "train.png", "train/stray.png"])
    )
    assert listing(layout.train) == PAIRS
    assert all(name in caplog.text for name in ("extra", "train.png", "stray.png"))


@pytest.mark.parametrize("folder", ["test", "test1/test1", "test/unknown"])
def test_loose_test_images_are_predict(tmp_path, folder):
    layout = scan_folder(write(tmp_path, under("train") + under(folder, ["10.png", "2.png", "1.png"])))
    assert layout.test is None and listing(layout.predict) == [("1.png", -1), ("2.png", -1), ("10.png", -1)]


@pytest.mark.parametrize("wrapper", ["data", "data/data", "train/train", "data/train"])
def test_wrappers(tmp_path, monkeypatch, wrapper):
    write(tmp_path / "home", [*under(wrapper), "__MACOSX/data/._cat", "README.md"])
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    train = scan_folder("~/home").train
    assert listing(train) == PAIRS and train.paths[0] == str(tmp_path / "home" / wrapper / "cat/1.png")


@pytest.mark.parametrize(("name", "kind"), [("pets.zip", "zip"), ("pets.tar.gz", "tar")])
def test_archives(tmp_path, name, kind):
    files = {name: pack(under("pets"), kind)}
    first = ImageFolder(write(tmp_path, files) / name)
    assert listing(first) == PAIRS and first[2][0].size == (5, 4) and snapshot(tmp_path) == files
    assert Path(first.root).is_relative_to(cache_home()) and ImageFolder(tmp_path / name).root == first.root
    write(tmp_path, {name: pack([*PLAIN, "emu/4.png"], kind)})
    assert ImageFolder(tmp_path / name).classes == ["cat", "dog", "emu"]
    write(tmp_path, {name: files[name][:100]})
    for _ in range(2):
        with pytest.raises(ValueError, match=f"Cannot unpack .*{name}"):
            ImageFolder(tmp_path / name)


def test_zip_names_without_a_stated_encoding(tmp_path):
    archive = pack(["xxx/1.png", "dog/2.png"], "zip")
    write(
        tmp_path,
        {"mac.zip": archive.replace(b"xxx/", "猫/".encode()), "dos.zip": archive.replace(b"xxx/", b"\x82t\x82/")},
    )
    assert ImageFolder(tmp_path / "mac.zip").classes == ["dog", "猫"]
    with pytest.raises(ValueError, match=r"utf-8.*unpack it yourself"):
        ImageFolder(tmp_path / "dos.zip")


def test_archive_members_stay_in_their_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDHORN_CACHE", str(tmp_path / "cache"))
    names = [*PLAIN, "../../../out.png"]
    write(tmp_path, {"a.zip": pack(names, "zip"), "a.tgz": pack(names)})
    assert listing(ImageFolder(tmp_path / "a.zip")) == PAIRS
    with pytest.raises(ValueError, match="outside"):
        ImageFolder(tmp_path / "a.tgz")
    assert not (tmp_path / "out.png").exists()


def test_cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_home() == Path(os.environ["FEEDHORN_CACHE"])
    monkeypatch.delenv("FEEDHORN_CACHE")
    assert cache_home() == tmp_path / "feedhorn"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_home() == Path.home() / ".cache/feedhorn"


@pytest.mark.parametrize(
    "junk",
    [".ipynb_checkpoints/1.png", "__MACOSX/1.png", "._1.png", ".DS_Store", "Thumbs.db", "@eaDir/1.png/a.jpg", "a.txt"],
)
def test_junk(tmp_path, junk):
    write(tmp_path, PLAIN + [folder + junk for folder in ("", "cat/", "cat/deep/")])
    assert listing(ImageFolder(tmp_path)) == PAIRS


def test_every_name_is_found_once(tmp_path):
    names = [
        "a.JPG",
        "b.JPEG",
        "c.jfif",
        "d.webp",
        "e.gif",
        "f.tif",
        "g.avif",
        "h.mpo",
        "i.heic",
        "猫 [1] (ø).png",
        "j.png/k.png",
    ]
    dataset = ImageFolder(write(tmp_path, under("one [a]", names)), classes=["one [a]"])
    assert list(dataset.paths) == [str(tmp_path / name) for name in sorted(under("one [a]", names))]


def test_unicode_forms_are_one_class(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é")
    layout = scan_folder(write(tmp_path, [f"train/{decomposed}/1.png", "train/f/1.png", "val/f/1.png", "val/é/1.png"]))
    assert layout.classes == ["f", "é"] and layout.train.targets.tolist() == layout.val.targets.tolist() == [0, 1]
    assert layout.train.paths.digest() == layout.val.paths.digest() and layout.train[1][1] == 1


def test_classes_sets_an_order_or_a_subset(tmp_path):
    write(tmp_path, [*under("train"), "train/emu/1.png", "train/empty/", *under("val"), "val/fox/1.png"])
    layout = scan_folder(tmp_path, ["dog", "cat"])
    assert listing(layout.train) == listing(layout.val) == list(zip(PLAIN, [1, 1, 0], strict=True))


@pytest.mark.parametrize(
    ("names", "classes", "message"),
    [
        ([*under("train"), "val/emu/1.png"], None, "'emu', which training lacks"),
        ([*under("train"), "test/emu/1.png"], None, "'emu', which training lacks"),
        ([*PLAIN, "emu/"], None, r"classes \['emu'\]"),
        (PLAIN, ["cat", "dgo"], r"classes \['dgo'\]"),
        (PLAIN, "cat", "list of distinct names"),
        ([*under("train"), "val/1.png"], None, "No validation images"),
        (under("train") + under("val") + under("valid"), None, "same split"),
        (under("val") + under("test"), None, "No training folder"),
        (["train/1.png", "test/2.png"], None, "holds 1.png.*from_csv"),
        (["train/1.png", "test/2.png", "extra/1.png"], None, "split or a class"),
        (["a.dcm"], None, "root holds a.dcm. Expected <root>/<class>"),
        (["./"], None, "root holds nothing. Expected"),
        ([], None, "root does not exist. Expected"),
    ],
)
def test_errors(tmp_path, names, classes, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        scan_folder(write(tmp_path / "root", names), classes)


@links
def test_links(tmp_path):
    write(tmp_path, ["root/cat/1.png", "away/2.png"])
    targets = {
        "root/dog": "away", "root/cat/3.png": "away/2.png", "root/cat/dead.png": "gone", "root/emu": "gone",
        "root/cat/up": "root", "root/cat/top": ".", "root/cat/self": "root/cat/self", "away/back": "root",
    }  # fmt: skip
    for link, target in targets.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    with pytest.raises(FileNotFoundError, match="emu is a dead link"):
        ImageFolder(tmp_path / "root")
    (tmp_path / "root/emu").rename(tmp_path / "root/emu.txt")
    dataset = ImageFolder(tmp_path / "root")
    assert listing(dataset) == [("cat/1.png", 0), ("cat/3.png", 0), ("cat/dead.png", 0), ("dog/2.png", 1)]
    with pytest.raises(UnreadableImageError, match=r"dead\.png"):
        dataset[2]


def test_loader_and_is_valid_file(tmp_path):
    write(tmp_path, {"a/1.npy": b"one", "a/._1.npy": b"", "a/2.png": PICTURE, "b/3.npy": b"x"})
    dataset = ImageFolder(
        tmp_path,
        loader=lambda path: Path(path).read_text(),
        is_valid_file=lambda path: path.endswith(".npy") and os.path.isfile(path),
    )
    assert list(dataset) == [("one", 0), ("x", 1)]
    dataset.transform = int
    with pytest.raises(ValueError, match="invalid literal"):
        dataset[0]
    dataset.loader = int
    with pytest.raises(UnreadableImageError, match="invalid literal") as caught:
        dataset[0]
    assert caught.value.path == dataset.paths[0]


def test_copies_and_assignments(tmp_path):
    dataset = ImageFolder(write(tmp_path, PLAIN))
    twin = copy.copy(dataset)
    twin.channels, twin.max_side, twin.samples = 1, 2, dataset.samples[1:]
    twin.targets = [5, 6]
    image, label = pickle.loads(pickle.dumps(twin))[1]
    assert (image.mode, image.size, label) == ("L", (2, 2), 6) and listing(twin) == [(PLAIN[1], 5), (PLAIN[2], 6)]
    assert listing(dataset) == PAIRS and dataset[0][0].mode == "RGB" and twin.paths.digest() != dataset.paths.digest()


@pytest.mark.parametrize("seed", range(10))
def test_order_is_by_path_whatever_the_source(tmp_path, seed):
    rng = random.Random(seed)
    words = ["a", "a b", "a-b", "a_b", "b10", "b2", "Z", "ø", "猫"]
    names = list({"/".join(rng.choices(words, k=rng.randint(2, 4))) + ".png" for _ in range(30)})
    scanned = ImageFolder(write(tmp_path, names))
    assert [name for name, _ in listing(scanned)] == sorted(names, key=PurePosixPath)
    listed = list_files([tmp_path / name for name in names], [name.split("/")[0] for name in names]).train
    assert listed.imgs == scanned.imgs and listed.paths.digest() == scanned.paths.digest()


def test_real_folder_in_little_memory(real_data):
    tracemalloc.start()
    layout = scan_folder(real_data / "cifar-jpeg")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / 60000 < 200 and len(layout.train) == 50000
    assert layout.test.imgs == TorchvisionFolder(real_data / "cifar-jpeg/test").imgs
