"""Data that outgrows memory: the cache's tiers beside FFCV, first epochs beside DALI, the GIL, and start-up.

One loader runs at a time, and its files are deleted before the next starts. At full size that needs 60 GB free under
TMPDIR. To try it, pass `--scale 0.05 --cache-memory 300MB`.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.data import Sources, list_photos
from benchmarks.processes import run
from benchmarks.report import table
from benchmarks.workloads import WORKLOADS, Workload

CROP, EVALUATE = WORKLOADS["photos-train"], WORKLOADS["photos-eval"]
Row = list[str]


def compared(name: str, ours: float, peer: str, theirs: float | None, target: float | None) -> Row:
    if theirs is None:
        return [name, f"{ours:,.0f}", f"{peer}: not installed", "", f"{target}x", "not run"]
    verdict = "" if target is None else "met" if ours / theirs >= target else "**missed**"
    return [
        name,
        f"{ours:,.0f}",
        f"{peer}: {theirs:,.0f}",
        f"{ours / theirs:.2f}x",
        f"{target}x" if target else "",
        verdict,
    ]


def bounded(name: str, value: float, most: float, unit: str) -> Row:
    return [name, f"{value:,.1f} {unit}", "", "", f"{most:,.1f} {unit}", "met" if value <= most else "**missed**"]


def installed(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def _beside_dali(name: str, folder: Path, workload: Workload, target: float) -> Iterator[Row]:
    """Medians of three turns, each in new processes."""
    ours, theirs = [], []
    for _ in range(3):
        theirs += [run("large_jobs.dali", folder, workload)] if installed("nvidia.dali") else []
        ours.append(run("large_jobs.epochs", folder, workload, 3, {})[0])
    for epoch, rates in zip(("first", "second", "third"), zip(*ours, strict=True), strict=True):
        wanted = target if epoch == "first" else None
        yield compared(f"{name}, {epoch} epoch", median(rates), "DALI", median(theirs) if theirs else None, wanted)


@dataclass
class Bench:
    data: Path
    scratch: Path
    scale: float
    options: dict[str, Any]

    def repeated(self, source: str | Path, count: int) -> tuple[Path, int]:
        """A folder of links, which repeats the photos below `source`. No loader can tell that they repeat."""
        count, photos = round(count * self.scale), [path.resolve() for path in list_photos(self.data / source)]
        folder = self.scratch / f"{Path(source).name}-{count}"
        for number in range(0 if folder.exists() else count):
            if number < 10:
                (folder / "train" / str(number)).mkdir(parents=True)
            os.symlink(photos[number % len(photos)], f"{folder}/train/{number % 10}/{number:07}.jpg")
        return folder, count

    def larger_than_memory(self) -> Iterator[Row]:
        folder, count = self.repeated("imagenet", 50_100)
        name, plain = f"{count:,} photos", run("large_jobs.uncached", folder, CROP, 8)
        (first, *later), memory = run("large_jobs.epochs", folder, CROP, 4, self.options)
        yield compared(f"{name}, first epoch", first, "cache=None", plain, 0.85)
        yield compared(f"{name}, later epochs", median(later), "cache=None", plain, 4)
        theirs, peer = None, "FFCV"
        if installed("ffcv"):
            size = run("large_jobs.ffcv_convert", folder)
            ways = {"mapped": True, "quasi-random": False}
            rates = {way: run("large_jobs.ffcv", folder, mapped, 12) for way, mapped in ways.items()}
            theirs, worse = max(rates.values()), min(rates, key=rates.__getitem__)
            peer = f"FFCV, {size / 1e9:.1f} GB raw, its better mode ({worse} gave {rates[worse]:,.0f})"
            next(self.scratch.glob("*.beton")).unlink()
        yield compared(f"{name}, later epochs", median(later), peer, theirs, 2)
        yield bounded(f"{name}, memory from epoch 2 to 4", 100 * (memory[4] / memory[2] - 1), 2, "%")
        yield [f"{name}, memory taken since before epoch 1", f"{(max(memory) - memory[0]) / 1e6:,.0f} MB", *[""] * 4]

    def disk(self) -> Iterator[Row]:
        folder, count = self.repeated("imagenet", 50_100)
        plain = run("large_jobs.uncached", folder, CROP, 8)
        (first, *later), _ = run("large_jobs.epochs", folder, CROP, 3, {"cache": self.scratch / "cache"})
        shutil.rmtree(self.scratch / "cache")
        yield compared(f'{count:,} photos, cache="disk", first epoch', first, "cache=None", plain, None)
        yield compared(f'{count:,} photos, cache="disk", later epochs', median(later), "cache=None", plain, 4)

    def dogcat(self) -> Iterator[Row]:
        folder, count = self.repeated("dogcat", 25_000)
        plain = run("large_jobs.uncached", folder, CROP, 5)
        (first,), _ = run("large_jobs.epochs", folder, CROP, 1, self.options)
        yield compared(f"{count:,} dogs and cats, first epoch", first, "cache=None", plain, 0.85)

    def first_epochs(self) -> Iterator[Row]:
        sources = Sources(self.data, self.data / "photos", self.scratch)
        yield from _beside_dali("Crop", sources.stage("photos", None), CROP, 1.3)
        folder, _ = self.repeated(sources.stage("12mp", 64) / "train", 256)
        yield from _beside_dali("12 megapixels, crop", folder, replace(CROP, batch_size=8), 1.3)
        yield from _beside_dali("12 megapixels, evaluation", folder, replace(EVALUATE, batch_size=8), 2)

    def gil(self) -> Iterator[Row]:
        folder = Sources(self.data, self.data / "photos", self.scratch).stage(
            "photos", None if self.scale == 1 else 1536
        )
        for state, held in run("large_jobs.gil", folder).items():
            yield bounded(f"The GIL, for each photo {state}", held, 25 if state == "decoded" else 5, "µs")

    def start_up(self) -> Iterator[Row]:
        small, each = Sources(self.data, self.data / "photos", self.scratch).stage("photos", 128), {}
        folder, photo = self.scratch / "many", list_photos(small)[0]
        for classes in round(130 * self.scale) + 1, round(1300 * self.scale) + 1:
            for label in range(len(os.listdir(folder)) if each else 0, classes):
                # Hard links are quick to make, and one file can have a thousand.
                (folder / str(label)).mkdir(parents=True)
                first = shutil.copy(photo, folder / str(label) / "0.jpg")
                for number in range(1, 1000):
                    os.link(first, f"{folder}/{label}/{number}.jpg")
            seconds = run("large_jobs.start_up", folder, small)
            each[classes] = seconds / classes
            yield [f"First batch and checkpoint, {classes * 1000:,} files", f"{seconds:.2f} s", *[""] * 4]
        yield bounded(
            "Start-up for each file, the larger over the smaller", each[max(each)] / each[min(each)], 1.3, "x"
        )


ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "large": Bench.larger_than_memory,
    "dogcat": Bench.dogcat,
    "first": Bench.first_epochs,
    "gil": Bench.gil,
    "start-up": Bench.start_up,
    "disk": Bench.disk,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data = os.environ.get("FEEDHORN_TEST_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="has imagenet/, dogcat/ and photos/")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS)[:-1], help="by default, all but disk")
    parser.add_argument("--scale", type=float, default=1, help="the share of the large sets to use")
    parser.add_argument("--cache-memory", help="for a set that is scaled down, a budget that it still outgrows")
    arguments = parser.parse_args()
    rows = []
    with TemporaryDirectory(prefix="feedhorn-large-") as scratch:
        bench = Bench(arguments.data, Path(scratch), arguments.scale, {"cache_memory": arguments.cache_memory})
        for name in arguments.only:
            for row in ROWS[name](bench):
                print(*row, sep=" | ", file=sys.stderr, flush=True)
                rows.append(row)
    print(table(["Images a second, unless a unit is given", "feedhorn", "Peer", "Ratio", "Target", "Verdict"], rows))


if __name__ == "__main__":
    main()
