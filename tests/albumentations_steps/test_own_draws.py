"""Code that depends on what the library itself draws."""

import albumentations as A
import numpy as np
import pytest
import torch
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datamodules import TensorDataModule
from feedhorn.transforms import MultiView

IMAGES = np.random.default_rng(0).integers(0, 256, (16, 12, 12, 3), np.uint8)


class Calls:
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return self.function(IMAGES[index])


def crops(*first, kind=A.Compose, **arguments):
    return kind([*first, A.RandomCrop(4, 4), A.HorizontalFlip(), A.ToTensorV2()], **arguments)


def loader_of(transform, **arguments):
    arguments = {"train_transforms": transform, "val_split": 0, "shuffle": False, "batch_size": 8} | arguments
    return TensorDataModule(IMAGES, np.arange(16) % 2, **arguments).train_dataloader()


@pytest.mark.parametrize(("holder", "workers"), [("dataset", 0), ("wrapper", 0), ("views", 0), ("views", 2)])
def test_pipelines_with_one_seed_draw_alike_though_one_has_another_step(holder, workers):
    first, second = crops(A.NoOp(p=0.5), seed=7), crops(seed=7)

    def both(image):
        return first(image=np.array(image))["image"], second(image=np.array(image))["image"]

    if holder == "dataset":
        loader = DataLoader(Calls(lambda image: (both(image), 0)), 8)
    else:
        loader = loader_of(both if holder == "wrapper" else MultiView([first, second]), num_workers=workers)
    epochs = [torch.cat([torch.stack(views, 1) for views, _ in loader]) for _ in range(2)]
    assert all(torch.equal(*pair) for pairs in epochs for pair in pairs)
    assert not torch.equal(*epochs)


def test_a_replay_repeats_the_draws():
    pipeline = crops(kind=A.ReplayCompose)

    def both(image):
        result = pipeline(image=image)
        return result["image"], A.ReplayCompose.replay(result["replay"], image=image)["image"]

    assert all(torch.equal(*batch) for batch in DataLoader(Calls(both), 8))


@pytest.mark.parametrize("record", ["result", "step"])
def test_recorded_parameters_are_those_of_the_image(record):
    pipeline = A.Compose([A.RandomCrop(4, 4), A.ToTensorV2()], save_applied_params=record == "result")

    def from_result(image):
        result = pipeline(image=image)
        return result["image"], torch.tensor(result["applied_transforms"][0][1]["crop_coords"])

    def from_step(image):
        return pipeline(image=image)["image"], torch.tensor(pipeline[0].get_applied_params()["crop_coords"])

    images, boxes = next(iter(DataLoader(Calls(from_result if record == "result" else from_step), 16)))
    for whole, image, (left, top, right, bottom) in zip(IMAGES, images, boxes, strict=True):
        assert np.array_equal(image.permute(1, 2, 0), whole[top:bottom, left:right])


def test_a_step_that_seeds_decides_the_steps_after_it():
    def fix_draws(image):
        torch.manual_seed(5)
        return image

    steps = T.Compose([T.CenterCrop(10), fix_draws, T.RandomCrop(4), T.PILToTensor()])
    images = torch.cat([images for images, _ in loader_of(steps)])
    assert torch.equal(images, torch.stack([steps(T.ToPILImage()(image)) for image in IMAGES]))
