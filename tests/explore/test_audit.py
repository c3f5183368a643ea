import json
import os

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import ConcatDataset

from feedhorn.datamodules import DogCatDataModule, ImageFolderDataModule, TensorDataModule, VisionDataModule
from feedhorn.datasets import ImageFolder, load_image
from tests.datamodules.helpers import folder, numbered
from tests.datasets.helpers import PICTURE, encode, noise, snapshot, write
from tests.explore.helpers import Own, awkward_folder
from tests.explore.test_statistics import assert_statistics_of

ONE, TWO, THREE = map(encode, numbered(3))


def audit(root, **options):
    return ImageFolderDataModule(root, **{"val_split": 0} | options).audit(progress=False)


@pytest.mark.parametrize("num_workers", [0, 3])
def test_files_are_described_as_they_are_stored(tmp_path, num_workers):
    picture, turned = Image.fromarray(noise(6, 10, 3)), Image.Exif()
    turned[0x0112] = 6
    files = {
        "train/a/grey.jpg": encode(picture.convert("L"), "JPEG"),
        "train/a/print.jpg": encode(picture.convert("CMYK"), "JPEG"),
        "train/a/turned.jpg": encode(picture, "JPEG", exif=turned),
        "train/b/really_a_gif.jpg": encode(picture, "GIF"),
        "train/b/clear.png": encode(noise(300, 200, 4)),
        "val/b/1.png": ONE,
    }
    report = audit(write(tmp_path, files), max_side=4, normalize=True, augment=True, num_workers=num_workers)
    assert list(report.splits) == ["train", "val"] and report.ok
    train, val = report.splits.values()
    assert (train.count, train.classes, val.classes) == (5, {"a": 3, "b": 2}, {"a": 0, "b": 1})
    assert train.sizes == {"10x6": 3, "6x10": 1, "200x300": 1}
    assert train.modes == {"L": 1, "CMYK": 1, "RGB": 1, "P": 1, "RGBA": 1}
    assert_statistics_of((train.mean, train.std), [np.asarray(load_image(tmp_path / name)) for name in files][:5])
    assert_statistics_of((val.mean, val.std), numbered(1))


def test_no_file_is_lost_when_threads_take_over(tmp_path):
    large = numbered(20, size=400)
    write(folder(tmp_path, 200), {f"b/{number}x.png": encode(image) for number, image in enumerate(large)})
    report = audit(tmp_path, num_workers=2).splits["train"]
    assert report.sizes == {"8x8": 200, "400x400": 20}
    assert_statistics_of((report.mean, report.std), [*numbered(200), *large])


def test_each_kind_of_fault_is_found_and_no_file_is_touched(tmp_path):
    files = {
        **dict.fromkeys(["train/a/leak.png", "test/a/leak.png"], ONE),
        **dict.fromkeys(["train/a/both.png", "train/b/both.png"], TWO),
        **dict.fromkeys(["train/b/again.png", "train/b/again2.png"], THREE),
        **dict.fromkeys(["train/a/empty.png", "test/b/empty.png"], b""),
        "train/b/cut.jpg": encode(noise(64, 64, 3), "JPEG")[:1500],
    }
    before = snapshot(write(tmp_path, files))
    report = audit(tmp_path)
    assert snapshot(tmp_path) == before

    def names(samples):
        return sorted(os.path.relpath(sample.path, tmp_path) for sample in samples)

    assert names(report.unreadable) == ["test/b/empty.png", "train/a/empty.png", "train/b/cut.jpg"]
    assert {(found.across_splits, found.across_labels): names(found.copies) for found in report.duplicates} == {
        (True, False): ["test/a/leak.png", "train/a/leak.png"],
        (False, True): ["train/a/both.png", "train/b/both.png"],
        (False, False): ["train/b/again.png", "train/b/again2.png"],
    }
    assert (report.faults, report.ok) == (5, False)
    text = str(report)
    assert "different splits: 1\n  train/a/leak.png (train, a), test/a/leak.png (test, a)\n" in text
    assert "\n  train/a/empty.png: the file is empty\n" in text and text.endswith("\n5 faults found.")


