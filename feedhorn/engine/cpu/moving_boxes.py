"""The boxes on a table of images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.cpu.overlay import homographies


class MovingBoxes:
    """An `Overlay`. Box `i` is left, top, right and bottom in `corners[i]`, and lies on the image in `owners[i]`.

    `places` say which boxes these were, as some are dropped. `sizes` has each slot's height and width.
    """

    def __init__(self, corners: Floats, owners: Ints, places: Ints, sizes: Ints) -> None:
        self.corners, self.owners, self.places, self.sizes = corners, owners, places, sizes

    def on(self, slots: Ints) -> tuple[Ints, Ints]:
        """The boxes on these images, and where each one's image is among them."""
        positions = np.full(len(self.sizes), -1)
        positions[slots] = np.arange(len(slots))
        found = np.flatnonzero(positions[self.owners] >= 0)
        return found, positions[self.owners[found]]

    def clipped(self, boxes: Ints) -> Floats:
        return self.corners[boxes].clip(0, _xyxy(self.sizes[self.owners[boxes]]))

    def drop(self, boxes: Ints) -> None:
        kept = np.delete(np.arange(len(self.owners)), boxes)
        self.corners, self.owners, self.places = self.corners[kept], self.owners[kept], self.places[kept]

    def crop(self, slots: Ints, corners: Ints, sizes: Ints) -> None:
        boxes, images = self.on(slots)
        self.corners[boxes] -= _xyxy(corners[images])
        self.sizes[slots] = sizes

    def flip(self, slots: Ints, vertical: bool) -> None:
        boxes, x = self.on(slots)[0], int(vertical)
        lengths = self.sizes[self.owners[boxes], 1 - x, None]
        self.corners[boxes, x::2] = lengths - self.corners[boxes, x::2][:, ::-1]

    def transpose(self, slots: Ints) -> None:
        boxes = self.on(slots)[0]
        self.corners[boxes] = self.corners[boxes][:, [1, 0, 3, 2]]
        self.sizes[slots] = self.sizes[slots, ::-1]

    def resize(self, slots: Ints, sizes: Ints) -> None:
        boxes, images = self.on(slots)
        # Divided last, so that a box on the edge stays exactly on it.
        self.corners[boxes] = self.corners[boxes] * _xyxy(sizes[images]) / _xyxy(self.sizes[slots][images])
        self.sizes[slots] = sizes

    def pad(self, slots: Ints, borders: Ints, mode: str) -> None:
        self.crop(slots, -borders[:, :2], self.sizes[slots] + borders[:, :2] + borders[:, 2:])

    def warp(self, slots: Ints, matrices: Floats, sizes: Ints, mode: str = "constant") -> None:
        """Each box becomes the one around its four corners."""
        boxes, images = self.on(slots)
        points = np.ones((len(boxes), 3, 4))
        points[:, :2] = self.corners[boxes][:, [[0, 2, 2, 0], [1, 1, 3, 3]]]
        moved = np.linalg.inv(homographies(matrices))[images] @ points
        moved = moved[:, :2] / moved[:, 2:]
        self.corners[boxes] = np.hstack([moved.min(axis=2), moved.max(axis=2)])
        self.sizes[slots] = sizes


def sides_of(corners: NDArray[Any]) -> NDArray[Any]:
    """(N, 2) widths and heights."""
    return corners[:, 2:] - corners[:, :2]


def _xyxy(pairs: Ints) -> Ints:
    return pairs[:, [1, 0, 1, 0]]
