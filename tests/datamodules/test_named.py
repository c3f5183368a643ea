"""The collection, on small archives in the official layouts."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate
from torchvision import transforms as T

from feedhorn import datamodules as dm
from feedhorn import datasets, transforms
from feedhorn.datasets import imagenette_dataset
from tests.datamodules.helpers import Recorder, folder, ids, ids_in, numbered, run, trainer
from tests.datasets.helpers import encode, pack, sha256, write
from tests.datasets.test_named_datasets import CASES, CIFAR10, expect, under

HALF = transforms.mnist_normalization()


@pytest.mark.parametrize(
    ("name", "options", "classes", "normalization"),
    [
        ("CIFAR10", {}, 10, transforms.cifar10_normalization()),
        ("CIFAR100", {}, 100, transforms.cifar100_normalization()),
        ("MNIST", {}, 10, HALF),
        ("BinaryMNIST", {}, 10, HALF),
        ("FashionMNIST", {}, 10, HALF),
        ("EMNIST", {"split": "letters"}, 27, transforms.emnist_normalization("letters")),
        ("BinaryEMNIST", {"split": "balanced"}, 47, transforms.emnist_normalization("balanced")),
    ],
)
def test_downloads_and_runs_fused(name, options, classes, normalization, server, tmp_path, monkeypatch):
    cls, plain = getattr(datasets, name), name.removeprefix("Binary")
    expect(monkeypatch, cls, CASES[plain][0])
    server.files = under(plain, CASES[plain][0])
    module = getattr(dm, f"{name}DataModule")(tmp_path, normalize=True, augment=True, batch_size=100, **options)
    assert module.num_classes == classes and str(module) and not server.requests
    model = run(module)
    for split, rows in (("val", module.dataset_val.indices), ("test", ...), ("predict", ...)):
        raw = cls(tmp_path, train=split == "val", **options)
        torch.testing.assert_close(model.seen[split][0], [normalization(raw.images[rows] / 255), raw.targets[rows]])
    assert model.seen["train"][0][0].shape == (len(module.dataset_train), *module.dims)
    assert "RandomCrop: fused" in module.explain() and "per sample" not in module.explain()
    assert ("Flip" in module.explain()) == (name.startswith(("CIFAR", "Fashion")))


def test_a_cut_short_archive_does_not_count_as_downloaded(server, tmp_path, monkeypatch):
    expect(monkeypatch, datasets.CIFAR10, archives := CASES["CIFAR10"][0])
    server.files = archives
    write(tmp_path, {name: content[:999] for name, content in archives.items()})
    assert len(run(dm.CIFAR10DataModule(tmp_path), ["test"]).ids("test")) == 20


def test_a_bad_checksum_names_the_file_and_leaves_no_cache(server, tmp_path):
    server.files = CASES["CIFAR10"][0]
    with pytest.raises(datasets.DownloadError, match=r"(?s)cifar-10-python\.tar\.gz.*6d958be0"):
        run(dm.CIFAR10DataModule(tmp_path), ["fit"])
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".pt", ".gz")]


def test_cifar_lengths(tmp_path):
    assert dm.CIFAR10DataModule().num_samples == 40_000 and dm.CIFAR10DataModule(val_split=7).num_samples == 49_993
    with pytest.raises(ValueError, match=r"val_split.* 150, and there are 100"):
        dm.CIFAR10DataModule(write(tmp_path, CIFAR10), 150).setup()


@pytest.mark.parametrize(("labels", "classes"), [((8, 1), 2), (None, 10)])
def test_tiny_cifar(tmp_path, labels, classes):
    module = dm.TinyCIFAR10DataModule(write(tmp_path, CIFAR10), 2, None, 5, labels)
    assert module.num_classes == classes and module.classes[0] == ("ship" if labels else "airplane")
    model = run(module, ["fit", "test", "predict"])
    found = torch.cat([labels for _, labels in model.seen["train"] + model.seen["val"]])
    assert found.bincount().tolist() == [5] * classes and "per sample" not in module.explain()


def test_emnist_strict_val_split():
    module = dm.EMNISTDataModule(".", "balanced", strict_val_split=True)
    assert module._get_splits(112_800) == [94_000, module.val_split] == [94_000, 18_800]
    for options in ({"split": "byclass", "strict_val_split": True}, {"split": "words"}):
        with pytest.raises(ValueError, match="split must be one of"):
            dm.EMNISTDataModule(**options)


@pytest.fixture
def stl10(tmp_path):
    """Unlabelled images are numbered from 0, labelled ones from 100 and test images from 200."""
    files = {}
    for part, count, first in (("unlabeled", 12, 0), ("train", 7, 100), ("test", 3, 200)):
        files[f"{part}_X.bin"] = numbered(count, first, 96).transpose(0, 3, 2, 1).tobytes()
        files[f"{part}_y.bin"] = bytes(range(1, count + 1))
    return dm.STL10DataModule(write(tmp_path, under("stl10_binary", files)), 3, 2, batch_size=4, normalize=False)


def test_stl10_plain_and_labelled(stl10):
    model = run(stl10)
    assert sorted(model.ids("train") + model.ids("val")[:3]) == list(range(12))
    assert model.seen["train"][0][1].tolist() == [-1] * 4 and model.seen["test"][0][1].tolist() == [0, 1, 2]
    train, val = torch.utils.data.random_split(range(100, 107), [5, 2], torch.Generator().manual_seed(42))
    assert sorted(ids_in(stl10.train_dataloader_labeled())) == sorted(train) and "per sample" not in stl10.explain()
    images, labels = next(iter(stl10.val_dataloader_labeled()))
    assert ids(images) == list(val) == (labels + 100).tolist()


@pytest.mark.parametrize("preprocessor", [None, transforms.DataPreprocessor(0, 1)])
def test_stl10_mixed_under_a_trainer(stl10, preprocessor):
    labelled, stl10.preprocessor = set(ids_in(stl10.train_dataloader_labeled())), preprocessor
    stl10.train_dataloader, stl10.val_dataloader = stl10.train_dataloader_mixed, stl10.val_dataloader_mixed
    model = run(stl10, ["fit"])
    left, right = zip(*model.seen["train"], strict=True)
    assert sorted(ids_in(left)) == sorted(stl10.dataset_train.indices) and set(ids_in(right)) == labelled
    assert set(ids_in(side for _, side in model.seen["val"])) == set(range(100, 107)) - labelled
    stl10.trainer.save_checkpoint("stl10.ckpt")
    assert dm.STL10DataModule.load_from_checkpoint("stl10.ckpt", preprocessor=preprocessor).val_split == 3
    stl10.train_val_split = 3
    with pytest.raises(ValueError, match="split has changed"):
        trainer().fit(Recorder(), stl10, ckpt_path="stl10.ckpt")


def test_imagenette(server, tmp_path, monkeypatch):
    places = [f"{split}/{wnid}" for split in ("train", "val") for wnid in datasets.IMAGENETTE_CLASSES]
    archive = pack({f"imagenette2-160/{place}/1.JPEG": encode(numbered(1, n)[0]) for n, place in enumerate(places)})
    server.files["imagenette2-160.tgz"] = archive
    monkeypatch.setitem(imagenette_dataset.SHA256, "160px", sha256(archive))
    module = dm.ImagenetteDataModule(tmp_path, size="160px", image_size=8)
    assert module.num_classes == 10 and not server.requests
    model = run(module, ["fit"])
    assert sorted(model.ids("train")) == list(range(10)) and model.ids("val") == list(range(10, 20))
    assert model.seen["val"][0][1].tolist() == list(range(10)) and "per sample" not in module.explain()


def test_imagenet_holds_validation_out_of_train_and_tests_on_val(tmp_path):
    folder(tmp_path / "train"), folder(tmp_path / "val", 6, first=100)
    module = dm.ImagenetDataModule(tmp_path, 2, 16)
    model, undo = run(module), transforms.inverse_normalization(transforms.imagenet_normalization())
    train, val, test = (ids(undo(model.seen[split][0][0])) for split in ("train", "val", "test"))
    assert sorted(train + val) == list(range(24)) and np.bincount(np.array(val) % 3).tolist() == [2] * 3
    assert sorted(test) == list(range(100, 106)) and module.num_samples == 18 and "per sample" not in module.explain()
    torch.testing.assert_close(model.seen["test"][0], default_collate(list(module.dataset_test)), atol=0.018, rtol=0)
    with pytest.raises(ValueError, match="num_imgs_per_val_class must be below 8"):
        dm.ImagenetDataModule(tmp_path).setup()


def test_stl10_takes_pl_bolts_name_for_its_defaults(stl10):
    class Small(dm.STL10DataModule):
        def _default_transforms(self):
            return T.Compose([T.CenterCrop(5), T.ToTensor()])

    images, _ = next(iter(Small(stl10.data_dir, 3, 2).test_dataloader()))
    assert images.shape == (3, 3, 5, 5) and ids(images) == [200, 201, 202]
