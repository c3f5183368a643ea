"""The augmentations of CPC v2 (Hénaff et al., 2020), with pl_bolts' names. Each gives `[patches, C, p, p]`."""

from collections.abc import Callable

from feedhorn.transforms.self_supervised.amdim_transforms import (
    AMDIMEvalTransformsCIFAR10,
    AMDIMEvalTransformsImageNet128,
    AMDIMEvalTransformsSTL10,
    AMDIMTrainTransformsCIFAR10,
    AMDIMTrainTransformsImageNet128,
    AMDIMTrainTransformsSTL10,
    FlipThen,
)
from feedhorn.transforms.self_supervised.ssl_transforms import Patchify


class _InPatches(FlipThen):
    """One view of AMDIM's recipe for the same dataset, cut into patches."""

    _whole: Callable[[], FlipThen]
    _patch_size: int

    def __init__(self, patch_size: int | None = None, overlap: int | None = None) -> None:
        self.patch_size = self._patch_size if patch_size is None else patch_size
        self.overlap = self._patch_size // 2 if overlap is None else overlap
        super().__init__([*self._whole().transforms.transforms, Patchify(self.patch_size, self.overlap)])


class CPCTrainTransformsCIFAR10(_InPatches):
    """A distorted image, in patches of 8 pixels that overlap by 4."""

    _whole, _patch_size = AMDIMTrainTransformsCIFAR10, 8


class CPCEvalTransformsCIFAR10(_InPatches):
    """The image as it is, in patches of 8 pixels that overlap by 4."""

    _whole, _patch_size, _flips = AMDIMEvalTransformsCIFAR10, 8, False


class CPCTrainTransformsSTL10(_InPatches):
    """A distorted crop of 64 pixels, in patches of 16 that overlap by 8."""

    _whole, _patch_size = AMDIMTrainTransformsSTL10, 16


class CPCEvalTransformsSTL10(_InPatches):
    """A centre crop of 64 pixels, in patches of 16 that overlap by 8."""

    _whole, _patch_size, _flips = AMDIMEvalTransformsSTL10, 16, False


class CPCTrainTransformsImageNet128(_InPatches):
    """A distorted crop of 128 pixels, in patches of 32 that overlap by 16."""

    _whole, _patch_size = AMDIMTrainTransformsImageNet128, 32


class CPCEvalTransformsImageNet128(_InPatches):
    """A centre crop of 128 pixels, flipped at random, in patches of 32 that overlap by 16."""

    _whole, _patch_size = AMDIMEvalTransformsImageNet128, 32
