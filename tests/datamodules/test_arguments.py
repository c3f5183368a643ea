"""Arguments, attributes, and the transform that each split ends up with."""

import copy
import pickle

import lightning.pytorch
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn import datamodules
from feedhorn.datamodules import CIFAR10DataModule, ImageFolderDataModule, VisionDataModule
from feedhorn.transforms import MultiView, imagenet_normalization
from tests.datamodules.helpers import (
    CROP,
    Items,
    Recorder,
    Recording,
    assert_equal,
    ids,
    ids_in,
    jitter,
    numbered,
    run,
    tensors,
)

SPLITS = ("train", "val", "test", "predict")
HALF = T.Normalize([0.5] * 3, [0.25] * 3)


def batches(module, split):
    return list(getattr(module, f"{split}_dataloader")())


def everything(module):
    return [batches(module, split) for split in SPLITS]


def test_batches_and_datasets(photos):
    module = ImageFolderDataModule(photos, image_size=8, test_split=3, batch_size=5, eval_batch_size=2, drop_last=True)
    assert (module.dims, module.num_classes, module.class_to_idx) == ((3, 8, 8), 3, {"a": 0, "b": 1, "c": 2})
    with pytest.raises(AttributeError, match=r"setup\('fit'\)"):
        module.dataset_train  # noqa: B018
    module.setup()
    for split, sizes in zip(SPLITS, ([5, 5, 5], [2, 2], [2, 1], [2, 1]), strict=True):
        assert isinstance(getattr(module, f"{split}_dataloader")(), DataLoader)
        found = batches(module, split)
        assert [len(labels) for _, labels in found] == sizes and {type(batch) for batch in found} == {list}
        for images, labels in found:
            torch.testing.assert_close(images, torch.tensor(numbered(24)[ids(images)]).permute(0, 3, 1, 2) / 255)
            assert_equal(labels, torch.tensor(ids(images)) % 3)
        if split != "train":
            torch.testing.assert_close(list(DataLoader(getattr(module, f"dataset_{split}"), 2)), found)


