"""Normalising on the model's device, so that batches can travel as uint8."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class DataPreprocessor(nn.Module):
    """Move a `batch_format="dict"` batch to this module's device, and normalise each of its views.

    Args:
        mean: One value a channel, or one for all, on the 0 to 1 scale and in the order of the output's channels.
        std: The same, for the deviation.
        bgr_to_rgb: Reverse the three channels first.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float], bgr_to_rgb: bool = False) -> None:
        super().__init__()
        self.bgr_to_rgb = bgr_to_rgb
        self._on_devices: dict[tuple[Any, ...], tuple[Tensor, Tensor, Tensor, Tensor]] = {}
        self._floats_checked = False
        for name, given in (("mean", mean), ("std", std)):
            values = torch.as_tensor(given, dtype=torch.float32).reshape(-1, 1, 1).clone()
            if not (values.abs() <= 1).all():
                raise ValueError(f"{name} must be on the 0 to 1 scale; got {given}. Divide 0 to 255 values by 255.")
            # Not persistent: adding a preprocessor to a model must not stop its checkpoints from loading.
            self.register_buffer(name, values, persistent=False)
        if not (self.std > 0).all():
            raise ValueError(f"std must be above 0; got {std}. Use 1 to leave a channel unscaled.")
        if len(self.mean) != len(self.std) or not len(self.mean):
            raise ValueError(f"mean and std must each have one value a channel; got {mean} and {std}.")

    def forward(self, batch: Mapping[str, Any], training: bool = False) -> tuple[list[Tensor], dict[str, Any]]:
        """Turn `{"inputs": [NCHW, ...], "data_samples": {...}}` into `(views, data_samples)`, training or not."""
        if not isinstance(batch, Mapping) or not isinstance(batch.get("inputs"), list | tuple):
            got = {key: type(value).__name__ for key, value in batch.items()} if isinstance(batch, Mapping) else None
            raise TypeError(
                f'batch must be a dict whose "inputs" is a list of views; got {got or type(batch).__name__}.'
                ' Give the datamodule batch_format="dict", or call normalize(images) on one tensor.'
            )
        views = [self.normalize(self._move(view)) for view in batch["inputs"]]
        return views, {key: self._move(value) for key, value in batch.get("data_samples", {}).items()}

    def normalize(self, images: Tensor) -> Tensor:
        """Return NCHW `images` (uint8, or floats from 0 to 1) as new, normalised float32, on the device they are on."""
        if images.is_floating_point() and images.numel() and not self._floats_checked:
            # Once only, since looking at values waits for the device.
            check_floats(
                images, "Floats from a datamodule's loaders and datasets are normalised already: preprocess only uint8."
            )
            self._floats_checked = True
        return self.scale(images)

    def scale(self, images: Tensor) -> Tensor:
        """`normalize`, for a caller that knows the images not to be normalised."""
        if images.ndim != 4:
            raise ValueError(f"images must be a batch of shape (N, C, H, W); got {tuple(images.shape)}.")
        if images.dtype != torch.uint8 and not images.is_floating_point():
            raise TypeError(f"images must be uint8, or floats from 0 to 1; got {images.dtype}.")
        channels = images.shape[1]
        if len(self.mean) not in (1, channels):
            raise ValueError(
                f"mean and std are for {len(self.mean)} channels, but images of shape {tuple(images.shape)} have"
                f" {channels}. Give one value a channel, and put the channels second."
            )
        if self.bgr_to_rgb:
            if channels != 3:
                raise ValueError(f"bgr_to_rgb needs 3 channels; got {channels}. Pass bgr_to_rgb=False.")
            images = images.flip(1)
        mean, std = self._statistics(images.device, 255 if images.dtype == torch.uint8 else 1)
        return images.to(torch.float32, copy=True).sub_(mean).div_(std)

    def _statistics(self, device: torch.device, scale: int) -> tuple[Tensor, Tensor]:
        """Kept on each device: a copy from the CPU in every step would wait for the GPU's stream."""
        kept = self._on_devices.get((device, scale))
        if kept is None or kept[0] is not self.mean or kept[1] is not self.std:
            with torch.inference_mode(False):
                mean, std = (values.to(device, torch.float32) * scale for values in (self.mean, self.std))
            kept = self._on_devices[device, scale] = self.mean, self.std, mean, std
        return kept[2:]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_on_devices": {}}

    def extra_repr(self) -> str:
        mean, std = ([round(value, 4) for value in values.flatten().tolist()] for values in (self.mean, self.std))
        return f"mean={mean}, std={std}, bgr_to_rgb={self.bgr_to_rgb}"

    def _move(self, value: Any) -> Any:
        # A copy towards the CPU has to be waited for; CUDA orders one towards the GPU by itself.
        return value.to(self.mean.device, non_blocking=self.mean.is_cuda) if isinstance(value, Tensor) else value


def check_floats(images: Tensor, advice: str) -> Tensor:
    """Refuse floats that are plainly not from 0 to 1."""
    if images.is_floating_point() and ((images < -0.01) | (images > 1.01)).float().mean() > 0.2:
        raise ValueError(
            f"Floats must run from 0 to 1, and these run from {images.min():.3g} to {images.max():.3g}. {advice}"
        )
    return images


def map_images(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A batch of either format, with `change` applied to each of its views."""
    if isinstance(batch, dict):
        return batch | {"inputs": [change(view) for view in batch["inputs"]]}
    if not isinstance(batch, list | tuple):
        return change(batch)
    images, *rest = batch
    if len(rest) == 1 and type(images) is type(rest[0]) and (isinstance(images, dict) or _is_batch(rest[0])):
        return [map_images(side, change) for side in batch]  # Of zipped datasets.
    if not isinstance(images, list | tuple):
        return [change(images), *rest]
    # Views, or single images of several sizes.
    return [[change(one[None])[0] if one.ndim == 3 else change(one) for one in images], *rest]


def _is_batch(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], Tensor | list)
