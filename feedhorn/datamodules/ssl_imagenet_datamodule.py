import os
from typing import Any

from torch.utils.data import DataLoader, Subset

from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.imagenet_datamodule import ImagenetDataModule
from feedhorn.datamodules.sampling import known_labels
from feedhorn.datamodules.splits import Split
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets.imagenet_dataset import SEED, among_first, shuffled


class SSLImagenetDataModule(ImagenetDataModule):
    """ImageNet with the splits of `UnlabeledImagenet`. Each loader takes a limit on the photos of a class.

    The default transforms only convert and normalise. `meta_dir` and the loaders' `add_normalize` are not used.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike,
        meta_dir: str | os.PathLike | None = None,
        num_workers: int = 0,
        batch_size: int = 32,
        shuffle: bool = True,
        pin_memory: bool | None = None,
        drop_last: bool = False,
        **kwargs: Any,
    ) -> None:
        loading = {"shuffle": shuffle, "pin_memory": pin_memory, "drop_last": drop_last}
        kwargs = {"seed": SEED, "augment": False, **loading, **kwargs}
        super().__init__(data_dir, meta_dir, num_workers=num_workers, batch_size=batch_size, **kwargs)

    def default_transforms(self) -> Transform:
        return self._default_transforms()

    def _default_transforms(self) -> Transform:
        """The name that subclasses written for pl_bolts override."""
        return VisionDataModule.default_transforms(self)

    def _held_out_by_class(self, dataset: Any) -> Split:
        rows = shuffled(len(dataset), int(self.seed))
        held = among_first(dataset.item_labels[rows], self.num_imgs_per_val_class)
        return Split(rows[~held], rows[held], rows[:0])

    def train_dataloader(self, num_images_per_class: int = -1, add_normalize: bool = False) -> DataLoader:
        return self._loader(self._limited("train", num_images_per_class), "train", self.shuffle)

    def val_dataloader(self, num_images_per_class: int = -1, add_normalize: bool = False) -> Any:
        if num_images_per_class > self.num_imgs_per_val_class:
            raise ValueError(
                f"Validation holds {self.num_imgs_per_val_class} photos of each class, and the others are trained on. "
                f"Give the datamodule num_imgs_per_val_class={num_images_per_class}."
            )
        if num_images_per_class == -1:
            return super().val_dataloader()
        return self._loader(self._limited("val", num_images_per_class), "val", False)

    def test_dataloader(self, num_images_per_class: int = -1, add_normalize: bool = False) -> DataLoader:
        return self._loader(self._limited("test", num_images_per_class), "test", False)

    def _limited(self, split: str, count: int) -> Any:
        dataset = self._needed(split)
        if count == -1:
            return dataset
        if count < 1:
            raise ValueError(f"num_images_per_class must be at least 1, or -1 for all; got {count}.")
        return Subset(dataset, among_first(known_labels(dataset, "num_images_per_class"), count).nonzero()[0].tolist())
