"""Run each job in a new process, one at a time."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any

PRELOAD = ["torch", "torchvision.transforms.v2", "pytorch_lightning"]


def run(job: str, *args: Any, new_interpreter: bool = False, env: dict[str, str] | None = None) -> Any:
    """Call `job`, a function named as "module.function" within this package, and return its result.

    Importing torch takes longer than most jobs, so they fork from a server that has done nothing but import it.
    Memory and start-up need a `new_interpreter`, and before that server exists: it would share their pages.
    """
    multiprocessing.set_forkserver_preload(PRELOAD)
    context = multiprocessing.get_context("spawn" if new_interpreter else "forkserver")
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_call, job, args, env or {}).result()


def _call(job: str, args: tuple, env: dict[str, str]) -> Any:
    os.environ.update(env)
    # The loaders' own workers would otherwise inherit the way that this process was started.
    multiprocessing.set_start_method("fork", force=True)
    module, function = job.split(".")
    return getattr(import_module(f"benchmarks.{module}"), function)(*args)
