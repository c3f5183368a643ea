"""What is fused, what is not, and what the user's own code receives."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.datamodules import ImageFolderDataModule, TensorDataModule, VisionDataModule
from feedhorn.datasets import ArrayDataset
from feedhorn.transforms import MultiView, SimCLRTrainDataTransform, SwAVTrainDataTransform
from tests.engine.helpers import epoch, noise, pil, write_folder

IMAGES = np.stack([noise(20, 24, seed=seed) for seed in range(10)])


def module(*steps, images=IMAGES, **arguments):
    arguments = {"val_split": 0, "shuffle": False, "num_workers": 0, "batch_size": 4} | arguments
    transform = v1.Compose(steps)
    return TensorDataModule(
        images, range(len(images)), train_transforms=transform, val_transforms=transform, **arguments
    )


def assert_equals_torchvision(dm, tolerance=1e-6):
    loader = dm.train_dataloader()
    for ours, theirs in zip(loader, DataLoader(dm.dataset_train, dm.batch_size), strict=True):
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


class Mirror(v1.CenterCrop):
    def forward(self, image):
        return v1.functional.hflip(super().forward(image))


def hooked():
    step = v1.CenterCrop(8)
    step.register_forward_hook(lambda _, __, image: image.rotate(180))
    return step


def with_new_argument():
    step = v1.CenterCrop(8)
    step.offset = 3
    return step


NOT_FUSED = {
    "your own code": [Mirror(8), v1.ToTensor()],
    "forward hooks": [hooked(), v1.ToTensor()],
    "does not know": [with_new_argument(), v1.ToTensor()],
    "no kernel": [v1.ElasticTransform(0.0, 0.0, v1.InterpolationMode.NEAREST), v1.ToTensor()],
    "ToPILImage: per sample": [v1.ToTensor(), v1.ToPILImage(), v1.Pad(1), v1.ToTensor()],
    "lanczos": [v1.Resize(9, v1.InterpolationMode.LANCZOS), v1.ToTensor()],
    "antialias=False": [v2.ToImage(), v2.Resize(9, antialias=False)],
    "expand=True": [v1.RandomRotation((30, 30), expand=True), v1.ToTensor()],
    "below 0": [v1.Pad(-2), v1.ToTensor()],
    "after the conversion": [v1.ToTensor(), v1.Normalize([0.5], [0.2]), v1.Pad(2)],
    "Mirror inside it": [v1.RandomApply([Mirror(8)], p=1), v1.ToTensor()],
    "changes the channels": [v1.RandomApply([v1.Grayscale()], p=1), v1.ToTensor()],
    "float64": [v2.ToImage(), v2.ToDtype(torch.float64, scale=True)],
    "fill": [v2.Pad(1, fill={Image.Image: 9, "others": 0}), v2.PILToTensor()],
}


@pytest.mark.parametrize("reason", NOT_FUSED)
def test_other_steps_run_as_written_and_explain_says_why(reason):
    dm = module(v1.RandomVerticalFlip(1), *NOT_FUSED[reason])
    assert_equals_torchvision(dm)
    text = dm.explain()
    assert "RandomVerticalFlip: fused" in text
    assert any(reason in line and "per sample" in line for line in text.splitlines())


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "head",
    [
        [],
        [v1.Resize(11, v1.InterpolationMode.BICUBIC)],
        [v1.Grayscale()],
        [v1.ToTensor()],
        [v1.PILToTensor()],
        [v2.ToImage()],
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [0.5])],
        [v2.ToImage(), v2.ToPureTensor()],
        [v2.ToImage(), v1.RandomHorizontalFlip(1)],
        [v2.ToImage(), v1.RandomHorizontalFlip(0)],
    ],
)
def test_user_code_receives_torchvisions_type(head, channels):
    seen = []
    dm = module(*head, lambda image: seen.append(image) or torch.zeros(1), images=IMAGES[..., :channels])
    labels = epoch(dm.train_dataloader())[1]
    for ours, label in zip(seen, labels, strict=True):
        theirs = v1.Compose(head)(pil(IMAGES[label][..., :channels]))
        assert type(ours) is type(theirs)
        assert getattr(ours, "mode", None) == theirs.mode or torch.is_tensor(ours)
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), atol=1e-6)


@pytest.mark.parametrize(
    "step",
    [
        lambda image: image.rotate(180),
        lambda image: image.convert("L").convert("RGB" if image.getpixel((0, 0))[0] % 2 else "YCbCr"),
        lambda image: image.convert("RGBA"),
        lambda image: image.convert("L"),
        np.array,
    ],
)
def test_the_tail_is_fused_again_only_for_plain_pil_images(step):
    assert_equals_torchvision(module(step, v1.ToTensor(), v1.RandomVerticalFlip(1), v1.Normalize([0.5], [0.25])))


def draw_from_every_generator(image):
    return torch.tensor([random.random(), np.random.rand(), torch.rand(1).item()])


def test_user_code_is_seeded_and_leaves_the_generators_alone():
    torch.manual_seed(5)
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    dm = module(draw_from_every_generator)
    first, second = epoch(dm.train_dataloader())[0], epoch(dm.train_dataloader())[0]
    assert len(torch.cat([first, second]).unique()) == 60
    for workers in (0, 2, None):
        assert torch.equal(epoch(module(draw_from_every_generator, num_workers=workers).train_dataloader())[0], first)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


@pytest.mark.parametrize("workers", [0, 2])
def test_stop_iteration_in_user_code_is_an_error(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(module(lambda image: next(iter(())), num_workers=workers).train_dataloader())


def test_a_transform_edited_between_epochs_is_read_again():
    crop = v1.CenterCrop(8)
    loader = module(crop, v1.ToTensor()).train_dataloader()
    assert epoch(loader)[0].shape[-1] == 8
    crop.size = (12, 12)
    assert epoch(loader)[0].shape[-1] == 12


def test_a_sample_drawn_twice_is_augmented_differently():
    dm = module(v1.RandomResizedCrop(16), v1.ToTensor(), sampler=lambda dataset: [3] * 6)
    images, labels = epoch(dm.train_dataloader())
    assert len(labels.unique()) == 1
    assert len(images.unique(dim=0)) == 6


def test_collate_fn_gets_the_samples_that_torchvision_would_give():
    dm = module(v2.ToImage(), v2.CenterCrop(5), collate_fn=list, num_workers=2)
    samples = [sample for batch in dm.train_dataloader() for sample in batch]
    for (image, label), (expected, expected_label) in zip(samples, dm.dataset_train, strict=True):
        assert (type(image), type(label), label) == (tv_tensors.Image, int, expected_label)
        assert torch.equal(image, expected)


def test_a_pipeline_without_to_tensor_says_so():
    with pytest.raises(TypeError, match="ToTensor"):
        list(module(v1.CenterCrop(4)).train_dataloader())


def test_sizes_that_do_not_fit_name_the_file(tmp_path):
    paths = write_folder(tmp_path, 4)
    dm = ImageFolderDataModule(tmp_path, val_split=0, train_transforms=v1.Compose([v1.RandomCrop(41), v1.ToTensor()]))
    with pytest.raises(ValueError, match=rf"{paths[0].name}: RandomCrop needs .* 40 by 64"):
        list(dm.train_dataloader())
    dm.train_transforms = v1.ToTensor()
    with pytest.raises(ValueError, match=r"one shape, but .*\.png gives .* Resize"):
        list(dm.train_dataloader())
    dm.batch_size, dm.shuffle = 1, False
    assert_equals_torchvision(dm)


@pytest.mark.parametrize("extra", [[], [lambda image: image.rotate(180)]])
def test_views_equal_torchvisions_and_do_not_disturb_each_other(extra):
    views = [[v1.RandomSolarize(90, 1), v1.ToTensor()], [v1.CenterCrop(6), *extra, v1.ToTensor()], v1.PILToTensor()]
    assert_equals_torchvision(module(v1.Pad(2), MultiView(views, [1, 2, 1])))


def test_steps_before_the_views_are_drawn_once_and_each_view_draws_its_own():
    dm = module(
        v1.RandomResizedCrop(12), MultiView([v1.ToTensor(), [v1.RandomCrop(6), v1.ToTensor()]], 2), batch_size=10
    )
    ((first, second, third, fourth), _) = next(iter(dm.train_dataloader()))
    assert torch.equal(first, second)
    assert not torch.equal(third, fourth)
    windows = first.unfold(2, 6, 1).unfold(3, 6, 1)
    assert (windows == third[:, :, None, None]).all(-1).all(-1).all(1).flatten(1).any(1).all()


@pytest.mark.parametrize("transform", [SimCLRTrainDataTransform(16), SwAVTrainDataTransform(size_crops=(32, 16))])
def test_self_supervised_recipes_are_fused(transform):
    dm = module(transform)
    assert "per sample" not in dm.explain()
    views, _ = next(iter(dm.train_dataloader()))
    assert [view.shape[1:] for view in views] == [view.shape for view in transform(pil(IMAGES[0]))]


class Inverted(ArrayDataset):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return 1 - image, label + 100


def from_dataset(dataset):
    return VisionDataModule.from_datasets(dataset, val_split=0, shuffle=False, batch_size=3, num_workers=0)


def test_an_unknown_getitem_is_called():
    dm = from_dataset(Inverted(IMAGES, range(10), v1.ToTensor()))
    assert_equals_torchvision(dm)
    assert "Inverted has a __getitem__ of its own" in dm.explain()


def torchvision_dataset(kind, data, targets):
    dataset = object.__new__(kind)
    vars(dataset).update(data=data, targets=targets, transform=v1.ToTensor(), target_transform=lambda label: 9 - label)
    return dataset


@pytest.mark.parametrize(
    "dataset",
    [
        torchvision_dataset(datasets.CIFAR100, IMAGES, list(range(10))),
        torchvision_dataset(datasets.FashionMNIST, torch.from_numpy(IMAGES[..., 0]), torch.arange(10)),
        Subset(Subset(ArrayDataset(IMAGES.transpose(0, 3, 2, 1), range(10), v1.ToTensor()), [9, 2, -3, 4]), [3, 2, 0]),
    ],
)
def test_known_arrays_are_fused(dataset):
    dm = from_dataset(dataset)
    assert_equals_torchvision(dm)
    assert dm.explain().startswith("train: fused")


def test_a_subset_beyond_the_array_is_an_error():
    with pytest.raises(IndexError):
        list(from_dataset(Subset(ArrayDataset(IMAGES, None, v1.ToTensor()), [0, 10])).train_dataloader())


def test_torchvisions_image_folder_keeps_its_own_way_of_reading(tmp_path):
    paths = write_folder(tmp_path, 6, suffix="jpg")
    exif = Image.Exif()
    exif[0x0112] = 6
    pil(noise(30, 50)).save(paths[0], exif=exif)
    pil(noise(30, 50, 1)).save(paths[1])
    Image.new("RGBA", (30, 30), (9, 9, 9, 0)).save(paths[2], "PNG")
    dm = from_dataset(datasets.ImageFolder(tmp_path, v1.Compose([v1.CenterCrop(20), v1.ToTensor()])))
    assert_equals_torchvision(dm)
    assert dm.explain().startswith("train: fused, from files")
