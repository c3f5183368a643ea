"""Wrappers that are seen through, and fused steps that resume after a step that is not."""

import random
from functools import partial
from itertools import cycle

import albumentations as A
import numpy as np
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader as TorchLoader
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn import DataLoader
from feedhorn.datasets import ArrayDataset, ImageFolder
from feedhorn.engine.cache import tiles
from feedhorn.engine.loader import batch_maker
from feedhorn.engine.pipeline import rendering
from feedhorn.engine.pipeline.wrapper_probe import look_through
from tests.engine.helpers import noise, write_folder

IMAGES = np.stack([noise(20, 24, seed=seed) for seed in range(8)])
CROP = T.Compose([T.CenterCrop(16), T.ToTensor()])
FLIP = T.Compose([T.RandomHorizontalFlip(1), T.ToTensor()])
ALBU = A.Compose([A.HorizontalFlip(p=1), A.Normalize(), ToTensorV2()])
USE_CROP = True


def wrapper(call, **attributes):
    made = type("Wrapper", (), {"__call__": call, "__module__": __name__})()
    vars(made).update(attributes)
    return made


class Preset(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = v2.Compose([v2.CenterCrop(8), v2.PILToTensor()])

    def forward(self, image):
        return self.steps(image)


def gathered(self, image):
    views = []
    for steps in self.all:
        views.append(steps(image))
    return views


def in_turn(self, image):
    for step in self.all:
        image = step(image)
    return image


def to_rgb(image):
    return image if image.mode == "RGB" else image.convert("RGB")


def assert_as_torch(transform, channels=3):
    dataset = ArrayDataset(IMAGES[..., :channels], range(8), transform)
    loader = DataLoader(dataset, 4)
    torch.testing.assert_close(list(loader), list(TorchLoader(dataset, 4)), atol=1e-5, rtol=0)
    return loader.explain()


OPENED = {
    "module": Preset(),
    "tuple": wrapper(lambda self, x: (self.t(x), self.t(x)), t=CROP),
    "generator": wrapper(lambda self, x: [FLIP(x), *(self.t(x) for _ in range(self.n))], t=CROP, n=2),
    "appended": wrapper(gathered, all=[CROP, FLIP]),
    "own Compose": wrapper(in_turn, all=[T.Pad(1), wrapper(in_turn, all=[T.CenterCrop(4)]), FLIP]),
    "adapter": wrapper(lambda self, x: self.t(image=np.array(x))["image"], t=ALBU),
    "partial": partial(lambda steps, x: steps(x.convert("L")), CROP),
    "to_rgb": T.Compose([T.Pad(1), to_rgb, T.Lambda(lambda x: x.convert("RGB")), CROP]),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", OPENED)
def test_wrappers_that_only_pass_the_image_on_are_fused(name, channels):
    if (name, channels) != ("adapter", 1):
        assert "per sample" not in assert_as_torch(OPENED[name], channels)


def counting(self, image):
    self.n += 1
    return self.t(image)


def logging(self, image):
    self.log.append(1)
    return self.t(image)


def forgiving(self, image):
    try:
        return self.t(image)
    except ValueError:
        return None


CLOSED = {
    "draws": lambda self, x: self.t(x) if random.random() < 2 else x,
    "draws by itself": lambda self, x: self.t(x) if self.rng.random() < 2 else x,
    "counts": counting,
    "logs": logging,
    "catches": forgiving,
    "cycles": lambda self, x: [steps(x) for _, steps in zip(range(1), self.endless, strict=False)],
    "measures": lambda self, x: self.t(x) if x.width < 1000 else x,
    "reads a flag": lambda self, x: self.t(x) if USE_CROP else x,
    "edits the image": lambda self, x: self.t(x.rotate(0)),
    "edits the result": lambda self, x: self.t(x) * 1,
    "asks the result's type": lambda self, x: y if isinstance(y := self.t(x), Image.Image) else self.t(x),
    "shares draws": lambda self, x: [self.t(y := self.t(x)), self.t(y)],
    "returns one result twice": lambda self, x: [self.t(x)] * 2,
    "crops the array": lambda self, x: self.a(image=np.array(x)[:999])["image"],
    "inverts the array": lambda self, x: self.a(image=255 - np.array(x))["image"],
    "tests a pixel": lambda self, x: self.a(image=y)["image"] if (y := np.array(x))[0, 0, 0] >= 0 else x,
    "passes a mask": lambda self, x: self.a(image=np.array(x), mask=np.array(x))["image"],
    "converts with loss": lambda self, x: self.t(x.convert("P")),
}


@pytest.mark.parametrize("call", CLOSED.values(), ids=CLOSED)
def test_any_other_wrapper_is_left_closed_and_as_it_was(call):
    step = wrapper(call, t=CROP, a=ALBU, n=0, log=[], rng=random.Random(0), endless=cycle([CROP, FLIP]))
    assert look_through(step) is None
    assert (step.n, step.log, next(step.endless), step.rng.random()) == (0, [], CROP, random.Random(0).random())


def unchanged(image):
    return image


RESUMED = {
    "PIL": [ImageOps.invert, T.CenterCrop(18), ImageOps.mirror, T.Pad(1), T.ToTensor(), torch.neg],
    "tensor": [T.PILToTensor(), torch.bitwise_not, T.CenterCrop(9), T.ConvertImageDtype(torch.float32)],
    "tv_tensor": [v2.ToImage(), unchanged, v2.CenterCrop(9), v2.ToDtype(torch.float32, scale=True)],
    "array": [np.array, np.invert, T.ToTensor(), T.Normalize([0.5], [0.5])],
    "kinds that differ": [lambda x: np.array(x) if x.getpixel((0, 0))[0] % 2 else x, T.ToTensor()],
}


@pytest.mark.parametrize("steps", RESUMED.values(), ids=RESUMED)
def test_fused_steps_resume_after_an_unknown_one(steps, monkeypatch):
    resumed, resume = [], rendering.Renderer._resume
    monkeypatch.setattr(rendering.Renderer, "_resume", lambda *given: resumed.extend(given[-1]) or resume(*given))
    assert "fused, where" in assert_as_torch(T.Compose(steps))
    assert len(resumed) == (16 if steps[0] is ImageOps.invert else 8)


def test_steps_that_share_state_still_take_one_sample_at_a_time():
    last = {}

    def remember(image):
        last["corner"] = image.getpixel((0, 0))[0]
        return image

    assert_as_torch(T.Compose([remember, T.CenterCrop(4), T.ToTensor(), lambda tensor: tensor + last["corner"]]))


def test_a_users_draws_do_not_depend_on_tiles_threads_or_workers(tmp_path, monkeypatch):
    def turned(image):
        return image.rotate(random.uniform(0, 90))

    write_folder(tmp_path, 12)
    steps = [turned, T.RandomResizedCrop(16), T.ToTensor(), T.RandomErasing(), lambda x: x + random.random()]
    dataset = ImageFolder(tmp_path, transform=T.Compose(steps))
    expected = list(DataLoader(dataset, 6, seed=0, num_threads=0))
    monkeypatch.setattr(tiles, "_LOOSE_BYTES", 10_000)
    monkeypatch.setattr(batch_maker, "_LEAD_BYTES", 1)
    for arguments in {"num_threads": 3}, {"num_workers": 2}:
        torch.testing.assert_close(list(DataLoader(dataset, 6, seed=0, **arguments)), expected, atol=0, rtol=0)
