"""The datasets that pl_bolts has, and subclasses written in its style."""

import copy
import os
import pickle

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule
from torchvision import transforms as T

import feedhorn
from feedhorn import datasets as fh
from feedhorn.datamodules import (
    BinaryMNISTDataModule,
    CIFAR10DataModule,
    SklearnDataModule,
    SSLImagenetDataModule,
    VisionDataModule,
)
from tests.datamodules.helpers import trainer
from tests.datasets.helpers import encode, noise, pack, write
from tests.datasets.test_named_datasets import CIFAR10, CIFAR100, MNIST, under


class Signals(fh.LightDataset):
    """Floats that are no images, downloaded and cached by hand."""

    DATASET_NAME, cache_folder_name, BASE_URL = "signals", "v2", ""

    def __init__(self, data_dir, train=True, transform=None, download=False):
        super().__init__()
        self.dir_path, self.class_to_idx = str(data_dir), {"low": 0, "high": 1}
        file = os.path.join(self.cached_folder_path, "all.pt")
        if not os.path.exists(file):
            os.makedirs(self.cached_folder_path)
            self._download_from_url(self.BASE_URL, self.dir_path, "signals.zip")
            fh.extract_archive(os.path.join(self.dir_path, "signals.zip"), remove_finished=True)
            rows = torch.tensor(np.loadtxt(os.path.join(self.dir_path, "signals.txt")))
            torch.save((rows[:, 1:], rows[:, 0].long()), file)
        self.data, self.targets = self._prepare_subset(*torch.load(file), 2, [1, 0])
        self.images = list(self.data)

    def __getitem__(self, index):
        return self.images[index], int(self.targets[index])


def test_a_subclass_downloads_and_caches_by_itself(server, tmp_path, monkeypatch):
    monkeypatch.setattr(Signals, "BASE_URL", server.url + "/")
    with pytest.raises(fh.DownloadError, match="404"):
        Signals(tmp_path / "missing")
    rows = "".join(f"{label} {row}.5 -1\n" for row, label in enumerate([0, 0, 0, 2, 1, 1, 1] * 40))
    server.files["signals.zip"], server.faults = pack({"signals.txt": rows.encode()}, "zip"), ["drop"]
    dataset = Signals(tmp_path)
    assert (tmp_path / "signals/v2/all.pt").exists()
    for twin in (dataset, copy.copy(dataset), pickle.loads(pickle.dumps(dataset))):
        values, labels = next(iter(feedhorn.DataLoader(twin, batch_size=8)))
        assert (values[:, 0].tolist(), labels.tolist()) == ([0.5, 1.5, 4.5, 5.5], [0, 0, 1, 1])
    module = type("SignalModule", (VisionDataModule,), {"dataset_cls": Signals})(tmp_path, val_split=1)
    module.prepare_data()
    assert next(iter(module.test_dataloader()))[0][:, 0].tolist() == [0.5, 1.5, 4.5, 5.5]


def test_a_subclass_of_cifar10_reads_its_own_archive_and_not_ours(server, tmp_path):
    class Hundred(fh.CIFAR10):
        BASE_URL, FILE_NAME, DATASET_NAME, labels = server.url + "/", "hundred.tar.gz", "Hundred", set(range(100))

        def _extract_archive_save_torch(self, download_path):
            fh.extract_archive(os.path.join(download_path, self.FILE_NAME))
            for name, cache in (("train", self.TRAIN_FILE_NAME), ("test", self.TEST_FILE_NAME)):
                content = fh.cifar10_dataset.read_batch(f"{download_path}/cifar-100-python/{name}", "fine_labels")
                torch.save(content, os.path.join(self.cached_folder_path, cache))

    server.files["hundred.tar.gz"] = pack(CIFAR100)
    module = type("Module", (CIFAR10DataModule,), {"dataset_cls": Hundred})(tmp_path, val_split=2)
    module.prepare_data()
    images = next(iter(module.test_dataloader()))[0]
    assert np.array_equal((images * 255).round().flatten(1), noise(9, 3072, seed=2))
    assert module.num_classes == 100
    assert server.requests == [("/hundred.tar.gz", 0)]


