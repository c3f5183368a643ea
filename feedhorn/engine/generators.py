"""The global random generators, which a user's code draws from."""

import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, wraps
from os import getpid
from types import ModuleType
from typing import Any

import numpy as np
import torch

# One for each process: a fork can copy a lock while another thread holds it.
_user_code_locks: dict[int, threading.RLock] = {}
_CONTROLS = [
    *((random, name) for name in ("seed", "getstate", "setstate")),
    *((np.random, name) for name in ("seed", "get_state", "set_state")),
    *((module, name) for module in (torch, torch.random) for name in ("get_rng_state", "set_rng_state")),
]
_CONTROL_IDS = {id(getattr(module, name)) for module, name in _CONTROLS}
# Too large to search in each worker process, and with no transform that steers a generator.
_NOT_SEARCHED = {*sys.stdlib_module_names, "torch", "numpy", "scipy", "sympy", "pandas", "numba", "matplotlib"}


@lru_cache(maxsize=1)
def _imported_controls(module_count: int) -> list[tuple[ModuleType, str]]:
    """The other names that those functions have, after a line such as `from random import seed`."""
    modules = (one for name, one in sys.modules.copy().items() if name.partition(".")[0] not in _NOT_SEARCHED)
    holders = (one for one in modules if type(one) is ModuleType and _CONTROL_IDS & set(map(id, vars(one).values())))
    return [(one, name) for one in holders for name, value in vars(one).copy().items() if id(value) in _CONTROL_IDS]


@contextmanager
def user_code(seed: int, restores: bool = True) -> Iterator[None]:
    """Run code that draws from the global generators: seeded, in one thread at a time, and restored after."""
    with _user_code_locks.setdefault(getpid(), threading.RLock()):
        states = (random.getstate(), np.random.get_state(), torch.get_rng_state()) if restores else None
        random.seed(seed)
        np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])  # The third word keeps it apart from Python's stream.
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            if states:
                random.setstate(states[0])
                np.random.set_state(states[1])
                torch.set_rng_state(states[2])


@contextmanager
def noticing_control(notice: Callable[[], None]) -> Iterator[None]:
    """Call `notice` when other code in this thread saves or sets a global generator. Enter inside `user_code`."""
    imported = [place for place in _imported_controls(len(sys.modules)) if id(getattr(*place, None)) in _CONTROL_IDS]
    controls = [*_CONTROLS, *imported]
    thread, before = threading.get_ident(), [getattr(module, name) for module, name in controls]

    def noticing(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if threading.get_ident() == thread and sys._getframe(1).f_globals is not globals():
                notice()
            return function(*arguments, **keywords)

        return call

    try:
        for (module, name), function in zip(controls, before, strict=True):
            setattr(module, name, noticing(function))
        yield
    finally:
        for (module, name), function in zip(controls, before, strict=True):
            setattr(module, name, function)


def saved_states(own: Sequence[torch.Generator] = ()) -> list[Any]:
    """The states of the global generators and of these, as values that a checkpoint can hold."""
    kind, words, *rest = np.random.get_state(legacy=True)
    states = [generator.get_state().numpy().tobytes().hex() for generator in (torch.default_generator, *own)]
    return [random.getstate(), (kind, np.asarray(words).tolist(), *rest), *states]


@contextmanager
def replaying(states: Sequence[Any], own: Sequence[torch.Generator] = ()) -> Iterator[None]:
    """Draw again from `saved_states`. The global generators are restored after, and `own` go on from there."""
    with user_code(0):
        random.setstate(states[0])
        np.random.set_state(states[1])
        for generator, state in zip((torch.default_generator, *own), states[2:], strict=True):
            generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
        yield


def drawn_seed(generator: torch.Generator | None = None) -> int:
    """One draw from a generator, or from torch's own, as torch's loader makes at the start of an epoch."""
    number = torch.empty((), dtype=torch.int64, device=getattr(generator, "device", "cpu"))
    return int(number.random_(generator=generator))


def draws_at_random(run: Callable[[], object]) -> bool:
    """Whether code takes numbers from a global generator, or gives another result when it is run again."""
    with user_code(0):
        before = saved_states()
        return run() != run() or saved_states() != before
