from collections.abc import Iterable
from typing import Any, ClassVar

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints


class Op:
    """One step, for a whole batch. Subclasses are frozen dataclasses."""

    # True where the result depends on the image alone and keeps its channels, so that the pixel cache may store it.
    cacheable: ClassVar[bool] = False

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Any, ...]:
        """The arguments of `apply`, drawn for each image from torchvision's distribution."""
        return ()

    def apply(self, images: Images, *parameters: Any, **named: Any) -> None:
        raise NotImplementedError


def run(images: Images, ops: Iterable[Op], rng: Draws) -> None:
    for op in ops:
        op.apply(images, *op.draw(rng, images.sizes))
