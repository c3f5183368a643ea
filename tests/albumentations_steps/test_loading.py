"""Albumentations pipelines through the datamodule, on real files."""

import re

import albumentations as A
import numpy as np
import pytest
import torch

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets import ImageFolder
from feedhorn.transforms import MultiView
from tests.albumentations_steps.oracle import ssr
from tests.engine.helpers import epoch, picture, pil, write_folder


class Adapter:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return self.transform(image=np.array(image))["image"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_folder(root)
    return root


def module(root, **arguments):
    dm = ImageFolderDataModule(root, **{"batch_size": 5, "val_split": 0.25, "seed": 3} | arguments)
    dm.prepare_data()
    dm.setup("fit")
    return dm


def fixed(*middle, finish=True):
    """Steps that the kernels match exactly, round some that run as written."""
    first, last = [A.Resize(24, 30, 0), A.Transpose(p=1)], [A.Pad(2, fill=9), A.VerticalFlip(p=1)]
    return A.Compose([*first, *middle, *last, *[A.Normalize(), A.ToTensorV2()] * finish])


def expected(dm, pipeline):
    files = ImageFolder(dm.data_dir)
    results = [pipeline(image=np.array(files[index][0]))["image"] for index in dm.dataset_val.indices]
    return torch.stack(list(map(torch.as_tensor, results)))


@pytest.mark.parametrize("wrap", [lambda pipeline: pipeline, Adapter], ids=["bare", "adapter"])
@pytest.mark.parametrize(
    "pipeline",
    [fixed(), fixed(finish=False), fixed(A.CLAHE((2, 2), p=1), A.InvertImg(p=1), A.MedianBlur((3, 3), p=1))],
    ids=["fused", "arrays", "resumed"],
)
def test_batches_equal_the_library_s_results(root, pipeline, wrap):
    dm = module(root, train_transforms=wrap(pipeline))
    images, wanted = epoch(dm.val_dataloader())[0], expected(dm, pipeline)
    assert images.dtype == wanted.dtype and torch.allclose(images, wanted, atol=1e-5)
    unfused = set(re.findall(r"(\w+): per sample \(", dm.explain()))
    assert unfused == {"CLAHE", "MedianBlur"} & {type(step).__name__ for step in pipeline}


def test_a_pipeline_works_in_a_dataset_and_as_a_view(root):
    pipeline, other = fixed(), fixed(A.Equalize(p=1))
    dataset = ImageFolder(root, transform=MultiView([pipeline, other]))
    pixels = np.array(ImageFolder(root)[3][0])
    assert all(map(torch.equal, dataset[3][0], (view(image=pixels)["image"] for view in (pipeline, other))))
    dm = module(root, train_transforms=pipeline, val_transforms=dataset.transform, batch_size=6)
    views, _ = next(iter(dm.val_dataloader()))
    assert all(torch.allclose(a, expected(dm, b), atol=1e-5) for a, b in zip(views, (pipeline, other), strict=True))


def test_batches_do_not_depend_on_threads_or_the_cache(root):
    moves = [
        A.SmallestMaxSize(36),
        A.RandomResizedCrop((32, 32)),
        A.D4(),
        ssr(),
        A.OneOf([A.ElasticTransform(90, 4), A.Blur()]),
    ]
    pipeline = A.Compose([*moves, A.ColorJitter(), A.GaussNoise(), A.Normalize(), A.CoarseDropout(), A.ToTensorV2()])

    def two_epochs(**arguments):
        loader = module(root, train_transforms=pipeline, **arguments).train_dataloader()
        return torch.stack([epoch(loader)[0] for _ in range(2)])

    plain = two_epochs(num_threads=0, cache=None)
    assert torch.equal(plain, two_epochs(num_threads=3, cache="memory"))
    assert not torch.equal(*plain)


class Mirror(A.HorizontalFlip):
    pass


class Upend(A.VerticalFlip):
    pass


@pytest.mark.parametrize("num_workers", [0, 2])
def test_steps_that_run_as_written_draw_apart_in_every_worker_and_epoch(tmp_path, num_workers):
    for number in range(64):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        pil(picture(4, 4)).save(tmp_path / "ab"[number % 2] / f"{number}.png")
    # With a seed, the library gives both flips the same stream.
    pipeline = A.Compose([Mirror(), A.InvertImg(p=1), Upend(), A.ToTensorV2()], seed=1)
    arguments = {"val_transforms": A.ToTensorV2(), "batch_size": 16, "val_split": 0, "num_workers": num_workers}
    loader = module(tmp_path, train_transforms=pipeline, **arguments).train_dataloader()
    batches = [tuple(images[:, :, 0, 0].sum(axis=1).tolist()) for _ in range(2) for images, _ in loader]
    assert len(set(batches)) == 8
    assert len({corner for batch in batches for corner in batch}) == 4