def test_a_repeat_becomes_a_fault_once_the_split_divides_it(tmp_path):
    write(tmp_path, ["a/1.png", "a/2.png"])
    assert audit(tmp_path, classes=["a"]).ok
    assert [found.across_splits for found in audit(tmp_path, val_split=1, classes=["a"]).duplicates] == [True]


def test_predict_is_audited_only_where_it_has_files_of_its_own(tmp_path, photos):
    assert list(audit(photos, val_split=3, test_split=3).splits) == ["train", "val", "test"]
    report = audit(write(tmp_path, {"train/a/1.png": ONE, "test/1.png": TWO, "test/2.png": TWO}), classes=["a"])
    assert report.splits["predict"].classes == {"a": 0, "unlabelled": 2} and report.ok


def test_arrays_are_compared_by_their_pixels():
    images = numbered(1500)
    images[1400] = images[2]
    report = TensorDataModule(images, np.arange(1500) // 1000, val_split=0).audit(progress=False)
    [found] = report.duplicates
    assert found.across_labels and sorted(copy.label for copy in found.copies) == ["0", "1"]
    assert_statistics_of((report.splits["train"].mean, report.splits["train"].std), images)


def test_other_datasets_are_read_through_their_items(tmp_path):
    report = VisionDataModule.from_datasets(Own(), Own()).audit(progress=False)
    assert report.splits["val"].classes == {"0": 4, "1": 2} and report.faults == 6
    joined = ConcatDataset([ImageFolder(write(tmp_path, {"a/1.png": ONE, "a/2.png": b""}), classes=["a"])])
    [bad] = VisionDataModule.from_datasets(joined, val_split=0).audit(progress=False).unreadable
    assert bad.path == str(tmp_path / "a" / "2.png")


def test_a_users_dataset_keeps_its_settings(photos):
    class Mine(ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)

    dataset = Mine(photos)
    dataset.max_side = 4
    VisionDataModule.from_datasets(dataset).audit(progress=False)
    assert dataset[0][0].size == (4, 4)


def test_an_image_above_the_limit_is_a_fault_and_not_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 25)
    [bad] = audit(write(tmp_path, {"a/big.png": ONE, "b/small.png": PICTURE})).unreadable
    assert bad.path.endswith("big.png") and "MAX_IMAGE_PIXELS" in bad.cause


def test_the_text_is_shortened_and_the_json_is_whole(tmp_path):
    report = audit(write(tmp_path, {f"c{number}/1.png": b"" for number in range(35)}))
    assert "(15 more)" in str(report) and "and 15 more, which the JSON" in str(report)
    whole = json.loads(report.to_json())
    assert (whole["faults"], len(whole["unreadable"]), len(whole["splits"]["train"]["classes"])) == (35, 35, 35)


def test_names_stay_text(tmp_path):
    report = audit(write(awkward_folder(tmp_path), {"<b>x&y/<img src=x>\n.png": b""}))
    assert "red\\x1b[31m" in str(report) and "\x1b" not in str(report)
    assert "&lt;b&gt;x&amp;y/&lt;img src=x&gt;\\n.png" in report._repr_html_()
    assert report._repr_html_().count("<") == 2


def test_progress_goes_to_standard_error(photos, capsys):
    ImageFolderDataModule(photos).audit()
    out, err = capsys.readouterr()
    assert not out and "/24" in err


def test_microsofts_empty_file_is_found(real_data):
    report = DogCatDataModule(real_data / "PetImages").audit(progress=False)
    assert [bad.path for bad in report.unreadable] == [str(real_data / "PetImages/Cat/666.jpg")]
    assert sum(split.modes.get("P", 0) for split in report.splits.values()) == 3
