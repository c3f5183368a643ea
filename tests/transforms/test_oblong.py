"""Evaluating at a size that is not square."""

import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image
from timm.data.transforms import RandomResizedCropAndInterpolation
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn.datamodules import ImageFolderDataModule
from tests.datasets.helpers import noise

SIZE = 32, 16


@pytest.mark.parametrize(
    "train",
    [
        None,
        T.Compose([T.RandomResizedCrop(SIZE), T.ToTensor()]),
        v2.Compose([v2.RandomResizedCrop(SIZE), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
        T.Compose([RandomResizedCropAndInterpolation(SIZE), T.ToTensor()]),
        A.Compose([A.RandomResizedCrop(SIZE), A.ToFloat(), A.ToTensorV2()]),
    ],
)
def test_evaluation_takes_all_that_fits(tmp_path, train):
    images = [noise(*size, 3) for size in (SIZE, (32, 40), (50, 16))]
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    dm = ImageFolderDataModule.for_prediction(paths, image_size=SIZE, train_transforms=train)
    expected = torch.tensor(np.stack([images[0], images[1][:, 12:28], images[2][9:41]])).permute(0, 3, 1, 2) / 255
    assert "per sample" not in dm.explain()
    torch.testing.assert_close(next(iter(dm.predict_dataloader()))[0], expected)
    torch.testing.assert_close(torch.stack([image for image, _ in dm.dataset_predict]), expected)
    again = ImageFolderDataModule.for_prediction(paths, {"module": dm.state_dict()})
    torch.testing.assert_close(next(iter(again.predict_dataloader()))[0], expected)
