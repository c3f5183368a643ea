"""The standard recipes, as lists of torchvision steps on PIL images. Follow them with `ToTensor`."""

from collections.abc import Callable, Sequence

from torchvision import transforms as T

from feedhorn.transforms.cover import covering

Size = int | Sequence[int]


def pad_crop(size: Size, flip: bool = True) -> list[Callable]:
    """For small images: shift by up to an eighth of `size`, then mirror half of them. Digits want `flip=False`."""
    crop = T.RandomCrop(size, padding=min(_sides(size)) // 8)
    return [crop, T.RandomHorizontalFlip()] if flip else [crop]


def random_resized_crop(size: Size) -> list[Callable]:
    """For training on photos: a random part, resized to `size`, and mirrored half of the time."""
    return [T.RandomResizedCrop(_sides(size)), T.RandomHorizontalFlip()]


def center_crop(size: Size) -> list[Callable]:
    """For evaluating on photos: the middle, at `size` (an int or (height, width)), neither stretched nor padded."""
    return [covering(_sides(size)), T.CenterCrop(size)]


def _sides(size: Size) -> tuple[int, ...]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise ValueError(f"size must be a positive int or (height, width); got {size!r}.")
    return sides
