"""The steps that SimCLR and SwAV share."""

from collections.abc import Callable

from torchvision import transforms as T


def color_jitter(strength: float) -> T.ColorJitter:
    """SimCLR's jitter. Its hue range, a fifth of `strength`, cannot pass half a turn."""
    if not 0 <= strength <= 2.5:
        raise ValueError(f"jitter_strength must be from 0 to 2.5; got {strength!r}.")
    return T.ColorJitter(*(share * strength for share in (0.8, 0.8, 0.8, 0.2)))


def distortions(jitter: T.ColorJitter, height: int, blur: bool) -> list[Callable]:
    """Jitter, grey and blur, each at random. The blur spans a tenth of `height`, made odd."""
    steps = [T.RandomApply([jitter], p=0.8), T.RandomGrayscale(p=0.2)]
    return [*steps, T.RandomApply([T.GaussianBlur(height // 10 | 1)], p=0.5)] if blur else steps


def evaluation_crop(height: int) -> list[Callable]:
    """The middle of the image, once it is resized to a tenth more than `height`."""
    return [T.Resize(height + height // 10), T.CenterCrop(height)]


def to_tensor(normalize: Callable | None) -> Callable:
    """`ToTensor`, then `normalize` if there is one."""
    if normalize is not None and not callable(normalize):
        raise TypeError(f"normalize must be None or a transform, such as imagenet_normalization(); got {normalize!r}.")
    return T.ToTensor() if normalize is None else T.Compose([T.ToTensor(), normalize])
