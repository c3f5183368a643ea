"""Reading figures back, and datasets that the engine does not know."""

import numpy as np
import torch
from torch.utils.data import Dataset

from tests.datamodules.helpers import numbered
from tests.datasets.helpers import encode, write

# Markup, mathtext that does not parse, and a terminal's escape.
AWKWARD = ["$\\oops{$", "<b>x&y", "red\x1b[31m"]


def tiles(figure):
    """Each picture's pixels and title. The figure is drawn first, which is when titles are parsed."""
    figure.canvas.draw()
    return [(np.asarray(axes.images[0].get_array()), axes.get_title()) for axes in figure.axes]


def numbers(figure):
    return [int(pixels[0, 0, 0]) for pixels, _ in tiles(figure)]


def awkward_folder(root):
    return write(root, {f"{AWKWARD[n % 3]}/{n}.png": encode(image) for n, image in enumerate(numbered(6))})


def small_cifar(root, images, labels):
    """A CIFAR-10 cache whose training and test splits both hold these (N, 32, 32, 3) images."""
    folder = root / "CIFAR10" / "complete"
    folder.mkdir(parents=True)
    for name in "training.pt", "test.pt":
        torch.save((torch.tensor(images).permute(0, 3, 1, 2).flatten(1), torch.tensor(labels)), folder / name)
    return root


class Own(Dataset):
    """Six numbered images, with no labels on record."""

    def __init__(self, transform=lambda image: image):
        self.images, self.transform = numbered(6), transform

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.transform(self.images[index]), index // 4
