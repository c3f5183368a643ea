"""SimCLR's augmentations (Chen et al., 2020), with pl_bolts' names and outputs."""

from collections.abc import Callable

from torchvision.transforms import Compose

from feedhorn.transforms.multi_view import MultiView
from feedhorn.transforms.recipes import random_resized_crop
from feedhorn.transforms.self_supervised.steps import color_jitter, distortions, evaluation_crop, to_tensor


class SimCLRTrainDataTransform(MultiView):
    """Turn a PIL image into `(xi, xj, online)`: two distorted views, and a plain one for an online linear probe.

    Args:
        input_height: The side of each square view.
        gaussian_blur: Blur half of the distorted views. SimCLR leaves this out on CIFAR.
        jitter_strength: Scales the colour jitter. SimCLR uses 0.5 on CIFAR.
        normalize: Applied to every view after `ToTensor`.

    Assign to `train_transform` or `online_transform` to change those views.
    """

    container = tuple
    _online_crop: Callable[[int], list[Callable]] = staticmethod(random_resized_crop)

    def __init__(
        self,
        input_height: int = 224,
        gaussian_blur: bool = True,
        jitter_strength: float = 1.0,
        normalize: Callable | None = None,
    ) -> None:
        self.input_height, self.gaussian_blur = input_height, gaussian_blur
        self.jitter_strength, self.normalize = jitter_strength, normalize
        self.color_jitter = color_jitter(jitter_strength)
        self.data_transforms = Compose(
            random_resized_crop(input_height) + distortions(self.color_jitter, input_height, gaussian_blur)
        )
        self.final_transform = to_tensor(normalize)
        self.train_transform = Compose([self.data_transforms, self.final_transform])
        self.online_transform = Compose([*self._online_crop(input_height), self.final_transform])

    @property
    def views(self) -> list[Callable]:
        return [self.train_transform, self.train_transform, self.online_transform]


class SimCLREvalDataTransform(SimCLRTrainDataTransform):
    """As `SimCLRTrainDataTransform`, but the online view is a centre crop."""

    _online_crop = staticmethod(evaluation_crop)


class SimCLRFinetuneTransform(Compose):
    """Turn a PIL image into one tensor: a distorted view with no blur, or a centre crop if `eval_transform`."""

    def __init__(
        self,
        input_height: int = 224,
        jitter_strength: float = 1.0,
        normalize: Callable | None = None,
        eval_transform: bool = False,
    ) -> None:
        self.input_height, self.jitter_strength, self.normalize = input_height, jitter_strength, normalize
        train = SimCLRTrainDataTransform(input_height, False, jitter_strength, normalize)
        self.color_jitter, self.final_transform = train.color_jitter, train.final_transform
        self.data_transforms = Compose(evaluation_crop(input_height)) if eval_transform else train.data_transforms
        super().__init__([self.data_transforms, self.final_transform])

    @property
    def transform(self) -> Callable:
        """The whole pipeline. Assign to it to replace it."""
        return Compose(self.transforms)

    @transform.setter
    def transform(self, pipeline: Callable) -> None:
        self.transforms = [pipeline]
