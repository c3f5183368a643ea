from feedhorn.datamodules.emnist_datamodule import EMNISTDataModule
from feedhorn.datasets import BinaryEMNIST


class BinaryEMNISTDataModule(EMNISTDataModule):
    """EMNIST in black and white."""

    name = "binary_emnist"
    dataset_cls = BinaryEMNIST
