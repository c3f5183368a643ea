from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.cifar10_datamodule import CIFAR10DataModule
from feedhorn.datasets import CIFAR100
from feedhorn.transforms import cifar100_normalization


class CIFAR100DataModule(CIFAR10DataModule):
    """CIFAR-100, with its 100 fine classes."""

    name = "cifar100"
    dataset_cls = CIFAR100

    def normalization(self) -> Transform:
        return cifar100_normalization()
