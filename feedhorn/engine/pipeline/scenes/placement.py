"""Where an evaluation pipeline puts an image, found by sending marks through it, and the way back from there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import grid_sample

from feedhorn.engine.cpu.kernels.table import Floats
from feedhorn.engine.generators import user_code
from feedhorn.engine.pipeline.scenes.joint import Joint, WithMask

# Two boxes near the middle, which a crop spares, as shares of the sides. No flip or turn takes them to themselves.
_MARKS = np.array([[0.36, 0.38, 0.5, 0.48], [0.52, 0.54, 0.63, 0.64]])
_FIRST_MARK = 1 << 15  # Above any class or fill.
_REPEATS = 16


@dataclass(frozen=True)
class Placement:
    """A place (x, y) in a file of `size` goes to `place * scale + shift` in a result of `result_size`."""

    size: tuple[int, int]
    result_size: tuple[int, ...]
    scale: Floats
    shift: Floats

    def boxes_back(self, boxes: Tensor) -> Tensor:
        corners = (boxes.double().reshape(-1, 2, 2).numpy() - self.shift) / self.scale
        return torch.from_numpy(np.sort(corners, axis=1).clip(0, self.size[::-1]).reshape(-1, 4)).float()

    def mask_back(self, prediction: Tensor, ignore_index: int) -> Tensor:
        """Classes of (H, W), or scores of (classes, H, W), which may be smaller than the result in proportion."""
        shape = prediction.shape[-2:]
        if abs(shape[0] * self.result_size[1] - shape[1] * self.result_size[0]) > max(self.result_size):
            raise ValueError(f"A prediction is {tuple(shape)}, but the transforms give its image {self.result_size}.")
        # Where each pixel's centre went, as a share of the result's side.
        x, y = (
            torch.from_numpy(((np.arange(side) + 0.5) * scale + shift) / length)
            for side, scale, shift, length in zip(
                self.size[::-1], self.scale, self.shift, self.result_size[::-1], strict=True
            )
        )
        cut_off = ((y < 0) | (y >= 1))[:, None] | (x < 0) | (x >= 1)
        if prediction.is_floating_point():
            grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).float() * 2 - 1
            scores = grid_sample(prediction[None].float(), grid[None], padding_mode="border", align_corners=False)
            return scores[0].masked_fill(cut_off, torch.nan)
        rows, columns = ((shares * side).long().clamp(0, side - 1) for shares, side in zip((y, x), shape, strict=True))
        return prediction[rows][:, columns].long().masked_fill(cut_off, ignore_index)


class Placements:
    def __init__(self, joint: Joint, channels: int) -> None:
        self._joint, self._mode = joint, "RGB" if channels == 3 else "L"
        self._found: dict[tuple[int, int], Placement] = {}

    def of(self, sides: Sequence[int]) -> Placement:
        size = sides[0], sides[1]
        if size not in self._found:
            with user_code(0):
                first, *others = (self._probe(size) for _ in range(1 if self._found else _REPEATS))
            if not all(np.allclose([one.scale, one.shift], [first.scale, first.shift], atol=1e-3) for one in others):
                raise _no_way_back("move it at random")
            self._found[size] = first
        return self._found[size]

    def _probe(self, size: tuple[int, int]) -> Placement:
        image = Image.new(self._mode, size[::-1])
        return self._by_masks(image, size) if isinstance(self._joint, WithMask) else self._by_boxes(image, size)

    def _by_boxes(self, image: Image.Image, size: tuple[int, int]) -> Placement:
        marks, ones = _MARKS * (size[::-1] * 2), torch.ones(2, dtype=torch.int64)
        given = {"boxes": torch.tensor(marks).float(), "labels": ones, "iscrowd": 0 * ones, "area": ones.float()}
        result, target = self._joint(image, {**given, "image_id": torch.tensor(0)})
        if len(target["boxes"]) != 2:
            raise _no_way_back("crop off most of it, or drop large boxes")
        before, after = marks.reshape(2, 2, 2), target["boxes"].double().numpy().reshape(2, 2, 2)
        centres = before.mean(axis=1), after.mean(axis=1)
        scale = np.diff(centres[1], axis=0)[0] / np.diff(centres[0], axis=0)[0]
        shift = centres[1][0] - centres[0][0] * scale
        if not np.allclose(np.sort(before * scale + shift, axis=1), after, atol=0.01):
            raise _no_way_back("turn or warp it, or crop off most of it")
        return Placement(size, tuple(result.shape[-2:]), scale, shift)

    def _by_masks(self, image: Image.Image, size: tuple[int, int]) -> Placement:
        fits = []
        for axis in (1, 0):
            numbers = np.ascontiguousarray(np.indices(size, np.int32)[axis] + _FIRST_MARK)
            lines = np.asarray(self._joint.as_written(image, torch.from_numpy(numbers))[1]).astype(int) - _FIRST_MARK
            lines = lines.reshape(shape := lines.shape[-2:])
            lines = lines if axis else lines.T
            line = lines.max(axis=0)
            inside = np.flatnonzero(line >= 0)
            steps = np.diff(line[inside])
            if not len(inside) or ((lines >= 0) & (lines != line)).any() or (steps > 0).any() == (steps < 0).any():
                raise _no_way_back("turn, warp or mirror its edges, or change its mask's values")
            # An end that is missed by less than one step was left out by scaling, and not by a crop.
            ends, reach = np.sort(line[inside[[0, -1]]]) + np.array([0, 1]), abs(steps).max()
            ends = np.where(abs(ends - (0, size[axis])) < reach, (0, size[axis]), ends)[:: 1 if steps.max() > 0 else -1]
            scale = len(inside) / (ends[1] - ends[0])
            fits.append((scale, inside[0] - ends[0] * scale))
        return Placement(size, shape, *np.array(fits).T)


def _no_way_back(what: str) -> ValueError:
    return ValueError(
        f"Predictions cannot be mapped back to an image, because its split's transforms {what}. Evaluate with "
        "transforms that only scale, pad, flip and crop it, and always in the same way."
    )
