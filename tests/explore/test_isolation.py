"""Exploring never changes a later training run."""

import random

import numpy as np
import pytest
import torch
from pytorch_lightning import seed_everything
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule, VisionDataModule
from feedhorn.datasets import ArrayDataset
from tests.datamodules.helpers import CROP, assert_equal, folder, ids_in, jitter, numbered, our_threads, run


def explore(dm):
    dm.show_batch(count=2), dm.show_batch("val", count=1), dm.show_augmentations(count=2), dm.plot_class_counts()
    dm.statistics(), dm.audit(progress=False), str(dm), dm._repr_html_()


@pytest.mark.parametrize("steps", [CROP, T.Compose([jitter, CROP])])
def test_a_fit_gets_the_same_batches_and_random_numbers(photos, steps):
    def fit(before):
        seed_everything(3)
        dm = ImageFolderDataModule(photos, batch_size=8, train_transforms=steps, val_transforms=T.ToTensor())
        before(dm)
        draws = [random.random(), np.random.random(), torch.rand(()).item()]
        return draws, run(dm, ["fit"], max_epochs=2).seen

    assert_equal(fit(explore), fit(lambda _: None))


def test_an_epoch_in_progress_goes_on_unchanged(photos):
    def epochs(between):
        dm = ImageFolderDataModule(photos, batch_size=8, train_transforms=CROP)
        batches = iter(dm.train_dataloader())
        first = next(batches)
        between(dm)
        return [first, *batches, *dm.train_dataloader()]

    assert_equal(epochs(explore), epochs(lambda _: None))
    assert not our_threads()


def test_files_that_are_added_afterwards_are_found(tmp_path):
    dm = ImageFolderDataModule(folder(tmp_path / "train", 6).parent, image_size=8)
    explore(dm)
    folder(tmp_path / "test", 3, first=50)
    assert sorted(ids_in(dm.test_dataloader())) == [50, 51, 52]


def test_a_subclass_keeps_its_state_and_the_global_seed():
    class Mine(VisionDataModule):
        def prepare_data(self):
            self.calls.append("prepare_data")

        def setup(self, stage=None):
            torch.manual_seed(99)
            self.dataset_train = self.dataset_val = ArrayDataset(numbered(5), range(5), T.ToTensor())

    dm = Mine()
    dm.calls = []
    explore(dm)
    assert (dm.calls, torch.initial_seed(), hasattr(dm, "dataset_train")) == ([], 0, False)
