import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

from feedhorn.transforms import center_crop, pad_crop, random_resized_crop


@pytest.mark.parametrize("flip", [True, False])
def test_pad_crop_gives_every_shift_up_to_an_eighth_and_no_other(image, flip):
    small = image.crop((0, 0, 16, 16))
    padded = np.pad(np.asarray(small), ((2, 2), (2, 2), (0, 0)))
    shifts = [padded[y : y + 16, x : x + 16] for y in range(5) for x in range(5)]
    expected = {shift[:, ::step].tobytes() for shift in shifts for step in ((1, -1) if flip else (1,))}
    torch.manual_seed(0)
    recipe = T.Compose(pad_crop(16, flip=flip))
    assert {recipe(small).tobytes() for _ in range(800)} == expected


def test_random_resized_crop_is_the_imagenet_recipe(image):
    results = []
    for steps in random_resized_crop((11, 17)), [T.RandomResizedCrop((11, 17)), T.RandomHorizontalFlip()]:
        torch.manual_seed(0)
        results.append([T.Compose(steps)(image).tobytes() for _ in range(8)])
    assert results[0] == results[1]


@pytest.mark.parametrize("photo", [(200, 100), (100, 200), (100, 100)])
@pytest.mark.parametrize(("size", "shape"), [(50, (50, 50)), ((30, 50), (30, 50)), ((50, 30), (50, 30))])
def test_center_crop_neither_pads_nor_stretches(photo, size, shape):
    source = Image.new("L", photo, 100)
    x, y = photo[0] // 2, photo[1] // 2
    source.paste(255, (x - 10, y - 10, x + 10, y + 10))
    result = np.asarray(T.Compose(center_crop(size))(source))
    assert result.shape == shape
    assert result.min() == 100
    side = 20 * max(shape[0] / photo[1], shape[1] / photo[0])  # Scaled no more than it takes to cover the crop.
    assert [(result > 177).any(axis).sum() for axis in (0, 1)] == [side, side]


@pytest.mark.parametrize("recipe", [center_crop, pad_crop, random_resized_crop])
@pytest.mark.parametrize("size", [0, 22.4, (3, 32, 32)])
def test_a_bad_size_is_named(recipe, size):
    with pytest.raises(ValueError, match="size must be") as error:
        recipe(size)
    assert repr(size) in str(error.value)
