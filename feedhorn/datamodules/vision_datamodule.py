"""The base of every datamodule: prepare, split, load."""

import inspect
import os
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset
from torchvision import transforms

from feedhorn.datamodules import (
    argument_rules,
    checkpoints,
    class_maps,
    exploring,
    given_datasets,
    loading,
    split_transforms,
)
from feedhorn.datamodules.attributes import SPLITS, STAGES, SplitDataset, Transform, derived, overrides
from feedhorn.datamodules.identity import fingerprint
from feedhorn.datamodules.lightning import trainer_link
from feedhorn.datamodules.lightning.base_class import DataModule
from feedhorn.datamodules.prediction_order import in_order
from feedhorn.datamodules.sampling import known_labels
from feedhorn.datamodules.split_datasets import SplitDatasets, tracked
from feedhorn.datamodules.splits import Split, share_size
from feedhorn.datamodules.stratification import split_by_targets
from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.pipeline.evaluation_recipe import augmented, evaluation_recipe
from feedhorn.engine.sources.known_datasets import is_known
from feedhorn.explore.audit import audit
from feedhorn.explore.report import Audit
from feedhorn.explore.statistics import Statistics, statistics
from feedhorn.transforms import DataPreprocessor, pad_crop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TRANSFORMS = [f"{split}_transforms" for split in SPLITS]


