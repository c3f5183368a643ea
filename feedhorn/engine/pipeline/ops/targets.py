"""Steps for the masks and boxes that lie on the images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.cpu.moving_boxes import MovingBoxes, sides_of
from feedhorn.engine.cpu.moving_masks import MovingMasks
from feedhorn.engine.pipeline.ops.base import Op, run
from feedhorn.engine.pipeline.ops.geometry import Range

# Albumentations' allowance for rounding.
_NEARLY = 1e-7


def _boxes(images: Images) -> MovingBoxes:
    assert isinstance(images.overlay, MovingBoxes)
    return images.overlay


@dataclass(frozen=True)
class ImageOnly(Op):
    """Steps that leave pixels in place. Whatever they crop or pad on the way is none of the targets' business."""

    ops: tuple[Op, ...]

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Draws]:
        return (rng,)

    def apply(self, images: Images, rng: Draws) -> None:
        overlay, images.overlay = images.overlay, None
        run(images, self.ops, rng)
        images.overlay = overlay


@dataclass(frozen=True)
class MaskRule(Op):
    """How the step after this one treats masks."""

    nearest: int
    fill: int

    def apply(self, images: Images) -> None:
        assert isinstance(images.overlay, MovingMasks)
        images.overlay.nearest, images.overlay.fill = self.nearest, self.fill


@dataclass(frozen=True)
class ClipBoxes(Op):
    def apply(self, images: Images) -> None:
        boxes = _boxes(images)
        own = boxes.on(images.slots)[0]
        boxes.corners[own] = boxes.clipped(own)


@dataclass(frozen=True)
class FilterBoxes(Op):
    """Clip the boxes, and drop those of which too little is left."""

    width: float
    height: float
    area: float
    visibility: float = 0
    ratio: float | None = None

    def apply(self, images: Images) -> None:
        boxes = _boxes(images)
        own = boxes.on(images.slots)[0]
        whole = sides_of(boxes.corners[own]).prod(axis=1)
        boxes.corners[own] = boxes.clipped(own)
        sides = sides_of(boxes.corners[own])
        areas = sides.prod(axis=1)
        kept = (sides + _NEARLY >= (self.width, self.height)).all(axis=1) & (areas + _NEARLY >= self.area)
        kept &= (whole >= _NEARLY) & (areas + _NEARLY >= self.visibility * whole)
        if self.ratio is not None:
            kept &= sides.max(axis=1) <= self.ratio * (sides.min(axis=1) + _NEARLY)
        boxes.drop(own[~kept])


@dataclass(frozen=True)
class IoUCrop(Op):
    """SSD's crop: draw an overlap, and try windows until one holds the centre of a box that overlaps it so much.

    An overlap of 1 leaves the image whole. It must be among `overlaps`, or an image with no box would never finish.
    """

    scale: Range
    ratio: Range
    overlaps: tuple[float, ...]
    trials: int

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Draws]:
        # Streams of their own, since the number of rounds depends on the batch.
        return (rng.branch(slice(None)),)

    def apply(self, images: Images, rng: Draws) -> None:
        windows = self.windows(images, rng)
        self.crop(images, windows, windows[:, 2] > 0)

    def windows(self, images: Images, rng: Draws) -> Ints:
        """Each image's left, top, right and bottom, or zeros to leave it whole."""
        boxes, sides = _boxes(images), images.sizes[:, ::-1]
        found, waiting = np.zeros((len(images), 4), np.int64), np.unique(boxes.on(images.slots)[1])
        while len(waiting):
            fractions = rng.branch(waiting).uniform(1 + 4 * self.trials)
            least = np.array(self.overlaps)[(fractions[0] * len(self.overlaps)).astype(np.int64)]
            shares, places = fractions[1:].reshape(2, 2, self.trials, -1).transpose(0, 3, 2, 1)
            sizes = (sides[waiting, None] * between(self.scale, shares)).astype(np.int64)
            corners = ((sides[waiting, None] - sizes) * places).astype(np.int64)
            tried = np.concatenate([corners, corners + sizes], axis=2)  # (images, trials, 4)
            own, owners = boxes.on(images.slots[waiting])
            centred, overlap = _overlaps(boxes.corners[own, None], tried[owners])
            good = np.zeros(tried.shape[:2], bool)
            box, trial = np.nonzero(centred & (overlap >= least[owners, None]))
            good[owners[box], trial] = True
            ratios = sizes[..., 0] / np.maximum(sizes[..., 1], 1)
            good &= (self.ratio[0] <= ratios) & (ratios <= self.ratio[1]) & (least < 1)[:, None]
            done = good.any(axis=1)
            found[waiting[done]] = tried[done, good[done].argmax(axis=1)]
            waiting = waiting[~done & (least < 1)]
        return found

    def crop(self, images: Images, windows: Ints, chosen: NDArray[np.bool_]) -> None:
        """A box whose centre is cut off loses its area, and stays until a later step drops it."""
        boxes = _boxes(images)
        own, owners = boxes.on(images.slots[chosen])
        lost = own[~_overlaps(boxes.corners[own], windows[chosen][owners])[0]]
        images.crop(windows[:, 1::-1], np.where(chosen[:, None], sides_of(windows)[:, ::-1], images.sizes))
        boxes.corners[lost] = 0


def _overlaps(boxes: Floats, windows: Ints) -> tuple[NDArray[np.bool_], Floats]:
    """Whether each box's centre is in its window, and their intersection over their union."""
    (x0, y0, x1, y1), (left, top, right, bottom) = np.moveaxis(boxes, -1, 0), np.moveaxis(windows, -1, 0)
    x, y = (x0 + x1) / 2, (y0 + y1) / 2
    shared = (np.minimum(x1, right) - np.maximum(x0, left)) * (np.minimum(y1, bottom) - np.maximum(y0, top))
    union = (x1 - x0) * (y1 - y0) + (right - left) * (bottom - top) - shared
    return (left < x) & (x < right) & (top < y) & (y < bottom), shared / np.maximum(union, _NEARLY)
