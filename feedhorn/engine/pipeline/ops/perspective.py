"""Warps that take an image's corners to four other points."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import warp
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops.affine import Warp
from feedhorn.engine.pipeline.ops.base import Op

# (x, y), clockwise from the top left.
_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def _corners(sizes: Ints) -> Ints:
    return _CORNERS * (sizes[:, None, ::-1] - 1)


def _matrices(moved: Ints, corners: Ints) -> Floats:
    """The (N, 8) maps from four (N, 4, 2) points to four others. Where there is none, the image stays as it is."""
    equations: Floats = np.zeros((len(moved), 4, 2, 8))
    for axis in (0, 1):
        equations[:, :, axis, 3 * axis : 3 * axis + 2], equations[:, :, axis, 3 * axis + 2] = moved, 1
    equations[..., 6:] = -corners[..., None] * moved[:, :, None]
    equations = equations.reshape(-1, 8, 8)
    # The determinant of whole numbers is whole.
    solvable = np.abs(np.linalg.det(equations)) > 0.5
    matrices = np.tile(np.eye(3).ravel()[:8], (len(moved), 1))
    solutions = np.linalg.solve(equations[solvable], corners.reshape(-1, 8, 1)[solvable])
    # torchvision keeps them in single precision.
    matrices[solvable] = solutions[..., 0].astype(np.float32)
    return matrices


@dataclass(frozen=True)
class RandomPerspective(Op):
    warp: Warp
    distortion: float

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        choices = (self.distortion * (sizes[:, None, ::-1] // 2)).astype(np.int64) + 1
        inwards = (rng.uniform(8).T.reshape(-1, 4, 2) * choices).astype(np.int64)
        return (_corners(sizes) + inwards * (1 - 2 * _CORNERS),)

    def apply(self, images: Images, moved: Ints) -> None:
        images.warp(_matrices(moved, _corners(images.sizes)), self._sample)

    def _sample(self, source: Images, result: Images, matrices: Floats) -> None:
        fill = np.full(source.channels, self.warp.fill, np.uint8)
        if self.warp.method is None:
            warp.project_nearest(source, result, matrices, fill)
        else:
            warp.project_smooth(source, result, matrices, fill, self.warp.method)
