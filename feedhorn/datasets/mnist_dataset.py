"""MNIST and the datasets that share its file format."""

import gzip
import math
import string
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feedhorn.datasets.base_dataset import LightDataset
from feedhorn.text import printable


class MNIST(LightDataset):
    """70,000 handwritten digits of 28 by 28 grey pixels. `data` is (N, 28, 28), as in torchvision."""

    DATASET_NAME = "MNIST"
    BASE_URL = ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/")
    FILES = {
        "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    }
    ADOPT_FROM: tuple[str, ...] = ("MNIST/raw", "BinaryMNIST/raw")
    classes = tuple(string.digits)

    def parse(self, folder: Path, train: bool) -> tuple[Tensor, Tensor]:
        return read_idx_pair(folder / ("train" if train else "t10k"))


class FashionMNIST(MNIST):
    """70,000 pictures of clothing in MNIST's shape."""

    DATASET_NAME = "FashionMNIST"
    BASE_URL = (
        "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    )
    FILES = {
        "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    }
    ADOPT_FROM = ("FashionMNIST/raw",)
    classes = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


class Binary(LightDataset):
    """Mixin: pixels above `threshold` become 255 and the others 0, in a cache of their own beside the grey one."""

    def __init__(self, *args: Any, threshold: float = 127, **kwargs: Any) -> None:
        self._threshold = threshold
        super().__init__(*args, **kwargs)

    @property
    def threshold(self) -> float:
        return self._threshold

    def parse(self, folder: Path, train: bool) -> tuple[Tensor, Tensor]:
        images, labels = super().parse(folder, train)
        return images.gt(float(self.threshold)).to(images.dtype).mul_(255), labels

    def _cache_names(self) -> dict[Any, str]:
        prefix = "binary" if math.floor(self.threshold) == 127 else f"binary{math.floor(self.threshold)}"
        return {part: f"{prefix}_{name}" for part, name in super()._cache_names().items()}


class BinaryMNIST(Binary, MNIST):
    """MNIST in black and white."""

    classes = MNIST.classes  # Said again, so that a datamodule knows them before the download.


def read_idx_pair(prefix: Path, suffix: str = "") -> tuple[Tensor, Tensor]:
    """Return the images and the labels in the two IDX files whose names start with `prefix`."""
    return _read_idx(f"{prefix}-images-idx3-ubyte{suffix}", 3), _read_idx(f"{prefix}-labels-idx1-ubyte{suffix}", 1)


def _read_idx(file: str, ndim: int) -> Tensor:
    with (gzip.open if file.endswith(".gz") else open)(file, "rb") as stream:
        magic, *shape = np.frombuffer(stream.read(4 + 4 * ndim), ">u4").tolist()
        values = np.frombuffer(stream.read(), np.uint8)
    if magic != 0x800 + ndim or len(values) != math.prod(shape):
        raise ValueError(
            f"{printable(file)} is not a whole IDX file: its header says {shape}, and {len(values)} bytes follow."
        )
    return torch.tensor(values).view(shape)
