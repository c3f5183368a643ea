"""The CPC, AMDIM and MoCo transforms, as written and fused."""

import numpy as np
import pytest
import torch
from PIL import ImageFilter
from torch.nn.functional import unfold
from torchvision import transforms as T

import feedhorn
from feedhorn.datamodules import TensorDataModule
from feedhorn.datasets import ArrayDataset
from feedhorn.engine.pipeline.fusion_plan import make_plan
from feedhorn.transforms.self_supervised import (
    Patchify,
    RandomTranslateWithReflect,
    amdim_transforms,
    cpc_transforms,
    moco_transforms,
)
from tests.engine.helpers import fused, fused_with_parameters, picture, pil

PIXELS = np.stack([picture(32, 32, seed=seed) for seed in range(6)])
RECIPES = [
    kind
    for module, prefix in ((amdim_transforms, "AMDIM"), (cpc_transforms, "CPC"), (moco_transforms, "MoCo2"))
    for name, kind in vars(module).items()
    if name.startswith(prefix)
]


class Own(torch.utils.data.Dataset):
    def __init__(self, steps):
        self.steps = steps

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        return self.steps(pil(PIXELS[index])), index


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_is_fused_and_gives_what_it_gives_when_called(recipe):
    transform = recipe()
    assert not make_plan(transform, 3).per_sample
    batch = next(iter(feedhorn.DataLoader(ArrayDataset(PIXELS, None, transform), batch_size=6)))[0]
    called = transform(pil(PIXELS[0]))
    views, called = (batch, called) if isinstance(called, tuple) else ([batch], [called])
    assert [view.shape[1:] for view in views] == [view.shape for view in called]
    if "Eval" in recipe.__name__:
        mirrored = T.Compose([T.RandomHorizontalFlip(1), getattr(transform, "transforms", transform)])
        options = (
            [called[0]]
            if "MoCo" in recipe.__name__
            else [transform.transforms(pil(PIXELS[0])), mirrored(pil(PIXELS[0]))]
        )
        assert min((views[0][0] - option).abs().max() for option in options) < 0.04  # Two grey levels.


@pytest.mark.parametrize("dataset", [Own, lambda steps: ArrayDataset(PIXELS, range(6), steps)])
@pytest.mark.parametrize(
    ("size", "overlap", "after"), [(8, 4, []), (7, 0, []), (32, 3, []), (9, 2, [T.Normalize(0.5, 2)])]
)
def test_patches_are_torchs(dataset, size, overlap, after):
    steps = T.Compose([T.ToTensor(), Patchify(size, overlap), *after])
    whole = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255
    expected = T.Compose(after)(
        unfold(whole, size, stride=size - overlap).transpose(1, 2).unflatten(2, (3, size, size))
    )
    torch.testing.assert_close(steps(pil(PIXELS[1])), expected[1])
    torch.testing.assert_close(torch.cat([x for x, _ in feedhorn.DataLoader(dataset(steps), batch_size=4)]), expected)


def test_validation_keeps_the_patches_and_drops_the_chance():
    module = TensorDataModule(
        PIXELS, range(6), PIXELS, range(6), train_transforms=cpc_transforms.CPCTrainTransformsCIFAR10()
    )
    expected = torch.stack([cpc_transforms.CPCEvalTransformsCIFAR10()(pil(pixels)) for pixels in PIXELS])
    torch.testing.assert_close(next(iter(module.test_dataloader()))[0], expected)


def test_every_shift_occurs_and_is_filled_by_reflection():
    image, step = picture(9, 12), RandomTranslateWithReflect(2)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect")
    windows = {padded[top : top + 9, left : left + 12].tobytes() for top in range(5) for left in range(5)}
    torch.manual_seed(0)
    assert {step(pil(image)).tobytes() for _ in range(400)} == windows
    assert {result.tobytes() for result in fused(step, [image] * 400)} == windows


def test_mocos_blur_is_pillows():
    results, (sigmas,) = fused_with_parameters(moco_transforms.GaussianBlur((0.5, 3)), list(PIXELS))
    assert 0.5 <= sigmas.min() < sigmas.max() <= 3
    assert results == [
        pil(pixels).filter(ImageFilter.GaussianBlur(s)) for pixels, s in zip(PIXELS, sigmas.tolist(), strict=True)
    ]
    assert moco_transforms.GaussianBlur((2, 2))(pil(PIXELS[0])) == pil(PIXELS[0]).filter(ImageFilter.GaussianBlur(2))
