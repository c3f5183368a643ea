"""Which transform each split gets."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch.utils.data import IterableDataset
from torchvision import transforms

from feedhorn.datamodules.lightning.hooks import DataModule
from feedhorn.datamodules.settings import Settings
from feedhorn.engine.pipeline.deferred_normalisation import for_preprocessor, normalizes
from feedhorn.engine.pipeline.evaluation_recipe import UnknownRecipe, augmented, evaluation_recipe
from feedhorn.engine.sources.known_datasets import is_known
from feedhorn.engine.sources.wrappers import unwrap, with_transform
from feedhorn.transforms import pad_crop

Transform = Callable[[Any], Any]


class Transforming(Settings):
    dims: Any
    normalize: bool
    augment: bool
    collate_fn: Callable | dict[str, Callable] | None
    train_transforms: Transform | None
    val_transforms: Transform | None

    def normalization(self) -> Transform:
        """The step that `normalize=True` adds."""
        raise ValueError(f"{type(self).__name__} has no statistics for normalize=True: define normalization().")

    def augmentations(self) -> list[Transform]:
        """The steps that `augment=True` adds to training."""
        if not self.dims:
            raise ValueError(f"{type(self).__name__} needs dims, or augmentations() of its own, for augment=True.")
        return pad_crop(self.dims[1:])

    def default_transforms(self) -> Transform:
        """The evaluation recipe."""
        return transforms.Compose([transforms.ToTensor(), *([self.normalization()] if self.normalize else [])])

    def _given_transform(self, split: str) -> Transform | None:
        own = getattr(self, f"{split}_transforms")
        return self.val_transforms if own is None and split != "train" else own

    def _transform(self, split: str) -> Transform:
        transform = self._given_transform(split)
        if transform is None:
            transform = self.default_transforms()
            if split == "train" and self.augment:
                transform = augmented(transform, self.augmentations())
            elif self.train_transforms is not None:
                with suppress(UnknownRecipe):
                    transform = evaluation_recipe(transform, self.train_transforms)
        return self._leave_to_preprocessor(transform)

    def _warn_if_unmatched(self, split: str) -> None:
        if self.train_transforms is None or self._given_transform(split) is not None:
            return
        try:
            evaluation_recipe(self.default_transforms(), self.train_transforms)
        except UnknownRecipe:
            warnings.warn(
                f"How train_transforms scales its values cannot be read, so the {split} split's transforms may scale "
                "them differently. Pass val_transforms.",
                stacklevel=1,
            )

    def _leave_to_preprocessor(self, transform: Transform) -> Transform:
        if self.preprocessor is None:
            return transform
        if self.transfer_batch_to_device.__name__ != DataModule._transfer_and_preprocess.__name__:
            raise ValueError("preprocessor= runs in transfer_batch_to_device, which this datamodule overrides.")
        # A collate function, such as MixUp, may need floats.
        return for_preprocessor(transform, self.preprocessor, as_bytes=self.collate_fn is None)

    def _unnormalized(self, dataset: Any) -> Any:
        """A dataset that was made elsewhere, with its normalisation left to the preprocessor, if there is one."""
        if self.preprocessor is None:
            return dataset
        base: Any = dataset if isinstance(dataset, IterableDataset) else unwrap(dataset)[0]
        if is_known(base) and base.transform is not None:
            return with_transform(dataset, self._leave_to_preprocessor(base.transform))
        if _normalizes(base):
            raise ValueError(
                "The dataset's own transform has a Normalize, and the preprocessor would normalise again. Remove one."
            )
        return dataset


def _normalizes(dataset: Any) -> bool:
    """Whether a dataset, or one that it wraps, can be seen to normalise."""
    inner = [*getattr(dataset, "datasets", ()), *([dataset.dataset] if hasattr(dataset, "dataset") else ())]
    return normalizes(getattr(dataset, "transform", None)) or any(map(_normalizes, inner))
