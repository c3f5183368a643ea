"""`on_error`, on the fused path and on each per-sample path."""

import warnings

import pytest
import torch
from PIL import Image
from torchvision import transforms as T

from feedhorn import DataLoader
from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets import UnreadableImageError, load_image
from tests.engine.helpers import epoch

COUNT = 40
PATHS = {
    "fused": {},
    "lambda": {
        "val_transforms": (own := T.Compose([lambda x: x, T.ToTensor()])),
        "train_transforms": own,
        "num_workers": 0,
    },
    "processes": {"val_transforms": own, "train_transforms": own, "num_workers": 2},
    "loader": {"loader": load_image, "num_workers": 0},
}
everywhere = pytest.mark.parametrize("path", PATHS)
quiet = pytest.mark.filterwarnings("ignore:Left out the unreadable")


@pytest.fixture
def make(tmp_path):
    """File number n is all grey level n, and its label is n // 20."""
    for number in range(COUNT):
        (tmp_path / "ab"[number // 20]).mkdir(exist_ok=True)
        Image.new("L", (4, 4), number).save(tmp_path / "ab"[number // 20] / f"{number:02}.png")

    def build(path="fused", **arguments):
        torch.manual_seed(0)
        dm = ImageFolderDataModule(
            tmp_path, **{"image_size": 4, "batch_size": 4, "val_split": 12} | PATHS[path] | arguments
        )
        dm.setup()
        return dm

    return build


def spoil(dm, numbers):
    paths = [dm.dataset_train.dataset.paths[number] for number in numbers]
    for order, path in enumerate(paths):
        with open(path, "r+b") as file:
            file.truncate([0, 45][order % 2])
    return paths


def numbers(loader):
    images, labels = epoch(loader)
    found = (images[:, 0, 0, 0] * 255).round().long()
    assert torch.equal(labels, found // 20)
    return found.tolist()


@everywhere
def test_raise_names_the_file_the_cause_and_the_other_choices(make, path):
    dm = make(path)
    (bad,) = spoil(dm, dm.dataset_train.indices[:1])
    with pytest.raises(UnreadableImageError, match=rf'{bad[-6:]}: the file is empty.*"skip".*"replace"'):
        list(dm.train_dataloader())


@everywhere
def test_skip_leaves_out_exactly_the_bad_files_and_reports_each_once(make, path):
    dm = make(path, on_error="skip")
    train, val = dm.dataset_train.indices, dm.dataset_val.indices
    bad = spoil(dm, train[:3] + val[3:9])
    with warnings.catch_warnings(record=True) as reports:
        warnings.simplefilter("always", UserWarning)
        for _ in range(2):
            assert sorted(numbers(dm.train_dataloader())) == sorted(train[3:])
            assert numbers(dm.val_dataloader()) == val[:3] + val[9:]
    assert sorted(dm.bad_files) == sorted(bad)
    assert [sum(file in str(report.message) for report in reports) for file in bad] == [1] * 9


@quiet
@everywhere
def test_replace_fills_training_from_its_own_split_and_skips_in_validation(make, path):
    dm = make(path, on_error="replace")
    train, val = dm.dataset_train.indices, dm.dataset_val.indices
    spoil(dm, train[:14] + val[:1])
    passes = [numbers(dm.train_dataloader()) for _ in range(5)]
    assert all(len(found) == len(train) and set(found) == set(train[14:]) for found in passes)
    assert len({tuple(sorted(found)) for found in passes}) == 5
    assert numbers(dm.val_dataloader()) == val[1:]
    assert numbers(make(on_error="replace", cache=None, num_workers=0).train_dataloader()) == passes[0]


@quiet
def test_the_dict_format_gives_a_replacements_own_index(make):
    dm = make(on_error="replace", batch_format="dict", batch_size=28)
    spoil(dm, dm.dataset_train.indices[:9])
    (batch,) = dm.train_dataloader()
    expected = [dm.dataset_train.indices[index] for index in batch["data_samples"]["index"]]
    assert (batch["inputs"][0][:, 0, 0, 0] * 255).round().tolist() == expected


@quiet
@everywhere
def test_a_training_step_with_nothing_readable_still_takes_place(make, path):
    dm = make(path, on_error="skip", shuffle=False)
    train = dm.dataset_train.indices
    spoil(dm, train[4:8])
    loader = dm.train_dataloader()
    assert len(list(loader)) == len(loader)
    assert set(numbers(loader)) == set(train[:4] + train[8:])


@quiet
@everywhere
@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_plain_loader_in_order_repeats_no_sample_in_place_of_a_bad_batch(make, path, batch_size):
    dm = make(path)
    train, workers = dm.dataset_train.indices, PATHS[path].get("num_workers", 0)
    spoil(dm, train[4:8] + train[-4:])
    loader = DataLoader(dm.dataset_train, batch_size, on_error="skip", num_workers=workers)
    assert numbers(loader) == numbers(loader) == train[:4] + train[8:-4]
    shuffled = DataLoader(dm.dataset_train, batch_size, shuffle=True, on_error="skip")
    assert len(list(shuffled)) == len(shuffled)


@quiet
@everywhere
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_split_with_nothing_readable_is_a_clear_error(make, path, on_error):
    dm = make(path, on_error=on_error)
    spoil(dm, range(COUNT))
    for loader in (dm.train_dataloader(), dm.val_dataloader()):
        with pytest.raises(UnreadableImageError, match="No other file of its split"):
            list(loader)


@everywhere
def test_predict_always_raises(make, path):
    dm = make(path, on_error="skip", test_split=4)
    spoil(dm, dm.dataset_predict.indices[:1])
    with pytest.raises(UnreadableImageError, match="line up"):
        list(dm.predict_dataloader())


@pytest.mark.parametrize("path", ["fused", "loader"])
@pytest.mark.parametrize("fault", [open, load_image])
def test_a_fault_in_the_users_transform_is_not_a_bad_file(make, path, fault, tmp_path):
    dm = make(path, on_error="skip", num_workers=0, train_transforms=lambda image: fault(tmp_path / "overlay.png"))
    with pytest.raises(OSError, match=r"overlay\.png"):
        list(dm.train_dataloader())
    assert dm.bad_files == []


@quiet
def test_real_untidy_files_are_the_same_on_both_paths(real_data):
    paths = [path for folder in ("formats/untidy", "PetImages") for path in (real_data / folder).rglob("*.*")]
    paths = [path for path in paths if path.suffix.lower() in Image.registered_extensions()]
    dm = ImageFolderDataModule.from_files(paths, range(len(paths)), val_split=0, image_size=48, on_error="skip")
    images, labels = epoch(dm.train_dataloader())
    assert [path[-11:] for path in dm.bad_files] == ["Cat/666.jpg"]
    for image, label in zip(images, labels, strict=True):
        assert (image - dm.default_transforms()(load_image(paths[label]))).abs().max() < 1.001 / 255
