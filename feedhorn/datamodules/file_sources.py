"""Where a module's files come from: a folder, a list, a table or a store."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

from feedhorn.datamodules.folds_and_groups import fold_numbers, folds_of
from feedhorn.datamodules.given_tables import LayoutFinder, table_finder
from feedhorn.datamodules.lightning.credentials import drop_credentials
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets import Layout, scan_folder
from feedhorn.datasets.archives import is_archive
from feedhorn.datasets.file_lists import layout_of, listing_of
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.stores.huggingface import huggingface_layout
from feedhorn.datasets.stores.parquet import parquet_finder
from feedhorn.datasets.stores.places import Patterns, in_place
from feedhorn.datasets.stores.shards import shard_finder
from feedhorn.datasets.stores.urls import Private, guarded, is_url
from feedhorn.datasets.tables.table_reading import Columns, Heading, image_folder
from feedhorn.datasets.tasks import Task


class FileSourceDataModule(VisionDataModule):
    """The part of `ImageFolderDataModule` that finds the files and their labels."""

    encoding: str
    label_from: str | Callable | None
    loader: Callable | None
    is_valid_file: Callable | None
    _finder: LayoutFinder | None = None  # Makes the layout, in place of a scan.
    _scanned: tuple[Any, Layout] | None = None

    @classmethod
    def from_files(
        cls,
        paths: Iterable[StrPath],
        labels: Any,
        *,
        task: Task | None = None,
        extra_columns: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """A module over these files. Labels are class names or indices, of which -1 predicts; or what `task` takes."""
        listing = listing_of(paths, labels, task, extra_columns).packed()
        return cls(os.getcwd(), **kwargs)._found_by(partial(layout_of, listing))

    @classmethod
    def from_dataframe(
        cls,
        frame: Any,
        image_dir: StrPath,
        path_column: Heading | None = None,
        label_column: Heading | Sequence[Heading] | None = None,
        *,
        task: Task | None = None,
        label_separator: str | None = None,
        split_column: Heading | Literal[False] | None = None,
        fold_column: Heading | None = None,
        group_column: Heading | None = None,
        extra_columns: Sequence[Heading] = (),
        predict: Any = None,
        predict_dir: StrPath | None = None,
        **kwargs: Any,
    ) -> Self:
        """A module over the files that a pandas DataFrame lists. `docs/tables.md` has the details.

        Args:
            frame: The table. With two columns, their names are optional.
            image_dir: The folder or the archive that holds the images.
            path_column: Paths from `image_dir`, or bare names or ids.
            label_column: One column, or a list of them.
            task: "multiclass", "multilabel" or "regression". None is "multiclass", unless the labels look otherwise.
            label_separator: What is between the classes in a cell that holds several.
            split_column: Holds "train", "val", "test" or "predict". None finds it, and False ignores it.
            fold_column: Each row's fold. The rows of `fold` validate.
            group_column: Such as a patient. No group is divided among splits.
            extra_columns: A batch ends in a dict of these columns' values.
            predict: A second table, of images to predict on. It needs no labels.
            predict_dir: Holds that table's images, if `image_dir` does not.
        """
        columns = Columns(
            path_column, label_column, split_column, task, label_separator, fold_column, group_column, extra_columns
        )
        fold = None if fold_column is None else kwargs.pop("fold", 0)
        module = cls(os.getcwd(), **kwargs)
        images = image_folder(module._in_place(image_dir), module.encoding)
        others = None if predict_dir is None else image_folder(module._in_place(predict_dir), module.encoding)
        module._found_by(table_finder(frame, images, predict, others, columns, module.encoding, module.storage_options))
        if fold is not None:
            module.fold, module.num_folds = fold, module.num_folds or len(module._fold_numbers())
            module._folds()
        return module

    @classmethod
    def from_csv(
        cls,
        table: StrPath,
        image_dir: StrPath,
        path_column: str | None = None,
        label_column: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """`from_dataframe` for a table in a file, which needs no pandas."""
        return cls.from_dataframe(table, image_dir, path_column, label_column, **kwargs)

    @classmethod
    def from_huggingface(
        cls, dataset: Any, image_column: str | None = None, label_column: str | None = None, **kwargs: Any
    ) -> Self:
        """A module over a Hugging Face `Dataset`, or over the splits of a `DatasetDict`."""
        return cls(os.getcwd(), **kwargs)._found_by(partial(huggingface_layout, dataset, image_column, label_column))

    @classmethod
    def from_parquet(
        cls,
        files: Patterns | Mapping[str, Patterns],
        image_column: str | None = None,
        label_column: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """A module over Parquet files of encoded images, or over a dict of such files by split."""
        module = cls(os.getcwd(), **kwargs)
        return module._found_by(parquet_finder(files, image_column, label_column, module.storage_options))

    @classmethod
    def from_shards(
        cls,
        train: Patterns,
        val: Patterns | None = None,
        test: Patterns | None = None,
        *,
        image_column: str | None = None,
        label_column: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """A module over WebDataset's tar shards, such as "train-{000..127}.tar"."""
        module, shards = cls(os.getcwd(), **kwargs), {"train": train, "val": val, "test": test}
        return module._found_by(shard_finder(shards, image_column, label_column, module.storage_options))

    def _found_by(self, finder: LayoutFinder) -> Self:
        if self.label_from != "folder":
            raise ValueError("label_from labels the files of a folder, and these have labels already. Leave it out.")
        self._finder = finder
        self.data_dir = self._layout.train.paths.root
        return self

    def save_hyperparameters(self, *args: Any, frame: Any = None, **kwargs: Any) -> None:
        """As Lightning's, but credentials are left out."""
        super().save_hyperparameters(*args, frame=frame or sys._getframe(1), **kwargs)
        drop_credentials(self)

    @property
    def data_dir(self) -> Any:
        return vars(self)["data_dir"]

    @data_dir.setter
    def data_dir(self, place: Any) -> None:
        vars(self)["data_dir"] = guarded(place)

    @property
    def storage_options(self) -> Any:
        return vars(self)["storage_options"]

    @storage_options.setter
    def storage_options(self, options: Mapping[str, Any] | None) -> None:
        vars(self)["storage_options"] = None if options is None else Private(options)

    def _root(self) -> Any:
        return self.data_dir

    def _scan(self, classes: Sequence[str] | None, **more: Any) -> Layout:
        root = self._in_place(self._root())
        return scan_folder(
            root, classes, self.is_valid_file, label_from=self.label_from, encoding=self.encoding, **more
        )

    def _in_place(self, root: Any) -> Any:
        """An archive that is read where it lies, if no code of the user's may need to open its files."""
        if is_url(root):
            return in_place(root, self.storage_options, bool(self.loader or self.is_valid_file))
        unpack = self.loader or self.is_valid_file or callable(self.label_from) or self.encoding != "utf-8"
        return in_place(root, unpack=bool(unpack))

    @property
    def _layout(self) -> Layout:
        """The files, as they were first found: a split must not move between one Trainer call and the next."""
        unpack = self.loader is not None and is_archive(str(self._root()))
        source = self._finder or (self._root(), self.is_valid_file, self.label_from, self.encoding, unpack)
        key = source, vars(self)["classes"]
        if self._scanned is None or self._scanned[0] != key:
            self._scanned = key, (self._finder or self._scan)(key[1])
        return self._scanned[1]

    def _fold_numbers(self) -> list[int]:
        """Those of a table's `fold_column`."""
        folds = None if self._scanned is None else folds_of(self._scanned[1].train)
        return [] if folds is None else fold_numbers(folds)

    def _folds(self) -> tuple[int, int] | None:
        if not (numbers := self._fold_numbers()):
            return super()._folds()
        if self.fold not in numbers or self.num_folds != len(numbers):
            raise ValueError(
                f"fold_column has the folds {numbers[:20]}, so fold must be one of those, and num_folds is "
                f"{len(numbers)}; got fold={self.fold} and num_folds={self.num_folds}."
            )
        return numbers.index(self.fold), len(numbers)
