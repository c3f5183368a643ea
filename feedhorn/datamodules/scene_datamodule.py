"""What the modules for masks and for boxes share."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import torch
from torchvision.transforms import Normalize, v2

from feedhorn.datamodules import argument_rules, class_maps, exploring
from feedhorn.datamodules.attributes import SPLITS, Transform
from feedhorn.datamodules.image_folder_datamodule import ImageFolderDataModule
from feedhorn.datasets import ImageFiles, Layout, PathList
from feedhorn.datasets.annotations import SceneFiles
from feedhorn.datasets.image_files import class_names
from feedhorn.datasets.paths import natural_order
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.stores.urls import is_url
from feedhorn.datasets.walk import Folder, open_folder
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.pipeline.scenes.alignment import check_alignment, unread_steps
from feedhorn.engine.pipeline.scenes.evaluation import letterbox, whole_scene_recipe
from feedhorn.engine.pipeline.scenes.joint import Joint
from feedhorn.engine.sources.wrappers import rebuilt, unwrap
from feedhorn.explore.audit import audit
from feedhorn.explore.report import Audit, Unreadable
from feedhorn.explore.statistics import Statistics, statistics
from feedhorn.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_TAKEN = ("max_side", "target_transform", "loader", "is_valid_file", "storage_options")


class SceneDataModule(ImageFolderDataModule):
    """Images with targets that lie on them. A subclass says how to find them, and how a pipeline moves them."""

    _RULES = {
        **ImageFolderDataModule._RULES,
        **dict.fromkeys(_NOT_TAKEN, ("None where images have masks or boxes", lambda value: value is None)),
        "label_from": argument_rules.one_of("folder"),
        "batch_format": argument_rules.one_of("tuple"),
        "orientation": argument_rules.one_of("upright", "stored", None),
    }
    # The arguments, other than `classes`, that decide how the data is read.
    _READING: tuple[str, ...] = ()
    _pad_masks_with = 0
    # Set to False to use transforms of your own although a drawn image comes out of them apart from its target.
    check_alignment = True
    _aligned: tuple[list[Transform], ...] = ()  # The steps that have passed that check.

    @property
    def _layout(self) -> Layout:
        if is_url(self.data_dir):
            raise ValueError("Masks and boxes are read from a local folder or archive, not from a URL. Copy it first.")
        key = self._finder or self._root(), [repr(vars(self)[name]) for name in ("classes", *self._READING)]
        if self._scanned is None or self._scanned[0] != key:
            self._scanned = key, (self._finder or self._scan)(vars(self)["classes"])
        return self._scanned[1]

    def _new_images(
        self, images: StrPath | Iterable[StrPath], files: Callable[[list[str], list[str]], SceneFiles]
    ) -> Self:
        """From now on, only predict. `files` makes the dataset from paths and classes."""
        if isinstance(images, str | os.PathLike):
            folder = Folder(open_folder(images, "Pass a folder, an archive or a list of files."))
            paths = sorted(folder.full_paths(), key=natural_order)
        else:
            paths = [str(absolute(path)) for path in images]
        if not paths or not vars(self)["classes"]:
            raise ValueError("Pass a checkpoint, or classes=[...]." if paths else "There are no images to predict on.")
        self._finder = partial(_only_predict, files, paths)
        return self

    def _adapter(self, files: Any) -> Callable[[Transform], Joint]:
        raise NotImplementedError

    def _reading(self, files: ImageFiles, split: str) -> ImageFiles:
        files = super()._reading(files, split)
        assert isinstance(files, SceneFiles)
        files.adapt = self._adapter(files)
        return files

    def default_transforms(self) -> Transform:
        """Scale the whole image into `image_size`, and pad it on the right or below."""
        return v2.Compose([letterbox(self.image_size, self._pad_masks_with), *self._finishing()])

    def _finishing(self) -> list[Transform]:
        steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
        if not self.normalize:
            return steps
        step = self.normalization()
        return [*steps, v2.Normalize(step.mean, step.std) if type(step) is Normalize else step]  # type: ignore[attr-defined]

    def _recipe(self, split: str) -> "partial[Transform]":
        if self._given_transform(split) is None:
            if split == "train" and self._augments:
                return partial(_before, self.augmentations(), self.default_transforms())
            if (train := self._given_transform("train")) is not None:
                return partial(whole_scene_recipe, train, self._pad_masks_with)
        return super()._recipe(split)

    def _ready(self, split: str) -> Any:
        saved = self._saved_classes
        if saved and (own := class_maps.own_classes(self)) != saved[: len(own)]:
            cause = f"The checkpoint's classes are not the data's, in the data's order. Pass classes={saved}."
            raise ValueError(printable(cause))
        return self._datasets.ready(self, split)

    def _needed(self, split: str) -> Any:
        return self._checked(super()._needed(split))

    def _checked(self, dataset: Any) -> Any:
        """Refuse a pipeline that cannot move the targets, or is seen not to."""
        files, rows = unwrap(dataset)
        if isinstance(files, SceneFiles) and files.adapt and files.transform is not None:
            steps = unread_steps(joint := files.adapt(files.transform))
            if steps and self.check_alignment and steps not in self._aligned:
                check_alignment(joint, files.frames.sizes[rows[0]].tolist(), files.channels)
                self._aligned = (*self._aligned[-3:], steps)
        return dataset

    def _how_to_get(self, split: str) -> str:
        if split == "predict":
            return "Use for_prediction(images, checkpoint), or a loader: trainer.predict(model, dm.val_dataloader())."
        return super()._how_to_get(split)

    def _scenes(self, split: str) -> tuple[Any, Ints, Joint]:
        """The files behind a split that is read in order, its rows in them, and its transform."""
        if split not in SPLITS[1:]:
            raise ValueError(f"split must be 'val', 'test' or 'predict', which are read in order; got {split!r}.")
        files, rows = unwrap(self._needed(split))
        return files, rows, files.adapt(files.transform)

    def _unbatched(self, predictions: Any) -> list[Any]:
        """One for each image, on the CPU."""
        raise NotImplementedError

    def in_file_order(self, predictions: Sequence[Any], split: str = "predict") -> list[Any]:
        """Join `Trainer.predict`'s batches into one prediction for each image of a split. Call it on every rank."""
        found = self._unbatched(predictions)
        # As a column of objects, so that the ranks' shares are joined image by image.
        return list(super().in_file_order([np.fromiter(found, object, len(found))], split))

    def show_batch(
        self, split: str = "train", count: int = 16, seed: int = 0, *, names: bool = False, predictions: Any = None
    ) -> "Figure":
        """Random samples after their transforms, with their targets drawn on them, and any `predictions` beside."""
        from feedhorn.explore import scene_pictures

        predictions = None if predictions is None else self.in_file_order(predictions, split)
        with exploring.twin(self) as dm:
            return scene_pictures.show_batch(dm._needed(split), dm.classes, count, seed, names, predictions)

    def show_augmentations(self, index: int = 0, count: int = 7, seed: int = 0) -> "Figure":
        from feedhorn.explore import scene_pictures

        with exploring.twin(self) as dm:
            return scene_pictures.show_augmentations(dm._needed("train"), dm.classes, index, count, seed)

    def plot_class_counts(self) -> "Figure":
        """How many images of each split hold each class."""
        from feedhorn.explore import pictures

        with exploring.twin(self) as dm:
            splits = {split: dm._ready(split) for split in SPLITS[:3] if dm._has(split)}
            return pictures.plot_class_counts(_without_targets(splits or {"": dm._needed("train")}), dm.classes)

    def statistics(self) -> Statistics:
        """Each channel's `(mean, std)` over the training images as they are in their files, from 0 to 1."""
        with exploring.twin(self) as dm:
            return statistics(_without_targets({"train": dm._needed("train")})["train"], dm.num_threads)

    def audit(self, progress: bool = True) -> Audit:
        """Read every image. A class's count is that of the images which hold it."""
        with exploring.twin(self) as dm:
            dm._auditing = True
            splits = exploring.distinct_splits(dm)
            report = audit(_without_targets(splits), dm.classes, dm.num_threads, progress)
        for split, (files, rows) in zip(splits, map(unwrap, splits.values()), strict=True):
            causes = getattr(files, "unreadable", {})
            found = [(index, row) for index, row in enumerate(rows.tolist()) if row in causes]
            report.unreadable += [Unreadable(split, index, files.paths[row], None, causes[row]) for index, row in found]
        return report

    @classmethod
    def _for_classification(cls, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"That is for images with one label each, and {cls.__name__}'s have masks or boxes.")

    from_csv = from_dataframe = from_files = from_huggingface = from_parquet = from_shards = _for_classification
    predictions_frame = _for_classification


def _only_predict(files: Callable[..., SceneFiles], paths: list[str], classes: Sequence[str] | None) -> Layout:
    found = files(paths, class_names(classes or ()))
    return Layout(found.classes, ImageFiles(PathList(found.root, []), [], found.classes), predict=found)


def _without_targets(splits: Mapping[str, Any]) -> dict[str, Any]:
    def change(part: Any) -> Any:
        return part.without_targets() if isinstance(part, SceneFiles) else part

    return {split: rebuilt(dataset, change) for split, dataset in splits.items()}


def _before(steps: list[Transform], default: Transform) -> Transform:
    return v2.Compose([*steps, default])
