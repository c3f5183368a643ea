"""Datasets, downloads, folder scanning and image decoding, free of Lightning, Numba and torchvision."""

from feedhorn.datasets.array_dataset import ArrayDataset
from feedhorn.datasets.base_dataset import LightDataset
from feedhorn.datasets.cifar10_dataset import CIFAR10, TrialCIFAR10
from feedhorn.datasets.cifar100_dataset import CIFAR100
from feedhorn.datasets.concat_dataset import ConcatDataset
from feedhorn.datasets.decode import UnreadableImageError, load_image
from feedhorn.datasets.dogcat_dataset import DogCat, download_dogcat, scan_dogcat
from feedhorn.datasets.download import DownloadError
from feedhorn.datasets.dummy_dataset import (
    DummyDataset,
    DummyDetectionDataset,
    RandomDataset,
    RandomDictDataset,
    RandomDictStringDataset,
)
from feedhorn.datasets.emnist_dataset import EMNIST, BinaryEMNIST
from feedhorn.datasets.file_lists import list_files
from feedhorn.datasets.image_files import ImageFiles, Layout
from feedhorn.datasets.image_folder import ImageFolder, scan_folder
from feedhorn.datasets.imagenet_dataset import UnlabeledImagenet
from feedhorn.datasets.imagenette_dataset import IMAGENETTE_CLASSES, download_imagenette, imagenette_folder
from feedhorn.datasets.jpeg import load_array
from feedhorn.datasets.kitti_dataset import KittiDataset
from feedhorn.datasets.mnist_dataset import MNIST, BinaryMNIST, FashionMNIST
from feedhorn.datasets.paths import PathList
from feedhorn.datasets.stl10_dataset import STL10
from feedhorn.datasets.storage import cache_home
from feedhorn.datasets.stores.huggingface import HuggingFaceImages
from feedhorn.datasets.stores.protocol import StoreError
from feedhorn.datasets.tables.table_reading import read_table
from feedhorn.datasets.utils import extract_archive

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "EMNIST",
    "IMAGENETTE_CLASSES",
    "MNIST",
    "STL10",
    "ArrayDataset",
    "BinaryEMNIST",
    "BinaryMNIST",
    "ConcatDataset",
    "DogCat",
    "DownloadError",
    "DummyDataset",
    "DummyDetectionDataset",
    "FashionMNIST",
    "HuggingFaceImages",
    "ImageFiles",
    "ImageFolder",
    "KittiDataset",
    "Layout",
    "LightDataset",
    "PathList",
    "RandomDataset",
    "RandomDictDataset",
    "RandomDictStringDataset",
    "StoreError",
    "TrialCIFAR10",
    "UnlabeledImagenet",
    "UnreadableImageError",
    "cache_home",
    "download_dogcat",
    "download_imagenette",
    "extract_archive",
    "imagenette_folder",
    "list_files",
    "load_array",
    "load_image",
    "read_table",
    "scan_dogcat",
    "scan_folder",
]
