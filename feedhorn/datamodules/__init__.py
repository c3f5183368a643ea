"""LightningDataModules for images."""

from feedhorn.datamodules.binary_emnist_datamodule import BinaryEMNISTDataModule
from feedhorn.datamodules.binary_mnist_datamodule import BinaryMNISTDataModule
from feedhorn.datamodules.cifar10_datamodule import CIFAR10DataModule, TinyCIFAR10DataModule
from feedhorn.datamodules.cifar100_datamodule import CIFAR100DataModule
from feedhorn.datamodules.cityscapes_datamodule import CityscapesDataModule
from feedhorn.datamodules.detection_datamodule import DetectionDataModule
from feedhorn.datamodules.dogcat_datamodule import DogCatDataModule
from feedhorn.datamodules.emnist_datamodule import EMNISTDataModule
from feedhorn.datamodules.fashion_mnist_datamodule import FashionMNISTDataModule
from feedhorn.datamodules.image_folder_datamodule import ImageFolderDataModule
from feedhorn.datamodules.imagenet_datamodule import ImagenetDataModule
from feedhorn.datamodules.imagenette_datamodule import ImagenetteDataModule
from feedhorn.datamodules.kitti_datamodule import KittiDataModule
from feedhorn.datamodules.mnist_datamodule import MNISTDataModule
from feedhorn.datamodules.segmentation_datamodule import SegmentationDataModule
from feedhorn.datamodules.sklearn_datamodule import SklearnDataModule, SklearnDataset
from feedhorn.datamodules.ssl_imagenet_datamodule import SSLImagenetDataModule
from feedhorn.datamodules.stl10_datamodule import STL10DataModule
from feedhorn.datamodules.tensor_datamodule import TensorDataModule
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datamodules.vocdetection_datamodule import VOCDetectionDataModule
from feedhorn.datasets import KittiDataset

__all__ = [
    "BinaryEMNISTDataModule",
    "BinaryMNISTDataModule",
    "CIFAR10DataModule",
    "CIFAR100DataModule",
    "CityscapesDataModule",
    "DetectionDataModule",
    "DogCatDataModule",
    "EMNISTDataModule",
    "FashionMNISTDataModule",
    "ImageFolderDataModule",
    "ImagenetDataModule",
    "ImagenetteDataModule",
    "KittiDataModule",
    "KittiDataset",
    "MNISTDataModule",
    "SSLImagenetDataModule",
    "STL10DataModule",
    "SegmentationDataModule",
    "SklearnDataModule",
    "SklearnDataset",
    "TensorDataModule",
    "TinyCIFAR10DataModule",
    "VOCDetectionDataModule",
    "VisionDataModule",
]
