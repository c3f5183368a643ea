"""MixUp and CutMix as a `batch_transform`, without the copies of the whole batch that their libraries make.

The library still draws the parameters and mixes the labels. A copy of its object hands only the pixels to a kernel.
"""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from feedhorn.engine.cpu.kernels.mixing import Singles, mix_in_place
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.cpu.unwritten import Unwritten
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import attributes, is_altered

Kernel = Callable[[Singles, Ints, Ints, Singles], None]
_TIMM = "timm.data.mixup"
_TIMM_ATTRIBUTES = {
    *("mixup_alpha", "cutmix_alpha", "cutmix_minmax", "mix_prob", "switch_prob", "mode", "correct_lam"),
    *("label_smoothing", "num_classes", "multi_label", "mixup_enabled"),
}


def mixer(transform: Callable[..., Any], in_place: bool = True, mix: Kernel = mix_in_place) -> Callable[[Any], Any]:
    """`transform` as a function of one batch. `in_place` says that nobody else holds the batch's images."""
    if isinstance(transform, getattr(sys.modules.get(_TIMM), "Mixup", ())):
        return partial(_call_timm, transform, in_place, mix)
    return (in_place and _with_kernels(transform, mix)) or transform


def mixes_once(step: Step) -> bool:
    """Whether a `batch_transform` hands each batch to the kernel once, and does nothing else with its pixels."""
    if type(step) is v2.RandomChoice:
        return _is_plain(step, {"transforms", "p"}) and all(map(_is_torchvisions, step.transforms))
    return _is_torchvisions(step) or _is_timms(step)


def mix_unwritten(step: Step, batch: list[Any]) -> tuple[Any, Callable[[], object]]:
    """`mixer(step)(batch)`, for a batch that starts with `Unwritten` images, and a call that then writes its pixels."""
    images: Unwritten = batch[0]
    if mixes_once(step) and images.can_be_mixed:
        room, calls = images.room(), list[Callable[[], None]]()
        with _one_torch_thread():
            result = mixer(step, mix=lambda *how: calls.append(partial(images.mix_into, *how)))([room, *batch[1:]])
        # Another release of the library might not call the kernel.
        if len(calls) == 1 and result[0] is room:
            return result, calls[0]
    return mixer(step)([images.plain(), *batch[1:]]), lambda: None


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """For the labels. torch's other threads would go on spinning afterwards, on the cores that make the pixels."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _is_torchvisions(step: Step) -> bool:
    return type(step) in (v2.MixUp, v2.CutMix) and _is_plain(step, {"alpha", "num_classes"})


def _is_timms(step: Step) -> bool:
    known = type(step) is getattr(sys.modules.get(_TIMM), "Mixup", None) and _is_plain(step, _TIMM_ATTRIBUTES)
    return known and hasattr(step, "_params_per_batch") and hasattr(step, "_params_per_elem")


def _is_plain(step: Step, known: set[str]) -> bool:
    return attributes(step).keys() <= known and not is_altered(step)


def _fits_the_kernel(images: object) -> bool:
    return (
        isinstance(images, Tensor)
        and (images.ndim, images.dtype, images.is_cpu, images.requires_grad) == (4, torch.float32, True, False)
        and images.is_contiguous()
        and images.numel() > 0
    )


def _with_kernels(step: Step, mix: Kernel) -> Step | None:
    """A copy of a torchvision mixer, or of a container of nothing else, that works in place."""
    changed: dict[str, object]
    if _is_torchvisions(step):
        changed = {"transform": partial(_mix_rolled, step, mix)}
    elif type(step) in (v2.RandomChoice, v2.RandomApply, v2.Compose) and _is_plain(step, {"transforms", "p"}):
        changed = {"transforms": (parts := [_with_kernels(part, mix) for part in step.transforms])}
        if None in parts:
            return None
    else:
        return None
    vars(result := copy.copy(step)).update(changed)
    return result


def _mix_rolled(step: Step, mix: Kernel, value: Any, parameters: dict[str, Any]) -> Any:
    """torchvision mixes each image with the one before it."""
    if not _fits_the_kernel(value) or len(value) != parameters["batch_size"]:
        return step.transform(value, parameters)
    count, _, height, width = value.shape
    left, top, right, bottom = parameters.get("box", (0, 0, width, height))
    share = 0.0 if isinstance(step, v2.CutMix) else parameters["lam"]
    boxes, weights = np.tile((top, left, bottom, right), (count, 1)), np.tile((share, 1 - share), (count, 1))
    mix(value.numpy(), np.arange(count)[None, ::-1], boxes, weights.astype(np.float32))
    return value


def _call_timm(step: Step, in_place: bool, mix: Kernel, batch: Any) -> list[Any]:
    if not isinstance(batch, list | tuple) or len(batch) < 2:
        raise TypeError(
            f"timm's Mixup needs a batch of images and labels, got a {type(batch).__name__}. "
            "Pass a function as batch_transform, and call the Mixup on those two in it."
        )
    images, labels, *rest = batch
    if len(images) % 2:
        raise ValueError(
            f"timm's Mixup needs an even number of images, got {len(images)}. "
            "Use an even batch_size, with drop_last=True."
        )
    if in_place and _is_timms(step) and _fits_the_kernel(images):
        step = copy.copy(step)
        step._mix_batch = step._mix_elem = step._mix_pair = partial(_mix_mirrored, copy.copy(step), mix)
    return [*step(images, labels), *rest]


def _mix_mirrored(step: Step, mix: Kernel, images: Tensor) -> float | Tensor:
    """timm mixes the first image with the last, and so on inwards. Return the share that each keeps of its label."""
    count, _, height, width = images.shape
    if whole := step.mode not in ("elem", "pair"):
        shares, cuts = (np.array([value]) for value in step._params_per_batch())
    else:
        shares, cuts = step._params_per_elem(count if step.mode == "elem" else count // 2)
    boxes = np.outer(shares != 1, (0, 0, height, width))
    weights = np.stack([shares * ~cuts, 1 - shares * ~cuts], axis=1).astype(np.float32)
    for i in np.flatnonzero(cuts & (shares != 1)):
        (top, bottom, left, right), shares[i] = sys.modules[_TIMM].cutmix_bbox_and_lam(
            images.shape, shares[i], ratio_minmax=step.cutmix_minmax, correct_lam=step.correct_lam
        )
        boxes[i] = top, left, bottom, right
    places = np.arange(count)
    draw = {"elem": places, "pair": np.minimum(places, places[::-1])}.get(step.mode, places * 0)
    mix(images.numpy(), np.stack([places, places[::-1]], axis=1)[: count // 2], boxes[draw], weights[draw])
    return float(shares[0]) if whole else torch.from_numpy(shares[draw, None])
