import pytest
import torch
from torchvision.transforms import Normalize

from feedhorn.transforms import DataPreprocessor

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PIXELS = torch.randint(256, (4, 3, 11, 17), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
EXPECTED = Normalize(MEAN, STD)(PIXELS / 255)
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.mark.parametrize("images", [PIXELS, PIXELS / 255, PIXELS.double() / 255])
def test_normalize_equals_torchvision_and_leaves_its_input_alone(images):
    before = images.clone()
    torch.testing.assert_close(DataPreprocessor(MEAN, STD).normalize(images), EXPECTED)
    assert torch.equal(images, before)


def test_one_value_serves_every_channel():
    torch.testing.assert_close(DataPreprocessor(0.5, 0.25).normalize(PIXELS), Normalize(0.5, 0.25)(PIXELS / 255))


def test_channels_are_swapped_before_the_statistics_apply():
    torch.testing.assert_close(DataPreprocessor(MEAN, STD, bgr_to_rgb=True).normalize(PIXELS.flip(1)), EXPECTED)


@pytest.mark.parametrize("device", ["cpu", "meta", GPU])
def test_forward_moves_and_normalises_every_view(device):
    samples = {"label": torch.arange(4), "name": list("abcd")}
    batch = {"inputs": [PIXELS, PIXELS[..., :5]], "data_samples": samples}
    views, moved = DataPreprocessor(MEAN, STD).to(device)(batch)
    torch.testing.assert_close(views, [EXPECTED.to(device), EXPECTED[..., :5].to(device)])
    torch.testing.assert_close(moved["label"], samples["label"].to(device))
    assert moved["name"] == samples["name"]
    assert batch["inputs"][0] is PIXELS


@pytest.mark.parametrize("device", ["meta", GPU])
def test_normalize_follows_the_images(device):
    torch.testing.assert_close(DataPreprocessor(MEAN, STD).normalize(PIXELS.to(device)), EXPECTED.to(device))


def test_checkpoints_gain_no_keys():
    assert not DataPreprocessor(MEAN, STD).state_dict()


@pytest.mark.parametrize(
    ("mean", "std", "message"),
    [
        ((123.7, 116.3, 103.5), STD, r"mean .*123\.7.*by 255"),
        (MEAN, (58.4, 57.1, 57.4), r"std .*58\.4.*by 255"),
        (MEAN, (0.2, 0, 0.2), r"above 0; got \(0\.2, 0, 0\.2\)"),
        (MEAN, (0.2, 0.2), "one value a channel"),
    ],
)
def test_bad_statistics_are_named(mean, std, message):
    with pytest.raises(ValueError, match=message):
        DataPreprocessor(mean, std)


def test_bad_batches_are_named():
    preprocessor = DataPreprocessor(MEAN, STD)
    with pytest.raises(ValueError, match=r"for 3 channels.*have 1"):
        preprocessor.normalize(PIXELS[:, :1])
    with pytest.raises(ValueError, match=r"got \(3, 11, 17\)"):
        preprocessor.normalize(PIXELS[0])
    with pytest.raises(TypeError, match="int64"):
        preprocessor.normalize(PIXELS.long())
    with pytest.raises(ValueError, match="bgr_to_rgb needs 3 channels; got 1"):
        DataPreprocessor(0.5, 0.5, bgr_to_rgb=True).normalize(PIXELS[:, :1])
    for batch in [PIXELS, torch.arange(4)], {"inputs": PIXELS}:
        with pytest.raises(TypeError, match='batch_format="dict"'):
            preprocessor(batch)
