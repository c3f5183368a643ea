"""Folders, archives, tables and bad files, through the datamodules."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from feedhorn.datamodules import DogCatDataModule, ImageFolderDataModule
from feedhorn.datasets import UnreadableImageError, dogcat_dataset, load_array
from feedhorn.engine.sources import files as sources
from tests.datamodules.helpers import Recorder, assert_equal, folder, ids, ids_in, numbered, run, trainer
from tests.datasets.helpers import encode, pack, sha256, write


def pairs(batches):
    return sorted(pair for images, labels in batches for pair in zip(ids(images), labels.tolist(), strict=True))


def test_split_folders_and_loose_test_images(tmp_path):
    folder(tmp_path / "train", 9), folder(tmp_path / "valid", 2, first=50, classes="bc")
    write(tmp_path / "test", {f"{number}.png": encode(numbered(1, number)[0]) for number in (10, 2)})
    module = ImageFolderDataModule(tmp_path, image_size=8, target_transform=lambda label: label + 10)
    model = run(module, ["fit", "predict"])
    assert pairs(model.seen["train"]) == [(number, number % 3 + 10) for number in range(9)]
    assert pairs(model.seen["val"]) == [(50, 11), (51, 12)] and pairs(model.seen["predict"]) == [(2, -1), (10, -1)]
    assert model.ids("predict") == [int(Path(path).stem) for path in module.predict_paths] == [2, 10]


def test_a_test_folder_and_test_split_clash(tmp_path):
    folder(tmp_path / "train"), folder(tmp_path / "test", 3, first=50)
    assert sorted(run(ImageFolderDataModule(tmp_path, image_size=8)).ids("test")) == [50, 51, 52]
    with pytest.raises(ValueError, match="has a test folder"):
        ImageFolderDataModule(tmp_path, test_split=2).setup()


@pytest.mark.parametrize("source", ["zip", "gztar", "files", "csv"])
def test_other_sources_equal_the_folder(photos, source):
    paths, options = sorted(photos.glob("*/*"), key=lambda path: path.name), {"image_size": 8, "test_split": 3}
    if source == "files":
        module = ImageFolderDataModule.from_files(paths, [path.parent.name for path in paths], **options)
    elif source == "csv":
        rows = [f"{path.parent.name};x;{path.parent.name}/{path.stem}" for path in paths]
        Path("labels.csv").write_text("\n".join(["kind;note;id", *rows]))
        module = ImageFolderDataModule.from_csv("labels.csv", photos, "id", "kind", **options)
    else:
        module = ImageFolderDataModule(shutil.make_archive("photos", source, photos.parent, photos.name), **options)
    assert module.classes == list("abc")
    tasks = ["fit", "validate", "test"]
    assert_equal(run(module, tasks).seen, run(ImageFolderDataModule(photos, **options), tasks).seen)


@pytest.mark.parametrize("cache", ["memory", "disk", Path("pixels"), None], ids=str)
def test_the_cache_spares_decoding_and_changes_no_pixel(tmp_path, cache, monkeypatch):
    def make(cache):
        return ImageFolderDataModule(root, image_size=6, augment=True, cache=cache)

    def load(path, **settings):
        decoded.append(path)
        return load_array(path, **settings)

    root, decoded = folder(tmp_path / "photos"), []
    expected = run(make(None), ["fit"], max_epochs=2).seen
    monkeypatch.setattr(sources, "load_array", load)
    for _ in range(2):
        assert_equal(run(make(cache), ["fit"], max_epochs=2).seen, expected)
    assert len(decoded) == 24 * {None: 4, "memory": 2}.get(cache, 1)


def test_loader_and_is_valid_file(photos):
    def load(path):
        return Image.new("RGB", (8, 8), (100 + int(Path(path).stem), 0, 0))

    module = ImageFolderDataModule(photos, 0, image_size=8, loader=load, is_valid_file=lambda path: path[-6] == "0")
    assert pairs(run(module, ["fit"]).seen["train"]) == [(100 + number, number % 3) for number in range(10)]


def test_a_split_does_not_move_when_files_arrive_between_calls(tmp_path):
    module = ImageFolderDataModule(folder(tmp_path), image_size=8, test_split=6)
    trained = run(module, ["fit"]).ids("train")
    folder(tmp_path, 9, first=24)
    assert len(tested := run(module, ["test"]).ids("test")) == 6 and not set(tested) & set(trained)


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_bad_files_under_a_trainer(tmp_path, on_error):
    module = ImageFolderDataModule(folder(tmp_path), 6, batch_size=3, image_size=8, cache=None)
    train, val = ids_in(module.train_dataloader()), ids_in(module.val_dataloader())
    bad = [next(tmp_path.glob(f"*/{number:03}.png")) for number in (train[0], val[0])]
    for path in bad:
        path.write_bytes(b"")
    with pytest.raises(UnreadableImageError, match=f'{bad[0].name}.*on_error="skip"'):
        run(module, ["fit"])
    module.on_error = on_error
    with pytest.warns(UserWarning, match="Left out") as reports:
        model = run(module, ["fit"], max_epochs=3)
    assert module.bad_files == list(map(str, bad)) and sum("Left out" in str(one.message) for one in reports) == 2
    assert set(model.ids("train")) == set(train[1:]) and model.ids("val") == val[1:] * 3
    assert len(model.ids("train")) == 3 * (18 if on_error == "replace" else 17)
    listed = [*tmp_path.glob("*/*")], [-1 if path in bad else path.parent.name == "a" for path in tmp_path.glob("*/*")]
    with pytest.raises(UnreadableImageError, match="line up"):
        trainer().predict(Recorder(), ImageFolderDataModule.from_files(*listed, on_error=on_error))


def test_dogcat_downloads_once(server, tmp_path, monkeypatch):
    files = {f"PetImages/{('Cat', 'Dog')[n % 2]}/{n}.jpg": encode(image) for n, image in enumerate(numbered(10))}
    server.files[f"DogCat/{dogcat_dataset.ARCHIVE}"] = archive = pack(files | {"PetImages/Cat/666.jpg": b""}, "zip")
    monkeypatch.setattr(dogcat_dataset, "SHA256", sha256(archive))
    module = DogCatDataModule(tmp_path / "pets", download=True, image_size=8)
    assert module.class_to_idx == {"cat": 0, "dog": 1} and str(module) and not server.requests
    model = run(module, ["fit"])
    assert pairs(model.seen["train"] + model.seen["val"]) == [(number, number % 2) for number in range(10)]
    assert len(server.requests) == 1
