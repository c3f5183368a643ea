"""Each channel's mean and deviation, and each class's share."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from feedhorn.datasets import ArrayDataset, ImageFiles
from feedhorn.datasets.tasks import Task
from feedhorn.engine.pipeline.evaluation_recipe import shaping
from feedhorn.engine.pipeline.flattening import step_name
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.known_datasets import source_of
from feedhorn.engine.sources.wrappers import labels_of, parts, unwrap
from feedhorn.explore.samples import Reader, plain, require_indices, steps_of, unpack
from feedhorn.text import printable

# Values summed at a time: few enough to stay in the processor's cache.
_BLOCK = 1 << 19


class Statistics(NamedTuple):
    """One value for each channel, on the 0 to 1 scale: `Normalize(*statistics)` takes them."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, total: np.ndarray) -> "Statistics":
        """From a sum of `moments`."""
        mean, square = total[1:] / total[0]
        return cls(tuple(mean.tolist()), tuple(np.sqrt(np.maximum(square - mean**2, 0)).tolist()))


def moments(pixels: np.ndarray) -> np.ndarray:
    """(3, C): each channel's number of values, their sum and the sum of their squares. The channels are on axis 1.

    uint8 counts as 0 to 1. Sums along axis 0 come first, because NumPy does those a whole row at a time.
    """
    wide, exact, scale = (np.uint16, np.uint32, 255) if pixels.dtype == np.uint8 else (np.float64, np.float64, 1)
    total, rows = np.zeros((3, pixels.shape[1])), min(1 + _BLOCK // pixels[0].size, 1 << 16)
    total[0] = pixels.size // pixels.shape[1]
    for start in range(0, len(pixels), rows):
        block = pixels[start : start + rows].astype(wide)
        total[1] += block.sum(0, exact).reshape(total.shape[1], -1).sum(1) / scale
        total[2] += np.square(block, out=block).sum(0, exact).reshape(total.shape[1], -1).sum(1) / scale**2
    return total


def statistics(dataset: Any, num_threads: int | None = None) -> Statistics:
    """Over all pixels of a dataset, resized and cropped as its transforms do it, but with no chance and no scaling."""
    require_indices(dataset, "statistics()")
    dataset, reader, total = plain(dataset, shaping), Reader(), np.zeros((3, 1))
    source = source_of(unwrap(dataset)[0])
    cropped = any(step_name(step) == "CenterCrop" for step in steps_of(dataset)[-3:-2])
    stacked = isinstance(source, Arrays) or (cropped and source is not None)
    # A few at a time where sizes differ, since each may be a whole photo.
    size, collate = (256 if isinstance(source, Arrays) else 32, None) if stacked else (8, list)
    with closing(reader.batches(dataset, size, num_threads=num_threads, collate_fn=collate)) as batches:
        for batch in batches:
            for pixels in [batch[0].numpy()] if stacked else (unpack(item)[0][0].swapaxes(0, 1) for item in batch):
                if pixels.dtype != np.uint8 and not -1e-3 <= pixels.min() <= pixels.max() <= 1.001:
                    raise ValueError(
                        f"The dataset gives values from {pixels.min():.3g} to {pixels.max():.3g}, and how it scales "
                        "them cannot be read. Let it give PIL images, uint8, or floats from 0 to 1."
                    )
                total = total + moments(pixels)
    if bad := list(reader.bad_files):
        warnings.warn(
            f"The statistics leave out {len(bad)} unreadable file(s), such as {printable(bad[0])}. See dm.audit().",
            stacklevel=3,
        )
    return Statistics.of(total)


def count_labels(dataset: Any) -> Counter[int]:
    """How many samples have each label. Images are read only where the labels are not on record."""
    require_indices(dataset, "Counting classes")
    if (labels := labels_of(dataset)) is not None:
        return label_counts(labels)
    batches = Reader().batches(plain(dataset), 8, num_threads=0, collate_fn=list)
    return Counter(unpack(item)[1] for batch in batches for item in batch)


def label_counts(labels: np.ndarray) -> Counter[int]:
    """A sample with several classes counts for each. An unlabelled one counts for -1."""
    if labels.ndim == 1:
        return Counter(labels.tolist())
    return +Counter({**dict(enumerate((labels > 0).sum(0).tolist())), -1: int((labels[:, 0] < 0).sum())})


def task_in(dataset: Any) -> Task:
    """What a dataset's labels are, as far as it says."""
    return next((part.task for part in parts(dataset) if isinstance(part, ArrayDataset | ImageFiles)), "multiclass")


def all_labels(counts: Sequence[Counter[int]], classes: Sequence[object]) -> list[int]:
    """Every class, even one with no samples, then any other label that occurs."""
    return sorted(set(range(len(classes))).union(*counts), key=lambda label: (label < 0, label))