@pytest.mark.parametrize(
    "change",
    [
        *({"val_split": 7}, {"seed": 5}, {"stratify": False}, {"num_folds": 2}, {"test_split": 6}, {"augment": True}),
        *({"batch_size": 3}, {"eval_batch_size": 2}, {"shuffle": False}, {"drop_last": True}, {"normalize": True}),
        *({"image_size": 4}, {"channels": 1}, {"max_side": 4}, {"classes": ["c", "a"]}, {"sampler": "balanced"}),
        *({f"{split}_transforms": T.Compose([T.CenterCrop(2), T.ToTensor()])} for split in SPLITS),
        *({"batch_format": "dict"}, {"collate_fn": len}, {"target_transform": lambda label: label + 1}),
        {"groups": lambda path: int(path.stem) // 2},
        {"loader": lambda path: Image.open(path).rotate(90)},
        {"is_valid_file": lambda path: "01" not in path[-7:]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_setting_an_argument_after_setup_equals_passing_it(photos, change):
    options = {"image_size": 8, "test_split": 3, "batch_size": 5, "num_workers": 0}
    before, late = everything(ImageFolderDataModule(photos, **options)), ImageFolderDataModule(photos, **options)
    late.setup()
    ((name, value),) = change.items()
    setattr(late, name, value)
    assert getattr(late, name) == value
    after = everything(late)
    assert_equal(after, everything(ImageFolderDataModule(photos, **options | change)))
    with pytest.raises((AssertionError, TypeError)):
        assert_equal(after, before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("val_split", value) for value in (-1, 1.0, 1.5, "0.2", True, None, float("nan"))),
        *(("batch_size", 0), ("batch_size", 2.0), ("num_workers", -1), ("seed", None), ("num_folds", 1)),
        *(("sampler", "random"), ("batch_format", "list"), ("on_error", "ignore"), ("channels", 2), ("cache", True)),
        *(("image_size", (1, 2, 3)), ("train_transforms", [T.ToTensor()]), ("val_transforms", T.ToTensor)),
        *(("collate_fn", value) for value in ("mixup", {"fit": len}, {"train": 1})),
        *(("normalize", HALF), ("preprocessor", HALF), ("test_split", 1.0), ("groups", [1, 2]), ("data_dir", 3)),
    ],
)
def test_a_bad_value_is_named(photos, name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*; got"):
        ImageFolderDataModule(**{"data_dir": photos, name: value})
    with pytest.raises(ValueError, match=f"{name} must be"):
        setattr(ImageFolderDataModule(photos), name, value)


@pytest.mark.parametrize("name", sorted(set(datamodules.__all__) - {"TensorDataModule"}))
def test_an_unknown_keyword_is_an_error(name):
    with pytest.raises(TypeError, match="batchsize"):
        getattr(datamodules, name)(".", batchsize=3)


def test_other_mistakes(photos):
    with pytest.raises(ValueError, match="fold=2 and num_folds=2"):
        tensors(num_folds=2, fold=2)
    with pytest.raises(ValueError, match="lower batch_size=32"):
        tensors(drop_last=True).train_dataloader()
    with pytest.raises(ValueError, match="got 'train'"):
        tensors().setup("train")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ImageFolderDataModule("nowhere").setup()
    with pytest.raises(FileNotFoundError, match="prepare_data"):
        CIFAR10DataModule().train_dataloader()
    with pytest.raises(ValueError, match=r"no test split. Pass test_split"):
        run(ImageFolderDataModule(photos), ["test"])


@pytest.mark.parametrize("package", [pl, lightning.pytorch], ids=["pytorch_lightning", "lightning"])
def test_val_split_0_means_no_validation_and_no_warning(package):
    class Validating(Recording, package.LightningModule):
        pass

    class Training(Validating):
        validation_step = package.LightningModule.validation_step

    for cls in (Validating, Training):
        for module in (tensors(val_split=0), VisionDataModule.from_datasets(Items(20))):
            model = run(module, ["fit"], cls(), package=package, num_sanity_val_steps=2)
            assert sorted(model.ids("train")) == list(range(20)) and not model.seen["val"]
    with pytest.raises(ValueError, match="Raise val_split"):
        run(tensors(val_split=0), ["validate"], Validating(), package=package)
    with pytest.warns(UserWarning, match="no `validation_step`"):
        run(tensors(), ["fit"], Training(), package=package)


def test_a_val_dataloader_of_ones_own_is_kept_with_val_split_0():
    module = tensors(val_split=0)
    module.val_dataloader = lambda: module.test_dataloader()
    assert run(module, ["fit"]).ids("val") == list(range(201, 208))


@pytest.mark.parametrize(
    ("train", "expected"),
    [
        ([T.RandomResizedCrop(4), T.ColorJitter(1), T.ToTensor(), HALF], [T.Resize(4), T.ToTensor(), HALF]),
        ([T.RandomCrop(6, padding=2), T.ToTensor(), T.RandomErasing()], [T.CenterCrop(6), T.ToTensor()]),
        ([T.Resize((3, 5)), T.Grayscale(), T.ToTensor()], [T.Resize((3, 5)), T.Grayscale(), T.ToTensor()]),
        ([T.RandomHorizontalFlip(), T.PILToTensor()], [T.PILToTensor()]),
        ([T.RandomVerticalFlip(1), T.RandomInvert(0), T.ToTensor()], [T.RandomVerticalFlip(1), T.ToTensor()]),
        (
            [v2.ToImage(), v2.RandomCrop(6), v2.ToDtype(torch.float32, scale=True), v2.Normalize(HALF.mean, HALF.std)],
            [T.CenterCrop(6), T.ToTensor(), HALF],
        ),
        ([MultiView([[T.RandomCrop(4), T.ToTensor(), HALF]], 2)], [T.CenterCrop(4), T.ToTensor(), HALF]),
    ],
)
def test_evaluation_takes_over_the_size_and_normalisation_of_training(photos, train, expected):
    options = {"image_size": 16, "normalize": True, "test_split": 3}
    found = ImageFolderDataModule(photos, train_transforms=T.Compose(train), **options)
    given = ImageFolderDataModule(photos, val_transforms=T.Compose(expected), **options)
    for split in SPLITS[1:]:
        torch.testing.assert_close(batches(found, split), batches(given, split))


@pytest.mark.parametrize(
    "train", [T.Compose([jitter, T.ToTensor()]), T.Compose([T.ToTensor(), lambda x: x * 255, T.Normalize([120], [60])])]
)
def test_a_step_that_cannot_be_read_stops_evaluation_and_not_training(train):
    module = tensors(train_transforms=train)
    module.setup()
    assert len(batches(module, "train")) == 1 and "val_transforms=" in module.explain()
    for ask in (
        module.val_dataloader,
        module.test_dataloader,
        module.predict_dataloader,
        lambda: module.dataset_val[0],
    ):
        with pytest.raises(ValueError, match=r"(?s)because of the step.*val_transforms="):
            ask()
    with pytest.raises(ValueError, match="val_transforms="):
        run(module, ["fit"], model := Recorder(), check_val_every_n_epoch=5)
    assert not model.seen
    tensors(train_transforms=train, val_transforms=train).test_dataloader()


def test_photo_defaults_and_augment(photos):
    module = ImageFolderDataModule(photos, image_size=8, normalize=True, augment=True, shuffle=False)
    plain = ImageFolderDataModule(photos, image_size=8, shuffle=False)
    torch.testing.assert_close(batches(module, "val")[0][0], imagenet_normalization()(batches(plain, "val")[0][0]))
    steps = [type(step) for step in module.dataset_train.dataset.transform.transforms]
    assert steps == [T.RandomResizedCrop, T.RandomHorizontalFlip, T.ToTensor, T.Normalize]


def test_explain_names_each_step_and_advances_nothing():
    def make():
        return tensors(train_transforms=T.Compose([T.RandomCrop(6), jitter, T.ToTensor()]), val_transforms=T.ToTensor())

    module = make()
    text, _ = module.explain(), str(module)
    assert "train: partly per sample" in text and "RandomCrop: fused" in text and "jitter: per sample" in text
    assert all(f"{split}: fused" in text for split in SPLITS[1:])
    assert_equal(everything(module), everything(make()))


def test_a_used_module_can_be_copied_and_pickled(photos):
    module = ImageFolderDataModule(photos, train_transforms=CROP)
    held = iter(module.train_dataloader())
    next(held)
    twins = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    expected = ids_in(module.train_dataloader())
    assert [ids_in(twin.train_dataloader()) for twin in twins] == [expected] * 2
