"""Each dataset's channel statistics, on the 0 to 1 scale, as a torchvision `Normalize`."""

import torch
from torchvision.transforms import Normalize

_EMNIST = {
    "balanced": (0.175, 0.333),
    "byclass": (0.174, 0.332),
    "bymerge": (0.174, 0.332),
    "digits": (0.173, 0.332),
    "letters": (0.172, 0.331),
    "mnist": (0.173, 0.332),
}


def cifar10_normalization() -> Normalize:
    """The statistics of CIFAR-10's training images."""
    return Normalize((125.3 / 255, 123.0 / 255, 113.9 / 255), (63.0 / 255, 62.1 / 255, 66.7 / 255))


def cifar100_normalization() -> Normalize:
    """The statistics of CIFAR-100's training images."""
    return Normalize((129.3 / 255, 124.1 / 255, 112.4 / 255), (68.2 / 255, 65.4 / 255, 70.4 / 255))


def imagenet_normalization() -> Normalize:
    """The statistics that most pretrained models expect."""
    return Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def stl10_normalization() -> Normalize:
    """The statistics that pl_bolts uses for STL-10."""
    return Normalize((0.43, 0.42, 0.39), (0.27, 0.26, 0.27))


def mnist_normalization() -> Normalize:
    """Map one channel to the range -1 to 1, as pl_bolts does for the MNIST family."""
    return Normalize((0.5,), (0.5,))


def emnist_normalization(split: str) -> Normalize:
    """The statistics of one EMNIST split."""
    if split not in _EMNIST:
        raise ValueError(f"split must be one of {', '.join(_EMNIST)}; got {split!r}.")
    mean, std = _EMNIST[split]
    return Normalize((mean,), (std,))


def inverse_normalization(normalize: Normalize) -> Normalize:
    """The `Normalize` that undoes `normalize` (v1 or v2), for showing a batch."""
    if not (hasattr(normalize, "mean") and hasattr(normalize, "std")):
        raise TypeError(f"normalize must be a Normalize, such as cifar10_normalization(); got {normalize!r}.")
    mean, std = (torch.as_tensor(x, dtype=torch.float64).flatten() for x in (normalize.mean, normalize.std))
    if not std.all():
        raise ValueError(f"Only a Normalize whose std has no zero can be undone; got std={normalize.std}.")
    return Normalize((-mean / std).tolist(), (1 / std).tolist())
