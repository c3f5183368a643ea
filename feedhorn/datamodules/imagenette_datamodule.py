import os
from typing import Any

from feedhorn.datamodules.image_folder_datamodule import ImageFolderDataModule
from feedhorn.datasets import IMAGENETTE_CLASSES, download_imagenette, imagenette_folder


class ImagenetteDataModule(ImageFolderDataModule):
    """fast.ai's ten ImageNet classes, with its own validation folder.

    Args:
        data_dir: Where the download is kept; the working directory by default.
        size: The photos' shorter side, "160px" or "320px".
    """

    name = "imagenette"
    size: Any  # The argument takes the place of the method.

    def __init__(
        self, data_dir: str | os.PathLike | None = None, *args: Any, size: str = "320px", **kwargs: Any
    ) -> None:
        super().__init__(data_dir or os.getcwd(), *args, **kwargs)
        self.size = size
        self._root()

    def prepare_data(self) -> None:
        download_imagenette(self.data_dir, self.size)

    def _class_names(self) -> list[str]:
        return vars(self)["classes"] or list(IMAGENETTE_CLASSES)

    def _root(self) -> Any:
        return imagenette_folder(self.data_dir, self.size)
