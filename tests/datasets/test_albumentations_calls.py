import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from feedhorn.datasets.albumentations_calls import call_transform, is_albumentations, reseed

PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)


class Positional(A.Compose):
    def __call__(self, image):
        return super().__call__(image=np.array(image))["image"]


class Keywords(A.Compose):
    def __call__(self, force_apply=False, **data):
        return super().__call__(**data)


@pytest.mark.parametrize("container", [A.Compose, Positional, Keywords, lambda steps: steps[0]])
def test_pipelines_and_steps_are_called_as_they_expect(container):
    flip = container([A.HorizontalFlip(p=1)])
    assert is_albumentations(flip) and not is_albumentations(type(flip))
    for image in PIXELS, Image.fromarray(PIXELS):
        assert np.array_equal(call_transform(flip, image), PIXELS[:, ::-1])


def test_other_transforms_get_the_image_itself():
    assert np.array_equal(call_transform(ImageOps.flip, Image.fromarray(PIXELS)), PIXELS[::-1])


def test_a_tensor_is_refused_because_its_channels_come_first():
    with pytest.raises(TypeError, match="before the step that makes a tensor"):
        call_transform(A.HorizontalFlip(), torch.zeros(3, 4, 4))


@pytest.mark.parametrize("given", [lambda pipeline: pipeline, list])
def test_reseeding_repeats_draws_and_keeps_steps_independent(given):
    flips = A.Compose([A.HorizontalFlip(), A.VerticalFlip()])

    def corners(seed):
        reseed(given(flips), seed)
        return [call_transform(flips, PIXELS)[0, 0, 0] for _ in range(60)]

    assert corners(1) == corners(1) != corners(2)
    assert set(corners(2**63)) == {0, 6, 9, 15}
