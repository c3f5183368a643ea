"""One module a library. Each has `prepare(name, workload, folder)`, which does any conversion and returns `build`.

`build()` makes a loader whose epochs yield `(images, labels)`. For a whole fit, it may make a datamodule.
"""

import os

WORKERS = len(os.sched_getaffinity(0))
# What each family of loaders needs installed, and the module that drives it.
LIBRARIES = {
    "feedhorn": ("feedhorn", "ours"),
    "torchvision": ("torchvision", "with_torchvision"),
    "ffcv": ("ffcv", "with_ffcv"),
    "dali": ("nvidia.dali", "with_dali"),
}


def family(loader: str) -> str:
    return loader.partition("-")[0]
