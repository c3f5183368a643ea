import re

import pytest
from torchvision import transforms as T

from feedhorn.datamodules import CIFAR10DataModule, DogCatDataModule, ImageFolderDataModule, VisionDataModule
from feedhorn.datasets import CIFAR10, ArrayDataset, DownloadError
from feedhorn.transforms import MultiView
from tests.datamodules.helpers import Items, jitter, numbered, tensors
from tests.explore.helpers import awkward_folder


def test_the_summary_gives_sizes_classes_transforms_and_paths(photos):
    steps = T.Compose([T.RandomCrop(6), jitter, T.ToTensor()])
    dm = ImageFolderDataModule(photos, 6, 0, batch_size=5, train_transforms=steps, val_transforms=T.ToTensor())
    lines = str(dm).splitlines()
    assert lines[:3] == ["ImageFolderDataModule", "  3 classes: a, b, c", "  batch size 5"]
    assert lines[3].startswith("  train: 18 images; partly per sample, from files")
    assert lines[4] == "    torchvision RandomCrop (fused)" and lines[5].startswith("    jitter (per sample")
    val = next(number for number, line in enumerate(lines) if line.startswith("  val: 6 images; fused"))
    assert lines[val + 1] == "    torchvision ToTensor (fused)"
    cells = re.findall(r"<td[^>]*>(.*?)</td>", dm._repr_html_())
    assert cells[::4] == ["train", "val"] and cells[1::4] == ["18 images", "6 images"]
    assert cells[3].split("<br>") == [line.strip() for line in lines[4:val]]


def test_views_and_streams_are_described():
    views = MultiView([[T.ToTensor()], [T.CenterCrop(2), T.ToTensor()]])
    text = str(tensors(train_transforms=views)).replace("torchvision ", "")
    assert "view 1: ToTensor (fused)\n    view 2: CenterCrop, ToTensor (fused)" in text
    assert "train: a stream; per sample" in str(VisionDataModule.from_datasets(Items(3)))


def test_names_stay_text(tmp_path):
    dm = ImageFolderDataModule(awkward_folder(tmp_path), train_transforms=lambda image: image)
    assert "$\\oops{$, <b>x&y, red\\x1b[31m" in str(dm)
    assert "&lt;b&gt;x&amp;y, red\\x1b[31m" in dm._repr_html_() and "&lt;lambda&gt;" in dm._repr_html_()
    assert "&lt;i&gt; does not exist" in ImageFolderDataModule(tmp_path / "<i>")._repr_html_()


class DownloadsInSetup(VisionDataModule):
    def setup(self, stage=None):
        self.dataset_train = CIFAR10(self.data_dir, download=True)


@pytest.mark.parametrize(
    "make", [CIFAR10DataModule, lambda path: DogCatDataModule(path, download=True), DownloadsInSetup]
)
def test_displaying_never_downloads(tmp_path, server, make):
    dm = make(tmp_path / "data")
    assert "Not ready" in str(dm) and "Not ready" in dm._repr_html_()
    assert not server.requests and not (tmp_path / "data").exists()
    with pytest.raises(DownloadError):  # Whereas this does ask the mirror.
        dm.prepare_data() if dm.name else dm.setup()
    assert server.requests


def test_a_setup_of_the_users_is_shown_once_it_has_run():
    class Mine(VisionDataModule):
        def setup(self, stage=None):
            self.dataset_train = ArrayDataset(numbered(5), transform=T.ToTensor())

    dm = Mine()
    assert "Call it first" in str(dm) and "5 images" not in str(dm)
    dm.setup()
    assert "train: 5 images; fused" in str(dm) and "Not ready" not in str(dm)
