import os
from collections.abc import Sequence
from typing import Any

from feedhorn.datamodules.image_folder_datamodule import ImageFolderDataModule
from feedhorn.datasets import Layout, download_dogcat, scan_dogcat


class DogCatDataModule(ImageFolderDataModule):
    """Dogs vs. Cats, in any of its layouts. Cat is 0 and dog is 1; Kaggle's unlabelled test images go to predict.

    Args:
        data_dir: The folder or the archive.
        download: Fetch Microsoft's archive (825 MB) if `data_dir` does not hold the data.
    """

    name = "dogcat"

    def __init__(self, data_dir: str | os.PathLike, *args: Any, download: bool = False, **kwargs: Any) -> None:
        super().__init__(data_dir, *args, **kwargs)
        self.download = download

    def prepare_data(self) -> None:
        if self.download:
            download_dogcat(self.data_dir)

    def _class_names(self) -> list[str]:
        if self.label_from != "folder":
            return super()._class_names()
        return vars(self)["classes"] or ["cat", "dog"]

    def _scan(self, classes: Sequence[str] | None, **more: Any) -> Layout:
        if self.label_from != "folder":
            return super()._scan(classes)
        return scan_dogcat(self.data_dir, classes, self.is_valid_file)
