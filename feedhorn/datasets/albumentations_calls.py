"""Calling an Albumentations pipeline or step, which takes keywords and arrays, without importing the library."""

import inspect
import random
from collections.abc import Callable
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
