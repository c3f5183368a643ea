"""What the modules for masks and for boxes share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from torchvision.transforms import Normalize, v2

from feedhorn.datamodules import argument_rules, class_maps
from feedhorn.datamodules.attributes import SPLITS, Transform
from feedhorn.datamodules.image_folder_datamodule import ImageFolderDataModule
from feedhorn.datamodules.prediction_order import in_order
from feedhorn.datasets import ImageFiles, Layout
from feedhorn.datasets.annotations import SceneFiles
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.pipeline.scenes.evaluation import letterbox, whole_scene_recipe
from feedhorn.engine.pipeline.scenes.joint import Joint
from feedhorn.engine.sources.wrappers import unwrap
from feedhorn.text import printable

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

    @property
    def _layout(self) -> Layout:
        key = self._finder or self._root(), [repr(vars(self)[name]) for name in ("classes", *self._READING)]
        if self._scanned is None or self._scanned[0] != key:
            self._scanned = key, self._scan(vars(self)["classes"])
        return self._scanned[1]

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
        files = unwrap(dataset := super()._needed(split))[0]
        if isinstance(files, SceneFiles) and files.adapt and files.transform is not None:
            files.adapt(files.transform)  # Refuses a pipeline that cannot move the targets.
        return dataset

    def _how_to_get(self, split: str) -> str:
        if split == "predict":
            return "Add a test folder of images, or pass a split's loader: trainer.predict(model, dm.val_dataloader())."
        return super()._how_to_get(split)

    def _scenes(self, split: str) -> tuple[Any, Ints, Joint]:
        """The files behind a split that is read in order, its rows in them, and its transform."""
        if split not in SPLITS[1:]:
            raise ValueError(f"split must be 'val', 'test' or 'predict', which are read in order; got {split!r}.")
        files, rows = unwrap(self._needed(split))
        return files, rows, files.adapt(files.transform)

    def _one_for_each(self, predictions: Sequence[Any], split: str) -> list[Any]:
        """This rank's predictions, one for each image, joined with those of the other ranks."""
        column = np.empty(len(predictions), object)
        for place, prediction in enumerate(predictions):
            column[place] = prediction
        return list(in_order([column], len(self._needed(split)), self._progress[split].place))

    @classmethod
    def _for_classification(cls, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"That reads one label for each image. {cls.__name__} takes the folder of annotated images.")

    from_csv = from_files = from_huggingface = from_parquet = from_shards = _for_classification


def _before(steps: list[Transform], default: Transform) -> Transform:
    return v2.Compose([*steps, default])
