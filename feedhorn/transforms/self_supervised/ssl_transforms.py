"""The two steps of its own that CPC and AMDIM need."""

from typing import Any

from torch import Tensor
from torchvision.transforms import RandomCrop
from torchvision.transforms.functional import get_dimensions


class RandomTranslateWithReflect:
    """Shift an image by up to `max_translation` pixels each way, and fill the gap with its mirror image."""

    def __init__(self, max_translation: int) -> None:
        self.max_translation = max_translation

    def __call__(self, image: Any) -> Any:
        return RandomCrop(get_dimensions(image)[1:], self.max_translation, padding_mode="reflect")(image)


class Patchify:
    """Cut a tensor (C, H, W) into square patches, row by row: `[patches, C, patch_size, patch_size]`.

    Neighbours share `overlap_size` pixels. What is left over at the right and at the bottom is dropped.
    """

    def __init__(self, patch_size: int, overlap_size: int) -> None:
        if not 0 < patch_size > overlap_size:
            raise ValueError(f"patch_size must be above 0 and above overlap_size; got {patch_size} and {overlap_size}.")
        self.patch_size, self.overlap_size = patch_size, overlap_size

    def __call__(self, image: Tensor) -> Tensor:
        if not isinstance(image, Tensor) or image.ndim != 3:
            raise TypeError("Patchify takes one tensor of shape (C, H, W): put it after ToTensor().")
        size, stride = self.patch_size, self.patch_size - self.overlap_size
        return image.unfold(1, size, stride).unfold(2, size, stride).movedim(0, 2).flatten(0, 1)
