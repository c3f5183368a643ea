"""`from_datasets` and `TensorDataModule`."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision import datasets
from torchvision import transforms as T

from feedhorn.datamodules import TensorDataModule, VisionDataModule
from feedhorn.datasets import ArrayDataset
from tests.datamodules.helpers import CROP, Items, assert_equal, ids, ids_in, numbered, run, tensors

FLOATS = torch.tensor(numbered(20)).permute(0, 3, 1, 2) / 255
LABELS = torch.arange(20) % 3
WHOLE = TensorDataset(FLOATS, LABELS)


@pytest.mark.parametrize(
    "dataset",
    [
        WHOLE,
        list(WHOLE),
        ConcatDataset([Subset(WHOLE, range(5)), Subset(WHOLE, range(5, 20))]),
        ArrayDataset(numbered(20), LABELS),
    ],
    ids=lambda dataset: type(dataset).__name__,
)
def test_map_style(dataset):
    model, val = run(VisionDataModule.from_datasets(dataset, test=dataset)), ids_in(tensors().val_dataloader())
    assert model.ids("val") == val * 2 and sorted(model.ids("train") + val) == list(range(20))
    torch.testing.assert_close([model.seen["test"], model.seen["predict"]], [[[FLOATS, LABELS]]] * 2)


def test_one_dataset_for_every_split():
    module = VisionDataModule.from_datasets(*[WHOLE] * 4, batch_size=8, drop_last=True, sampler="balanced")
    model = run(module)
    assert len(model.ids("train")) == 16 and model.ids("test") == model.ids("predict") == list(range(20))
    assert model.ids("val") == list(range(20)) * 2 and module.num_classes == 3


def test_transforms_follow_the_datasets_own_and_leave_it_alone(photos):
    dataset = datasets.ImageFolder(photos, own := T.CenterCrop(6))
    module = VisionDataModule.from_datasets(dataset, train_transforms=CROP, val_transforms=T.ToTensor())
    assert run(module, ["fit"]).seen["val"][0][0].shape == (4, 3, 6, 6) and dataset.transform is own
    assert module.classes == list("abc") and "train: fused" in module.explain()


def test_validation_held_out_of_an_augmented_dataset_is_not_augmented():
    module = VisionDataModule.from_datasets(ArrayDataset(numbered(20), LABELS, CROP))
    for split, centred in (("val", True), ("train", False)):
        images, _ = next(iter(getattr(module, f"{split}_dataloader")()))
        assert torch.allclose(images, FLOATS[ids(images), :, 1:7, 1:7]) == centred


@pytest.mark.parametrize("workers", [None, 3])
def test_an_iterable_is_read_once_whatever_the_workers(workers):
    module = VisionDataModule.from_datasets(Items(11, True), Items(5), Items(4), batch_size=3, num_workers=workers)
    model = run(module, max_epochs=2)
    first, second = model.ids("train")[:11], model.ids("train")[11:]
    assert sorted(first) == sorted(second) == list(range(11)) and first != second
    assert model.ids("val") == list(range(5)) * 3 and model.ids("test") == model.ids("predict") == list(range(4))
    module.drop_last = True
    assert (len(ids_in(module.train_dataloader())), len(ids_in(module.val_dataloader()))) == (9, 5)


def test_mistakes():
    with pytest.raises(TypeError, match="train must be a map-style"):
        VisionDataModule.from_datasets(iter(WHOLE))
    with pytest.raises(ValueError, match="at least one"):
        VisionDataModule.from_datasets()
    with pytest.raises(ValueError, match="Pass test="):
        VisionDataModule.from_datasets(WHOLE).test_dataloader()
    with pytest.raises(ValueError, match="pass train_transforms"):
        VisionDataModule.from_datasets(WHOLE, normalize=True).setup()
    with pytest.raises(ValueError, match="cannot take a sampler"):
        VisionDataModule.from_datasets(Items(3), sampler="balanced").train_dataloader()


@pytest.mark.parametrize("images", [numbered(20), torch.tensor(numbered(20)).permute(0, 3, 1, 2), numbered(20)[..., 0]])
def test_tensors_in_each_layout(images):
    module = TensorDataModule(images, LABELS.tolist(), images[:4])
    channels = 1 if images.ndim == 3 else 3
    assert (module.dims, module.num_classes) == ((channels, 8, 8), 3) and "per sample" not in module.explain()
    ((found, labels),) = run(module, ["fit", "predict"]).seen["predict"]
    torch.testing.assert_close(found, FLOATS[:4, :channels])
    assert_equal(labels, torch.full((4,), -1))
    with pytest.raises(ValueError, match="test_labels"):
        module.test_dataloader()


def test_a_constant_channel_is_not_divided_by_its_deviation():
    images = numbered(20)
    images[..., 0] = 77
    assert next(iter(TensorDataModule(images, normalize=True).val_dataloader()))[0][:, 0].abs().max() < 1e-5


def test_tensors_normalise_by_the_training_split_alone():
    images = next(iter(tensors(normalize=True, val_split=0.5).train_dataloader()))[0].numpy()
    assert np.allclose(images.mean((0, 2, 3)), 0, atol=1e-5) and np.allclose(images.std((0, 2, 3)), 1, atol=1e-5)
