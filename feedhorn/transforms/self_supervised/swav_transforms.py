"""SwAV's multi-crop augmentation (Caron et al., 2020), with pl_bolts' names and outputs."""

from collections.abc import Callable, Sequence

from torchvision.transforms import Compose, RandomHorizontalFlip, RandomResizedCrop

from feedhorn.transforms.multi_view import MultiView
from feedhorn.transforms.recipes import random_resized_crop
from feedhorn.transforms.self_supervised.simclr_transforms import SimCLRFinetuneTransform
from feedhorn.transforms.self_supervised.steps import color_jitter, distortions, evaluation_crop, to_tensor


class SwAVTrainDataTransform(MultiView):
    """Turn a PIL image into a list: the distorted crops, then a plain view for an online linear probe.

    Args:
        normalize: Applied to every view after `ToTensor`.
        size_crops: The side of each kind of crop. The first is also that of the online view.
        num_crops: How many there are of each kind.
        min_scale_crops: The least share of the image's area that each kind covers.
        max_scale_crops: The greatest share.
        gaussian_blur: Blur half of the crops.
        jitter_strength: Scales the colour jitter.

    `transform` lists the pipeline of each view; edit it to change them.
    """

    _online_crop: Callable[[int], list[Callable]] = staticmethod(random_resized_crop)

    def __init__(
        self,
        normalize: Callable | None = None,
        size_crops: Sequence[int] = (96, 36),
        num_crops: Sequence[int] = (2, 4),
        min_scale_crops: Sequence[float] = (0.33, 0.1),
        max_scale_crops: Sequence[float] = (1, 0.33),
        gaussian_blur: bool = True,
        jitter_strength: float = 1.0,
    ) -> None:
        if not len(size_crops) == len(num_crops) == len(min_scale_crops) == len(max_scale_crops) > 0:
            raise ValueError(
                "Give one value for each kind of crop in all of"
                f" {size_crops=}, {num_crops=}, {min_scale_crops=} and {max_scale_crops=}."
            )
        self.size_crops, self.num_crops = size_crops, num_crops
        self.min_scale_crops, self.max_scale_crops = min_scale_crops, max_scale_crops
        self.gaussian_blur, self.jitter_strength = gaussian_blur, jitter_strength
        self.color_jitter = color_jitter(jitter_strength)
        self.color_transform = Compose(distortions(self.color_jitter, size_crops[0], gaussian_blur))
        self.final_transform = to_tensor(normalize)
        crops = [
            [RandomResizedCrop(size, (low, high)), RandomHorizontalFlip(), self.color_transform, self.final_transform]
            for size, low, high in zip(size_crops, min_scale_crops, max_scale_crops, strict=True)
        ]
        online = [*self._online_crop(size_crops[0]), self.final_transform]
        self.transform = MultiView([*crops, online], [*num_crops, 1]).views

    @property
    def views(self) -> list[Callable]:
        return list(self.transform)


class SwAVEvalDataTransform(SwAVTrainDataTransform):
    """As `SwAVTrainDataTransform`, but the online view is a centre crop."""

    _online_crop = staticmethod(evaluation_crop)


class SwAVFinetuneTransform(SimCLRFinetuneTransform):
    """One view for fine-tuning, which is the same as SimCLR's."""
