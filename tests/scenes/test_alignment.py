"""Code of the user's own that would leave a mask or boxes behind, and code that only looks as if it might."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn.datamodules import DetectionDataModule, SegmentationDataModule
from feedhorn.engine.pipeline.scenes.alignment import check_alignment
from feedhorn.engine.pipeline.scenes.checks import with_boxes, with_mask
from tests.scenes.helpers import VAL, compose, samples

OWN = np.random.default_rng(0)


def alone(step):
    return lambda image, target: (step(image), target)


def hidden(*steps):
    return lambda image, target: v2.Compose(steps)(image, target)


def with_its_own_generator(step):
    def seeded(image, target):
        torch.manual_seed(OWN.integers(1 << 30))
        return step(image, target)

    return seeded


def check(kind, step, size=(150, 200)):
    check_alignment(with_boxes(compose(step)) if kind == "boxes" else with_mask(compose(step), 4, 255), size, 3)


@pytest.mark.parametrize("kind", ["mask", "boxes"])
@pytest.mark.parametrize(
    "step",
    [
        alone(ImageOps.mirror),
        alone(v2.RandomVerticalFlip()),
        alone(v2.RandomRotation(15)),
        alone(v2.RandomAffine(0, (0.1, 0.1))),
        alone(lambda image: ImageOps.flip(image) if OWN.random() < 0.5 else image),
        alone(v2.RandomVerticalFlip(0.2)),
        with_its_own_generator(alone(v2.RandomResizedCrop((150, 200)))),
        v2.Lambda(ImageOps.mirror, Image.Image),
        hidden(v2.RandomResizedCrop(64), v2.ColorJitter(0.4, 0.4), alone(v2.RandomHorizontalFlip())),
    ],
)
def test_a_step_that_moves_the_image_alone_is_refused(kind, step):
    with pytest.raises(ValueError, match=f"left the {kind} out of step"):
        check(kind, step)


@pytest.mark.parametrize("kind", ["mask", "boxes"])
@pytest.mark.parametrize(
    "step",
    [
        alone(ImageOps.equalize),
        alone(lambda image: image.filter(ImageFilter.FIND_EDGES)),
        alone(v2.Compose([v2.RandomSolarize(128), v2.RandomInvert(), v2.GaussianBlur(21, (0.1, 9))])),
        hidden(v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.GaussianNoise(0, 0.3), v2.RandomErasing(1)),
        hidden(v2.RandomRotation(90, fill={tv_tensors.Mask: 255, "others": 99}), v2.RandomResizedCrop(24)),
        hidden(v2.Pad(60, padding_mode="reflect"), v2.RandomPerspective(), v2.RandomCrop(90), v2.RandomAutocontrast()),
        with_its_own_generator(v2.RandomHorizontalFlip()),
        with_its_own_generator(hidden(v2.RandomResizedCrop(64), v2.RandomRotation(30), v2.ColorJitter(0.5, 0.5))),
        lambda image, target: 1 / 0,
    ],
)
@pytest.mark.filterwarnings("ignore:RandomErasing")
def test_steps_that_keep_them_in_step_are_allowed(kind, step):
    check(kind, step)


def test_pasted_classes_are_allowed_and_blended_ones_are_not():
    def paste(image, mask):
        image.paste((200, 0, 0), (0, 0, 8, 20))
        mask[:20, :8] = torch.arange(1, 9)
        return image, mask

    def blend(image, mask):
        blended = Image.fromarray(mask.numpy()).resize((90, 70), Image.Resampling.BILINEAR)
        return v2.functional.to_image(image.resize((90, 70))), np.array(blended)

    check_alignment(with_mask(compose(paste), 21, 255), (150, 200), 3)
    with pytest.raises(ValueError, match="blend the classes"):
        check_alignment(with_mask(blend, 21, 255), (150, 200), 3)


def test_a_module_checks_once_and_before_its_first_batch(masks_dir):
    calls = []
    dm = SegmentationDataModule(masks_dir, val_transforms=compose(alone(ImageOps.mirror)), batch_size=1)
    with pytest.raises(ValueError, match="check_alignment = False"):
        dm.val_dataloader()
    dm.check_alignment = False
    assert len(samples(dm.val_dataloader())) == len(VAL)
    dm.check_alignment, dm.val_transforms = True, compose(alone(lambda image: calls.append(1) or image))
    counts = [(dm.val_dataloader(), len(calls))[1] for _ in range(2)]
    assert counts[0] == counts[1] > 0


def test_boxes_may_be_scaled_in_place(boxes_dir):
    def doubled(image, target):
        target["boxes"][:, :] *= 2
        return image.resize((2 * image.width, 2 * image.height)), target

    found = samples(DetectionDataModule(boxes_dir, val_transforms=compose(doubled)).val_dataloader())
    for (_, target), scene in zip(found, VAL, strict=True):
        assert (target["boxes"] / 2).tolist() == [list(box[:4]) for box in scene.boxes]
