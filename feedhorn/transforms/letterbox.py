"""Bringing a whole image, with its masks and boxes, to one size."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional


class Letterbox(v2.Transform):
    """Scale an image until it just fits `size`, keeping its proportions, and pad it on the right or below.

    Args:
        size: One side, or (height, width).
        fill: As for `v2.Pad`, such as `{tv_tensors.Mask: 255, "others": 0}`.
    """

    def __init__(self, size: int | Sequence[int], fill: Any = 0) -> None:
        super().__init__()
        height, width = size if isinstance(size, Sequence) else (size, size)
        self.size, self.fill = (int(height), int(width)), fill
        self._fill = {"others": 0, **fill} if isinstance(fill, dict) else {"others": fill}

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        sides = v2.query_size(flat_inputs)
        scale = min(wanted / side for wanted, side in zip(self.size, sides, strict=True))
        return {"size": [max(round(side * scale), 1) for side in sides]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        height, width = size = params["size"]
        if isinstance(inpt, tv_tensors.Mask):
            # v2's own choice, the plain nearest, moves a mask half a pixel off its image.
            planes = functional.resize(inpt.as_subclass(Tensor)[None], size, InterpolationMode.NEAREST_EXACT)
            scaled = tv_tensors.wrap(planes[0], like=inpt)
        else:
            scaled = functional.resize(inpt, size)
        borders = [0, 0, self.size[1] - width, self.size[0] - height]
        return functional.pad(scaled, borders, self._fill.get(type(inpt), self._fill["others"]))
