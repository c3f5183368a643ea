"""Applying a split's transform to a sample of someone's own dataset, which may hold masks or boxes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path
from torchvision import tv_tensors

from feedhorn.datasets.albumentations_calls import call_transform
from feedhorn.engine.pipeline.understanding import moves_pixels, takes_whole_sample

_GEOMETRIC_KEYS = {"boxes", "bboxes", "bbox", "keypoints", "mask", "masks"}


def transform_item(item: Any, transform: Callable[[Any], Any]) -> Any:
    """Transform the image, which comes first, and move with it whatever lies on it."""
    if isinstance(item, Mapping):
        # A v2 pipeline passes over a plain tensor. The user's own function of the dict may well move it.
        plain = [leaf for path, leaf in tree_flatten_with_path(item)[0] if path and _is_plain_target(leaf, path[-1])]
        if plain and takes_whole_sample(transform) and moves_pixels(transform):
            raise _left_behind(plain[0])
        return transform(item)
    if not isinstance(item, tuple | list):
        return call_transform(transform, item)
    image, *rest = item
    if not all(isinstance(part, int | str) for part in rest):
        targets = [leaf for path, leaf in tree_flatten_with_path(rest)[0] if _lies_on(image, leaf, path[-1])]
        untyped = [target for target in targets if not isinstance(target, tv_tensors.TVTensor)]
        if targets and not untyped and takes_whole_sample(transform):
            return _like(item, transform(tuple(item)))
        if targets and moves_pixels(transform) is not False:
            raise _left_behind((untyped or targets)[0])
    return _like(item, [call_transform(transform, image), *rest])


def _left_behind(target: Any) -> ValueError:
    return ValueError(
        f"The samples hold a {type(target).__name__} that lies on the image, and the split's transforms may move the "
        "image without it. Give masks and boxes as torchvision's tv_tensors.Mask and BoundingBoxes, with a v2.Compose "
        "of v2 steps; or transform both inside the dataset."
    )


def _is_plain_target(value: Any, key: Any) -> bool:
    return type(value) in (Tensor, np.ndarray, Image.Image) and getattr(key, "key", None) in _GEOMETRIC_KEYS


def _like(item: Any, parts: Any) -> Any:
    return item._make(parts) if hasattr(item, "_make") else tuple(parts)


def _lies_on(image: Any, target: Any, key: Any) -> bool:
    if isinstance(target, tv_tensors.TVTensor) or getattr(key, "key", None) in _GEOMETRIC_KEYS:
        return True
    return not _sizes(target).isdisjoint(_sizes(image))


def _sizes(value: Any) -> set[tuple[int, ...]]:
    """What its height and width may be."""
    if isinstance(value, Image.Image):
        return {value.size[::-1]}
    if not isinstance(value, Tensor | np.ndarray) or value.ndim < 2:
        return set()
    return {tuple(value.shape[-2:]), *([tuple(value.shape[:2])] if value.shape[-1] <= 4 else [])}
