"""A loader's figure counts only if it did the whole job."""

import torch
from torch import Tensor

from benchmarks.workloads import MEAN, STD, Workload


def verify(images: Tensor | list[Tensor], workload: Workload) -> None:
    """Raise unless `images` are the workload's views, each a normalised float32 NCHW batch on the CPU."""
    views = list(images) if isinstance(images, list | tuple) else [images]
    found = [(view.device.type, view.dtype, tuple(view.shape[1:])) for view in views]
    expected = [("cpu", torch.float32, (3, workload.size, workload.size))] * (2 if workload.recipe == "simclr" else 1)
    if found != expected:
        raise ValueError(f"{workload.name} needs batches of {expected}; got {found}.")
    for view in views:
        pixels = view * torch.tensor(STD).view(3, 1, 1) + torch.tensor(MEAN).view(3, 1, 1)
        # Only normalising gives negative values, and only the right statistics undo to the range of pixels.
        if not (view.min() < 0 and pixels.min() > -0.01 and pixels.max() < 1.01 and pixels.std((2, 3)).max() > 0.01):
            raise ValueError(f"{workload.name} needs normalised images; got values from {view.min()} to {view.max()}.")
