"""How long a large table takes to build, and how fast its batches come: `tables [--rows N] [--only NAME ...]`."""

import argparse
import gc
import os
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.report import table
from feedhorn.datamodules import ImageFolderDataModule

LABELS = [f"label{number}" for number in range(14)]
KINDS: dict[str, dict[str, Any]] = {
    "single": {"label_column": "kind"},
    "multilabel": {"label_column": LABELS, "task": "multilabel"},
    "regression": {"label_column": "age", "task": "regression"},
    "extras": {"label_column": "kind", "extra_columns": ["age", "patient", "site"]},
    "groups": {"label_column": "kind", "group_column": "patient", "num_folds": 5},
    "csv": {"label_column": "kind"},
}
LINKS, BATCH_ROWS, BATCH = 1000, 20_000, 256


def make_images(folder: Path, count: int) -> Path:
    """Small JPEGs named by number. Most are hard links, which are quick to make."""
    if not (folder / f"{count - 1:07}.jpg").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for start in range(0, count, LINKS):
            Image.effect_noise((32, 32), 40).convert("RGB").save(first := f"{folder}/{start:07}.jpg")
            for number in range(start + 1, min(start + LINKS, count)):
                os.link(first, f"{folder}/{number:07}.jpg")
    return folder


def make_frame(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    columns = {
        "id": [f"{number:07}" for number in rng.permutation(count).tolist()],
        "kind": rng.choice([f"kind{number}" for number in range(100)], count),
        "age": rng.uniform(18, 90, count),
        "patient": rng.integers(count // 10, size=count),
        "site": rng.choice(["arm", "leg", "torso"], count),
    }
    return pd.DataFrame(columns | {name: rng.random(count) < 0.3 / (1 + at) for at, name in enumerate(LABELS)})


def build(name: str, frame: pd.DataFrame, images: Path, **options: Any) -> ImageFolderDataModule:
    source = images.with_suffix(".csv") if name == "csv" else frame
    make = ImageFolderDataModule.from_csv if name == "csv" else ImageFolderDataModule.from_dataframe
    module = make(source, images, "id", **KINDS[name], **options)
    module.setup("fit")
    return module


def building(names: list[str], count: int, scratch: Path, memory: bool) -> Iterator[list[str]]:
    frame, images = make_frame(count), make_images(scratch / f"images-{count}", count)
    if "csv" in names:
        frame[["id", "kind"]].to_csv(images.with_suffix(".csv"), index=False)
    for name in names:
        if memory:
            tracemalloc.start()
        start = time.perf_counter()
        module = build(name, frame, images)
        seconds = time.perf_counter() - start
        gc.collect()
        held = tracemalloc.get_traced_memory()[0] / count
        tracemalloc.stop()
        del module
        yield [name, f"{count:,}", f"{held:.0f} bytes a row" if memory else f"{seconds:.1f} s"]


def loading(names: list[str], scratch: Path) -> Iterator[list[str]]:
    """The best of several epochs, taken in turns, of cached 32-pixel images: there the targets cost most."""
    frame, images = make_frame(BATCH_ROWS), make_images(scratch / f"images-{BATCH_ROWS}", BATCH_ROWS)
    options = {"image_size": 32, "batch_size": BATCH, "augment": True, "normalize": True}
    names = ["single", *(name for name in names if name in ("multilabel", "regression", "extras"))]
    loaders = {name: build(name, frame, images, **options).train_dataloader() for name in names}
    best = dict.fromkeys(names, 0.0)
    for _ in range(12):
        for name, loader in loaders.items():
            start = time.perf_counter()
            count = sum(len(batch[0]) for batch in loader)
            best[name] = max(best[name], count / (time.perf_counter() - start))
    for name in names[1:]:
        ratio = best[name] / best["single"]
        verdict = "met" if ratio >= 0.9 else "**missed**"
        yield [name, f"{best[name]:,.0f}", f"{best['single']:,.0f}", f"{ratio:.2f}x", "0.9x", verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the drawn images between runs")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the table that is built; 0 for none")
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--memory", action="store_true", help="measure the memory held, in place of the time")
    parser.add_argument("--no-batches", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder) if args.data is None else args.data / "tables"
        if args.rows:
            print(table(["Table", "Rows", "To build and split"], building(args.only, args.rows, scratch, args.memory)))
        if not args.no_batches:
            header = ["Targets", "Images a second", "With one label", "Ratio", "Target", "Verdict"]
            print("", table(header, loading(args.only, scratch)), sep="\n")


if __name__ == "__main__":
    main()
