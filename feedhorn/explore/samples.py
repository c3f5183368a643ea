"""Reading a split without touching the run that trains on it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset
from torchvision.transforms import v2

from feedhorn.datasets.albumentations_calls import is_albumentations, takes_keywords
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.order import EpochOrder
from feedhorn.engine.loader.passes import Pass
from feedhorn.engine.loader.progress import Progress
from feedhorn.engine.loader.split_loader import Role, SplitLoader
from feedhorn.engine.pipeline.understanding import apparent_levels, one_view, role_of, seen_through
from feedhorn.engine.sources.known_datasets import is_known, source_of
from feedhorn.engine.sources.wrappers import Stream, Transformed, rebuilt, with_transform
from feedhorn.transforms import composing

Steps = list[Any]


class Reader:
    """Loaders of its own: one process, a seed of its own, and no word about the files in `bad_files`."""

    def __init__(self, seed: int = 0) -> None:
        # As for validation, since training would fill an unreadable batch with other samples.
        self._progress = Progress(seed, "val", entropy=0, quiet=True)
        self.bad_files = self._progress.bad_files

    def batches(self, dataset: Any, size: int, shuffle: bool = False, collate_fn: Any = None, **options: Any) -> Pass:
        order = None if isinstance(dataset, IterableDataset) else EpochOrder(len(dataset), shuffle)
        role = Role(self._progress, Options("val", on_error="skip", **options), order)
        batches: Pass = iter(SplitLoader(dataset, role=role, sampler=order, batch_size=size, collate_fn=collate_fn))
        return batches


def require_indices(dataset: Any, purpose: str) -> None:
    if isinstance(dataset, IterableDataset):
        raise TypeError(f"{purpose} needs a dataset with a length; this one is iterable, and may never end.")


def steps_of(dataset: Any) -> Steps:
    """Every step that an item goes through, as far as can be seen."""
    if isinstance(dataset, ConcatDataset):
        return steps_of(dataset.datasets[0])
    inner = steps_of(dataset.dataset) if isinstance(dataset, Subset | Transformed | Stream) else []
    transform = getattr(dataset, "transform", None)
    return inner + ([] if transform is None else seen_through(transform))


def undo_scaling(pixels: np.ndarray, steps: Steps, view: int) -> np.ndarray:
    """One view's floats (C, H, W), back on the scale of 0 to 1 as far as `steps` can be read."""
    levels = apparent_levels(one_view(steps, view))
    if not levels.floats or len(levels.scale) not in (1, len(pixels)):
        return pixels
    scale, offset = (np.reshape(values, (-1, 1, 1)) for values in (levels.scale, levels.offset))
    return (pixels - offset) / (scale * 255)


def plain(dataset: Any, keep: Callable[[Steps], Steps] = lambda _: []) -> Any:
    """The images before their transforms, or after the steps that `keep` chooses from those."""

    def change(part: Any) -> Any:
        transform = getattr(part, "transform", None)
        steps = seen_through(transform)
        kept = keep(steps)
        # Albumentations' steps take and give arrays, which PILToTensor would refuse.
        on_arrays = any(map(is_albumentations, kept))
        if is_known(part):
            fused = with_transform(part, composing.Steps([*kept, v2.ToImage(), v2.ToPureTensor()]))
            if source_of(fused) is not None:  # The user's loader may give arrays or tensors.
                return with_classes(fused)
        # Another library's transform may be called in a way of its own.
        ordinary = any(map(role_of, one_view(steps))) and not takes_keywords(transform)
        if is_known(part) or isinstance(part, Transformed) or ordinary:
            changed = [*kept, v2.ToImage()] if on_arrays else [v2.ToImage(), *kept]
            return with_classes(with_transform(part, composing.Steps(changed)))
        return part

    return rebuilt(dataset, change)


def with_classes(part: Any) -> Any:
    """A known dataset that gives class indices, whatever its `target_transform` makes of them."""
    if not (is_known(part) and getattr(part, "target_transform", None)):
        return part
    twin = with_transform(part, part.transform)
    twin.target_transform = None
    return twin


def unpack(item: Any) -> tuple[list[np.ndarray], int]:
    """A sample's views, each uint8 or float (C, H, W), and its class, or -1."""
    parts = list(item.values()) if isinstance(item, Mapping) else item if isinstance(item, tuple | list) else [item]
    views = next(filter(None, map(_views, parts)), None)
    if views is None:
        raise TypeError(f"The samples hold no image, but {', '.join(type(part).__name__ for part in parts)}.")
    labels = [item["label"]] if isinstance(item, Mapping) and "label" in item else parts
    found = (np.asarray(part) for part in labels if isinstance(part, int | np.integer) or _is_scalar(part))
    return views, next((int(label.item()) for label in found if label.dtype.kind in "iub"), -1)


def _is_scalar(part: Any) -> bool:
    return isinstance(part, Tensor | np.ndarray) and tuple(part.shape) in ((), (1,))


def _views(part: Any) -> list[np.ndarray]:
    if isinstance(part, tuple | list):
        return [view for inner in part for view in _views(inner)]
    if isinstance(part, Image.Image):
        return [np.atleast_3d(np.asarray(part if part.mode == "L" else part.convert("RGB"))).transpose(2, 0, 1)]
    if not isinstance(part, Tensor | np.ndarray) or part.ndim < 2:
        return []
    if part.ndim > 3:  # Stacked, as FiveCrop's usually are.
        return _views(list(part))
    if isinstance(part, Tensor):
        part = (part.float() if part.is_floating_point() else part).numpy(force=True)
    pixels = part if part.dtype == np.uint8 else part.astype(np.float32, copy=False)
    last = pixels.ndim == 2 or (pixels.shape[0] > 4 >= pixels.shape[2])
    return [np.atleast_3d(pixels).transpose(2, 0, 1) if last else pixels]
