"""How long `ImageFolder` takes to list a folder, and the memory that the list holds."""

import os
import tracemalloc
from importlib import import_module
from pathlib import Path
from statistics import median
from timeit import repeat

from benchmarks.results import Scan

NAME = "class{:04}/image{:06}.jpg"
CLASS_SIZE = 1000


def make_empty_files(folder: Path, count: int) -> Path:
    """Fill `folder` with `count` empty images. A class is hard links to one file, which are quick to make."""
    for label in range(count // CLASS_SIZE):
        first = folder / NAME.format(label, 0)
        first.parent.mkdir(parents=True)
        first.touch()
        for index in range(1, CLASS_SIZE):
            os.link(first, f"{folder}/{NAME.format(label, index)}")
    return folder


def scan(label: str, loader: str, roots: list[Path], repeats: int) -> Scan:
    image_folder = import_module(f"{loader}.datasets").ImageFolder
    # The untimed pass also brings the folders into the system's cache. NumPy reports its arrays to tracemalloc.
    tracemalloc.start()
    datasets = [image_folder(root) for root in roots]
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    files = sum(map(len, datasets))
    del datasets
    paths = sum(
        (len(parent) - len(str(root))) * len(names) + sum(map(len, names))
        for root in roots
        for parent, _, names in os.walk(root)
    )
    seconds = median(repeat(lambda: [image_folder(root) for root in roots], "gc.enable()", number=1, repeat=repeats))
    return Scan(label, loader, files, seconds, (held - paths) / files, (peak - paths) / files)
