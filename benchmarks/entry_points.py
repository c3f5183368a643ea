"""Time every public entry point, on tiny and on large inputs."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from benchmarks.data import list_photos
from benchmarks.processes import run
from benchmarks.report import machine, table

SPLITS = ("train", "val", "test", "predict")
IMPORTS = ("feedhorn", "feedhorn.datasets", "feedhorn.transforms", "feedhorn.datamodules")
Times = dict[str, float]


def stage(photos: list[Path], folder: Path, count: int, huge: int) -> Path:
    """`count` photos, as JPEG, PNG and grey in turn, of which the first `huge` have 24 megapixels."""
    for number, path in enumerate(photos[:: len(photos) // count][:count]):
        mode, suffix = (("RGB", "jpg"), ("RGB", "png"), ("L", "jpg"))[number % 3]
        target = folder / str(number % 2) / f"{number}.{suffix}"
        target.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            size = (6000, 4000) if number < huge else image.size
            image.convert(mode).resize(size, Image.Resampling.BILINEAR).save(target, quality=90, compress_level=1)
    return folder


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def python(*arguments: Any) -> float:
    command = [sys.executable, *map(str, arguments)]
    start, done = time.perf_counter(), subprocess.run(command, capture_output=True, text=True)
    if done.returncode and not done.stdout.endswith(" found.\n"):  # `inspect` may find faults in the data.
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start


def library(path: Path, options: dict[str, Any] | None, tiny: Path) -> Times:
    """Time a folder's datamodule or, without `options`, CIFAR-10's."""
    os.environ["MPLBACKEND"] = "agg"
    from feedhorn.datamodules import CIFAR10DataModule, ImageFolderDataModule

    common = {"normalize": True, "augment": True}
    _calls(partial(ImageFolderDataModule, tiny, test_split=2, **common))  # Loads the kernels and the fonts.
    if options is None:
        make: Any = partial(CIFAR10DataModule, path, **common)
        next(iter(make().train_dataloader()))
        return _calls(make)
    return _calls(partial(ImageFolderDataModule, path, **options, **common))


def _calls(make: Callable[[], Any]) -> Times:
    dm = make()
    times = {"Construction": seconds(make), "`setup()`": seconds(dm.setup)}
    indices = range(min(100, len(dm.dataset_train)))
    times["`dataset_train[i]`, each"] = seconds(lambda: [dm.dataset_train[i] for i in indices]) / len(indices)
    for split, epoch in [("train", "first"), ("train", "second"), *((split, "first") for split in SPLITS[1:])]:
        times[f"`{split}_dataloader()`, {epoch} epoch"] = seconds(partial(_epoch, dm, split))
    # Each on a new module, as in a notebook's first cell.
    times["`print(dm)`"] = seconds(make().__str__)
    times["`audit()`"] = seconds(partial(make().audit, progress=False))
    for name in "explain", "statistics":
        times[f"`{name}()`"] = seconds(getattr(make(), name))
    for name in "show_batch", "show_augmentations", "plot_class_counts":
        times[f"`{name}()`, as a PNG"] = seconds(partial(_draw, getattr(make(), name)))
    return times


def _epoch(dm: Any, split: str) -> None:
    count = sum(len(labels) for _, labels in getattr(dm, f"{split}_dataloader")())
    assert count == len(getattr(dm, f"dataset_{split}"))


def _draw(plot: Callable[[], Any]) -> None:
    plot().savefig(BytesIO(), format="png")


def _duration(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.1f} s" if value >= 1 else f"{1000 * value:.{0 if value >= 0.01 else 2}f} ms"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.entry_points", description=__doc__)
    default = os.environ.get("FEEDHORN_TEST_DATA")
    parser.add_argument("--data", type=Path, default=default, help="holds cifar/, cifar-jpeg/ and photos/")
    data = parser.parse_args().data
    if not data or not all((data / name).is_dir() for name in ("cifar", "cifar-jpeg", "photos")):
        parser.error(f"--data must name a folder that holds cifar/, cifar-jpeg/ and photos/; got {data}")

    columns: dict[str, Times] = {"No input": {f"`import {name}`": python("-c", f"import {name}") for name in IMPORTS}}
    columns["No input"]["`feedhorn --help`"] = python("-m", "feedhorn", "--help")
    with TemporaryDirectory() as scratch:
        photos = sorted({path.resolve() for path in list_photos(data / "photos")})
        tiny = stage(photos, Path(scratch, "tiny"), 12, huge=0)
        inputs: dict[str, tuple[Path, Any]] = {
            "12 photos": (tiny, {"test_split": 2}),
            "300 photos": (stage(photos, Path(scratch, "mixed"), 300, huge=6), {"test_split": 0.1}),
            "60,000 files": (data / "cifar-jpeg", {"image_size": 32}),
            "CIFAR-10": (data / "cifar", None),
        }
        for name, (path, options) in inputs.items():
            print(f"Timing {name}", file=sys.stderr)
            times = columns[name] = run("entry_points.library", path, options, tiny)
            if options:
                times["`feedhorn inspect`"] = python("-m", "feedhorn", "inspect", path)
                times["`feedhorn demo --epochs 1`"] = python("-m", "feedhorn", "demo", path, "--epochs", 1)

    entries = dict.fromkeys(entry for times in columns.values() for entry in times)
    rows = ([entry, *(_duration(times.get(entry)) for times in columns.values())] for entry in entries)
    print(table(["Entry point", *columns], rows))
    print(
        "\nOne run each. The photos are JPEG, PNG and grey in turn, loaded at 224 pixels; six of the 300 have 24 "
        "megapixels. The files are CIFAR-10's, as JPEGs. Imports and commands include starting Python; the other rows "
        f"follow a warm-up on other data. {machine()}"
    )


if __name__ == "__main__":
    main()
