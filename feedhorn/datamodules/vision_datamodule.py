"""The base of every datamodule: prepare, split, load."""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from feedhorn.datamodules.exploring import Exploring
from feedhorn.datamodules.loading import in_order, make_loader
from feedhorn.datamodules.resuming import Resuming
from feedhorn.datamodules.sampling import known_labels
from feedhorn.datamodules.settings import SPLITS, STAGES, derived
from feedhorn.datamodules.splits import Split, share_size, split_indices
from feedhorn.datamodules.transforming import Transforming
from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.loader.explanation import explain
from feedhorn.engine.loader.options import Options
from feedhorn.engine.sources.wrappers import unwrap
from feedhorn.transforms import DataPreprocessor


class VisionDataModule(Exploring, Resuming, Transforming):
    """A seeded split and fast loaders over `dataset_cls(data_dir, train=..., transform=..., download=...)`.

    A subclass sets `name`, `dims` and `dataset_cls`, and may define `default_transforms`. Every argument is an
    attribute that can be set at any time. `docs/reference.md` has the details.

    Args:
        data_dir: Where the data is kept; the working directory by default.
        val_split: How many training samples to hold out, or what fraction of them.
        num_workers: None for this process's cores, 0 for the calling thread, or a number of threads (of processes,
            where code of your own runs per sample).
        normalize: Whether the default transforms normalise.
        batch_size: Samples in a batch, on each device.
        seed: Fixes the split. Shuffling and augmentation also follow `seed_everything`.
        shuffle: Whether to shuffle training.
        pin_memory: None pins batches when they are bound for a CUDA device.
        drop_last: Whether to drop a short last batch of training.
        train_transforms: Takes a PIL image. By default, `default_transforms()`.
        val_transforms: By default `default_transforms()`, with the size and normalisation of `train_transforms`.
        test_transforms: By default, as for validation.
        predict_transforms: By default, as for validation.
        augment: Whether training, where it has no transforms of its own, uses the dataset's standard recipe.
        eval_batch_size: The batch size outside training; `batch_size` by default.
        collate_fn: Makes a batch from a list of `(image, label)`. `{"train": function}` applies to that split alone.
        stratify: Whether each split holds the classes in proportion.
        num_folds: Cross-validate with this many folds, in place of `val_split`.
        fold: Which fold validates, from 0.
        sampler: "balanced", a dict of class weights, or a function from the training dataset to a torch sampler.
        pad_eval: Repeat evaluation samples until all ranks have equally many, for models that gather them.
        batch_format: "tuple" for `[images, labels]`, or "dict" for `{"inputs": ..., "data_samples": ...}`.
        preprocessor: Normalises on the model's device, so that batches travel as uint8.
    """

    name: str = ""
    dataset_cls: Any = None
    EXTRA_ARGS: Any = {}
    dims: Any = None

    def __init__(
        self,
        data_dir: str | os.PathLike | None = None,
        val_split: int | float = 0.2,
        num_workers: int | None = None,
        normalize: bool = False,
        batch_size: int = 32,
        seed: int = 42,
        shuffle: bool = True,
        pin_memory: bool | None = None,
        drop_last: bool = False,
        train_transforms: Callable | None = None,
        val_transforms: Callable | None = None,
        test_transforms: Callable | None = None,
        *,
        predict_transforms: Callable | None = None,
        augment: bool = False,
        eval_batch_size: int | None = None,
        collate_fn: Callable | dict[str, Callable] | None = None,
        stratify: bool = False,
        num_folds: int | None = None,
        fold: int = 0,
        sampler: str | dict | Callable | None = None,
        pad_eval: bool = False,
        batch_format: str = "tuple",
        preprocessor: DataPreprocessor | None = None,
    ) -> None:
        super().__init__()
        self.data_dir = os.getcwd() if data_dir is None else data_dir
        self.val_split, self.seed, self.stratify = val_split, seed, stratify
        self.num_folds, self.fold = num_folds, fold
        self.normalize, self.augment, self.preprocessor = normalize, augment, preprocessor
        self.train_transforms, self.val_transforms = train_transforms, val_transforms
        self.test_transforms, self.predict_transforms = test_transforms, predict_transforms
        self.batch_size, self.eval_batch_size, self.batch_format = batch_size, eval_batch_size, batch_format
        self.shuffle, self.sampler, self.drop_last, self.pad_eval = shuffle, sampler, drop_last, pad_eval
        self.num_workers, self.pin_memory, self.collate_fn = num_workers, pin_memory, collate_fn
        self._pixels = PixelCache()
        self._folds()

    @classmethod
    def from_datasets(  # type: ignore[override]
        cls, train: Any = None, val: Any = None, test: Any = None, predict: Any = None, **kwargs: Any
    ) -> Any:
        """A module over any torch datasets. Without `val`, `val_split` of a map-style `train` is held out."""
        from feedhorn.datamodules.datasets_datamodule import DatasetsDataModule  # A subclass of this one.

        return DatasetsDataModule(train, val, test, predict, **kwargs)

    @derived
    def classes(self) -> list[str]:
        names = getattr(self.dataset_cls, "classes", None)
        if not isinstance(names, list | tuple) or not names:
            names = getattr(unwrap(self._ready("train"))[0], "classes", None)
        if not names:
            raise AttributeError(f"The dataset has no class names: give {type(self).__name__} a `classes` attribute.")
        return list(names)

    @derived
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    @derived
    def num_classes(self) -> int:
        return len(self.classes)

    # Prepare

    def prepare_data(self) -> None:
        """Download what is missing."""
        for train in (True, False):
            self._dataset_class()(self.data_dir, **{**self.EXTRA_ARGS, "train": train, "download": True})

    def _dataset_class(self) -> Any:
        if self.dataset_cls is None:
            raise TypeError(f"{type(self).__name__} has no dataset_cls: set one in a subclass, or use from_datasets.")
        return self.dataset_cls

    # Split

    def setup(self, stage: str | None = None) -> None:
        """Make the datasets for "fit", "validate", "test" or "predict"; by default, all that there are."""
        if stage not in STAGES:
            raise ValueError(f"stage must be 'fit', 'validate', 'test', 'predict' or None; got {stage!r}.")
        for split in STAGES[stage]:
            setattr(self, f"dataset_{split}", self._make_dataset(split))
            self._run.next_epochs[split] = 0

    def _make_dataset(self, split: str) -> Any:
        arguments = {"train": split in SPLITS[:2], "transform": self._transform(split), **self.EXTRA_ARGS}
        # A class that `prepare_data` tells to download takes the keyword, if only through `**kwargs`.
        told = type(self).prepare_data is VisionDataModule.prepare_data
        if "download" in inspect.signature(self._dataset_class()).parameters or told:
            arguments["download"] = False
        dataset = self.dataset_cls(self.data_dir, **arguments)
        return self._split_dataset(dataset, train=split == "train") if split in SPLITS[:2] else dataset

    def _split_dataset(self, dataset: Dataset, train: bool = True) -> Dataset:
        """The training part of a dataset, or else its validation part."""
        parts = self._divide(dataset)
        return Subset(dataset, (parts.train if train else parts.val).tolist())

    def _get_splits(self, len_dataset: int) -> list[int]:
        """The lengths of the training and the validation part."""
        held_out = share_size("val_split", self.val_split, len_dataset)
        return [len_dataset - held_out, held_out]

    def _divide(self, dataset: Any, validate: bool = True, **more: Any) -> Split:
        total, folds = len(dataset), self._folds()
        lengths = self._get_splits(total) if validate and not folds else [total, 0]
        if sum(lengths) != total:
            raise ValueError(f"_get_splits must give two lengths that add up to {total}; got {lengths}.")
        labels = known_labels(dataset, "stratify") if self.stratify else None
        return split_indices(total, int(self.seed), lengths[1], folds=folds, labels=labels, **more)

    def _folds(self) -> tuple[int, int] | None:
        if self.fold >= (self.num_folds or 1):
            raise ValueError(f"fold must be below num_folds; got fold={self.fold} and num_folds={self.num_folds}.")
        return (self.fold, self.num_folds) if self.num_folds else None

    def _holds_out(self) -> bool:
        return bool(self.val_split or self.num_folds)

    # Load

    def train_dataloader(self) -> DataLoader:
        return self._data_loader(self._needed("train"), shuffle=self.shuffle)

    def val_dataloader(self) -> Any:
        """With no validation samples, an empty list. A Trainer then fits without validating."""
        if self._task != "validate" and not self._has("val"):
            return []
        return self._data_loader(self._needed("val"))

    def test_dataloader(self) -> DataLoader:
        return self._data_loader(self._needed("test"))

    def predict_dataloader(self) -> DataLoader:
        return self._data_loader(self._needed("predict"))

    def _data_loader(self, dataset: Dataset, shuffle: bool = False) -> DataLoader:
        return self._loader(dataset, self._split_of(dataset, shuffle), shuffle)

    def _loader(self, dataset: Any, split: str, shuffle: bool) -> DataLoader:
        return make_loader(self, self._unnormalized(dataset), split, shuffle)

    def _split_of(self, dataset: Any, shuffle: bool) -> str:
        """What a dataset is being loaded for. One object may serve several splits, or be a subclass's own."""
        splits = [split for split in SPLITS if self._datasets.get(split) is dataset]
        if shuffle or splits == ["train"]:
            return "train"
        return self._task if self._task in ("test", "predict") else splits[-1] if splits else "val"

    def _needed(self, split: str) -> Any:
        if split == "predict" and not self._has(split) and self._has("test"):
            split = "test"  # A pl_bolts-style `setup` knows nothing of predicting.
        if not self._has(split):
            raise ValueError(f"There is no {split} split. {self._how_to_get(split)}")
        if split != "train":
            self._warn_if_unmatched(split)
        return self._datasets[split]

    def _how_to_get(self, split: str) -> str:
        return "Raise val_split." if split == "val" else f"Set dataset_{split} in setup()."

    def _file_options(self) -> dict[str, Any]:
        return {"cache": self._pixels}

    # Report

    @property
    def bad_files(self) -> list[str]:
        """The unreadable files that this process has left out so far."""
        return list(self._run.bad_files)

    def explain(self) -> str:
        """Say, for each split, which steps run fused, which run per sample, and why."""
        self.prepare_data()
        lines = []
        for split in filter(self._has, SPLITS):
            head, *steps = explain(
                self._unnormalized(self._ready(split)), Options(split, self.num_workers or 0)
            )
            lines += [f"{split}: {head}", *(f"  {step}" for step in steps)]
        return "\n".join(lines)

    def in_file_order(self, predictions: Sequence[Any]) -> Any:
        """Join `Trainer.predict`'s batches into one row for each sample of `dataset_predict`. Call it on every rank."""
        dataset = self._needed("predict")
        total = None if isinstance(dataset, IterableDataset) else len(dataset)
        return in_order(predictions, total, self.trainer.world_size if self.trainer else self._run.place.ranks)
