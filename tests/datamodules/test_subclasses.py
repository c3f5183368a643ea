"""Code written for pl_bolts."""

from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image
from torch.utils.data import DataLoader, Subset, random_split
from torchvision import transforms as T

from feedhorn.datamodules import EMNISTDataModule, ImagenetDataModule, STL10DataModule
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets import ConcatDataset
from tests.datamodules.helpers import Recorder, ids_in, numbered, run, trainer
from tests.datasets.helpers import write
from tests.datasets.test_named_datasets import CASES

VAL = random_split(range(20), [16, 4], torch.Generator().manual_seed(42))[1].indices


class Opaque:
    def __init__(self, root, train, transform=None, download=False, first=0):
        self.images, self.transform = numbered(20, first) if train else numbered(5, 201), transform
        if download:
            write(Path(root), [f"downloaded {train}.png"])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), index % 3


class Mine(VisionDataModule):
    name, dims, dataset_cls = "mine", (3, 4, 4), Opaque

    def __init__(self, data_dir, side=4, *args, **kwargs):
        self.side = side
        super().__init__(data_dir, *args, **kwargs)

    @property
    def num_classes(self):
        return 3

    def default_transforms(self):
        return T.Compose([T.CenterCrop(self.side), T.ToTensor()])


class OwnSetup(Mine):
    calls = 0

    def setup(self, stage=None):
        self.calls += 1
        if stage in ("fit", None):
            dataset = self.dataset_cls(self.data_dir, train=True, transform=self.default_transforms())
            self.dataset_train, self.dataset_val = self._split_dataset(dataset), self._split_dataset(dataset, False)
        if stage in ("test", None):
            self.dataset_test = self.dataset_cls(self.data_dir, train=False, transform=self.default_transforms())


class OwnLoader(Mine):
    def _data_loader(self, dataset, shuffle=False):
        return DataLoader(dataset, batch_size=3, shuffle=shuffle)


class OwnLengths(Mine):
    def _get_splits(self, len_dataset):
        return [len_dataset - 2, 2]


class OwnSplit(Mine):
    EXTRA_ARGS = {"first": 0, "download": False}

    def _split_dataset(self, dataset, train=True):
        return Subset(dataset, range(17) if train else range(17, 20))


@pytest.mark.filterwarnings("ignore:The '.*' does not have many workers.*")
@pytest.mark.parametrize(
    ("cls", "val"), [(Mine, VAL), (OwnSetup, VAL), (OwnLoader, VAL), (OwnLengths, VAL[2:]), (OwnSplit, [17, 18, 19])]
)
def test_each_task_on_a_fresh_module(cls, val, tmp_path):
    fit, validate, test, predict = (run(cls(tmp_path), [task]) for task in ("fit", "validate", "test", "predict"))
    assert fit.ids("val") == validate.ids("val") == val and sorted(fit.ids("train") + val) == list(range(20))
    assert test.ids("test") == predict.ids("predict") == list(range(201, 206))
    assert fit.seen["train"][0][0].shape[1:] == cls.dims and cls(tmp_path).num_classes == 3
    assert len(list(tmp_path.glob("downloaded*"))) == 2


def test_extra_args_and_a_subclasss_own_argument(tmp_path):
    module = Mine(tmp_path)
    module.EXTRA_ARGS = {"first": 100}
    assert ids_in(module.val_dataloader()) == [100 + index for index in VAL]
    module.side = 2
    assert module.dataset_val[0][0].shape == (3, 2, 2)
    run(module, ["fit"])
    module.trainer.save_checkpoint("mine.ckpt")
    assert Mine.load_from_checkpoint("mine.ckpt").side == 2


def test_a_setup_without_validation_is_not_run_again_for_each_checkpoint(tmp_path):
    class TrainOnly(OwnSetup):
        def setup(self, stage=None):
            super().setup(stage)
            self.dataset_val = None

    module = TrainOnly(tmp_path)
    trainer(max_epochs=5, enable_checkpointing=True).fit(Recorder(), module)
    assert module.calls <= 2


def test_a_torchvision_dataset_is_fused_and_keeps_its_pixels(tmp_path):
    class Digits(VisionDataModule):
        dataset_cls, dims = torchvision.datasets.MNIST, (1, 28, 28)

    module = Digits(write(tmp_path, CASES["MNIST"][1]), val_split=2)
    model, theirs = run(module), torchvision.datasets.MNIST(tmp_path, False, T.ToTensor())
    torch.testing.assert_close(model.seen["test"], list(DataLoader(theirs, 32)))
    assert module.num_classes == 10 and module.explain().count(": fused, from an array") == 4