class VisionDataModule(DataModule):
    """A seeded split and fast loaders over `dataset_cls(data_dir, train=..., transform=..., download=...)`.

    A subclass sets `name`, `dims` and `dataset_cls`, and may define `default_transforms`. Every argument is an
    attribute that can be set at any time. `docs/reference.md` has the details.

    Args:
        data_dir: Where the data is kept; the working directory by default.
        val_split: How many training samples to hold out, or what fraction of them.
        num_workers: Processes for code of your own, as in torch. With 0, that code runs in the caller.
        normalize: Whether the default transforms normalise.
        batch_size: Samples in a batch, on each device.
        seed: Fixes the split. Shuffling and augmentation also follow `seed_everything`.
        shuffle: Whether to shuffle training.
        pin_memory: None pins batches when they are bound for a CUDA device.
        drop_last: Whether to drop a short last batch of training.
        train_transforms: Takes a PIL image. By default, `default_transforms()`.
        val_transforms: By default `train_transforms` without its random steps, or else `default_transforms()`.
        test_transforms: By default, as for validation.
        predict_transforms: By default, as for validation.
        augment: Whether training, where it has no transforms of its own, uses the dataset's standard recipe.
        eval_batch_size: The batch size outside training; `batch_size` by default.
        collate_fn: Makes a batch from a list of `(image, label)`. `{"train": function}` applies to that split alone.
        stratify: Whether each split holds the classes in proportion.
        num_folds: Cross-validate with this many folds, in place of `val_split`.
        fold: Which fold validates, from 0.
        sampler: "balanced", a dict of class weights, a torch sampler, or a function from the training dataset to one.
        pad_eval: Repeat evaluation samples until all ranks have equally many, for models that gather them.
        batch_format: "tuple" for `[images, labels]`, or "dict" for `{"inputs": ..., "data_samples": ...}`.
        preprocessor: Normalises on the model's device, so that batches travel as uint8.
        batch_transform: Called on each finished batch, as MixUp is. It takes a dict by split too.
        num_threads: Threads for decoding and fused steps. None is `num_workers`, or else this rank's cores.
        persistent_workers: As in torch, like `worker_init_fn`, `prefetch_factor` and `timeout`.
        on_error: What to do with an unreadable file: "raise", "skip" or "replace".
        cache: Where decoded files are kept: "auto", "memory", "disk", a folder's path, or None for nowhere.
        cache_memory: The most memory that the cache may take, in bytes or as "20GB". `cache_disk` is the same on disk.
    """

    name: str = ""
    dataset_cls: Any = None
    EXTRA_ARGS: Any = {}
    dims: Any = None
    # Set to False to use a checkpoint although the split has changed or, in mid-epoch, the batch size or the order.
    strict_resume = True

    dataset_train = SplitDataset()
    dataset_val = SplitDataset()
    dataset_test = SplitDataset()
    dataset_predict = SplitDataset()

    train_transforms: Callable | None
    val_transforms: Callable | None
    test_transforms: Callable | None
    predict_transforms: Callable | None

    _RULES = argument_rules.RULES

    def __init__(
        self,
        data_dir: str | os.PathLike | None = None,
        val_split: int | float = 0.2,
        num_workers: int | None = 0,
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
        sampler: str | dict | Callable | Iterable | None = None,
        pad_eval: bool = False,
        batch_format: str = "tuple",
        preprocessor: DataPreprocessor | None = None,
        batch_transform: Callable | dict[str, Callable] | None = None,
        num_threads: int | None = None,
        persistent_workers: bool = False,
        worker_init_fn: Callable | None = None,
        prefetch_factor: int | None = None,
        timeout: float = 0,
        on_error: str = "raise",
        cache: str | os.PathLike | None = "auto",
        cache_memory: int | str | None = None,
        cache_disk: int | str | None = None,
    ) -> None:
        own = argument_rules.set_by_subclass(self, VisionDataModule.__init__, locals())
        super().__init__()
        self.data_dir = os.getcwd() if data_dir is None else data_dir
        self.val_split, self.seed, self.stratify = val_split, seed, stratify
        self.num_folds, self.fold = num_folds, fold
        self.normalize, self.augment, self.preprocessor = normalize, augment, preprocessor
        given = train_transforms, val_transforms, test_transforms, predict_transforms
        for name, transform in zip(_TRANSFORMS, given, strict=True):
            if transform is not None or getattr(getattr(type(self), name, None), "fset", True):  # Or it is read-only.
                setattr(self, name, transform)
        self.batch_size, self.eval_batch_size, self.batch_format = batch_size, eval_batch_size, batch_format
        self.shuffle, self.sampler, self.drop_last, self.pad_eval = shuffle, sampler, drop_last, pad_eval
        self.collate_fn, self.batch_transform, self.pin_memory = collate_fn, batch_transform, pin_memory
        self.num_workers = 0 if num_workers is None else num_workers  # Stored checkpoints hold None.
        self.num_threads, self.persistent_workers = num_threads, persistent_workers
        self.worker_init_fn, self.prefetch_factor, self.timeout = worker_init_fn, prefetch_factor, timeout
        self.on_error, self.cache, self.cache_memory, self.cache_disk = on_error, cache, cache_memory, cache_disk
        own.put_back(self)
        self._augment_argument = augment
        self._progress = loading.new_progress()
        self._pixels = PixelCache(cache, cache_memory, cache_disk)
        # What Trainers' calls and checkpoints have left here.
        self._calls: dict[tuple[str, int], dict[int, int]] = {}
        self._generator_state = 0
        self._loaded: checkpoints.Loaded | None = None
        self._saved_classes: list[str] | None = None
        self._marks = "", ""
        self._served: set[str] = set()  # The fingerprints of what has been loaded for predicting, or for no Trainer.
        self._splits_as_format_1 = False
        self._folds()

    @cached_property
    def _datasets(self) -> SplitDatasets:
        """Made at the first use, since subclasses assign datasets before they call `__init__`."""
        return SplitDatasets()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls.setup, "is_tracked"):
            cls.setup = tracked(cls.setup)  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        trainer_link.note_launch()  # ddp_spawn pickles the module as it starts its processes.
        return vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if argument_rules.changes_data(self, name, value):
            self._datasets.note_change(name)
        super().__setattr__(name, value)
        if name[0] == "_" and name[1:] in _TRANSFORMS[:3] and callable(value) and not hasattr(type(self), name[1:]):
            setattr(self, name[1:], value)  # pl_bolts keeps each transform under its private name.
        if name == "classes":
            self._saved_classes = None
        if name == "trainer" and value is not None:
            trainer_link.attach(self, value)

    @classmethod
    def from_datasets(  # type: ignore[override]
        cls, train: Any = None, val: Any = None, test: Any = None, predict: Any = None, **kwargs: Any
    ) -> "DatasetsDataModule":
        """A module over any torch datasets. Without `val`, `val_split` of a map-style `train` is held out."""
        given = zip(SPLITS, (train, val, test, predict), strict=True)
        # Lightning's own `from_datasets` calls them `train_dataset` and so on.
        datasets = [kwargs.pop(f"{split}_dataset", None) if dataset is None else dataset for split, dataset in given]
        return DatasetsDataModule(*datasets, **kwargs)

    @staticmethod
    def add_dataset_specific_args(parent_parser: ArgumentParser) -> ArgumentParser:
        """A parser like this one, with `--data_dir`, `--num_workers` and `--batch_size`."""
        parser = ArgumentParser(parents=[parent_parser], add_help=False)
        for name, default in {"data_dir": ".", "num_workers": 0, "batch_size": 32}.items():
            parser.add_argument(f"--{name}", type=type(default), default=default)
        return parser

    def size(self, dim: int | None = None) -> Any:
        """`dims`, or one of them."""
        return self.dims if dim is None else self.dims[dim]

    # Classes

    @derived
    def classes(self) -> list[str]:
        return self._saved_classes or self._class_names()

    @derived
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    @derived
    def num_classes(self) -> int:
        return len(self.classes)

    def _class_names(self) -> list[str]:
        names = class_maps.declared_names(self.dataset_cls)
        if not names:
            names = next(iter(class_maps.names_of(self._datasets.ready(self, "train"))), [])
        if not names:
            raise AttributeError(f"The dataset has no class names: give {type(self).__name__} a `classes` attribute.")
        return list(names)

    # Transforms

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

    @property
    def _augments(self) -> bool:
        return bool(self._augment_argument if callable(self.augment) else self.augment)

    def _given_transform(self, split: str) -> Transform | None:
        own: Transform | None = getattr(self, f"{split}_transforms")
        return self.val_transforms if own is None and split != "train" else own

    def _recipe(self, split: str) -> "partial[Any]":
        """How to make the split's transform, normalisation and all."""
        if (given := self._given_transform(split)) is not None:
            return partial(split_transforms.unchanged, given)
        if split == "train" and self._augments:
            return partial(augmented, self.default_transforms(), self.augmentations())
        if (train := self._given_transform("train")) is not None:
            return partial(evaluation_recipe, self.default_transforms(), train)
        return partial(split_transforms.unchanged, self.default_transforms())

    def _transform(self, split: str) -> Transform:
        """What the split's dataset is given."""
        return self._datasets.recipes(split).settle(
            self._recipe(split), split_transforms.deferral_of(self, in_dataset=True)
        )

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

    @tracked
    def setup(self, stage: str | None = None) -> None:
        """Make the datasets for "fit", "validate", "test" or "predict". One that you assigned or edited stays."""
        if stage not in STAGES:
            raise ValueError(f"stage must be 'fit', 'validate', 'test', 'predict' or None; got {stage!r}.")
        self._pixels.recheck()
        for split in STAGES[stage]:
            if not self._datasets.is_users(split):
                setattr(self, f"dataset_{split}", self._make_dataset(split))

    def _make_dataset(self, split: str) -> Any:
        arguments = {"train": split in SPLITS[:2], "transform": self._transform(split), **self.EXTRA_ARGS}
        # A class that `prepare_data` tells to download takes the keyword, if only through `**kwargs`.
        told = type(self).prepare_data is VisionDataModule.prepare_data
        if "download" in inspect.signature(self._dataset_class()).parameters or told:
            arguments["download"] = False
        dataset = self.dataset_cls(self.data_dir, **arguments)
        if split == "val" and self._holds_out() and not is_known(dataset):
            dataset = split_transforms.unaugmented_or_refused(dataset, self._datasets.recipes(split))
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
        more = {"labels": self._strata(dataset), "rebalance": not self._splits_as_format_1} | more
        parts = split_by_targets(total, int(self.seed), lengths[1], folds=folds, **more)
        undivided = len(parts.train) == total and not self._splits_as_format_1
        return parts._replace(train=self._given_order(dataset)) if undivided else parts

    def _strata(self, dataset: Any) -> Ints | None:
        """What each split is to hold in proportion."""
        return known_labels(dataset, "stratify") if self.stratify else None

    def _given_order(self, dataset: Any) -> Ints:
        """The order that the user knows the samples in, which training keeps where nothing is held out."""
        return np.arange(len(dataset))

    def _folds(self) -> tuple[int, int] | None:
        if self.fold >= (self.num_folds or 1):
            raise ValueError(f"fold must be below num_folds; got fold={self.fold} and num_folds={self.num_folds}.")
        return (self.fold, self.num_folds) if self.num_folds else None

    def _holds_out(self) -> bool:
        """Whether the arguments ask for validation, as far as can be told before `setup`."""
        return bool(self.val_split or self.num_folds)

    def _ready(self, split: str) -> Any:
        """A split's dataset, or None if there is no such split. Sets up what is missing, and never downloads."""
        return class_maps.as_saved(self, self._datasets.ready(self, split))

    def _has(self, split: str) -> bool:
        dataset = self._datasets.ready(self, split)
        return isinstance(dataset, IterableDataset) or (dataset is not None and len(dataset) > 0)

    def _needed(self, split: str) -> Any:
        """A split's dataset, or an error that says why it cannot be used."""
        if split == "predict" and not self._has(split) and self._has("test"):
            split = "test"  # A pl_bolts-style `setup` knows nothing of predicting.
        if not self._has(split):
            raise ValueError(f"There is no {split} split. {self._how_to_get(split)}")
        if self._loaded and split != "train":
            self._loaded.check_unseen(self, split)
        self._datasets.entries[split].recipes.refresh()
        return self._ready(split)

    def _how_to_get(self, split: str) -> str:
        return "Raise val_split." if split == "val" else f"Set dataset_{split} in setup()."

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
        # The test split's own dataset may stand in, and must still be read as a prediction is.
        with self._datasets.predicting():
            return self._data_loader(self._needed("predict"))

    def _data_loader(self, dataset: Dataset, shuffle: bool = False) -> DataLoader:
        return self._loader(dataset, self._datasets.split_of(dataset, shuffle, self._task), shuffle)

    def _loader(self, dataset: Any, split: str, shuffle: bool) -> DataLoader:
        if split != "train" and self._task in (None, "predict"):
            with suppress(TypeError):  # A subclass's dataset may have no length.
                self._served.add(fingerprint(dataset))
        return loading.make_loader(self, dataset, split, shuffle)

    def _validates_as_usual(self) -> bool:
        return not overrides(self, "val_dataloader", VisionDataModule)

    @property
    def bad_files(self) -> list[str]:
        """The unreadable files that this process has left out so far."""
        return list(self._progress["train"].bad_files)

    def in_file_order(self, predictions: Sequence[Any], split: str = "predict") -> Any:
        """Join `Trainer.predict`'s batches into one row for each sample of a split. Call it on every rank."""
        if split not in SPLITS[1:]:
            raise ValueError(f"split must be 'val', 'test' or 'predict', which are read in order; got {split!r}.")
        dataset = self._predicted(split)
        total = None if isinstance(dataset, IterableDataset) else len(dataset)
        return in_order(predictions, total, self._progress[split].place)

    def _predicted(self, split: str) -> Any:
        """The split that predictions are said to be of. Nothing in them tells, but it must have had a loader."""
        own = fingerprint(dataset := self._needed(split))
        if own not in self._served and any(other.split()[0] == own.split()[0] for other in self._served):
            raise ValueError(
                f"This datamodule has made no loader of the {split} split as it is now, but has of other samples that "
                "are as many, so the predictions would land on the wrong files. Pass the split= that was predicted. "
                f"If they were made elsewhere, call dm.{split}_dataloader() first."
            )
        return dataset

    def _joined(self, predictions: Any, split: str) -> Any:
        """`in_file_order`, unless that has been done."""
        joined = hasattr(predictions, "shape") or (predictions and isinstance(predictions[0], str | int | float))
        if joined and split != "train":
            self._predicted(split)
        return predictions if joined else self.in_file_order(predictions, split)

    # Checkpoints

    def state_dict(self) -> dict[str, Any]:
        return checkpoints.state_of(self)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        checkpoints.check_coding(self, state_dict)
        if self._task in (None, "fit"):
            checkpoints.restore(self, state_dict)
        else:  # Lightning tells no callback of a checkpoint that holds the weights alone.
            checkpoints.evaluate_with(self, state_dict, same_folder=False)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Rebuild the module that a checkpoint was trained with. With `data_dir=`, it may read other data."""
        with checkpoints.told_of_folder("data_dir" in kwargs):
            return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def _arguments(self) -> dict[str, Any]:
        kind: type = type(self)
        names = argument_rules.names(kind)
        return {name: vars(self)[name] for name in names if name in vars(self)}

    def _coding(self) -> dict[str, str]:
        """For masks: digests of the training files' names, and of the class that each stored value has."""
        return {}

    def _fingerprints(self, splits: Iterable[str]) -> dict[str, str]:
        return {split: fingerprint(self._datasets.ready(self, split)) for split in splits}

    # Explore. None of these needs `setup` or a Trainer, and none changes a later run.

    def explain(self) -> str:
        """Say, for each split, which steps run fused, which run per sample, and why."""
        self.prepare_data()
        return "\n".join(exploring.explanation(self, split) for split in filter(self._has, SPLITS))

    def show_batch(
        self, split: str = "train", count: int = 16, seed: int = 0, *, names: bool = False, predictions: Any = None
    ) -> "Figure":
        """Random samples after their transforms, un-normalised, under their labels. `seed` chooses others.

        `names` adds the files' names, and `predictions` takes what `Trainer.predict` returned for this split.
        """
        from feedhorn.explore import pictures

        predictions = None if predictions is None else self._joined(predictions, split)
        with exploring.twin(self) as dm:
            return pictures.show_batch(dm._needed(split), exploring.class_names(dm), count, seed, names, predictions)

    def show_augmentations(self, index: int = 0, count: int = 7, seed: int = 0) -> "Figure":
        """`dataset_train[index]` before its transforms, and after `count` draws of them."""
        from feedhorn.explore import pictures

        with exploring.twin(self) as dm:
            return pictures.show_augmentations(dm._needed("train"), exploring.class_names(dm), index, count, seed)

    def plot_class_counts(self) -> "Figure":
        """The size of each class in training, validation and test."""
        from feedhorn.explore import pictures

        with exploring.twin(self) as dm:
            splits = {split: dm._ready(split) for split in filter(dm._has, SPLITS[:3])}
            return pictures.plot_class_counts(splits or {"predict": dm._needed("predict")}, exploring.class_names(dm))

    def statistics(self) -> Statistics:
        """Each channel's `(mean, std)` over the training split, unaugmented and un-normalised, from 0 to 1."""
        with exploring.twin(self) as dm:
            return statistics(dm._needed("train"), dm.num_threads)

    def audit(self, progress: bool = True) -> Audit:
        """Read every sample: class counts, sizes, modes, unreadable files, duplicates and channel statistics."""
        with exploring.twin(self) as dm:
            return audit(exploring.distinct_splits(dm), exploring.class_names(dm), dm.num_threads, progress)

    def __str__(self) -> str:
        return str(exploring.summary(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return exploring.summary(self).html()


class DatasetsDataModule(VisionDataModule):
    """What `from_datasets` returns. A split's transform applies after the dataset's own.

    Args:
        sharded_streams: Whether the iterable datasets give each rank its own items.
    """

    def __init__(
        self,
        train: Any = None,
        val: Any = None,
        test: Any = None,
        predict: Any = None,
        *,
        sharded_streams: bool = False,
        **kwargs: Any,
    ) -> None:
        if isinstance(train, IterableDataset):
            kwargs.setdefault("val_split", 0)
        super().__init__(**kwargs)
        self.sharded_streams = sharded_streams
        datasets = dict(zip(SPLITS, (train, val, test, predict), strict=True))
        self._given = given_datasets.checked(datasets, as_rows=self.collate_fn is not None)
        given_datasets.divides(self)

    def _class_names(self) -> list[str]:
        dataset = next(dataset for dataset in self._given.values() if dataset is not None)
        names = max(class_maps.names_of(dataset), key=len, default=None)
        return names or list(map(str, range(int(known_labels(dataset, "classes").max()) + 1)))

    def prepare_data(self) -> None:
        """There is nothing to fetch."""

    def _holds_out(self) -> bool:
        return super()._holds_out() if given_datasets.divides(self) else self._given["val"] is not None

    def _make_dataset(self, split: str) -> Any:
        return given_datasets.make(self, split)

    def _how_to_get(self, split: str) -> str:
        return f"Pass {split}= to from_datasets."
