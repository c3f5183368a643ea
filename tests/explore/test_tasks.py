"""Pictures and the audit, with several labels and with numbers."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch

from feedhorn.datamodules import ImageFolderDataModule
from tests.datamodules.helpers import numbered
from tests.datasets.helpers import encode, write

NUMBERS = np.arange(12)
HOT = np.stack([NUMBERS % 2 == 0, NUMBERS % 3 == 0], 1)


@pytest.fixture
def make(tmp_path):
    write(tmp_path, {f"{n}.png": encode(image) for n, image in enumerate(numbered(12))})
    paths = [tmp_path / f"{n}.png" for n in NUMBERS]
    return lambda labels, **options: ImageFolderDataModule.from_files(paths, labels, image_size=8, **options)


def titles(figure):
    return {int(axes.images[0].get_array()[0, 0, 0]): axes.get_title().split("\n") for axes in figure.axes}


def test_titles_give_the_file_the_target_and_the_prediction(make):
    dm = make(NUMBERS / 4, task="regression", val_split=6)
    paths = dm.paths("val")
    Path(paths[2]).write_bytes(b"")
    numbers = torch.tensor([int(Path(path).stem) for path in paths])
    found = titles(dm.show_batch("val", names=True, predictions=list((numbers + 0.5).split(4))))
    assert len(found) == 5 and found == {n: [f"{n}.png", f"{n / 4:g}", f"→ {n + 0.5}"] for n in found}


def test_several_labels(make):
    dm = make(HOT, task="multilabel", classes=["even", "third"], val_split=0)
    found = titles(dm.show_batch(predictions=np.tile([0.25, 0.5], (12, 1))))
    assert [found[n][0] for n in range(4)] == ["even, third", "no class", "even", "third"]
    assert " ".join(found[0][1:]) == "→ third 0.50, even 0.25"
    assert [bar.get_width() for bar in dm.plot_class_counts().axes[0].patches] == [6, 4]
    assert dm.audit(progress=False).splits["train"].classes == {"even": 6, "third": 4}


def test_regression_has_a_histogram_and_a_range(make, tmp_path):
    dm = make(NUMBERS / 4, task="regression", classes=["size"], val_split=0)
    axes = dm.plot_class_counts().axes[0]
    assert sum(bar.get_height() for bar in axes.patches) == 12 and axes.get_xlabel() == "size"
    (tmp_path / "1.png").write_bytes((tmp_path / "2.png").read_bytes())
    report = dm.audit(progress=False)
    assert report.splits["train"].targets == {"size": (0, 1.375, 2.75)} and "size runs from 0 to 2.75" in str(report)
    assert [copy.label for copy in report.duplicates[0].copies] == ["0.25", "0.5"] and not report.ok


def test_long_titles_do_not_collide(make):
    names = ["W" * 60, "MAMMOTH WOODPECKER OF THE WOODS", "bacterial_spot_of_the_common_pepper_plant", "0" * 30]
    figure = make([names[n % 4] for n in NUMBERS], val_split=0).show_batch(names=True)
    figure.draw_without_rendering()
    boxes = [part.get_window_extent() for axes in figure.axes for part in (axes.title, axes.images[0])]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert max(box.y1 for box in boxes) <= figure.bbox.y1
