"""Scaling an image so that an oblong crop takes as much of it as it can."""

from collections.abc import Sequence
from typing import Any

from torchvision.transforms import InterpolationMode, Resize, v2


class ResizeToCover(v2.Transform):
    """Scale an image, keeping its proportions, until it just covers (height, width)."""

    def __init__(
        self, size: Sequence[int], interpolation: Any = InterpolationMode.BILINEAR, antialias: bool | None = True
    ) -> None:
        super().__init__()
        self.size, self.interpolation, self.antialias = tuple(size), interpolation, antialias

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        sides = v2.query_size(flat_inputs)
        ratio = min(side / wanted for side, wanted in zip(sides, self.size, strict=True))
        return {"size": [round(side / ratio) for side in sides]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return v2.functional.resize(inpt, params["size"], self.interpolation, antialias=self.antialias)


def covering(size: Sequence[int], resize: Any = Resize, **how: Any) -> Any:
    """The step before a centre crop to `size`. For a square, the library's own `resize` does it."""
    return resize(size[0], **how) if len(set(size)) == 1 else ResizeToCover(size, **how)
