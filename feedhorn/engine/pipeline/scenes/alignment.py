"""Whether code that feedhorn cannot read keeps an image and its target in step, found by sending marks through it."""

from collections.abc import Sequence
from typing import Any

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

_DRAWS, _CELLS, _LONGEST = 16, 16, 256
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
    masks, side = isinstance(joint, WithMask), max(min(size) // _CELLS, 4)
    shape = size[0] // side, size[1] // side
    order = np.random.default_rng(0).permutation(shape[0] * shape[1]).reshape(shape)
    cells = np.where(order < order.size // 4, 1 + order % 2, 0)  # A quarter of them, in two halves.
    halves = np.pad(cells.repeat(side, 0).repeat(side, 1), [(0, length % side) for length in size])
    corners = torch.from_numpy(np.argwhere(cells)[:, ::-1] * side).float()
    boxes, failures = torch.cat([corners, corners + side], dim=1), 0

    def run(seed: int, half: int, marked: bool) -> tuple[Tensor, Tensor]:
        image = Image.fromarray(np.where(halves == half, np.uint8(_MARK), np.uint8(_GROUND)))
        target = _target(joint, (halves > 0) & marked, boxes)
        with user_code(seed):
            result, target = joint(image.convert("RGB" if channels == 3 else "L"), target)
        sides = result.shape[-2:]
        return _shrunk(result, sides), _shrunk(target if masks else _filled(target["boxes"], sides), sides)

    for seed in range(_DRAWS):
        try:
            # With the same draws and the same histogram, noise, padding and changes of colour cancel out.
            image, target = run(seed, 1, True)
            change = (image - run(seed, 2, True)[0]).abs().amax(dim=0)
            in_target = (target != (run(seed, 1, False)[1] if masks else 0)).any(dim=0)
        except Exception:  # Code that needs a real sample gives no verdict.
            continue
        if len(target.unique()) > 4:  # The two classes, and room for padding.
            raise TargetError(
                "The transforms blend the classes of a mask, which makes up others along the edges. Resize masks with "
                f"interpolation=InterpolationMode.NEAREST. {_ESCAPE}"
            )
        failures += _lie_apart(change, in_target)
        if failures == 3:
            names = printable(some(list(map(step_name, unread_steps(joint))), 4))
            raise TargetError(
                f"On a drawn image, the transforms left the {'mask' if masks else 'boxes'} out "
                f"of step with the image. Look at {names}: what moves one must move the other, with the same draws. "
                f"One torchvision.transforms.v2 pipeline for both does that. {_ESCAPE}"
            )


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
    return {"boxes": boxes.clone(), "labels": ones, "iscrowd": 0 * ones, "area": ones.float(), "image_id": ones[0] * 0}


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
