"""Steps that choose among other steps, image by image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.pipeline.ops.base import Op, run

Branches = tuple[tuple[Op, ...], ...]


def _follow(images: Images, branches: Sequence[Sequence[Op]], choices: Ints, rng: Draws) -> None:
    for number, ops in enumerate(branches):
        if ops:
            chosen = choices == number
            images.change(chosen, run, ops, rng.branch(chosen))


@dataclass(frozen=True)
class Choice(Op):
    """RandomChoice. RandomApply is the choice between its steps and none."""

    branches: Branches
    weights: tuple[float, ...]

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Draws]:
        bounds = np.cumsum(self.weights)
        return np.searchsorted(bounds / bounds[-1], rng.uniform(1)[0], side="right"), rng

    def apply(self, images: Images, choices: Ints, rng: Draws) -> None:
        _follow(images, self.branches, choices, rng)


@dataclass(frozen=True)
class Shuffle(Op):
    """RandomOrder."""

    branches: Branches

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Draws]:
        return rng.uniform(len(self.branches)).argsort(axis=0), rng

    def apply(self, images: Images, order: Ints, rng: Draws) -> None:
        for choices in order:
            _follow(images, self.branches, choices, rng)
