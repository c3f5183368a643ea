"""LightningDataModules for images."""

from feedhorn.datamodules.binary_emnist_datamodule import BinaryEMNISTDataModule
from feedhorn.datamodules.binary_mnist_datamodule import BinaryMNISTDataModule
from feedhorn.datamodules.cifar10_datamodule import CIFAR10DataModule, TinyCIFAR10DataModule
from feedhorn.datamodules.cifar100_datamodule import CIFAR100DataModule
from feedhorn.datamodules.dogcat_datamodule import DogCatDataModule
from feedhorn.datamodules.emnist_datamodule import EMNISTDataModule
from feedhorn.datamodules.fashion_mnist_datamodule import FashionMNISTDataModule
from feedhorn.datamodules.image_folder_datamodule import ImageFolderDataModule
from feedhorn.datamodules.imagenet_datamodule import ImagenetDataModule
from feedhorn.datamodules.imagenette_datamodule import ImagenetteDataModule
from feedhorn.datamodules.mnist_datamodule import MNISTDataModule
from feedhorn.datamodules.stl10_datamodule import STL10DataModule
from feedhorn.datamodules.tensor_datamodule import TensorDataModule
from feedhorn.datamodules.vision_datamodule import VisionDataModule

__all__ = [
    "BinaryEMNISTDataModule",
    "BinaryMNISTDataModule",
    "CIFAR10DataModule",
    "CIFAR100DataModule",
    "DogCatDataModule",
    "EMNISTDataModule",
    "FashionMNISTDataModule",
    "ImageFolderDataModule",
    "ImagenetDataModule",
    "ImagenetteDataModule",
    "MNISTDataModule",
    "STL10DataModule",
    "TensorDataModule",
    "TinyCIFAR10DataModule",
    "VisionDataModule",
]
