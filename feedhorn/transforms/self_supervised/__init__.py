"""Multi-view augmentations for self-supervised learning."""

from feedhorn.transforms.self_supervised.ssl_transforms import Patchify, RandomTranslateWithReflect

__all__ = ["Patchify", "RandomTranslateWithReflect"]
