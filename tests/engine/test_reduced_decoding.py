"""Large JPEGs are decoded at a reduced scale where the pipeline cannot show it."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datamodules import ImageFolderDataModule, VisionDataModule
from feedhorn.datasets import ImageFolder, load_array, load_image
from feedhorn.engine.cache import tiles
from feedhorn.engine.cache.reduction import reduction_for
from feedhorn.engine.pipeline.fusion_plan import make_plan
from feedhorn.transforms import MultiView
from tests.engine import cache_helpers
from tests.engine.helpers import epoch, picture, pil

decodes = cache_helpers.decodes
EVALUATE = [T.Resize(96), T.CenterCrop(80), T.PILToTensor()]
CROP = [T.RandomResizedCrop(48), T.PILToTensor()]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """In order: two JPEGs that can be reduced, one of them turned; then one of odd size, a PNG and a small JPEG."""
    root = tmp_path_factory.mktemp("large")
    (root / "a").mkdir(), (root / "b").mkdir()
    image, exif = pil(picture(1200, 960)), Image.Exif()
    exif[0x0112] = 6
    image.save(root / "a/0.jpg", quality=92)
    image.save(root / "a/1.jpg", quality=92, exif=exif)
    image.crop((0, 0, 959, 1200)).save(root / "a/2.jpg")
    image.save(root / "a/3.png", compress_level=0)
    image.crop((0, 0, 800, 800)).save(root / "b/4.jpg")
    return root


def batches(root, steps, count=1, **arguments):
    torch.manual_seed(0)
    dm = ImageFolderDataModule(root, val_split=0, shuffle=False, train_transforms=T.Compose(steps), **arguments)
    return torch.cat([epoch(dm.train_dataloader())[0] for _ in range(count)])


def errors(ours, theirs):
    return (ours.float() - torch.stack(theirs)).abs().mean((1, 2, 3))


@pytest.mark.parametrize("channels", [1, 3])
def test_the_result_is_within_a_grey_level(large, channels):
    ours, full = (batches(large, EVALUATE, channels=channels, max_side=side) for side in (None, 10_000))
    theirs = [T.Compose(EVALUATE)(load_image(path, channels)) for path in sorted(large.glob("*/*"))]
    assert errors(ours, theirs).max() < 1
    assert (ours != full).flatten(1).any(1).tolist() == [True, True, False, False, False]


def test_torchvisions_folder_keeps_its_meaning(large):
    dataset = datasets.ImageFolder(large, T.Compose(EVALUATE))
    dm = VisionDataModule.from_datasets(dataset, val_split=0, shuffle=False)
    assert errors(epoch(dm.train_dataloader())[0], [image for image, _ in dataset]).max() < 1


@pytest.mark.parametrize(
    ("transform", "factor"),
    [
        (T.Resize(256), 4),
        (T.Resize((64, 600)), 1),
        (T.Compose([T.RandomHorizontalFlip(), T.RandomResizedCrop(224)]), 2),
        (T.RandomResizedCrop(224, (0.8, 1)), 2),
        (T.RandomResizedCrop(224, (0.01, 1)), 1),
        (MultiView([[T.RandomResizedCrop(32)], [T.RandomResizedCrop(224)]]), 2),
        (MultiView([[T.RandomResizedCrop(32)], [T.RandomCrop(224)]]), 1),
        (T.Resize(32, T.InterpolationMode.NEAREST), 1),
        (T.Compose([T.CenterCrop(2000), T.Resize(32)]), 1),
        (T.Compose([lambda image: image, T.Resize(32)]), 1),
    ],
)
def test_the_scale_of_a_12_megapixel_photo(transform, factor):
    reduction = reduction_for(make_plan(transform, 3))
    assert (reduction.factor(3000, 4000) if reduction else 1) == factor


@pytest.mark.parametrize("steps", [EVALUATE, CROP])
def test_a_disk_cache_of_full_decodings_is_used_except_for_those_now_reduced(
    large, tmp_path, monkeypatch, decodes, steps
):
    with monkeypatch.context() as earlier:
        earlier.setattr(tiles, "reduction_for", lambda plan: None)
        full = batches(large, steps, cache=tmp_path)
    expected = batches(large, steps, 2, cache=None)
    assert not torch.equal(full, expected[:5])
    for count in 2, 0:
        decodes.value = 0
        assert torch.equal(batches(large, steps, 2, cache=tmp_path), expected)
        assert decodes.value == count


@pytest.mark.parametrize("folder", [ImageFolder, datasets.ImageFolder])
def test_the_disk_cache_and_the_decoders_agree_on_which_codings_are_reduced(large, tmp_path, folder):
    def run(interpolation, cache):
        steps = T.Compose([T.RandomResizedCrop(48, interpolation=interpolation), T.PILToTensor()])
        return epoch(DataLoader(folder(root, steps), batch_size=4, seed=0, cache=cache))[0]

    root, image = tmp_path / "codings", Image.open(large / "a/1.jpg")
    (root / "a").mkdir(parents=True), (root / "b").mkdir()
    image.save(root / "a/rgb.jpg", keep_rgb=True)
    image.save(root / "a/rgb_turned.jpg", keep_rgb=True, exif=image.getexif())
    image.convert("CMYK").save(root / "b/cmyk.jpg")
    image.convert("L").save(root / "b/grey.jpg", subsampling=2)
    run(T.InterpolationMode.NEAREST, tmp_path / "disk")
    assert torch.equal(run(T.InterpolationMode.BILINEAR, tmp_path / "disk"), run(T.InterpolationMode.BILINEAR, None))


@pytest.mark.parametrize("where", ["auto", "disk"])
def test_pixels_reduced_for_one_pipeline_never_serve_another(large, tmp_path, where):
    def run(cache):
        torch.manual_seed(0)
        dm, found = ImageFolderDataModule(large, val_split=0, cache=cache), []
        for step in T.RandomResizedCrop(16), T.RandomResizedCrop(48), T.RandomCrop(48), T.RandomResizedCrop(16):
            dm.train_transforms = T.Compose([step, T.PILToTensor()])
            found += [epoch(dm.train_dataloader())[0].flatten() for _ in range(2)]
        return torch.cat(found)

    assert torch.equal(run(tmp_path if where == "disk" else where), run(None))


def test_real_photos_stay_within_a_grey_level(real_data, tmp_path):
    """The worst case: photos that are sharp to the pixel, at the least scale that is allowed."""
    for path in sorted((real_data / "imagenet").iterdir())[::16]:
        image = load_image(path)
        image.crop((0, 0, image.width // 8 * 8, image.height // 8 * 8)).save(tmp_path / "photo.jpg", quality=92)
        full = load_image(tmp_path / "photo.jpg")
        reduced = pil(load_array(tmp_path / "photo.jpg", shrink=lambda *_: 2))
        side = next(
            side
            for side in range(min(reduced.size), 0, -1)
            if reduction_for(make_plan(T.Resize(side), 3)).side <= min(reduced.size)
        )
        assert reduced.size == (full.width // 2, full.height // 2)
        assert np.abs(np.asarray(T.Resize(side)(full), int) - np.asarray(T.Resize(side)(reduced))).mean() < 1
