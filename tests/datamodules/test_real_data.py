"""The main job, on real images, with default settings. Any warning fails a test."""

from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torch import nn

from feedhorn.datamodules import CIFAR10DataModule, DogCatDataModule, ImageFolderDataModule
from tests.datamodules.helpers import trainer


class Net(pl.LightningModule):
    def __init__(self, classes):
        super().__init__()
        convolutions = nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()
        self.net = nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(288, classes))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("accuracy", (self.predict_step(batch) == batch[1]).float().mean())

    test_step = validation_step

    def predict_step(self, batch):
        return self.net(batch[0]).argmax(1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """Lightning gives its advice on workers only on bigger machines."""
    monkeypatch.setattr("lightning_fabric.utilities.data._num_cpus_available", lambda: 64)


def fitted(module, **options):
    model, driver = Net(module.num_classes), trainer(num_sanity_val_steps=2, **options)
    driver.fit(model, module)
    assert 0 <= driver.validate(model, module, verbose=False)[0]["accuracy"] <= 1
    return model, driver, module.in_file_order(driver.predict(model, module))


def test_the_advice_on_workers_would_show(real_data):
    module = CIFAR10DataModule(real_data / "cifar")
    trainer(limit_test_batches=1).test(Net(10), module)
    with pytest.warns(UserWarning, match="does not have many workers"):
        trainer(limit_test_batches=1).test(Net(10), torch.utils.data.DataLoader(module.dataset_test))


def test_cifar(real_data):
    module = CIFAR10DataModule(real_data / "cifar", normalize=True, augment=True, batch_size=128)
    model, driver, predictions = fitted(module)
    assert module.dataset_val.indices[:5] == [4938, 8171, 41491, 25867, 39987]
    accuracy = driver.test(model, module, verbose=False)[0]["accuracy"]
    assert accuracy > 0.35
    assert (predictions == module.dataset_test.targets).float().mean().item() == pytest.approx(accuracy)


def test_dogcat(real_data):
    module = DogCatDataModule(real_data / "dogcat", image_size=64)
    model, driver, predictions = fitted(module)
    assert (len(module.dataset_train), len(module.dataset_val), len(predictions)) == (800, 200, 24)
    assert {Path(path).parent.name for path in module.predict_paths} == {"test1"}
    with pytest.raises(ValueError, match="test_split"):
        driver.test(model, module)


def test_image_folder(real_data):
    module = ImageFolderDataModule(real_data / "cifar-jpeg", image_size=32, normalize=True, batch_size=128)
    model, driver, predictions = fitted(module, limit_train_batches=150, limit_val_batches=10)
    assert driver.test(model, module, verbose=False)[0]["accuracy"] > 0.3 and len(predictions) == 10_000


def test_microsofts_files(real_data):
    module = DogCatDataModule(real_data / "PetImages", 0, on_error="skip")
    with pytest.warns(UserWarning, match=r"666\.jpg"):
        assert sum(len(labels) for _, labels in module.train_dataloader()) == len(module.dataset_train) - 1
