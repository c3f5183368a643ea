"""Each page's ```python blocks run, in order and in one namespace. A ```py block is only shown."""

import inspect
import os
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from pytorch_lightning import LightningDataModule
from torchvision.transforms.functional import pil_to_tensor

from feedhorn import datamodules
from feedhorn.datamodules.argument_rules import names as argument_names
from feedhorn.datamodules.vision_datamodule import DatasetsDataModule
from feedhorn.datasets import ImageFolder
from feedhorn.demo import draw_shapes

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CONTRIBUTING.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """`photos`, of 120 images in three classes, and `data`, with a CIFAR-10 cache of 600 and 120."""
    root = tmp_path_factory.mktemp("drawn")
    shapes = ImageFolder(draw_shapes(root / "photos", 40))
    rows = torch.stack([pil_to_tensor(image.resize((32, 32))).flatten() for image, _ in shapes])
    (cache := root / "data/CIFAR10/complete").mkdir(parents=True)
    for name, data in (("training", rows.repeat(5, 1)), ("test", rows)):
        torch.save((data, torch.arange(len(data)) % 10), cache / f"{name}.pt")
    return root


# Lightning's remarks on a small run with default settings. Any warning about data still fails.
@pytest.mark.filterwarnings("ignore:Starting from v1.9.0, `tensorboardX`")
@pytest.mark.filterwarnings("ignore:The number of training batches")
@pytest.mark.filterwarnings("ignore:Checkpoint directory .* exists and is not empty")
@each_page
def test_the_examples_run(page, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(drawn, tmp_path / "work"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    with mock.patch.dict(os.environ):  # A Trainer sets variables.
        for block in FENCE.finditer(text):
            if block[1] == "python":
                padding = "\n" * text.count("\n", 0, block.start(2))  # A traceback then gives the page's own line.
                exec(compile(padding + block[2], str(page), "exec"), namespace)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_reference_names_every_class_argument_and_attribute():
    names = set(datamodules.__all__)
    for cls in (DatasetsDataModule, *(getattr(datamodules, name) for name in datamodules.__all__)):
        names |= {*argument_names(cls), *(set(dir(cls)) - set(dir(LightningDataModule)))}
    for constructor in (datamodules.ImageFolderDataModule.from_csv, datamodules.ImageFolderDataModule.from_files):
        names |= inspect.signature(constructor).parameters.keys() - {"kwargs"}
    code = " ".join(re.findall(r"`([^`]+)`", "".join(map(prose, ROOT.glob("docs/reference*.md")))))
    assert not {name for name in names if not name.startswith("_")} - set(re.findall(r"\w+", code))
