"""Handing batches from forked workers to the caller, on Linux.

torch makes new shared memory for every batch. That takes longer than decoding its images does, and fails in a container
whose /dev/shm is small.
"""

import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from feedhorn.engine.cpu.buffers import Buffers, memory_file

_open: "weakref.WeakValueDictionary[int, Mailbox]" = weakref.WeakValueDictionary()


class Mailbox:
    """Shared memory that one worker fills again and again. The caller copies a tensor out as it unpickles it."""

    def __init__(self, buffers: Buffers) -> None:
        self._file, self._buffers = memory_file(self), buffers
        self._map: Any = b""
        self._used = 0
        _open[self._file] = self

    def clear(self) -> None:
        """Start a job. The caller has received the last one that used this mailbox."""
        self._used = 0

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        shape, dtype = (len(tensors), *tensors[0].shape), tensors[0].dtype
        plain = all(one.is_cpu and one.layout is torch.strided and one.dtype is dtype for one in tensors)
        count = len(tensors) * tensors[0].numel()
        if not (plain and count) or any(one.requires_grad or one.is_quantized for one in tensors):
            return torch.stack(list(tensors))
        start, size = self._used, count * dtype.itemsize
        self._used += -(-size // 64) * 64
        if self._used > len(self._map):
            os.ftruncate(self._file, self._used)
            self._map = mmap.mmap(self._file, self._used)
        place = torch.frombuffer(self._map, dtype=dtype, count=count, offset=start).view(shape)
        torch.stack([one.as_subclass(Tensor) for one in tensors], out=place)
        letter = place.as_subclass(_Letter)
        letter.receipt = self._file, start, size, shape, dtype
        return letter

    def fetch(self, start: int, size: int) -> Any:
        memory = self._buffers.take(size)[0][:size]
        done = 0
        while done < size:  # One read stops at 2 GB.
            done += os.preadv(self._file, [memory[done:].data], start + done)
        return memory


class _Letter(Tensor):
    receipt: tuple[Any, ...]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _collect, self.receipt


def _collect(file: int, start: int, size: int, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(_open[file].fetch(start, size)).view(dtype).view(shape)
