"""CIFAR-100."""

from pathlib import Path

from torch import Tensor

from feedhorn.datasets.cifar10_dataset import CIFAR10, read_batch

_NAMES = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can castle
caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin elephant flatfish
forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle
mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine
possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider squirrel streetcar
sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip turtle wardrobe whale
willow_tree wolf woman worm
"""


class CIFAR100(CIFAR10):
    """60,000 colour images of 32 by 32 pixels, labelled with the 100 fine classes."""

    DATASET_NAME = "CIFAR100"
    FILES = {"cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"}
    ADOPT_FROM = (".", "CIFAR100")
    classes = tuple(_NAMES.split())

    def parse(self, folder: Path, train: bool) -> tuple[Tensor, Tensor]:
        return read_batch(folder / "cifar-100-python" / ("train" if train else "test"), "fine_labels")
