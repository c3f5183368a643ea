"""The few rows that the README and docs/performance.md repeat, read from the pages in `figures/`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import table

TORCH = "torch's `DataLoader`"


class Headline(NamedTuple):
    job: str
    peer: str
    page: str
    row: str  # Matched from the start of a row, whose cells are joined by bars. The first row that matches counts.
    in_readme: bool = False


HEADLINES = [
    Headline("CIFAR-10, crop and flip", TORCH, "loaders", r"cifar-train\|.*torchvision", True),
    Headline("CIFAR-10, crop and flip", "FFCV", "loaders", r"cifar-train\|.*FFCV"),
    Headline("ImageNet photos, crop and flip", TORCH, "loaders", r"photos-train, later.*torchvision"),
    Headline("ImageNet photos, crop and flip", "FFCV", "loaders", r"photos-train, later.*FFCV", True),
    Headline("ImageNet photos, first epoch", TORCH, "loaders", r"photos-train, first.*torchvision"),
    Headline("ImageNet photos, first epoch", "DALI on the CPU", "loaders", r"photos-train, first.*DALI", True),
    Headline("Photos that do not fit in memory", "FFCV", "large", r"[\d,]+ photos, later epochs\|.*FFCV", True),
    Headline("timm's RandAugment recipe", TORCH, "recipes", r"timm-randaugment\|", True),
    Headline("lightly's DINO views", TORCH, "recipes", r"lightly-dino\|"),
    Headline("A common Albumentations recipe", TORCH, "recipes", r"albumentations-usual\|", True),
    Headline("A heavy Albumentations recipe, partly fused", TORCH, "recipes", r"albumentations-heavy\|"),
    Headline("Segmentation", TORCH, "scenes", r"Segmentation, Albumentations", True),
    Headline("Detection", TORCH, "scenes", r"Detection, "),
    Headline("A Hugging Face dataset", TORCH, "sources", r"Hugging Face Dataset\|later"),
    Headline("Your Dataset with `load_image`", TORCH, "own_datasets", r"`load_image`"),
    Headline("Your Dataset with `Image.open`, in workers", TORCH, "own_datasets", r"`Image.open`", True),
    Headline("CIFAR-10, with a lambda among the steps", TORCH, "loaders", r"cifar-lambda-middle\|"),
    Headline("Photos with a lambda, first epoch", TORCH, "loaders", r"photos-lambda-middle, first"),
]


def rows_of(text: str) -> Iterator[dict[str, str]]:
    """The rows of every Markdown table in the text, by their headings."""
    for block in re.findall(r"(?:^\|.*\n?)+", text, re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines())
        yield from (dict(zip(header, row, strict=True)) for row in rows)


def headline_table(figures: Path, readme: bool) -> str:
    """A row that has not been measured is left out."""
    lines = []
    for job, peer, page, pattern, in_readme in HEADLINES:
        rows = rows_of((figures / f"{page}.md").read_text("utf-8"))
        row = next((row for row in rows if row.get("Ratio") and re.match(pattern, "|".join(row.values()))), None)
        if row and (in_readme or not readme):
            ratio = float(row["Ratio"].removesuffix("x"))
            lines.append([job, row["feedhorn"], f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}x", peer])
    return table(["Job", "Images a second", "Speed-up", "Compared with"], lines)
