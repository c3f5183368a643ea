import gzip
import os

import pytest

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets.stores import shards
from tests.stores.helpers import CLASSES, assert_holds, epoch, plainly, write_shards, write_tar

from_shards = ImageFolderDataModule.from_shards


def test_splits_lengths_and_a_shuffle_across_shards(photos, tmp_path):
    train, val = write_shards(tmp_path, photos, each=8), write_shards(tmp_path, photos[::3], "val", each=3)
    test = write_shards(tmp_path, photos[:7], "test", labels=lambda photo: {})
    module = from_shards(train, val, test, **plainly(shuffle=True, classes=CLASSES))
    assert len(module.train_dataloader()) == 5 and module.classes == CLASSES
    # Each shard holds one class.
    labels = epoch(module.train_dataloader())[1]
    assert sorted(labels) == [photo.label for photo in photos] and len(set(labels[:8])) > 1
    assert_holds(module.val_dataloader(), photos[::3])
    assert_holds(module.predict_dataloader(), photos[:7], [-1] * 7)


def test_a_shard_is_indexed_once_for_each_version(photos, tmp_path, monkeypatch):
    indexed, members = [], shards.members
    monkeypatch.setattr(shards, "members", lambda blob, stream: indexed.append(blob.name) or members(blob, stream))
    pattern = write_shards(tmp_path, photos)
    for given in (pattern, tmp_path, f"{tmp_path}/train-*.tar"):
        assert_holds(from_shards(given, **plainly()).train_dataloader(), photos)
    assert len(indexed) == 3
    write_shards(tmp_path, photos[5:8])
    assert_holds(from_shards(pattern, **plainly()).train_dataloader(), photos[5:8] + photos[10:])
    assert indexed[3:] == [str(tmp_path / "train-000.tar")]


@pytest.mark.parametrize(
    ("labels", "arguments"),
    [
        (lambda photo: {"json": {"label": photo.label, "width": 3}}, {}),
        (lambda photo: {"json": {"kind": CLASSES[photo.label]}}, {"label_column": "kind"}),
        (lambda photo: {"txt": CLASSES[photo.label] + "\n", "cls": 0}, {"label_column": "txt"}),
        (lambda photo: {"cls": photo.label, "mask.png": b"another image"}, {"image_column": "jpg;png"}),
    ],
)
def test_where_labels_and_images_may_be(labels, arguments, photos, tmp_path):
    module = from_shards(write_shards(tmp_path, photos, labels=labels), **plainly(**arguments))
    assert_holds(module.train_dataloader(), photos)


def test_members_may_come_in_any_order_among_junk(photos, tmp_path):
    images = [(f"./v1.0/{number}.JPG", photo.content) for number, photo in enumerate(photos)]
    labels = [(f"./v1.0/{number}.cls", b"%d" % photo.label) for number, photo in enumerate(photos)]
    junk = [("v1.0/._0.JPG", b""), ("__meta__/a.json", b""), ("README", b"")]
    path = write_tar(tmp_path / "a.tar", junk + images + labels[::-1])
    assert_holds(from_shards(path, **plainly()).train_dataloader(), photos)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([("b.cls", b"1")], r"sample 'b' of .*a\.tar has no image"),
        ([("b.jpg", b"")], r"a\.tar/b\.jpg has no label"),
        ([("a.seg.png", b"")], r"sample 'a' .* several images.*image_column"),
        ([("a.jpg", b"")], r"a\.tar holds 'a\.jpg' twice"),
        ([("b.jpg", b""), ("b.cls", b"0.25")], r"sample 'b' .* must be one class"),
        ([("b.jpg", b""), ("b.json", b'{"label": [1, 2]}')], r"sample 'b' .* must be one class"),
        ([("b.jpg", b""), ("b.json", b"{")], r"sample 'b' .* cannot be read"),
    ],
)
def test_a_faulty_sample_is_named(more, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_shards(write_tar(tmp_path / "a.tar", [("a.jpg", b""), ("a.cls", b"0"), *more]))


def test_a_faulty_shard_is_named(photos, tmp_path):
    pattern = write_shards(tmp_path, photos)
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress((tmp_path / "train-000.tar").read_bytes()))
    with pytest.raises(ValueError, match=r"a\.tar\.gz cannot be read in any order, because it is compressed"):
        from_shards(tmp_path / "a.tar.gz")
    with pytest.raises(FileNotFoundError, match=r"train-003\.tar"):
        from_shards(pattern.replace("002", "003"))
    os.truncate(tmp_path / "train-001.tar", 10240)
    with pytest.raises(ValueError, match=r"train-001\.tar is cut short after its member 01"):
        from_shards(pattern, on_error="skip")


def test_validation_shards_are_not_trained_on_by_accident(photos, tmp_path):
    train, val = write_shards(tmp_path, photos[:20], "pets-train"), write_shards(tmp_path, photos[20:], "pets-val")
    for given in (tmp_path, f"{tmp_path}/*.tar"):
        with pytest.raises(ValueError, match=r"different splits: .*train-000\.tar and .*val-000\.tar"):
            ImageFolderDataModule.from_shards(given)
    with pytest.raises(ValueError, match=r"val-000\.tar is in both the train and the val split"):
        ImageFolderDataModule.from_shards([train, val], val)
    assert_holds(ImageFolderDataModule.from_shards([train, val], **plainly()).train_dataloader(), photos)
