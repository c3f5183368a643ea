import pickle

import datasets
import pytest
import torch

import feedhorn
from feedhorn.datamodules import ImageFolderDataModule, VisionDataModule
from feedhorn.datasets import HuggingFaceImages, UnreadableImageError
from tests.stores.helpers import CLASSES, SKIPS, TO_TENSOR, assert_holds, huggingface, plainly

from_huggingface = ImageFolderDataModule.from_huggingface


def table(photos, **columns):
    images = {"picture": [photo.content for photo in photos]}
    return datasets.Dataset.from_dict(images | columns).cast_column("picture", datasets.Image())


def test_select_filter_and_shuffle_are_followed(photos, tmp_path):
    whole = huggingface(photos).add_column("number", range(len(photos)))
    whole.save_to_disk(tmp_path / "saved", num_shards=3)
    saved = datasets.load_from_disk(tmp_path / "saved")
    for dataset in (
        saved.select(range(5, 20)),
        saved.select([20, 3, 3, 11]),
        saved.shuffle(seed=1).filter(lambda label: label != 1, input_columns="label").select(range(2, 12)),
        datasets.concatenate_datasets([whole.shuffle(seed=2), whole.select([4])]).with_format("torch"),
    ):
        module = from_huggingface(dataset, **plainly(cache="disk"))
        assert_holds(module.train_dataloader(), [photos[number] for number in dataset["number"]])
        assert module.classes == CLASSES


def test_a_dataset_on_disk_is_not_copied_by_pickling(photos, tmp_path):
    huggingface(photos).save_to_disk(tmp_path / "saved")
    images = HuggingFaceImages(datasets.load_from_disk(tmp_path / "saved"))
    images[0]
    assert photos[0].content not in pickle.dumps(images)


def test_a_dict_gives_the_splits_and_unlabelled_tests_are_predicted(photos):
    parts = {"train": huggingface(photos[::2]), "validation": huggingface(photos[1::2])}
    module = from_huggingface(datasets.DatasetDict(parts, test=huggingface(photos[:11], False)), **plainly())
    assert_holds(module.val_dataloader(), photos[1::2])
    assert_holds(module.predict_dataloader(), photos[:11], [-1] * 11)
    assert module.predict_paths[10] == "huggingface:test/10/010.jpg"
    with pytest.raises(ValueError, match="no test split"):
        module.test_dataloader()


def test_classes_are_matched_by_name(photos):
    backwards = table(photos, label=[2 - photo.label for photo in photos])
    splits = {
        "train": huggingface(photos),
        "test": backwards.cast_column("label", datasets.ClassLabel(names=CLASSES[::-1])),
    }
    assert_holds(from_huggingface(splits, **plainly()).test_dataloader(), photos)
    module = from_huggingface(splits, **plainly(classes=["cow", "ant"]))
    assert_holds(module.test_dataloader(), photos[:8] + photos[16:], [1] * 8 + [0] * 8)
    named = table(photos, kind=[CLASSES[photo.label] for photo in photos])
    assert_holds(from_huggingface(named, label_column="kind", **plainly()).train_dataloader(), photos)


@SKIPS
def test_rows_may_point_to_files(photos, tmp_path):
    images = [str(photo.path) for photo in photos[:3]] + [str(tmp_path / "gone.jpg"), None]
    dataset = datasets.Dataset.from_dict({"image": images, "label": [0] * 5}).cast_column("image", datasets.Image())
    module = from_huggingface(dataset, **plainly(on_error="skip"))
    assert_holds(module.train_dataloader(), photos[:3])
    assert sorted(module.bad_files) == ["huggingface:train/3/gone.jpg", "huggingface:train/4"]
    with pytest.raises(UnreadableImageError, match="holds no image"):
        HuggingFaceImages(dataset)[4]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda photos: table(photos, a=[0, 1], b=[1, 0]), r"\['picture', 'a', 'b'\].*label_column"),
        (lambda photos: table(photos, label=[0.5, 1.0]), "type double"),
        (lambda photos: table(photos, label=[[0], [1]]), "must be one class"),
        (lambda photos: table(photos, label=[0, 2**60]), "too large"),
        (lambda photos: table(photos, label=[0, None]), "train/1 has no label"),
        (
            lambda photos: table(photos, label=[0, 1], mask=[b"", b""]).cast_column("mask", datasets.Image()),
            "image_column",
        ),
        (lambda photos: huggingface(photos).cast_column("image", datasets.Image(mode="L")), "mode 'L'"),
        (lambda photos: huggingface(photos).with_transform(dict), "transform, which would not be run"),
        (lambda photos: huggingface(photos).to_iterable_dataset(), "without streaming=True"),
        (lambda photos: {"test": huggingface(photos)}, "None of the splits"),
        (lambda photos: {"train": table(photos, label=["a", "a"]), "val": table(photos, label=["a", "b"])}, "lacks"),
        (
            lambda photos: {"train": huggingface(photos), "val": table(photos, label=[0, 1])},
            "all names or all integers",
        ),
    ],
)
def test_what_would_be_a_guess_is_refused(make, message, photos):
    with pytest.raises((TypeError, ValueError), match=message):
        from_huggingface(make(photos[:2]))


