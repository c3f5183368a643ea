"""Zips and plain tars, read in place."""

import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets import UnreadableImageError
from feedhorn.datasets.stores.blobs import LocalBlob
from feedhorn.datasets.stores.protocol import StoreError
from feedhorn.datasets.stores.tars import members
from tests.stores.helpers import CLASSES, SKIPS, TO_TENSOR, assert_holds, plainly, write_tar, write_zip


def listed(path):
    blob = LocalBlob(path)
    with blob.open() as stream:
        return [(name, blob.read(start, size)) for name, start, size in members(blob, stream)]


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_gives_back_what_was_written_and_any_cut_is_noticed(kind, tmp_path):
    rng = np.random.default_rng(kind)
    folders = ["", "a/", "é ü/", "d" * 90 + "/"] + ["deep/" * 70] * (kind != tarfile.USTAR_FORMAT)
    written = [
        (f"{rng.choice(folders)}{'n' * rng.integers(80)}{number}.jpg", rng.bytes(rng.choice([0, 1, 511, 512, 513])))
        for number in range(30)
    ]
    path = write_tar(tmp_path / "a.tar", written, format=kind)
    assert listed(path) == written
    with tarfile.open(path) as archive:
        archive.getmembers()
        end = archive.offset
    for size in sorted({*range(0, end + 1, 512), *rng.integers(end, size=20).tolist()}, reverse=True):
        os.truncate(path, size)
        with pytest.raises(ValueError, match=r"a\.tar is cut short"):
            listed(path)


def test_a_tar_with_a_hole_or_a_second_tar_is_refused(tmp_path):
    path = write_tar(tmp_path / "a.tar", [(f"{number}.jpg", b"x") for number in range(3)])
    whole = path.read_bytes()
    for content in (whole + whole, whole[:1024] + bytes(1024) + whole[2048:], whole[:1030] + b"?" + whole[1031:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.tar is damaged.* after its member \d\.jpg"):
            listed(path)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_has_its_folders_split_and_is_not_copied(kind, folder, tmp_path, cache_home):
    tree = shutil.copytree(folder, tmp_path / "outer/photos/train")
    shutil.copytree(folder / "ant", tree.parent / "test")
    os.link(tree / "bee/008.jpg", tree / "bee/link.jpg")
    for junk in ("ant/._000.jpg", "ant/Thumbs.db", "bee/notes.txt"):
        (tree / junk).write_text("no image")
    archive = shutil.make_archive(tmp_path / "photos", kind, tmp_path / "outer")
    ours, loose = (ImageFolderDataModule(root, **plainly(val_split=0.25)) for root in (archive, tmp_path / "outer"))
    for module in ours, loose:
        module.setup()
    assert ours.classes == CLASSES
    assert ours.state_dict()["splits"] == loose.state_dict()["splits"]
    for split in ("train", "val", "predict"):
        for found, expected in zip(*(getattr(m, f"{split}_dataloader")() for m in (ours, loose)), strict=True):
            assert found[0].equal(expected[0]) and found[1].equal(expected[1])
    assert ours.predict_paths[0] == f"{archive}/photos/test/000.jpg"
    assert not (cache_home / "archives").exists()


def test_a_checkpoint_from_an_unpacked_zip_resumes_in_place(photos, tmp_path, cache_home):
    archive = write_zip(tmp_path / "a.zip", photos, "wrapper/")
    unpacking = ImageFolderDataModule(archive, is_valid_file=os.path.isfile)
    unpacking.setup("fit")
    state = unpacking.state_dict() | {"unsaved_arguments": []}
    # The copy is used while it is there, since a pixel cache on disk knows its files.
    again = ImageFolderDataModule(archive)
    again.setup("fit")
    assert os.path.isfile(again.paths("val")[0])
    shutil.rmtree(cache_home)
    module = ImageFolderDataModule(archive)
    module.load_state_dict(state)
    assert module.paths("val")[0].startswith(f"{archive}/wrapper/")
    with pytest.raises(ValueError, match="split has changed"):
        ImageFolderDataModule(archive, seed=1).load_state_dict(state)


def test_what_cannot_be_read_in_place_is_unpacked(photos, tmp_path):
    files = [(photo.relative, photo.content) for photo in photos]
    linked = write_tar(tmp_path / "linked.tar", [("ant/.real", files[0][1]), *files[1:]])
    with tarfile.open(linked, "a") as archive:
        link = tarfile.TarInfo(files[0][0])
        link.type, link.linkname = tarfile.SYMTYPE, ".real"
        archive.addfile(link)
    for path in (
        linked,
        write_zip(tmp_path / "bz.zip", photos, compression=zipfile.ZIP_BZIP2),
    ):
        assert_holds(ImageFolderDataModule(path, **plainly()).train_dataloader(), photos)


@SKIPS
def test_a_damaged_member_of_a_zip_is_a_bad_file(photos, tmp_path):
    path = write_zip(tmp_path / "a.zip", photos)
    content = bytearray(path.read_bytes())
    content[content.index(photos[3].content) + len(photos[3].content) - 10] ^= 1
    path.write_bytes(content)
    with pytest.raises(UnreadableImageError, match=r"a\.zip/ant/003\.jpg: the zip is damaged"):
        list(ImageFolderDataModule(path, **plainly()).train_dataloader())
    module = ImageFolderDataModule(path, **plainly(on_error="skip"))
    assert_holds(module.train_dataloader(), photos[:3] + photos[4:])
    assert module.bad_files == [f"{path}/ant/003.jpg"]


def test_a_zip_that_would_swell_past_the_limit_is_refused(photos, tmp_path, monkeypatch):
    from feedhorn.datasets.stores import trees

    monkeypatch.setattr(trees, "size_limit", lambda size: size)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ant/0.jpg", bytes(100_000))
    with pytest.raises(ValueError, match="expands to more than"):
        trees.Zip(LocalBlob(path))


def test_an_archive_that_is_replaced_during_a_run_is_not_misread(photos, tmp_path):
    path = write_zip(tmp_path / "a.zip", photos)
    loader = ImageFolderDataModule(path, **plainly(on_error="skip")).train_dataloader()
    write_zip(path, photos[1:])
    with pytest.raises(StoreError, match="has changed since it was indexed"):
        list(loader)


def test_a_table_and_predictions_read_a_zip_in_place(photos, tmp_path, cache_home):
    import pandas as pd

    archive = write_zip(tmp_path / "a.zip", photos)
    frame = pd.DataFrame({"file": [photo.relative for photo in photos], "label": [photo.label for photo in photos]})
    assert_holds(ImageFolderDataModule.from_dataframe(frame, archive, **plainly()).train_dataloader(), photos)
    module = ImageFolderDataModule.for_prediction(archive, predict_transforms=TO_TENSOR)
    assert_holds(module.predict_dataloader(), photos, [-1] * len(photos))
    assert not (cache_home / "archives").exists()
