"""Calling an Albumentations pipeline or step, which takes keywords and arrays, without importing the library."""

import inspect
import random
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

_BASES = {"albumentations.core.composition.BaseCompose", "albumentations.core.transforms_interface.BasicTransform"}


@cache
def _is_of_the_library(cls: type) -> bool:
    return any(f"{base.__module__}.{base.__qualname__}" in _BASES for base in cls.__mro__)


@cache
def _takes_keywords(cls: type) -> bool:
    if not _is_of_the_library(cls):
        return False
    # A subclass may have made itself an ordinary transform, with `__call__(self, image)`.
    arguments = list(inspect.signature(cls.__call__).parameters.values())[1:]
    return (
        not arguments
        or arguments[0].kind is not arguments[0].POSITIONAL_OR_KEYWORD
        or (arguments[0].name == "force_apply")
    )


def is_albumentations(step: object) -> bool:
    """Whether `step` is an Albumentations pipeline or step, or an object of a subclass of one."""
    return _is_of_the_library(type(step))  # type: ignore[arg-type]


def takes_keywords(step: object) -> bool:
    """Whether `step` must be called as `step(image=array)["image"]`."""
    return _takes_keywords(type(step))  # type: ignore[arg-type]


def parts_of(step: Any) -> Iterator[Any]:
    """An Albumentations object, and all the steps inside it, each after its container."""
    yield step
    if _descends_from(step, "BaseCompose"):
        for part in step.transforms:
            yield from parts_of(part)


def returns_only_the_image(step: Any) -> bool:
    """Whether the result of `step(image=array)` is sure to have no other key, such as `"replay"` or `"bboxes"`."""
    if getattr(step, "processors", None) or getattr(step, "save_applied_params", False):
        return False
    return all(
        type(part).__call__.__module__.startswith("albumentations.") and not _descends_from(part, "ReplayCompose")
        for part in parts_of(step)
    )


def _descends_from(step: object, name: str) -> bool:
    return any(base.__name__ == name for base in type(step).__mro__)


def call_transform(transform: Callable[..., Any], image: Any) -> Any:
    """`transform(image)`, or for Albumentations the image that it makes of this PIL image or array."""
    if not takes_keywords(transform):
        return transform(image)
    if isinstance(image, Image.Image):
        image = np.array(image)
    elif not isinstance(image, np.ndarray):
        raise TypeError(
            f"Albumentations' {type(transform).__name__} takes a PIL image or an array of height by width by channels; "
            f"got a {type(image).__name__}. Put it before the step that makes a tensor."
        )
    return transform(image=image)["image"]


def reseed(transforms: Any, seed: int) -> None:
    """Give an Albumentations object, or a list of them, one pair of generators that follow from `seed`.

    Each owns its generators, so forked copies would repeat one another. Its `set_random_seed` is no cure: that gives
    every step the same stream, and two flips then always coincide. So would two calls of this with one seed.
    """
    generators = np.random.default_rng([seed, 2]), random.Random(f"albumentations {seed}")
    for transform in transforms if isinstance(transforms, list | tuple) else [transforms]:
        # Releases without this method draw from the global generators.
        if hasattr(transform, "set_random_state"):
            transform.set_random_state(*generators)


def reseed_alike(transforms: list[Any], seed: int) -> None:
    """Start every step of these pipelines on a copy of one stream, as the library's `seed` argument does.

    Like steps then draw alike, whatever other steps each pipeline has.
    """
    for transform in transforms:
        for part in parts_of(transform):
            reseed(part, seed)
