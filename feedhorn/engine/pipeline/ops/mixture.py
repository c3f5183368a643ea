"""AugMix: an image blended with several augmented copies of itself."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.mixing import Singles, add_weighted, cut_to_bytes
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.policies import IDENTITY, Policy

Chain = tuple[Ints, Floats]


@dataclass(frozen=True)
class AugMix(Op):
    policy: Policy
    width: int
    stops_early: bool  # Whether a chain takes any number of the policy's rounds, from one to all.
    alpha: float

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Singles, list[Chain]]:
        """The weights are the image's own, and then each chain's."""
        own, augmented = rng.dirichlet(self.alpha, 2)
        weights = np.vstack([own, augmented * rng.dirichlet(self.alpha, self.width)])
        chains = [self.policy.draw(rng, sizes) for _ in range(self.width)]
        for (names, _), fractions in zip(chains, rng.uniform(self.width), strict=True):
            if self.stops_early:
                names[np.arange(len(names))[:, None] > fractions * len(names)] = IDENTITY
        return weights.astype(np.float32), chains

    def apply(self, images: Images, weights: Singles, chains: list[Chain]) -> None:
        totals = images.blank(images.sizes, weights.itemsize)
        add_weighted(images.own(), totals, images.channels, weights[0], True)
        for shares, chain in zip(weights[1:], chains, strict=True):
            augmented = images.borrow()
            self.policy.apply(augmented, *chain)
            add_weighted(augmented.own(), totals, images.channels, shares, False)
        cut_to_bytes(totals, images, images.channels, weights[0])
