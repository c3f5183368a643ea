"""What follows the image in a sample."""

from dataclasses import dataclass
from typing import Any

import torch

from feedhorn.engine.cpu.kernels.table import Ints


@dataclass(frozen=True)
class Targets:
    """A source's target columns, each with one entry a row."""

    labels: Ints

    def batch(self, rows: Ints) -> list[Any]:
        """What follows the images in a batch of these rows, as `default_collate` would make it."""
        return [torch.from_numpy(self.labels[rows])]

    def samples(self, rows: Ints) -> list[tuple[Any, ...]]:
        """What follows the image in each of these rows' samples, before any `target_transform`."""
        return [(label,) for label in self.labels[rows].tolist()]
