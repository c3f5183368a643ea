"""Whether code that feedhorn cannot read keeps an image and its target in step, found by sending marks through it."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d

from feedhorn.engine.generators import user_code
from feedhorn.engine.pipeline.flattening import step_name
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import meaning_of
from feedhorn.engine.pipeline.scenes.checks import all_steps
from feedhorn.engine.pipeline.scenes.joint import Joint, TargetError, WithMask
from feedhorn.text import printable, some

_Sign = Literal["apart", "unrelated", "blended"]
_DRAWS, _MOST_DRAWS, _CELLS, _LONGEST = 16, 48, 16, 256
_GROUND, _MARK = 60, 170  # Grey levels that stay apart if they are inverted or solarised.
_ESCAPE = "If that is intended, set dm.check_alignment = False."


def unread_steps(joint: Joint) -> list[Step]:
    """The steps that are not known to treat an image and its target alike."""
    if joint.target_step is not None:
        return [joint.pipeline, joint.target_step]
    own = (step for step in all_steps(joint.pipeline) if joint.calling != "image")
    return [step for step in own if meaning_of(step) is None]


def check_alignment(joint: Joint, size: Sequence[int], channels: int) -> None:
    """Refuse a pipeline after which marked cells lie in one place in the image, and in another in its target."""
    drawing = _Drawing(joint, size, channels)
    seen: Counter[_Sign | None] = Counter()
    for seed in range(_MOST_DRAWS):
        # A move that is seldom drawn needs more draws to show again.
        if seed >= _DRAWS and not (seen["apart"] or seen["unrelated"] > 1):
            return
        with suppress(Exception):  # Code that needs a real sample gives no verdict.
            seen[drawing.sign(seed)] += 1
        if seen["blended"]:
            raise TargetError(
                "The transforms blend the classes of a mask, which makes up others along the edges. Resize masks with "
                f"interpolation=InterpolationMode.NEAREST. {_ESCAPE}"
            )
        if seen["apart"] == 3 or seen["unrelated"] > max(seed, _DRAWS) / 2:
            names = printable(some(list(map(step_name, unread_steps(joint))), 4))
            raise TargetError(
                f"On a drawn image, the transforms left the {'mask' if isinstance(joint, WithMask) else 'boxes'} out "
                f"of step with the image. Look at {names}: what moves one must move the other, with the same draws. "
                f"One torchvision.transforms.v2 pipeline for both does that. {_ESCAPE}"
            )


class _Drawing:
    """A grid in which a quarter of the cells are marked, in two halves."""

    def __init__(self, joint: Joint, size: Sequence[int], channels: int) -> None:
        side = max(min(size) // _CELLS, min(min(size) // 10, 8), 4)
        shape = size[0] // side, size[1] // side
        order = np.random.default_rng(0).permutation(shape[0] * shape[1]).reshape(shape)
        cells = np.where(order < order.size // 4, 1 + order % 2, 0)
        corners = torch.from_numpy(np.argwhere(cells)[:, ::-1] * side).float()
        self._halves = np.pad(
            cells.astype(np.uint8).repeat(side, 0).repeat(side, 1), [(0, length % side) for length in size]
        )
        self._boxes = torch.cat([corners, corners + side], dim=1)
        self._joint, self._mode = joint, "RGB" if channels == 3 else "L"

    def sign(self, seed: int) -> _Sign | None:
        """What is wrong with one draw."""
        # With the same draws and the same histogram, noise, padding and changes of colour cancel out.
        (image, target), (other, again) = self._run(seed, 1), self._run(seed, 2)
        repeats = torch.equal(target, again)
        blank = self._run(seed, 0)[1] if isinstance(self._joint, WithMask) or not repeats else torch.zeros(())
        if repeats:
            if len(blank.unique()) <= 2 and (~torch.isin(target.unique(), blank)).sum() > 2:
                return "blended"
            if not _lie_apart((image - other).abs().amax(dim=0), (target != blank).any(dim=0)):
                return None
            if torch.equal(image, self._run(seed, 1)[0]):
                return "apart" if _likeness(*self._run(seed, 3)) < 0.6 else None
        # The code has a generator of its own, so one run must tell. It cannot if it holds other samples' objects.
        return "unrelated" if len(blank.unique()) == 1 and _likeness(*self._run(seed, 3)) < 0.15 else None

    def _run(self, seed: int, halves: int) -> tuple[Tensor, Tensor]:
        """The image shows the halves whose bits are set. The target has both, or nothing if the image has nothing."""
        image = Image.fromarray(np.where((self._halves & halves) > 0, np.uint8(_MARK), np.uint8(_GROUND)))
        target = _target(self._joint, (self._halves > 0) & bool(halves), self._boxes if halves else self._boxes[:0])
        with user_code(seed):
            result, target = self._joint(image.convert(self._mode), target)
        if not isinstance(self._joint, WithMask):
            target = _filled(target["boxes"], result.shape[-2:])
        sides = min(result.shape[-2:], target.shape[-2:], key=math.prod)
        target = _shrunk(target, sides)
        return _shrunk(result, sides), target.masked_fill(target == getattr(self._joint, "ignore_index", 0), 0)


def _filled(boxes: Tensor, size: Sequence[int]) -> Tensor:
    inside = torch.zeros(size)
    for left, top, right, bottom in boxes.round().clamp(min=0).long().tolist():
        inside[top:bottom, left:right] = 1
    return inside


def _target(joint: Joint, marked: np.ndarray, boxes: Tensor) -> Any:
    if isinstance(joint, WithMask):
        last = joint.classes - 1
        return torch.from_numpy(marked * np.array(last, np.uint8 if max(last, joint.ignore_index) < 256 else np.int32))
    ones = torch.ones(len(boxes), dtype=torch.int64)
    columns = {"boxes": boxes.clone(), "labels": ones, "iscrowd": 0 * ones, "area": ones.float()}
    return columns | {"image_id": torch.tensor(0)}


def _shrunk(planes: Any, size: Sequence[int]) -> Tensor:
    """(C, H, W), at `size` or a whole fraction of it."""
    planes = torch.from_numpy(np.asarray(planes).astype(np.float32))
    sides = [max(side // -(-max(size) // _LONGEST), 1) for side in size]
    return interpolate(planes.reshape(1, -1, *planes.shape[-2:]), sides, mode="nearest-exact")[0]


def _lie_apart(change: Tensor, in_target: Tensor) -> bool:
    """Erasing hides marks and a mirrored border adds some, so it is enough for either set to lie within the other."""
    in_image, faint = change > change.max() / 2, (change / change.max() - 0.5).abs() < 0.25
    least, most = sorted([int(in_image.sum()), int(in_target.sum())])
    if least < max(most / 3, change.numel() / 50) or faint.sum() > in_image.sum():
        return False  # Too little is left of the marks, or they are too blurred, to tell.
    pairs = (in_image, in_target), (in_target, in_image)
    return all(max_pool2d(other[None].float(), 3, 1, 1)[0][one].mean() < 0.75 for one, other in pairs)


def _likeness(image: Tensor, target: Tensor) -> float:
    """How closely the best channel follows the target, from 0 to 1. It is NaN if either is blank."""
    pairs = torch.corrcoef(torch.cat([image, target]).flatten(1))[: len(image), len(image) :].abs()
    return math.nan if pairs.isnan().all() else float(pairs.nan_to_num().max())
