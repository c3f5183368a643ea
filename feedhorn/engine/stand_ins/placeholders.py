"""Tensors that stand for results which have not been made yet.

A placeholder is on the meta device, so it has no data that could be wrong. Any torch function that is given one
swaps the real value into it first.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Mapping
from inspect import getattr_static
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torchvision import tv_tensors

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.object_graph import instructions, is_users

_BYTES, _FLOATS = (torch.empty(0, dtype=dtype, device="meta") for dtype in (torch.uint8, torch.float32))
# A placeholder's own answer to these is the real tensor's.
_FLOATS_ALREADY, _DTYPE, _CONTIGUOUS = Tensor.float, getattr_static(Tensor, "dtype").__get__, Tensor.contiguous


def placeholder(program: Program | None = None) -> Tensor:
    kind = tv_tensors.Image if program and program.wrapped else Tensor
    return Tensor._make_subclass(kind, _BYTES if program and program.form is Form.BYTES else _FLOATS)


def swap_in(holder: Tensor, value: Tensor) -> None:
    """Give `holder` the data of `value`. Everything that refers to it, weakly or not, then has the real tensor."""
    with torch._C.DisableTorchFunction():
        torch._C._swap_tensor_impl(holder, value.detach())


def aliases_of(holder: Tensor) -> list[Tensor]:
    """What `torch.Tensor(holder)` has made, of which no function mode is told. Slow if there are any."""
    if holder._use_count() == 1:  # type: ignore[attr-defined]
        return []
    return [thing for thing in gc.get_objects() if type(thing) is Tensor and thing._base is holder]


class Watch(TorchFunctionMode):
    """Calls `touch` with each of the `watched` tensors, by identity, before a torch function sees it."""

    def __init__(self, watched: Mapping[int, object], touch: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._watched, self._touch = watched, touch

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if self._watched:
            if len(arguments) == 1 and not keywords and id(arguments[0]) in self._watched:
                tensor = arguments[0]
                floats = function is _FLOATS_ALREADY and tensor.dtype is torch.float32
                if function == _DTYPE or (type(tensor) is Tensor and (floats or function is _CONTIGUOUS)):
                    return function(tensor)
            self._look(arguments)
            self._look(keywords.values() if keywords else ())
        return function(*arguments, **(keywords or {}))

    def _look(self, values: Iterable[Any]) -> None:
        for value in values:
            if id(value) in self._watched:
                self._touch(value)
            elif isinstance(value, list | tuple):
                self._look(value)
            elif type(value) is Tensor and value.is_meta:
                self._look([value._base])


_catches: dict[int, tuple[CodeType, bool]] = {}


def may_be_caught(outermost: CodeType) -> bool:
    """Whether a function of the user's between the caller and `outermost` has a `try` or a `with`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code) is not outermost:
        if id(code) not in _catches:
            handles = any(each.opname == "PUSH_EXC_INFO" for each in instructions(code))
            _catches[id(code)] = code, handles and is_users(frame.f_globals.get("__name__"))
        if _catches[id(code)][1]:
            return True
        frame = frame.f_back
    return False
