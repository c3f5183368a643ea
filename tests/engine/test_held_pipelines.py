"""Finding pipelines inside a user's objects, and swapping them in a copy."""

from functools import partial
from types import SimpleNamespace

import pytest
from torch import nn
from torch.utils.data import ConcatDataset, Subset
from torchvision import transforms as T

from feedhorn.engine.pipeline.held_pipelines import CannotReplace, held_pipelines, pipelines_by_place, with_pipelines

SHARED = T.Compose([T.RandomHorizontalFlip(), T.ToTensor()])


class Holder:
    def __init__(self, held):
        self.held, self.me, self.method = held, self, self.__getitem__

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


class Module(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held


HIDING_PLACES = {
    "attribute": Holder,
    "dict": lambda found: Holder({"train": [(1, found)]}),
    "namespace": lambda found: Holder(SimpleNamespace(steps=found)),
    "slots": Slotted,
    "module": Module,
    "wrapped": lambda found: Subset(ConcatDataset([Holder(1)] * 100 + [Holder(found)]), [0]),
    "partial": lambda found: Holder(partial(print, end=found)),
    "closure": lambda found: Holder(lambda image: found(image)),
    "default": lambda found: Holder(lambda image, steps=found: steps(image)),
    "class": lambda found: type("Own", (), {"steps": found})(),
}


@pytest.mark.parametrize("hide", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_a_pipeline_is_found_and_replaced_in_a_copy(hide):
    old, new = T.RandomCrop(4), T.CenterCrop(4)
    owner = hide(old)
    assert held_pipelines(with_pipelines(owner, lambda _: new)) == [new]
    assert held_pipelines(owner) == [old]
    assert with_pipelines(owner, lambda same: same) is owner


def test_a_copy_refers_to_itself_and_shares_the_rest():
    owner = Holder(SHARED)
    owner.rows = [1, 2]
    twin = with_pipelines(owner, lambda _: T.ToTensor())
    assert twin.me is twin and twin.method.__self__ is twin and twin.rows is owner.rows


def test_a_global_pipeline_is_found_but_cannot_be_replaced():
    class Own:
        def __getitem__(self, index):
            return SHARED(index)

    assert pipelines_by_place(Own()) == {"Own.__getitem__.SHARED": SHARED}
    with pytest.raises(CannotReplace, match="__getitem__"):
        with_pipelines(Own(), lambda _: T.ToTensor())


def test_samples_are_not_walked():
    samples = [(str(number), number) for number in range(1000)]
    samples[500] = (T.ToTensor(), 0)
    assert held_pipelines(Holder([samples, SHARED])) == [SHARED]
