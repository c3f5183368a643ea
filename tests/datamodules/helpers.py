"""Images that carry their own number, and a model that records what it is given."""

import threading
from collections import defaultdict

import numpy as np
import pytorch_lightning as pl
import torch
from PIL import Image
from torch.utils.data import IterableDataset
from torchvision import transforms as T

from feedhorn.datamodules import TensorDataModule
from tests.datasets.helpers import noise

CROP = T.Compose([T.RandomCrop(6), T.RandomHorizontalFlip(), T.ToTensor()])


def numbered(count, first=0, size=8):
    """(N, H, W, 3). Red is the image's number, everywhere; green and blue are noise, which shows each augmentation."""
    images = noise(count, size, size, 3, seed=first)
    images[..., 0] = np.arange(first, first + count)[:, None, None]
    return images


def ids(images):
    return (images[..., 0, 0, 0].double() * 255).round().long().tolist()


def ids_in(loader):
    return [number for images, _ in loader for number in ids(images)]


def tensors(count=20, tests=7, **options):
    """A module whose labels are the numbers modulo 3. The test images start at 201."""
    train, test = numbered(count), numbered(tests, 201)
    return TensorDataModule(train, np.arange(count) % 3, test, np.arange(tests) % 3, **options)


def folder(root, count=24, first=0, classes="abc"):
    for number, image in enumerate(numbered(count, first), first):
        path = root / classes[number % len(classes)] / f"{number:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return root


def jitter(image):
    """Code of a user's, which draws from torch's and NumPy's global generators."""
    return image.rotate(90 * int(torch.randint(4, ()))).transpose(int(np.random.randint(2)))


def own_code(*steps):
    """Arguments for a pipeline with a user's step in it, from which no evaluation recipe can be derived."""
    return {"train_transforms": T.Compose(steps), "val_transforms": T.ToTensor()}


class Items(IterableDataset):
    def __init__(self, count, shuffle=False):
        self.images, self.shuffle = numbered(count), shuffle

    def __iter__(self):
        for number in torch.randperm(len(self.images)).tolist() if self.shuffle else range(len(self.images)):
            yield T.functional.to_tensor(self.images[number]), number % 3


class Recording:
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), defaultdict(list)

    def training_step(self, batch, index):
        self.seen["train"].append(batch)
        self.seen["steps"].append((self.current_epoch, index))
        return self.weight**2

    def validation_step(self, batch, index):
        self.seen["val"].append(batch)

    def test_step(self, batch, index):
        self.seen["test"].append(batch)

    def predict_step(self, batch, index):
        self.seen["predict"].append(batch)
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def ids(self, split):
        return ids_in(self.seen[split])


class Recorder(Recording, pl.LightningModule):
    pass


def trainer(package=pl, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return package.Trainer(**quiet | {"accelerator": "cpu", "max_epochs": 1, "num_sanity_val_steps": 0} | options)


def run(module, tasks=("fit", "validate", "test", "predict"), model=None, **options):
    model, driver = model or Recorder(), trainer(**options)
    for task in tasks:
        getattr(driver, task)(model, datamodule=module)
    return model


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("feedhorn")]
