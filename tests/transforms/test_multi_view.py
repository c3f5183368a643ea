import pickle

import pytest
import torch
from PIL import ImageOps
from torchvision import transforms as T

from feedhorn.transforms import MultiView


def test_each_view_has_its_own_draws(image):
    crop = T.RandomCrop(8)
    torch.manual_seed(0)
    views = MultiView(crop, 3)(image)
    torch.manual_seed(0)
    assert views == [crop(image) for _ in range(3)]
    assert len({view.tobytes() for view in views}) == 3


@pytest.mark.parametrize(("num_views", "order"), [(1, [0, 1]), (2, [0, 0, 1, 1]), ((1, 2), [0, 1, 1]), ([0, 1], [1])])
def test_pipelines_are_repeated_in_order(image, num_views, order):
    transform = MultiView([ImageOps.flip, [ImageOps.mirror, ImageOps.invert]], num_views)
    expected = [ImageOps.flip(image), ImageOps.invert(ImageOps.mirror(image))]
    assert pickle.loads(pickle.dumps(transform))(image) == [expected[i] for i in order]


def test_repr_shows_every_view():
    assert repr(MultiView(T.ToTensor(), 2)) == "MultiView(\n    ToTensor()\n    ToTensor()\n)"


@pytest.mark.parametrize(
    ("transforms", "num_views", "error", "message"),
    [
        ([], 1, ValueError, "at least one pipeline"),
        ([abs, abs], [2], ValueError, r"2 pipelines; got \[2\]"),
        (abs, 0, ValueError, "got 0"),
        (abs, 1.5, ValueError, r"got 1\.5"),
        ([abs, abs], [2, -1], ValueError, r"got \[2, -1\]"),
        (None, 1, TypeError, "got None"),
        ([[abs, "flip"]], 1, TypeError, "got 'flip'"),
        ([[T.ToTensor]], 1, TypeError, "brackets"),
    ],
)
def test_bad_arguments_are_named(transforms, num_views, error, message):
    with pytest.raises(error, match=message):
        MultiView(transforms, num_views)
