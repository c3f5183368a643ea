import pytest

from feedhorn.datasets import DogCat, dogcat_dataset, download_dogcat, scan_dogcat
from tests.datasets.helpers import PICTURE, listing, pack, sha256, snapshot, write

FLAT = ["cat.13.jpg", "dog.2.jpg"]
TRAIN, TEST = ["train/cat.13.jpg", "train/dog.2.jpg"], ["test1/10.jpg", "test1/2.jpg"]
ZIPS = {"train.zip": pack(TRAIN, "zip"), "test1.zip": pack(TEST, "zip"), "sampleSubmission.csv": b"id,label"}
MICROSOFT = pack(
    {"PetImages/Cat/0.jpg": PICTURE, "PetImages/Cat/666.jpg": b"", "PetImages/Cat/Thumbs.db": b"x",
     "PetImages/Dog/0.jpg": PICTURE, "PetImages/Dog/1.jpg": PICTURE[:60], "readme[1].txt": b"x"},
    "zip",
)  # fmt: skip


@pytest.mark.parametrize(
    "names",
    [
        FLAT,
        ["PetImages/Cat/1.jpg", "PetImages/Dog/1.jpg"],
        ["CATS/dogged.jpg", "DOGS/catalogue.jpg"],
        ["cat_dog/CAT_1.JPG", "cat_dog/Dog 1.png"],
        ["dogs/cat.1.jpg", "dogs/tom.jpg"],
    ],
)
def test_labels(tmp_path, names):
    dataset = DogCat(write(tmp_path / "dog", names))
    assert dataset.imgs == [(str(tmp_path / "dog" / name), label) for label, name in enumerate(names)]
    assert dataset.class_to_idx == {"cat": 0, "dog": 1}


@pytest.mark.parametrize(
    ("files", "root"),
    [
        (TRAIN + TEST, "."),
        ([*TRAIN, "test/10.jpg", "test/2.jpg"], "."),
        ([*FLAT, "10.jpg", "2.jpg"], "."),
        (ZIPS, "."),
        (ZIPS | dict.fromkeys(TRAIN, PICTURE), "."),
        (ZIPS | dict.fromkeys(FLAT + TEST, PICTURE), "."),
        ({"dogs-vs-cats.zip": pack(ZIPS, "zip")}, "."),
        ({"all.zip": pack(ZIPS, "zip")}, "all.zip"),
    ],
)
def test_kaggle(tmp_path, files, root):
    before = snapshot(write(tmp_path, files))
    download_dogcat(tmp_path / root)
    layout = scan_dogcat(tmp_path / root)
    assert listing(layout.train) == [(FLAT[0], 0), (FLAT[1], 1)]
    assert listing(layout.predict) == [("2.jpg", -1), ("10.jpg", -1)]
    assert layout.val is layout.test is None and snapshot(tmp_path) == before


def test_labelled_splits_and_class_order(tmp_path):
    write(tmp_path, [*TRAIN, "validation/cats/1.jpg", "test_set/test_set/dogs/dog.9.jpg"])
    layout = scan_dogcat(tmp_path, classes=["dog", "cat"])
    assert [split.targets.tolist() for split in (layout.train, layout.val, layout.test)] == [[1, 0], [1], [0]]


def test_only_unlabelled(tmp_path):
    assert listing(DogCat(write(tmp_path, TEST))) == [("2.jpg", -1), ("10.jpg", -1)]
    with pytest.raises(FileNotFoundError, match=r"holds test1/.*download=True"):
        scan_dogcat(tmp_path)


@pytest.mark.parametrize("name", ["catalogue.1.jpg", "cats/more/tom.jpg"])
def test_another_name_is_an_error(tmp_path, name):
    with pytest.raises(ValueError, match=name.split("/")[-1]):
        DogCat(write(tmp_path, [*FLAT, name]))
    assert len(DogCat(tmp_path, is_valid_file=lambda path: path.endswith(tuple(FLAT)))) == 2


@pytest.mark.parametrize("by_hand", [False, True])
def test_download(server, tmp_path, monkeypatch, caplog, by_hand):
    monkeypatch.setattr(dogcat_dataset, "SHA256", sha256(MICROSOFT))
    server.files[f"DogCat/{dogcat_dataset.ARCHIVE}"] = MICROSOFT
    write(tmp_path, {"flowers/rose.jpg": PICTURE} | ({dogcat_dataset.ARCHIVE: MICROSOFT} if by_hand else {}))
    download_dogcat(tmp_path)
    download_dogcat(tmp_path)
    assert listing(scan_dogcat(tmp_path).train) == [("Cat/0.jpg", 0), ("Dog/0.jpg", 1)]
    assert "Cat/666.jpg, Dog/1.jpg" in caplog.text and len(server.requests) == (not by_hand)


def test_real_files(real_data):
    layout = scan_dogcat(real_data / "dogcat")
    assert (len(layout.train), len(layout.predict)) == (1000, 24)
    assert all(name.startswith(layout.classes[label]) for name, label in listing(layout.train))
    pets = listing(DogCat(real_data / "PetImages"))
    assert ("Cat/666.jpg", 0) in pets and ("Dog/50.jpg", 1) in pets