def test_a_subclass_of_cifar10_may_rewrite_its_cache_and_relabel(tmp_path):
    class Few(fh.CIFAR10):
        cache_folder_name, labels, relabel = "few", (7, 2), True

        def prepare_data(self, download):
            super().prepare_data(download)
            for name in (self.TRAIN_FILE_NAME, self.TEST_FILE_NAME):
                file = os.path.join(self.cached_folder_path, name)
                torch.save(self._prepare_subset(*torch.load(file), 2, self.labels), file)

    whole = fh.CIFAR10(write(tmp_path, CIFAR10), download=False)
    few, _ = Few(tmp_path, download=False), Few(tmp_path, train=False, download=False)
    rows = sorted(row for label in (7, 2) for row in torch.where(whole.targets == label)[0][:2].tolist())
    assert torch.equal(few.data, whole.data[rows])
    assert [few.classes[label] for _, label in few] == [whole.classes[whole[row][1]] for row in rows]
    assert len(fh.CIFAR10(tmp_path, download=False)) == 100


@pytest.mark.parametrize("kind", ["arguments", "attributes"])
def test_a_module_names_the_classes_that_its_dataset_keeps(tmp_path, kind):
    class Pets(fh.CIFAR10):
        labels, relabel = (5, 3), True

        def _open(self, download):
            return self._prepare_subset(*super()._open(download), 4, self.labels)

    trial = {"dataset_cls": fh.TrialCIFAR10, "EXTRA_ARGS": {"labels": (5, 3)}}
    module = type("Module", (VisionDataModule,), trial if kind == "arguments" else {"dataset_cls": Pets})(tmp_path)
    with pytest.raises(FileNotFoundError, match="prepare_data"):
        _ = module.num_classes
    write(tmp_path, CIFAR10)
    assert (module.classes, module.num_classes) == (["dog", "cat"], 2)
    assert BinaryMNISTDataModule(tmp_path).num_classes == 10


class Private(CIFAR10DataModule):
    def __init__(self, data_dir):
        super().__init__(data_dir)
        self._test_transforms = T.PILToTensor()


class ReadOnly(CIFAR10DataModule):
    test_transforms = property(lambda self: T.PILToTensor())


class Stored(Private):
    test_transforms = property(lambda self: self._test_transforms, lambda self, t: setattr(self, "_test_transforms", t))


@pytest.mark.parametrize("cls", [Private, ReadOnly, Stored])
def test_a_module_may_keep_its_transforms_as_in_pl_bolts(tmp_path, cls):
    images = next(iter(cls(write(tmp_path, CIFAR10)).test_dataloader()))[0]
    assert np.array_equal(images.flatten(1), noise(20, 3072, seed=5))


def test_a_batch_that_python_3_saved_again(tmp_path):
    (tmp_path / "batch").write_bytes(pickle.dumps({b"data": noise(2, 3072), b"labels": [4, 1]}))
    data, labels = fh.cifar10_dataset.read_batch(tmp_path / "batch", "labels")
    assert np.array_equal(data, noise(2, 3072)) and labels.tolist() == [4, 1]


def test_a_subclass_may_shorten_the_dataset(tmp_path):
    class Short(fh.CIFAR10):
        def __len__(self):
            return 30

    short = Short(write(tmp_path, CIFAR10), transform=T.PILToTensor(), download=False)
    images, labels = next(iter(feedhorn.DataLoader(short, batch_size=100)))
    assert torch.equal(images, short.images[:30]) and torch.equal(labels, short.targets[:30])


@pytest.mark.parametrize("threshold", [127.0, 30.5, 200, -1])
def test_the_mnist_family_takes_torchvisions_keywords(tmp_path, threshold):
    grey = fh.MNIST(root=write(tmp_path, under("MNIST/raw", MNIST)), download=False)
    fh.BinaryMNIST(tmp_path, download=False)
    options = {"transform": T.PILToTensor(), "target_transform": lambda label: label + 10, "download": False}
    binary = fh.BinaryMNIST(root=tmp_path, threshold=threshold, **options)
    images, labels = next(iter(feedhorn.DataLoader(binary, batch_size=5)))
    assert torch.equal(images[:, 0], torch.where(grey.data.float() > threshold, 255, 0).byte())
    assert labels.tolist() == (grey.targets + 10).tolist() == [label for _, label in binary]


def test_an_argument_in_torchvisions_place_is_not_mistaken(tmp_path):
    for arguments in [(True, None, int), (100,)]:
        with pytest.raises(TypeError, match="by keyword"):
            fh.BinaryMNIST(tmp_path, *arguments)


