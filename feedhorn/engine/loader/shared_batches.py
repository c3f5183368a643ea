"""Where samples are stacked: in memory that is used again, which on Linux forked workers share with the caller.

torch makes new shared memory for every batch. That takes longer than decoding its images does, and fails in a container
whose /dev/shm is small.
"""

import math
import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from feedhorn.engine.cpu.buffers import Buffers, memory_file

_open: "weakref.WeakValueDictionary[int, Mailbox]" = weakref.WeakValueDictionary()


class Stacker(Protocol):
    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        """As `torch.stack`."""

    def post(self, tensor: Tensor) -> Tensor:
        """A finished part of a batch, as it is best handed to the caller."""


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    first = tensors[0]
    if first.is_nested or not first.numel():
        return False
    return all(
        one.is_cpu
        and one.layout is torch.strided
        and one.dtype is first.dtype
        and not (one.requires_grad or one.is_quantized)
        and (type(one) is Tensor or type(one).__module__.startswith("torchvision."))
        for one in tensors
    ) and all(one.shape == first.shape for one in tensors)


def _stack_in(place: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    plain = [one if type(one) is Tensor else one.as_subclass(Tensor) for one in tensors]
    return torch.stack(plain, out=place.view(len(plain), *plain[0].shape))


class Pooled:
    """Stacks in the loader's own buffers, since filling fresh pages costs more than the copy does."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        if not _are_plain(tensors):
            return torch.stack(list(tensors))
        size = len(tensors) * tensors[0].nbytes
        return _stack_in(torch.from_numpy(self._buffers.take(size)[0][:size]).view(tensors[0].dtype), tensors)

    def post(self, tensor: Tensor) -> Tensor:
        return tensor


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
        if not _are_plain(tensors):
            return torch.stack(list(tensors))
        return self._send(tensors, (len(tensors), *tensors[0].shape))

    def post(self, tensor: Tensor) -> Tensor:
        return self._send([tensor], tuple(tensor.shape)) if _are_plain([tensor]) else tensor

    def _send(self, tensors: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor:
        letter = self.reserve(shape, tensors[0].dtype)
        _stack_in(letter.as_subclass(Tensor), tensors)
        return letter

    def reserve(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """An unwritten tensor, whose content reaches the caller without being pickled."""
        start, size = self._used, math.prod(shape) * dtype.itemsize
        self._used += -(-size // 64) * 64
        if self._used > len(self._map):
            os.ftruncate(self._file, self._used)
            self._map = mmap.mmap(self._file, self._used)
        place = torch.frombuffer(self._map, dtype=dtype, count=math.prod(shape), offset=start)
        letter = place.view(shape).as_subclass(_Letter)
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
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _collect, self.receipt


def _collect(file: int, start: int, size: int, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(_open[file].fetch(start, size)).view(dtype).view(shape)
