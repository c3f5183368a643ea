"""One split's boxes in flat arrays, which forked workers share without copying."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.paths import PathList

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class BoxTable:
    """Image `i` has the boxes from `starts[i]` up to `starts[i + 1]`."""

    paths: PathList
    sources: Sequence[str]  # The file that annotates each image, or one for all.
    sizes: Ints  # Height and width, or 0 where the annotation gives none.
    starts: Ints
    corners: NDArray[np.float32]  # Left, top, right and bottom.
    labels: Ints  # Places in `names`.
    crowds: NDArray[np.bool_]
    areas: NDArray[np.float32]  # NaN where the annotation gives none.
    names: Sequence[str]
    category_ids: Sequence[int] | None = None  # The annotations' own number for each name.
    image_ids: Ints | None = None

    @classmethod
    def of(
        cls, paths: Sequence[str], sources: Sequence[str], sizes: Any, boxes: Sequence[Any], names: Sequence[str]
    ) -> "BoxTable":
        """From each image's list of `(left, top, right, bottom, label, crowd)`."""
        rows = np.array([box for found in boxes for box in found], float).reshape(-1, 6)
        return cls(
            PathList.of(paths),
            PathList.of(sources),
            np.array(sizes, np.int64).reshape(-1, 2),
            np.cumsum([0, *map(len, boxes)], dtype=np.int64),
            rows[:, :4].astype(np.float32),
            rows[:, 4].astype(np.int64),
            rows[:, 5] != 0,
            np.full(len(rows), np.nan, np.float32),
            names,
        )

    @property
    def owners(self) -> Ints:
        """Each box's image."""
        return np.repeat(np.arange(len(self.paths)), np.diff(self.starts))

    def source(self, image: int) -> str:
        return str(self.sources[image if len(self.sources) > 1 else 0])

    def place(self, box: int) -> tuple[str, str]:
        """The annotation file of a box, and its image."""
        image = int(np.searchsorted(self.starts, box, side="right")) - 1
        return self.source(image), self.paths.relative(image)

    def only(self, kept: NDArray[np.bool_]) -> "BoxTable":
        """The same images with some of the boxes."""
        columns = {name: getattr(self, name)[kept] for name in ("corners", "labels", "crowds", "areas")}
        return replace(self, starts=np.concatenate([[0], kept.cumsum()])[self.starts], **columns)
