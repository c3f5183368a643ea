"""pl_bolts' separate transforms for an image and for its target."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import Subset
from torchvision import datasets
from torchvision import transforms as T

from feedhorn.datamodules import CityscapesDataModule, KittiDataModule, VOCDetectionDataModule
from feedhorn.datamodules.vocdetection_datamodule import CLASSES, Compose
from feedhorn.datasets import KittiDataset
from tests.scenes.helpers import TRAIN, VAL, assert_same, samples, save, write_masks, write_voc_year
from tests.scenes.test_modules import QUIET, Recorder
from tests.scenes.test_named import LABEL_IDS

NEAREST = T.InterpolationMode.NEAREST
SMALL = T.Compose([T.Resize((48, 54)), T.CenterCrop(40), T.ToTensor()])
SMALL_MASK = T.Compose([T.Resize((48, 54), NEAREST), T.CenterCrop(40), T.ToTensor()])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("named")
    write_voc_year(root / "VOCdevkit/VOC2012")
    for split, found in (("train", TRAIN), ("val", VAL)):
        for scene in found:
            save(root / f"leftImg8bit/{split}/ulm/{scene.name}_leftImg8bit.png", scene.pixels[:32, :36])
            save(root / f"gtFine/{split}/ulm/{scene.name}_gtFine_labelIds.png", LABEL_IDS[scene.mask[:32, :36]])
    write_masks(root / "training/image_2", root / "training/semantic", TRAIN, code=LABEL_IDS.__getitem__)
    return root


def as_torchvision(root, transform, target_transform):
    theirs = datasets.Cityscapes(root, "val", "fine", "semantic", transform, target_transform)
    return [theirs[row] for row in np.argsort(theirs.images)]


def test_cityscapes_target_transforms_run_as_written(root):
    dm = CityscapesDataModule(root, target_type="semantic", train_transforms=SMALL, target_transforms=SMALL_MASK)
    assert_same(samples(dm.val_dataloader()), as_torchvision(root, SMALL, SMALL_MASK))
    pl.Trainer(max_epochs=1, enable_checkpointing=False, **QUIET).fit(model := Recorder(), dm)
    assert model.seen[0][1].shape == (len(TRAIN), 1, 40, 40)
    dm.train_transforms, dm.target_transforms = None, T.PILToTensor()
    assert_same(samples(dm.val_dataloader()), as_torchvision(root, dm._default_transforms(), T.PILToTensor()))


def test_cityscapes_image_size_is_not_ignored_beside_target_transforms(root):
    with pytest.raises(ValueError, match="image_size would resize the masks"):
        CityscapesDataModule(
            root, "fine", "semantic", image_size=16, target_transforms=T.PILToTensor()
        ).val_dataloader()


def test_a_cityscapes_subclass_builds_on_both_defaults(root):
    class Half(CityscapesDataModule):
        def _default_transforms(self):
            return T.Compose([T.Resize(16), T.Lambda(lambda image: image), super()._default_transforms()])

        def _default_target_transforms(self):
            return T.Compose([T.Resize(16, NEAREST), super()._default_target_transforms()])

    dm = Half(root, target_type="semantic")
    found = samples(dm.val_dataloader())
    assert_same(found, as_torchvision(root, dm._default_transforms(), dm._default_target_transforms()))
    assert set(found[2][1].unique().tolist()) == {0, 7, 26}
    assert dm.to_original([mask for _, mask in found], "val")[0].shape == (32, 36)


def random(step):
    return T.Compose([step, T.ToTensor()])


@pytest.mark.parametrize(
    ("image", "mask", "message"),
    [
        (random(T.RandomHorizontalFlip()), None, "RandomHorizontalFlip draws for the image and its mask apart"),
        (random(T.RandomCrop(31)), random(T.RandomCrop(31)), "RandomCrop draws"),
        (random(T.Lambda(T.RandomHorizontalFlip())), random(T.Lambda(T.RandomHorizontalFlip())), "apart|out of step"),
        (random(T.CenterCrop(20)), random(T.Resize((20, 20), NEAREST)), "out of step"),
        (SMALL, SMALL, "blend the classes"),
    ],
)
def test_cityscapes_transforms_that_would_not_match_are_refused(root, image, mask, message):
    dm = CityscapesDataModule(root, target_type="semantic", train_transforms=image, target_transforms=mask)
    with pytest.raises(ValueError, match=message):
        dm.train_dataloader()


def test_voc_image_and_target_transforms(root):
    def names(target):
        return {**target, "names": [CLASSES[label] for label in target["labels"]]}

    plain = samples(VOCDetectionDataModule(root).val_dataloader())
    dm = VOCDetectionDataModule(root, target_transforms=names, shuffle=False)
    found = samples(dm.val_dataloader(image_transforms=T.Normalize(0, 2)))
    assert found[2][1]["names"] == ["sofa", "cat", "dog"]
    assert_same([(2 * x, y["boxes"]) for x, y in found], [(x, y["boxes"]) for x, y in plain])
    assert max(image.max() for image, _ in samples(dm.train_dataloader(lambda image: image / 4))) <= 0.25
    for step, message in ((T.Resize(50), "Resize is given the image alone"), (lambda x: x.flip(2), "out of step")):
        with pytest.raises(ValueError, match=message):
            dm.train_dataloader(step)


def test_a_voc_subclass_with_functions_of_the_pair(root):
    def mirrored(image, target):
        target["boxes"][:, [0, 2]] = image.width - target["boxes"][:, [2, 0]]
        return T.functional.hflip(image), target

    class Mirrored(VOCDetectionDataModule):
        def default_transforms(self):
            return Compose([mirrored], T.ToTensor())

    (image, target), (plain, given) = (
        samples(dm(root).val_dataloader())[2] for dm in (Mirrored, VOCDetectionDataModule)
    )
    torch.testing.assert_close(image.flip(2), plain)
    assert torch.equal(image.shape[2] - target["boxes"][:, 2], given["boxes"][:, 0])


def test_a_kitti_subclass_gets_arrays_and_keeps_its_own_splits(root):
    class Bgr(KittiDataModule):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.valset = Subset(self.valset, [1])

        def _default_transforms(self):
            return T.Compose([lambda pixels: pixels[..., ::-1].copy(), super()._default_transforms()])

    class Flipping(KittiDataModule):
        def _default_transforms(self):
            return T.Compose([T.ToTensor(), T.RandomHorizontalFlip()])

    options = {"image_size": (40, 60), "normalize": False}
    image, mask = samples(KittiDataModule(root, **options).val_dataloader())[1]
    torch.testing.assert_close(samples(Bgr(root, **options).val_dataloader()), [(image.flip(0), mask)])
    with pytest.raises(ValueError, match="RandomHorizontalFlip is given the image alone"):
        Flipping(root).train_dataloader()


def test_a_kitti_dataset_subclass_names_its_folders_and_its_classes(tmp_path):
    class Roads(KittiDataset):
        IMAGE_PATH, MASK_PATH = "left", "truth"

        def encode_segmap(self, mask):
            return super().encode_segmap(mask) == 0

    write_masks(tmp_path / "left", tmp_path / "truth", VAL, code=LABEL_IDS.__getitem__)
    assert torch.tensor(Roads(tmp_path, VAL[2].size[::-1])[2][1] == (VAL[2].mask == 1)).all()
