"""Steps in combination. See `random_pipelines` for the method, and `random_steps` for how a library joins."""

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.datamodules import TensorDataModule
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.pipeline.ops import colour, geometry
from feedhorn.transforms import SimCLRTrainDataTransform
from tests.engine import guard_pages
from tests.engine.helpers import fused, noise, picture
from tests.engine.random_pipelines import LIBRARIES, check_kernels, check_loader, check_module
from tests.engine.random_steps import Case


@pytest.fixture(autouse=True)
def guarded_buffers(monkeypatch):
    monkeypatch.setattr(Buffers, "take", guard_pages.take)


@pytest.mark.parametrize("library", LIBRARIES)
def test_through_the_kernels(library):
    count = 200 if library == "torchvision_steps" else 100
    assert sum(len(check_kernels(library, seed)) for seed in range(count)) > 3 * count


@pytest.mark.parametrize("library", LIBRARIES)
def test_through_a_loader(library):
    assert sum(len(check_loader(library, seed)) for seed in range(20)) > 200


@pytest.mark.parametrize(
    ("library", "seed"), [("torchvision_steps", 2063), ("lightly_steps", 4777), ("albumentations_steps", 4900)]
)
def test_whole_rows_of_ties_and_an_image_of_one_row(library, seed):
    assert check_kernels(library, seed)


def test_a_step_that_is_wrong_only_after_another_is_found(monkeypatch):
    flip = Images.flip
    monkeypatch.setattr(Images, "flip", lambda images, *how, **named: images._resize or flip(images, *how, **named))
    with pytest.raises(AssertionError, match="levels out"):
        for seed in range(300):
            check_kernels("torchvision_steps", seed)


def _crop(image, drawn):
    corners, boxes = drawn.of(geometry.RandomResizedCrop)
    return v2.functional.resized_crop(image, *corners[0].tolist(), *boxes[0].tolist(), [32, 32])


FLIP = Case(v2.RandomHorizontalFlip(), lambda x, drawn: v2.RandomHorizontalFlip(int(drawn.of(geometry.Flip)[0][0]))(x))
BLUR = Case(v2.GaussianBlur(3), lambda x, drawn: v2.GaussianBlur(3, drawn.of(colour.GaussianBlur)[0].item())(x), 1)


@pytest.mark.parametrize("batch_size", [1, 16])
@pytest.mark.parametrize(
    "cases", [[Case(v2.RandomResizedCrop(32), _crop, 1), FLIP, BLUR], [FLIP, Case(v2.Resize(16), largest=1), BLUR]]
)
def test_a_blur_after_a_resize_and_a_flip(cases, batch_size):
    arrays = [picture(32, 32, seed=seed) for seed in range(17)]
    assert check_module([*cases, Case(v1.ToTensor())], arrays, batch_size=batch_size)


def test_simclr_gives_the_same_views_in_batches_of_one():
    def views(batch_size):
        torch.manual_seed(0)
        pixels = torch.stack([torch.from_numpy(picture(32, 32, seed=seed)) for seed in range(33)])
        options = {"train_transforms": SimCLRTrainDataTransform(32), "val_split": 0, "batch_size": batch_size}
        module = TensorDataModule(pixels, torch.arange(33), **options)
        return torch.cat([torch.stack(batch[0], dim=1) for batch in module.train_dataloader()])

    assert views(16).shape == (33, 3, 3, 32, 32)
    assert torch.equal(views(16), views(1))


def test_an_enlargement_by_area_breaks_ties_as_opencv_does():
    step = pytest.importorskip("albumentations").Resize(67, 50, interpolation=3)
    for size in ((59, 44), (49, 23), (29, 47)):
        pixels = noise(*size)
        assert np.abs(fused(step, [pixels])[0].astype(int) - step(image=pixels)["image"]).max() <= 1
