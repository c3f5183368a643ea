from feedhorn.datamodules.mnist_datamodule import MNISTDataModule
from feedhorn.datasets import BinaryMNIST


class BinaryMNISTDataModule(MNISTDataModule):
    """MNIST in black and white: a pixel above 127 becomes 255, and any other 0."""

    name = "binary_mnist"
    dataset_cls = BinaryMNIST
