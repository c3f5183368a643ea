"""feedhorn, through its public datamodules and with default settings unless the loader's name says otherwise."""

from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from torchvision import transforms as T

from benchmarks.workloads import Workload
from feedhorn.datamodules import CIFAR10DataModule, ImageFolderDataModule
from feedhorn.transforms import MultiView


def prepare(name: str, workload: Workload, folder: Path) -> Callable[[], Any]:
    transform = workload.transform(T, T.ToTensor())
    if workload.recipe == "simclr":
        transform = MultiView(transform, 2)
    module = CIFAR10DataModule if workload.data == "cifar" else ImageFolderDataModule

    def build() -> Any:
        options: dict[str, Any] = {"val_transforms" if workload.recipe == "eval" else "train_transforms": transform}
        if name == "feedhorn-500":
            options["max_side"] = 500
        elif name == "feedhorn-nocache":
            options["cache"] = None
        elif name == "feedhorn-disk":
            options["cache"] = mkdtemp(dir=folder.parent)  # The store of cache="disk", but sure to start empty.
        datamodule = module(folder, val_split=0, batch_size=workload.batch_size, **options)
        if workload.fit:
            return datamodule
        datamodule.prepare_data()
        if workload.recipe == "eval" and workload.data == "cifar":
            datamodule.setup("test")
            return datamodule.test_dataloader()
        datamodule.setup("fit")
        return datamodule.val_dataloader() if workload.recipe == "eval" else datamodule.train_dataloader()

    return build
