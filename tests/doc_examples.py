"""Run the manual's examples. As a script, renew what the pages show of them: `python -m tests.doc_examples [PAGE ...]`.

A page's ```python blocks run in order and in one namespace, and a ```py block is only shown. A ```text block right
after one is what it prints, or the error that it raises. A PNG right after either is the last figure that it draws.
"""

import io
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

import torch
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from feedhorn.datasets import ImageFolder
from feedhorn.demo import draw_shapes

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
_LINES = r"(?:(?!```)[^\n]*\n)*"
EXAMPLE = re.compile(
    rf"^```python\n(?P<code>{_LINES})```\n"
    rf"(?:\n*```text\n(?P<shown>{_LINES})```\n)?"
    r"(?:\n*!\[[^\]]*\]\((?P<picture>[^)]+\.png)\))?",
    re.MULTILINE,
)


class Outcome(NamedTuple):
    example: re.Match[str]
    printed: str
    figure: Figure | None

    @property
    def agrees(self) -> bool:
        """`...` stands for any text, and lines may be wrapped anywhere."""
        if (shown := self.example["shown"]) is None:
            return True
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        return bool(re.fullmatch(pattern, " ".join(self.printed.split())))


def draw_data(root: Path) -> Path:
    """`photos`, of 120 images in three classes, and `data`, with a CIFAR-10 cache of 600 and 120."""
    shapes = ImageFolder(draw_shapes(root / "photos", 40))
    rows = torch.stack([pil_to_tensor(image.resize((32, 32))).flatten() for image, _ in shapes])
    (cache := root / "data/CIFAR10/complete").mkdir(parents=True)
    for name, data in (("training", rows.repeat(5, 1)), ("test", rows)):
        torch.save((data, torch.arange(len(data)) % 10), cache / f"{name}.pt")
    return root


def run(page: Path, folder: Path) -> Iterator[Outcome]:
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    pyplot.switch_backend("agg")
    with chdir(folder), mock.patch.dict(os.environ):  # A Trainer sets variables.
        for example in EXAMPLE.finditer(text):
            padding = "\n" * text.count("\n", 0, example.start("code"))  # A traceback then gives the page's own line.
            with redirect_stdout(io.StringIO()) as printed:
                try:
                    exec(compile(padding + example["code"], str(page), "exec"), namespace)
                except Exception as error:
                    if not (example["shown"] or "").startswith(heading := f"{type(error).__name__}:"):
                        raise
                    print(heading, error)
            yield Outcome(example, printed.getvalue(), pyplot.gcf() if pyplot.get_fignums() else None)
            pyplot.close("all")


def _as_shown(printed: str, folder: Path) -> str:
    varying = rf"{re.escape(str(folder))}|\d+(?= thread\(s\))|(?<=room for )[\d.]+ \w+"
    lines = re.sub(varying, "...", printed).splitlines()
    return "".join(textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False) + "\n" for line in lines)


def _save(figure: Figure, path: Path) -> None:
    figure.savefig(drawn := io.BytesIO(), dpi=72)
    Image.open(drawn).convert("RGB").quantize(dither=Image.Dither.NONE).save(path, optimize=True)


def renew(page: Path, folder: Path) -> None:
    """Output that still agrees is left as it is written."""
    text, moved = page.read_text(encoding="utf-8"), 0
    for outcome in run(page, folder):
        if outcome.example["picture"]:
            _save(outcome.figure, page.parent / outcome.example["picture"])
        if not outcome.agrees:
            (start, end), shown = outcome.example.span("shown"), _as_shown(outcome.printed, folder)
            text = text[: start + moved] + shown + text[end + moved :]
            moved += len(shown) - (end - start)
    page.write_text(text, encoding="utf-8")


def main() -> None:
    with TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        os.environ |= {"FEEDHORN_MIRROR": str(scratch / "empty"), "FEEDHORN_CACHE": str(scratch / "cache")}
        os.environ |= {"NO_ALBUMENTATIONS_UPDATE": "1", "HF_DATASETS_OFFLINE": "1"}
        drawn = draw_data(scratch / "drawn")
        for page in [Path(given).resolve() for given in sys.argv[1:]] or PAGES:
            renew(page, shutil.copytree(drawn, scratch / page.stem))


if __name__ == "__main__":
    main()
