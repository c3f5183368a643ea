"""The global random generators, which a user's code draws from."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from os import getpid

import numpy as np
import torch

# One for each process: a fork can copy a lock while another thread holds it.
_user_code_locks: dict[int, threading.RLock] = {}


@contextmanager
def user_code(seed: int) -> Iterator[None]:
    """Run code that draws from the global generators: seeded, in one thread at a time, and restored after."""
    with _user_code_locks.setdefault(getpid(), threading.RLock()):
        python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.seed(seed)
        np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])  # The third word keeps it apart from Python's stream.
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            torch.set_rng_state(torch_state)