def test_mistakes_in_a_subclass(tmp_path):
    with pytest.raises(TypeError, match="no dataset_cls"):
        VisionDataModule().setup()
    with pytest.raises(ValueError, match="stratify needs the class of each sample"):
        Mine(tmp_path, stratify=True).setup()
    with pytest.raises(ValueError, match="add up to 20"):
        type("Wrong", (Mine,), {"_get_splits": lambda *_: [1, 2]})(tmp_path).setup()


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("datamodules", "CIFAR10DataModule TinyCIFAR10DataModule STL10DataModule ImagenetDataModule"),
        ("datamodules.cifar10_datamodule", "CIFAR10DataModule TinyCIFAR10DataModule"),
        ("datamodules.mnist_datamodule", "MNISTDataModule"),
        ("datamodules.fashion_mnist_datamodule", "FashionMNISTDataModule"),
        ("datamodules.binary_mnist_datamodule", "BinaryMNISTDataModule"),
        ("datamodules.emnist_datamodule", "EMNISTDataModule"),
        ("datamodules.binary_emnist_datamodule", "BinaryEMNISTDataModule"),
        ("datamodules.stl10_datamodule", "STL10DataModule"),
        ("datamodules.imagenet_datamodule", "ImagenetDataModule"),
        ("datasets", "CIFAR10 TrialCIFAR10 LightDataset BinaryMNIST BinaryEMNIST"),
        ("transforms.dataset_normalizations", "cifar10_normalization emnist_normalization stl10_normalization"),
        ("transforms.self_supervised.simclr_transforms", "SimCLRTrainDataTransform SimCLRFinetuneTransform"),
    ],
)
def test_pl_bolts_import_paths(path, names):
    assert set(names.split()) <= set(dir(import_module(f"feedhorn.{path}")))


def test_a_loader_of_ones_own_takes_num_workers(tmp_path):
    class Idiom(Mine):
        def test_dataloader(self):
            return DataLoader(self.dataset_test, self.batch_size, num_workers=self.num_workers)

    for module in (Idiom(tmp_path), Idiom(tmp_path, num_workers=None)):
        module.setup()
        assert ids_in(module.test_dataloader()) == list(range(201, 206))


def test_a_collate_fn_method_is_used_unless_the_argument_is_given(tmp_path):
    class Collating(Mine):
        def collate_fn(self, samples):
            return [label + self.side for _, label in samples]

    assert run(Collating(tmp_path), ["test"]).seen["test"] == [[4, 5, 6, 4, 5]]
    assert list(Collating(tmp_path, collate_fn=len).test_dataloader()) == [5]


@pytest.mark.parametrize("early", [False, True])
def test_a_subclass_may_keep_a_transform_in_augment(tmp_path, early):
    flip = T.RandomVerticalFlip(1)

    class Augmenting(Mine):
        def __init__(self, data_dir):
            if early:
                self.augment = flip
            super().__init__(data_dir, shuffle=False)
            if not early:
                self.augment = flip

    module = Augmenting(tmp_path)
    assert module.augment is flip
    torch.testing.assert_close(list(module.train_dataloader()), list(Mine(tmp_path, shuffle=False).train_dataloader()))


def test_validation_drops_the_random_steps_that_a_dataset_class_holds_itself(tmp_path):
    class Augmented(Opaque):
        def __init__(self, root, train, transform=None, download=False):
            super().__init__(root, train, transform)
            self.shift = T.RandomCrop(8, padding=3)

        def __getitem__(self, index):
            return self.transform(self.shift(Image.fromarray(self.images[index]))), 0

    module = type("Module", (Mine,), {"dataset_cls": Augmented})(tmp_path, shuffle=False)
    torch.testing.assert_close(next(iter(module.val_dataloader()))[0], next(iter(Mine(tmp_path).val_dataloader()))[0])
    assert not torch.equal(*(next(iter(module.train_dataloader()))[0] for _ in range(2)))


def test_pl_bolts_positional_arguments():
    wanted = {"num_workers": 1, "batch_size": 7, "shuffle": False, "pin_memory": True, "drop_last": True}
    for module, own in (
        (
            ImagenetDataModule(".", None, 3, 64, 1, 7, False, True, True),
            {"num_imgs_per_val_class": 3, "image_size": 64},
        ),
        (ImagenetDataModule(".", 3, 64, 1, 7, False, True, True), {"num_imgs_per_val_class": 3, "meta_dir": None}),
        (STL10DataModule(".", 9, 8, 1, 7, 5, False, True, True), {"seed": 5}),
        (EMNISTDataModule(".", "digits", 9, 1, True, 7, 5, False, True, True, True), {"strict_val_split": True}),
    ):
        assert {name: getattr(module, name) for name in wanted | own} == wanted | own


def test_pl_bolts_small_helpers():
    parser = STL10DataModule.add_dataset_specific_args(ArgumentParser())
    module = STL10DataModule(**vars(parser.parse_args(["--batch_size", "5"])))
    assert (module.batch_size, module.size(), module.size(-1)) == (5, (3, 96, 96), 96)
    assert list(ConcatDataset("abc", [1, 2])) == [("a", 1), ("b", 2), ("c", 1)]
