"""The disk cache and the decoders agree on which large JPEGs are decoded at a reduced scale."""

import pytest
import torch
from PIL import Image
from torchvision import datasets
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datasets import ImageFolder
from tests.engine.helpers import epoch, picture, pil


@pytest.fixture(scope="module")
def codings(tmp_path_factory):
    root = tmp_path_factory.mktemp("codings")
    (root / "a").mkdir(), (root / "b").mkdir()
    image, exif = pil(picture(1200, 960)), Image.Exif()
    exif[0x0112] = 6
    image.save(root / "a/rgb.jpg", keep_rgb=True)
    image.save(root / "a/rgb_turned.jpg", keep_rgb=True, exif=exif)
    image.convert("CMYK").save(root / "b/cmyk.jpg")
    image.convert("L").save(root / "b/grey.jpg", subsampling=2)
    return root


@pytest.mark.parametrize("folder", [ImageFolder, datasets.ImageFolder])
def test_full_decodings_on_disk_never_change_a_later_pipelines_batch(codings, tmp_path, folder):
    def run(interpolation, cache):
        steps = T.Compose([T.RandomResizedCrop(48, interpolation=interpolation), T.PILToTensor()])
        return epoch(DataLoader(folder(codings, steps), batch_size=4, seed=0, cache=cache))[0]

    run(T.InterpolationMode.NEAREST, tmp_path)
    assert torch.equal(run(T.InterpolationMode.BILINEAR, tmp_path), run(T.InterpolationMode.BILINEAR, None))
