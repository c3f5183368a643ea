import pickle

import pytest
import torch
from torchvision import transforms as T

from feedhorn import transforms as ft

NORMALIZE = ft.imagenet_normalization()
JITTER = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), T.RandomGrayscale(0.2)]
BLUR = T.RandomApply([T.GaussianBlur(5)], 0.5)
PLAIN = [T.RandomResizedCrop(40), T.RandomHorizontalFlip()]
CENTRE = [T.Resize(44), T.CenterCrop(40)]
SIMCLR = [*PLAIN, *JITTER, BLUR]
SWAV = [
    [T.RandomResizedCrop(size, scale), T.RandomHorizontalFlip(), *JITTER, BLUR]
    for size, scale in [(40, (0.33, 1))] * 2 + [(16, (0.1, 0.33))] * 4
]
OPTIONS = {"jitter_strength": 0.5, "normalize": NORMALIZE}


@pytest.mark.parametrize(
    ("transform", "container", "pipelines"),
    [
        (ft.SimCLRTrainDataTransform(40, **OPTIONS), tuple, [SIMCLR, SIMCLR, PLAIN]),
        (ft.SimCLRTrainDataTransform(40, False, **OPTIONS), tuple, [PLAIN + JITTER, PLAIN + JITTER, PLAIN]),
        (ft.SimCLREvalDataTransform(40, **OPTIONS), tuple, [SIMCLR, SIMCLR, CENTRE]),
        (ft.SwAVTrainDataTransform(size_crops=(40, 16), **OPTIONS), list, [*SWAV, PLAIN]),
        (ft.SwAVEvalDataTransform(size_crops=(40, 16), **OPTIONS), list, [*SWAV, CENTRE]),
        (ft.SimCLRFinetuneTransform(40, **OPTIONS), torch.Tensor, [PLAIN + JITTER]),
        (ft.SimCLRFinetuneTransform(40, eval_transform=True, **OPTIONS), torch.Tensor, [CENTRE]),
    ],
)
def test_views_equal_the_published_recipes(image, transform, container, pipelines):
    # The engine fuses only what it knows how to call.
    assert type(transform).__call__ in (ft.MultiView.__call__, T.Compose.__call__)
    transform = pickle.loads(pickle.dumps(transform))
    for seed in range(6):
        torch.manual_seed(seed)
        result = transform(image)
        torch.manual_seed(seed)
        expected = [T.Compose([*steps, T.ToTensor(), NORMALIZE])(image) for steps in pipelines]
        assert type(result) is container
        torch.testing.assert_close([result] if container is torch.Tensor else result, expected, rtol=0, atol=0)


def test_without_normalize_pixels_stay_from_0_to_1(image):
    online = ft.SimCLREvalDataTransform(40)(image)[2]
    assert torch.equal(online, T.Compose([*CENTRE, T.ToTensor()])(image))


def test_reassigned_pipelines_take_effect(image):
    simclr, swav, finetune = ft.SimCLRTrainDataTransform(), ft.SwAVTrainDataTransform(), ft.SimCLRFinetuneTransform()
    simclr.train_transform, simclr.online_transform = abs, str
    swav.transform[-1] = finetune.transform = T.CenterCrop(5)
    assert simclr(-1) == (1, 1, "-1")
    assert swav(image)[-1] == finetune(image) == finetune.transform(image) == T.CenterCrop(5)(image)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"size_crops=\(96,\), num_crops=\(2, 4\)"):
        ft.SwAVTrainDataTransform(size_crops=(96,))
    with pytest.raises(ValueError, match=r"jitter_strength.*got 3"):
        ft.SimCLRTrainDataTransform(jitter_strength=3)
    with pytest.raises(TypeError, match=r"normalize.*got True"):
        ft.SimCLRFinetuneTransform(normalize=True)
