"""What follows the image in a sample."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from feedhorn.datasets.tasks import Extras, extras_at, sample_value
from feedhorn.engine.cpu.kernels.table import Ints


@dataclass(frozen=True)
class Targets:
    """A source's target columns, each with one entry a row."""

    labels: np.ndarray
    extras: Extras = field(default_factory=dict)

    def at(self, rows: Ints) -> "Targets":
        """A copy of these rows."""
        return Targets(self.labels.take(rows, 0), {name: column.take(rows, 0) for name, column in self.extras.items()})

    def batch(self, rows: slice) -> list[Any]:
        """What follows the images in a batch of these rows, as `default_collate` would make it, with no copy."""
        labels = _collated(self.labels[rows])
        if not self.extras:
            return [labels]
        return [labels, {name: _collated(column[rows]) for name, column in self.extras.items()}]

    def samples(self, rows: slice) -> list[tuple[Any, ...]]:
        """What follows the image in each of these rows' samples, before any `target_transform`."""
        if self.labels.dtype.kind == "i" and not self.extras:
            return [(label,) for label in self.labels[rows].tolist()]
        places = range(len(self.labels))[rows]
        return [(sample_value(self.labels, row), *extras_at(self.extras, row)) for row in places]


def _collated(values: np.ndarray) -> Any:
    return values.tolist() if values.dtype.kind in "UO" else torch.from_numpy(values)