def test_from_datasets_reads_a_plain_dataset_or_dict(photos):
    splits = datasets.DatasetDict(train=huggingface(photos).select([9, 2, 20]), validation=huggingface(photos[:5]))
    module = VisionDataModule.from_datasets(splits, **plainly())
    assert_holds(module.train_dataloader(), [photos[9], photos[2], photos[20]])
    assert_holds(module.val_dataloader(), photos[:5])
    assert module.classes == CLASSES and "fused" in module.explain()
    assert_holds(VisionDataModule.from_datasets(huggingface(photos), **plainly()).train_dataloader(), photos)
    with pytest.raises(ValueError, match="label_column"):
        VisionDataModule.from_datasets(table(photos[:2], kind=["a", "b"]))


def by_batch(rows):
    return {
        "pixels": [TO_TENSOR(image.convert("RGB")) for image in rows["image"]],
        "count": [len(rows["label"])] * len(rows["label"]),
    }


def sizes(rows):
    return {"size": torch.tensor([row["image"].size for row in rows])}


@pytest.mark.parametrize("way", ["transform", "format", "collate_fn"])
def test_the_users_own_code_runs_as_under_torch(way, photos):
    dataset, arguments = huggingface(photos).shuffle(seed=0), {"batch_size": 5}
    if way == "collate_fn":
        arguments["collate_fn"] = sizes
    elif way == "format":
        dataset, arguments = dataset.with_format("torch"), {"batch_size": 1}
    else:
        dataset = dataset.with_transform(by_batch)
    expected = list(torch.utils.data.DataLoader(dataset, **arguments))
    module = VisionDataModule.from_datasets(dataset, val_split=0, shuffle=False, **arguments)
    for loader in (feedhorn.DataLoader(dataset, **arguments), module.train_dataloader()):
        torch.testing.assert_close(list(loader), expected, atol=2.01 / 255, rtol=0)


def test_the_loader_names_the_fast_way(photos):
    dataset = huggingface(photos)
    with pytest.raises(TypeError, match="HuggingFaceImages"):
        feedhorn.DataLoader(dataset)
    with pytest.raises(TypeError, match="one split"):
        feedhorn.DataLoader(datasets.DatasetDict(train=dataset))
    loader = feedhorn.DataLoader(HuggingFaceImages(dataset, TO_TENSOR), batch_size=7)
    assert_holds(loader, photos)
    assert "fused" in loader.explain()


def test_the_disk_cache_tells_apart_datasets_with_one_fingerprint(photos):
    for part in (photos[::2], photos[1::2]):
        dataset = (
            huggingface(part)
            .cast_column("image", datasets.Image(decode=False))
            .map(lambda row: {"image": row["image"] | {"path": None}}, new_fingerprint="same")
        )
        assert_holds(ImageFolderDataModule.from_huggingface(dataset, **plainly(cache="disk")).train_dataloader(), part)


@pytest.mark.parametrize("make", [from_huggingface, VisionDataModule.from_datasets])
def test_a_split_of_unknown_purpose_is_not_dropped(make, photos):
    with pytest.raises(ValueError, match=r"not clear what the split 'dev' is for"):
        make(datasets.DatasetDict(train=huggingface(photos[::2]), dev=huggingface(photos[1::2])))
