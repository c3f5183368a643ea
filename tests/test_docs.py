"""The manual's examples run and print what it says, its links resolve, and its reference names everything."""

import inspect
import re
import shutil

import pytest
from pytorch_lightning import LightningDataModule

import feedhorn
from feedhorn import datamodules, datasets, transforms
from feedhorn.datamodules.argument_rules import names as argument_names
from feedhorn.datamodules.vision_datamodule import DatasetsDataModule
from tests.doc_examples import PAGES, ROOT, draw_data, run

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return draw_data(tmp_path_factory.mktemp("drawn"))


# Lightning's remarks on a small run with default settings. Any warning about data still fails.
@pytest.mark.filterwarnings("ignore:Starting from v1.9.0, `tensorboardX`")
@pytest.mark.filterwarnings("ignore:The number of training batches")
@pytest.mark.filterwarnings("ignore:Checkpoint directory .* exists and is not empty")
@each_page
def test_the_examples_run(page, drawn, tmp_path):
    outcomes = list(run(page, shutil.copytree(drawn, tmp_path / "work")))
    assert len(outcomes) == page.read_text(encoding="utf-8").count("```python\n")
    for outcome in outcomes:
        example = outcome.example
        assert outcome.agrees, f"The page shows\n{example['shown']}\nbut its example printed\n{outcome.printed}"
        assert outcome.figure or not example["picture"], f"Nothing drew {example['picture']}."


@pytest.mark.parametrize(
    ("code", "shown", "agrees"),
    [
        ("print('on 2 cores')", "on ...\n  cores", True),
        ("print('on 2 cores')", "on 3 cores", False),
        ("print('one'); print('two')", "one", False),
        ("int('x')", "ValueError: invalid ...", True),
        ("int('1')", "ValueError: invalid ...", False),
    ],
)
def test_wrong_output_is_noticed(code, shown, agrees, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```python\n{code}\n```\n\n```text\n{shown}\n```\n")
    assert [outcome.agrees for outcome in run(page, tmp_path)] == [agrees]


def test_dots_do_not_hide_an_error(tmp_path):
    (page := tmp_path / "page.md").write_text("```python\nint('x')\n```\n\n```text\n...\n```\n")
    with pytest.raises(ValueError, match="invalid"):
        list(run(page, tmp_path))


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


def named_in(pages):
    code = " ".join(re.findall(r"`([^`]+)`", "".join(map(prose, ROOT.glob(pages)))))
    return set(re.findall(r"\w+", code))


def test_the_reference_names_every_class_argument_and_attribute():
    names = set(datamodules.__all__)
    for cls in (DatasetsDataModule, *(getattr(datamodules, name) for name in datamodules.__all__)):
        if issubclass(cls, LightningDataModule):
            names |= {*argument_names(cls), *(set(dir(cls)) - set(dir(LightningDataModule)))}
    folders = datamodules.ImageFolderDataModule
    for constructor in (name for name in dir(folders) if name.startswith(("from_", "for_"))):
        names |= inspect.signature(getattr(folders, constructor)).parameters.keys() - {"kwargs"}
    names |= inspect.signature(feedhorn.DataLoader).parameters.keys()
    assert not {name for name in names if not name.startswith("_")} - named_in("docs/reference*.md")


def test_the_manual_names_every_dataset_and_transform():
    assert not {*datasets.__all__, *transforms.__all__} - named_in("docs/*.md")
