"""timm's AugMix, which rounds to bytes at other points than torchvision's does."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.mixing import Singles, add_weighted, cut_to_bytes
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.cpu.kernels.timm_effects import blend
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.colour import BLEND_ROUNDS
from feedhorn.engine.pipeline.ops.timm_policies import Effect, RandAugment

Chain = tuple[Ints, Floats, Ints]


@dataclass(frozen=True)
class AugMix(Op):
    chain: RandAugment
    width: int
    stops_early: bool  # Whether a chain takes any number of its rounds, from one to all.
    alpha: float
    blended: bool  # Whether the chains are blended into the image one by one, rather than added up first.

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Singles, Singles, list[Chain]]:
        """Each chain's weight, the share of their mixture in the result, and each chain's operations."""
        weights, share = rng.dirichlet(self.alpha, self.width), rng.dirichlet(self.alpha, 2)[0]
        chains = [self.chain.draw(rng, sizes) for _ in range(self.width)]
        for (effects, _, _), fractions in zip(chains, rng.uniform(self.width), strict=True):
            if self.stops_early:
                effects[np.arange(len(effects))[:, None] > fractions * len(effects)] = Effect.NOTHING
        return weights.astype(np.float32), share.astype(np.float32), chains

    def apply(self, images: Images, weights: Singles, share: Singles, chains: list[Chain]) -> None:
        original, channels = images.own().copy(), images.channels
        copies = (self._augmented(original, chain) for chain in chains)
        if self.blended:
            # A later blend dilutes an earlier one, which therefore takes more than its weight.
            weights = weights * share
            undiluted = 1 - (weights[::-1].cumsum(axis=0)[::-1] - weights)
            for shares, copy in zip(weights / undiluted.clip(1e-30), copies, strict=True):
                blend(images, copy, channels, shares.clip(0, 1), BLEND_ROUNDS)
            return
        totals = images.blank(images.sizes, weights.itemsize)
        for number, (shares, copy) in enumerate(zip(weights, copies, strict=True)):
            add_weighted(copy, totals, channels, shares, number == 0)
        cut_to_bytes(totals, original, channels, share)
        blend(images, original, channels, share, BLEND_ROUNDS)

    def _augmented(self, original: Images, chain: Chain) -> Images:
        copy = original.borrow()
        self.chain.apply(copy, *chain)
        return copy.own()
