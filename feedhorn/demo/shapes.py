"""An image folder that needs no download."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

_CORNERS = {"circle": 64, "square": 4, "triangle": 3}


def draw_shapes(folder: str | os.PathLike, per_class: int | Sequence[int] = 100, size: int = 64, seed: int = 0) -> Path:
    """Write `folder/{circle,square,triangle}/0000.jpg` and so on, and return the folder.

    Args:
        folder: Made if it is missing. Files with the same names are replaced.
        per_class: How many images each class gets: one number, or three.
        size: The side of each image, in pixels.
        seed: Decides each shape's colour, place, size and angle.
    """
    counts = list(per_class) if isinstance(per_class, Sequence) else [per_class] * len(_CORNERS)
    if len(counts) != len(_CORNERS) or min(counts) < 1:
        raise ValueError(f"per_class must be a positive number, or three of them; got {per_class!r}.")
    root = Path(folder).expanduser()
    for (name, corners), count in zip(_CORNERS.items(), counts, strict=True):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image = _shape(corners, size, np.random.default_rng([seed, corners, number]))
            image.save(root / name / f"{number:04}.jpg", quality=92)
    return root


def _shape(corners: int, size: int, rng: np.random.Generator) -> Image.Image:
    side = 2 * size  # Shrinking it afterwards smooths the edges.
    dark, bright = (ImageColor.getrgb(f"hsv({rng.integers(360)},60%,{rng.integers(v, v + 25)}%)") for v in (10, 75))
    image = Image.new("RGB", (side, side), dark)
    radius = rng.uniform(0.25, 0.42) * side
    x, y = rng.uniform(radius, side - radius, 2).tolist()
    ImageDraw.Draw(image).regular_polygon((x, y, radius), corners, rng.uniform(0, 360), bright)
    return image.reduce(2)
