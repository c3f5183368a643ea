import pytest
import torch
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn import transforms as ft


@pytest.mark.parametrize(
    ("normalize", "black", "white"),
    [
        (ft.cifar10_normalization(), [-1.989, -1.981, -1.708], [2.059, 2.126, 2.115]),
        (ft.cifar100_normalization(), [-1.896, -1.898, -1.597], [1.843, 2.002, 2.026]),
        (ft.imagenet_normalization(), [-2.118, -2.036, -1.804], [2.249, 2.429, 2.640]),
        (ft.stl10_normalization(), [-1.593, -1.615, -1.444], [2.111, 2.231, 2.259]),
        (ft.mnist_normalization(), [-1], [1]),
        (ft.emnist_normalization("letters"), [-0.520], [2.502]),
        (ft.emnist_normalization("balanced"), [-0.526], [2.477]),
    ],
)
def test_black_and_white_land_where_they_should(normalize, black, white):
    assert type(normalize) is T.Normalize
    result = normalize(torch.tensor([0.0, 1.0]).repeat(len(black), 1, 1))
    assert result[:, 0, 0].tolist() == pytest.approx(black, abs=1e-3)
    assert result[:, 0, 1].tolist() == pytest.approx(white, abs=1e-3)


@pytest.mark.parametrize("normalize", [ft.cifar10_normalization(), T.Normalize(0.1, 0.3), v2.Normalize([0.2], [0.4])])
def test_the_inverse_restores_the_pixels(normalize, image):
    pixels = T.ToTensor()(image)
    torch.testing.assert_close(ft.inverse_normalization(normalize)(normalize(pixels)), pixels)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"letters.*'leters'"):
        ft.emnist_normalization("leters")
    with pytest.raises(TypeError, match="ToTensor"):
        ft.inverse_normalization(T.ToTensor())
    with pytest.raises(ValueError, match=r"std=\[0\]"):
        ft.inverse_normalization(T.Normalize([0], [0]))
