"""Cutting finished images into patches."""

from dataclasses import dataclass

import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from feedhorn.engine.cpu.output import Memory, Stack


@dataclass(frozen=True)
class Patches:
    size: int
    stride: int

    def cut(self, images: Tensor, memory: Memory | None = None) -> Tensor:
        """(N, C, H, W) as (N, patches, C, size, size)."""
        if min(images.shape[2:]) < self.size:
            raise ValueError(f"Patchify needs at least {self.size} pixels each way; got {tuple(images.shape[2:])}.")
        # NumPy copies on the calling thread, where torch would start threads of its own.
        windows = sliding_window_view(images.numpy(), (self.size, self.size), axis=(2, 3))
        grid = windows[:, :, :: self.stride, :: self.stride].transpose(0, 2, 3, 1, 4, 5)
        shape = (len(grid), grid.shape[1] * grid.shape[2], *grid.shape[3:])
        patches = memory(shape, images.dtype) if memory else torch.empty(shape, dtype=images.dtype)
        patches.numpy().reshape(grid.shape)[...] = grid
        return patches


@dataclass
class PatchStack:
    """A `Stack` whose images are cut as they are handed over."""

    stack: Stack
    patches: Patches
    memory: Memory | None

    def __getitem__(self, rows: slice) -> Tensor:
        return self.patches.cut(self.stack[rows], self.memory)
