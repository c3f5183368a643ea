from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets import MNIST
from feedhorn.transforms import mnist_normalization, pad_crop


class MNISTDataModule(VisionDataModule):
    """MNIST: 60,000 training and 10,000 test digits of 28 by 28 grey pixels."""

    name = "mnist"
    dataset_cls: type = MNIST
    dims = (1, 28, 28)

    def normalization(self) -> Transform:
        return mnist_normalization()

    def augmentations(self) -> list[Transform]:
        return pad_crop(28, flip=False)
