"""A folder of images, or any list of labelled files."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Subset
from torchvision import transforms

from feedhorn.datamodules import predictions
from feedhorn.datamodules.attributes import Transform, derived
from feedhorn.datamodules.checkpoints import plain_arguments
from feedhorn.datamodules.file_sources import FileSourceDataModule
from feedhorn.datamodules.folds_and_groups import by_folds, checked_groups, folds_of
from feedhorn.datamodules.predictions import Checkpoint
from feedhorn.datamodules.splits import Split, share_size
from feedhorn.datamodules.stratification import split_by_targets
from feedhorn.datasets import ImageFiles
from feedhorn.datasets.account import LayoutInDoubt
from feedhorn.datasets.deep_images import checked_range
from feedhorn.datasets.depth_check import check_depth
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.walk import top_folder
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.explore.report import Audit
from feedhorn.text import printable
from feedhorn.transforms import center_crop, imagenet_normalization, random_resized_crop


class ImageFolderDataModule(FileSourceDataModule):
    """`data_dir/<class>/<image>`, with or without `train`, `val` and `test` folders, in a folder or an archive.

    It takes `VisionDataModule`'s arguments too.

    Args:
        data_dir: The folder or the archive.
        image_size: The side that the default transforms give, or (height, width).
        channels: 3 for RGB, 1 for grey.
        test_split: How many training files to hold out for testing, or what fraction of them.
        classes: The order of the classes, or a subset of them.
        groups: Takes a file's `Path` and returns its group, such as a patient. No group is divided among splits.
        max_side: Shrink larger photos to this longer side as they are loaded.
        stratify: Whether each split holds the classes in proportion.
        target_transform: Applied to each label.
        loader: Reads a path, in place of `load_image`.
        is_valid_file: Says which paths are images, in place of their extensions.
        label_from: "folder"; a regular expression over a file's name, whose first group is the label; a function of
            a file's `Path`; or None for no labels.
        value_range: For images of more than 8 bits, the `(low, high)` that become 0 and 255, or "image" for each
            image's own least and greatest values.
        encoding: That of the names in an archive, and of a table.
        storage_options: What fsspec needs to open a URL.
    """

    name = "image_folder"
    _depth_checked: ImageFiles | None = None
    _auditing = False

    def __init__(
        self,
        data_dir: str | os.PathLike,
        *args: Any,
        image_size: int | tuple[int, int] = 224,
        channels: int = 3,
        test_split: int | float = 0,
        classes: list[str] | None = None,
        groups: Callable | None = None,
        max_side: int | None = None,
        stratify: bool = True,
        target_transform: Callable | None = None,
        loader: Callable | None = None,
        is_valid_file: Callable | None = None,
        label_from: str | Callable | None = "folder",
        value_range: tuple[float, float] | str | None = None,
        encoding: str = "utf-8",
        storage_options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_dir, *args, stratify=stratify, **kwargs)
        self.image_size, self.channels, self.max_side = image_size, channels, max_side
        self.test_split, self.classes, self.groups = test_split, classes, groups
        self.target_transform, self.loader, self.is_valid_file = target_transform, loader, is_valid_file
        self.label_from, self.value_range = label_from, value_range
        self.encoding, self.storage_options = encoding, storage_options

    @classmethod
    def for_prediction(
        cls,
        images: StrPath | Iterable[StrPath],
        checkpoint: Checkpoint | None = None,
        *,
        extra_columns: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> "ImageFolderDataModule":
        """A module that only predicts, on a folder, an archive or a list of files.

        A `checkpoint` gives the classes, and the way that validation read and transformed its images.
        """
        kwargs, targets = (kwargs, {}) if checkpoint is None else predictions.restored(checkpoint, kwargs)
        module = ImageFolderDataModule(os.getcwd(), **kwargs)
        source: Any = images
        if isinstance(images, str | os.PathLike):
            expected = "Pass a folder, an archive or a list of files."
            source = top_folder(module._in_place(images), expected, module.is_valid_file, module.encoding)
        return module._found_by(predictions.predict_finder(source, extra_columns, targets))

    @property
    def classes(self) -> Any:
        return self._saved_classes or self._class_names()

    @classes.setter
    def classes(self, names: Sequence[str] | None) -> None:
        self.__dict__["classes"] = names if names is None or isinstance(names, str) else list(names)

    @derived
    def dims(self) -> tuple[int, ...]:
        return self.channels, *(self.image_size if isinstance(self.image_size, Sequence) else [self.image_size] * 2)

    @property
    def predict_paths(self) -> list[str]:
        """The file of each prediction, in order."""
        return self.paths("predict")

    def paths(self, split: str) -> list[str]:
        """A split's files, in its loader's order. Training's is that before any shuffling."""
        return predictions.paths_of(self._needed(split))

    def predictions_frame(self, outputs: Any, split: str = "predict") -> Any:
        """`Trainer.predict`'s result as a DataFrame, in the order of the table's rows. Call it on every rank."""
        return predictions.predictions_frame(self._needed(split), self._joined(outputs, split), self.classes)

    def state_dict(self) -> dict[str, Any]:
        state, plain = super().state_dict(), plain_arguments(self)
        state["reading"] |= {name: plain[name] for name in ("max_side", "value_range") if name in plain}
        state["batch_steps"] = predictions.batch_steps(self._arguments())
        return state if self._scanned is None else state | {"targets": predictions.target_state(self._layout.train)}

    def normalization(self) -> Transform:
        # ImageNet's statistics, for grey as the mean of its channels'.
        return imagenet_normalization() if self.channels == 3 else transforms.Normalize([0.449], [0.226])

    def augmentations(self) -> list[Transform]:
        return random_resized_crop(self.image_size)

    def default_transforms(self) -> Transform:
        finishing = [transforms.ToTensor(), *([self.normalization()] if self.normalize else [])]
        return transforms.Compose([*center_crop(self.image_size), *finishing])

    def prepare_data(self) -> None:
        """There is nothing to fetch. An archive is unpacked by whichever process looks into it first."""

    def _class_names(self) -> list[str]:
        return self._layout.classes

    def _make_dataset(self, split: str) -> Any:
        layout = self._layout
        if layout.test and self.test_split:
            raise ValueError(
                f"test_split is {self.test_split}, but {printable(self.data_dir)} has a test folder or test rows: "
                "use one of them."
            )
        own = {"train": None, "val": None if self.num_folds else layout.val, "test": layout.test}
        files = (layout.predict or layout.test) if split == "predict" else own[split]
        self._check_depth(layout.train or files)
        if files:
            return self._reading(files, split)
        if not layout.train:
            return None
        dataset = self._reading(layout.train, split)
        if split in ("train", "val"):
            return self._split_dataset(dataset, train=split == "train")
        if not self.test_split:
            return None
        rows = np.sort(self._divide(dataset).test)
        if split == "predict" and dataset.positions is not None:
            rows = rows[np.argsort(dataset.positions[rows])]
        return Subset(dataset, rows.tolist())

    def _check_depth(self, files: ImageFiles | None) -> None:
        if files and not (self._depth_checked is files or self._auditing or self.loader or self.value_range):
            check_depth(files)
            self._depth_checked = files

    def audit(self, progress: bool = True) -> Audit:
        """Read every sample, and say how the folder or the table was read."""
        module = copy.copy(self)
        module._auditing = True  # It reports what `setup` would raise.
        try:
            return super(ImageFolderDataModule, module).audit(progress)
        except LayoutInDoubt as doubt:
            return Audit.in_doubt(doubt)

    def _reading(self, files: ImageFiles, split: str) -> ImageFiles:
        if files.store is not None and self.loader is not None:
            raise ValueError("loader needs files to open, and these are read in place. Give it to the constructor.")
        files = copy.copy(files)
        files.transform, files.loader = self._transform(split), self.loader
        files.target_transform = (
            None if files.paths is getattr(self._layout.predict, "paths", None) else self.target_transform
        )
        files.channels, files.max_side = self.channels, self.max_side
        files.value_range = None if self.value_range is None else checked_range(self.value_range)
        return files

    def _divide(self, dataset: Any, validate: bool = True, **more: Any) -> Split:
        layout, folds = self._layout, folds_of(dataset)
        more["groups"] = checked_groups(layout, dataset, self.groups)
        more["test_size"] = share_size("test_split", self.test_split, len(dataset))
        if folds is None:
            return super()._divide(dataset, layout.val is None, **more)
        self._folds()
        test = split_by_targets(len(dataset), int(self.seed), 0, labels=self._strata(dataset), **more).test
        return by_folds(folds, self.fold, test)

    def _given_order(self, dataset: Any) -> Ints:
        positions = getattr(dataset, "positions", None)
        return super()._given_order(dataset) if positions is None else np.argsort(positions)

    def _how_to_get(self, split: str) -> str:
        if not self._layout.train:
            return "A module from for_prediction only predicts."
        if split == "val":
            return "Raise val_split, or add a val folder."
        if split == "predict":
            return (
                "To predict on a folder of new images, use ImageFolderDataModule.for_prediction(folder, checkpoint). "
                "To predict on a split, pass its loader: trainer.predict(model, dm.val_dataloader())."
            )
        return f"Pass test_split=0.1, or add a test folder to {printable(self.data_dir)}."
