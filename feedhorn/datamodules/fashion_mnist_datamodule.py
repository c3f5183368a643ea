from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.mnist_datamodule import MNISTDataModule
from feedhorn.datasets import FashionMNIST
from feedhorn.transforms import pad_crop


class FashionMNISTDataModule(MNISTDataModule):
    """Fashion-MNIST: ten kinds of clothing, in MNIST's format."""

    name = "fashion_mnist"
    dataset_cls = FashionMNIST

    def augmentations(self) -> list[Transform]:
        return pad_crop(28)
