"""A batch whose floats are written by whoever mixes it, as a second pass would take longer than making them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import mixing
from feedhorn.engine.cpu.kernels.mixing import Singles
from feedhorn.engine.cpu.kernels.resized_stack import resize_and_mix
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.cpu.output import Conversion, Memory, Stack, Stacker


@dataclass(frozen=True)
class Unwritten:
    """Images of one size, and their conversion to floats."""

    images: Images
    size: tuple[int, int]
    conversion: Conversion
    memory: Memory | None

    def __getitem__(self, rows: slice) -> "Unwritten":
        return Unwritten(self.images.part(rows), self.size, self.conversion, self.memory)

    @property
    def can_be_mixed(self) -> bool:
        return self.size[1] >= mixing.BLOCK

    def plain(self) -> Tensor:
        return Stack(Stacker(self.images, self.size, self.conversion, self.memory))[0 : len(self.images)]

    def room(self) -> Tensor:
        shape = len(self.images), self.images.channels, *self.size
        if self.memory:
            return self.memory(shape, torch.float32)
        memory, _ = self.images.buffers.take(4 * math.prod(shape))
        return torch.from_numpy(np.ndarray(shape, np.float32, memory))

    def mix_into(self, batch: Singles, rings: Ints, boxes: Ints, weights: Singles) -> None:
        """The arguments are those of `mix_in_place`, with every image in a ring."""
        arguments = *self.conversion, batch, rings, boxes, weights
        self.images.fetch()
        if not (self.images.waits_for_bilinear and resize_and_mix(*self.images.before_resize(), *arguments)):
            mixing.write_mixed(self.images.own(), *arguments)