def test_dummy_datasets():
    assert [[part.shape for part in item] for item in fh.DummyDataset((1, 4), (2,), num_samples=3)] == [
        [(1, 4), (2,)]
    ] * 3
    boxes = torch.cat([target["boxes"] for _, target in fh.DummyDetectionDataset((3, 2, 5), 9, num_samples=50)])
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert (boxes.amin(0)[:2].tolist(), boxes.amax(0)[2:].tolist()) == ([0, 0], [5, 2])
    rows, named, pairs = fh.RandomDataset(3, 4), fh.RandomDictStringDataset(3, 4), fh.RandomDictDataset(3, 4)
    assert torch.equal(torch.stack(list(rows)), rows.data)
    assert [item["id"] for item in named] == list("0123")
    assert not torch.equal(pairs[1]["a"], pairs[1]["b"])
    with pytest.raises(ValueError, match="greater than 0 for `size`"):
        fh.RandomDictDataset(0)


@pytest.fixture
def imagenet(tmp_path):
    """Each photo is one grey level, which is its number."""
    names = [
        f"{split}/n{label}/{n}.png"
        for split, count in (("train", 7), ("val", 3))
        for label in range(3)
        for n in range(count)
    ]
    return write(tmp_path, {name: encode(np.full((4, 4, 3), level, np.uint8)) for level, name in enumerate(names)})


def photos(dataset):
    return sorted(np.asarray(image)[0, 0, 0].item() for image, _ in dataset)


def test_imagenet_with_limits(imagenet):
    def part(split, **options):
        return photos(fh.UnlabeledImagenet(imagenet, split, num_imgs_per_class_val_split=2, **options))

    order = np.random.RandomState(1234).permutation(21).tolist()
    by_class = [[photo for photo in order if photo // 7 == label] for label in range(3)]
    assert part("val") == sorted(photo for group in by_class for photo in group[:2])
    assert part("train", num_classes=2, num_imgs_per_class=3) == sorted(by_class[0][2:5] + by_class[1][2:5])
    assert part("test") == list(range(21, 30))

    module = SSLImagenetDataModule(imagenet, num_imgs_per_val_class=2, train_transforms=T.PILToTensor())
    loaders = module.train_dataloader(3), module.val_dataloader(), module.val_dataloader(1), module.test_dataloader(-1)
    found = [sorted(next(iter(loader))[0][:, 0, 0, 0].tolist()) for loader in loaders]
    assert found == [part("train", num_imgs_per_class=3), part("val"), part("val", num_imgs_per_class=1), part("test")]
    with pytest.raises(ValueError, match="trained on"):
        module.val_dataloader(3)
    module.num_samples = 5
    assert module.num_samples == 5


def test_imagenets_private_default_is_used(imagenet):
    cls = type("Module", (SSLImagenetDataModule,), {"_default_transforms": lambda self: T.PILToTensor()})
    images = next(iter(cls(imagenet, num_imgs_per_val_class=2).test_dataloader()))[0]
    assert images[:, 0, 0, 0].tolist() == list(range(21, 30))


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
def test_rows_of_numbers_are_divided_as_in_pl_bolts():
    X, y = np.arange(100.0).reshape(50, 2), np.arange(50)
    module = SklearnDataModule(X, y, batch_size=50)
    batches = [
        next(iter(loader)) for loader in (module.val_dataloader(), module.test_dataloader(), module.train_dataloader())
    ]
    order = np.random.RandomState(1234).permutation(50).tolist()
    assert SklearnDataModule(X, y, random_state=np.random.RandomState(1234)).train_dataset.labels.tolist() == order[15:]
    assert [labels.tolist() for _, labels in batches[:2]] == [order[:10], order[10:15]]
    assert sorted(batches[2][1].tolist()) == sorted(order[15:])
    assert all(rows.dtype == torch.float32 and torch.equal(rows[:, 0], 2.0 * labels) for rows, labels in batches)

    model = type("Labels", (LightningModule,), {"predict_step": lambda self, batch: batch[1]})()
    assert torch.cat(trainer().predict(model, module)).tolist() == order[10:15]

    module = SklearnDataModule(X, y / 2, x_val=X[:3], y_val=y[:3], shuffle=False)
    assert (module.val_dataset.labels.tolist(), module.test_dataset.labels.tolist()) == ([0, 1, 2], [0, 0.5, 1, 1.5, 2])
    with pytest.raises(ValueError, match="a row for each"):
        SklearnDataModule(X, y, x_val=X)
