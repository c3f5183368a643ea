"""Folders that are laid out as public datasets are, and not as plain class folders."""

import json
import os
import re
from pathlib import Path

import pytest

from feedhorn.datasets import scan_folder
from tests.datasets.helpers import write


def images(*folders, name="{}.jpg", count=3):
    return [f"{folder}/{name.format(number)}" for folder in folders for number in range(count)]


def found(root, **options):
    """Each split's folders, with the class that their files were given."""
    layout = scan_folder(root, **options)
    return {
        split: {
            Path(path).parent.relative_to(root).as_posix(): layout.classes[label] if label >= 0 else None
            for path, label in files.samples
        }
        for split, files in layout.splits.items()
    }


def readings(root):
    """What each `classes=` line of the error gives."""
    with pytest.raises(ValueError, match="could be") as caught:
        scan_folder(root)
    lines = re.findall(r"pass classes=(.*)\.$", str(caught.value), re.MULTILINE)
    return [found(root, classes=eval(line, {"Path": Path})) for line in lines]


@pytest.mark.parametrize(
    ("train", "test", "predict"),
    [
        ("x_train/x_train", "x_test/x_test", "x_pred/x_pred"),
        ("Leaves 2020 Training Data", "Leaves 2020 Test Data", "predict"),
        ("TrainImages_v2", "FinalTest", "to-predict"),
        ("train", "test_hard", "prediction"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred"),
        ("trainval", "test", "pred"),
        ("train2017", "test2017", "pred2017"),
    ],
)
def test_split_words_among_others(tmp_path, train, test, predict):
    write(tmp_path, images(f"{train}/a", f"{train}/b", f"{test}/b", predict))
    assert found(tmp_path) == {
        "train": {f"{train}/a": "a", f"{train}/b": "b"},
        "test": {f"{test}/b": "b"},
        "predict": {predict: None},
    }


@pytest.mark.parametrize(
    "folders",
    [
        ["bullet_train", "test_tube"],
        ["bullet_train/images", "bus/images", "test_tube/images"],
        ["bus", "test_tube", "train"],
        ["pred", "prey"],
        ["invalid", "valid"],
        ["cat/persian", "cat/tabby", "dog/pug", "dog/tabby"],
        ["cat/2019", "cat/2020", "dog/2020"],
        ["animal/cat", "animal/dog", "vehicle/bus", "vehicle/train"],
        ["mask", "no_mask"],
        ["helmet", "mask"],
        ["cat/images", "cat/more", "dog"],
        ["cat/cat_01", "cat/cat_02", "dog/dog_01", "dog/dog_02"],
        ["fake_images/clip1", "fake_images/clip2", "real_images/clip3", "real_images/clip4"],
        ["chess_set/old", "chess_set/new", "teapot/red", "teapot/blue"],
        ["cat", "cat/more", "cat/old", "dog", "dog/more", "dog/new", "dog/old"],
    ],
)
def test_ordinary_classes_stay_classes(tmp_path, folders):
    assert found(write(tmp_path, images(*folders))) == {"train": {name: name.split("/")[0] for name in folders}}


@pytest.mark.parametrize(
    "folders",
    [
        ["fold_0/ill", "fold_0/well", "fold_1/ill", "fold_1/well"],
        ["fold_0/ill", "fold_0/well", "fold_1/ill"],
        ["east/east/ill", "east/east/well", "north/ill", "south/ill", "south/well"],
        ["a/abbey", "a/alley", "b/bar"],
        ["colon_image_sets/colon_aca", "colon_image_sets/colon_n", "lung_image_sets/lung_n"],
        ["colon/colon_aca", "colon/colon_n", "lung/lung_aca", "lung/lung_n"],
        ["Fruit Dataset/fig", "Fruit Dataset/lime", "PetImages/cat", "PetImages/dog"],
        [f"{patient}/{label}" for patient in range(25) for label in "01"],
    ],
)
def test_two_levels_are_an_error_whose_lines_give_each(tmp_path, folders):
    outer, inner = ({"train": {name: name.split("/")[at] for name in folders}} for at in (0, -1))
    assert readings(write(tmp_path, images(*folders))) == [outer, inner]


@pytest.mark.parametrize("root", [".", "images_background"])
def test_characters_in_alphabets_in_collections(tmp_path, root):
    lengths = {"images_background/Greek": 3, "images_background/Latin": 2, "images_evaluation/Tibetan": 4}
    folders = [f"{alphabet}/character0{k}" for alphabet, length in lengths.items() for k in range(length)]
    with pytest.raises(ValueError, match="Either level") as caught:
        scan_folder(write(tmp_path, images(*folders)) / root)
    line = re.search(r"of its own, pass label_from=(.*)\.$", str(caught.value))[1]
    wanted = sorted(name.partition("/")[2] for name in folders if root in (".", name.partition("/")[0]))
    assert sorted(found(tmp_path / root, label_from=eval(line))["train"].values()) == wanted


def test_folds_inside_a_split(tmp_path):
    write(tmp_path, images("train/0/a", "train/0/b", "train/1/a", "train/1/b", "val/b"))
    assert found(tmp_path, classes=["a", "b"])["val"] == {"val/b": "b"}


def test_doubtful_split_words_are_an_error_whose_lines_give_each(tmp_path):
    splits, classes = readings(write(tmp_path, images("bullet_train/a", "bullet_train/b", "test_tube")))
    assert splits["predict"] == {"test_tube": None} and set(classes["train"].values()) == {"bullet_train", "test_tube"}


@pytest.mark.parametrize("name", ["Unlabeled", "unlabelled_images", "not labeled"])
def test_images_that_are_called_unlabelled_are_no_class(tmp_path, name):
    without, kept = readings(write(tmp_path, images(name, "a", "b")))
    assert without == {"train": {"a": "a", "b": "b"}} and kept["train"][name] == name


@pytest.mark.parametrize("count", [2, 25])
def test_a_set_inside_itself_is_no_class(tmp_path, count):
    names = [f"kind {number}" for number in range(count)]
    once, twice = readings(write(tmp_path, images(*names, *(f"set/{name}" for name in names))))
    assert once == {"train": dict(zip(names, names, strict=True))} and twice["train"]["set/kind 0"] == "set"


@pytest.mark.parametrize(
    ("train", "split", "held_out"),
    [
        (["a", "b"], "test", {"test/a": "a", "test/b": "b"}),
        (["a", "b"], "predict", {"pred": None}),
        (["cells/a", "cells/b"], "val", {"CELLS-VAL-7K/a": "a", "CELLS-VAL-7K/b": "b"}),
        (["fold_0/a", "fold_0/b", "fold_1/a", "fold_1/b"], "test", {"test/a": "a", "test/b": "b"}),
    ],
)
def test_a_split_without_a_training_folder_is_never_trained_on(tmp_path, train, split, held_out):
    expected = {"train": {name: name[-1] for name in train}, split: held_out}
    assert readings(write(tmp_path, images(*train, *held_out)))[0] == expected
    assert found(tmp_path, label_from=lambda path: path.parent.name) == expected


@pytest.mark.parametrize("folders", [["skin_part_1", "skin_part_2"], ["images_001", "images_002"], ["depth", "images"]])
def test_folders_that_only_store_images_are_no_classes(tmp_path, folders):
    with pytest.raises(ValueError, match=r"looks like no class.*from_csv"):
        scan_folder(write(tmp_path, images(*folders)))
    assert scan_folder(tmp_path, folders).classes == folders


def test_splits_inside_classes_are_splits(tmp_path):
    write(tmp_path, images("a/train", "a/test", "b/train", "b/test"))
    assert found(tmp_path) == {split: {f"{name}/{split}": name for name in "ab"} for split in ("train", "test")}


def test_several_datasets_in_one_folder_are_not_pooled(tmp_path):
    write(tmp_path, images(*(f"{fold}/{split}/{name}" for fold in "01" for split in ("train", "val") for name in "ab")))
    for classes in (None, ["a", "b"]):
        with pytest.raises(ValueError, match="To use that folder alone"):
            scan_folder(tmp_path, classes)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{label}/images/{k}.png", "{label}/masks/{k}.png"),
        ("{label}/images/{k}.jpg", "{label}/masks/{k}.jpg"),
        ("{label}/scans/{k}.png", "{label}/Lung Masks/{k}.png"),
        ("{label}/images/{k}.jpg", "{label}/outlines/{k}.png"),
        ("{label}/{k}.jpg", "{label}/GT/{k}.bmp"),
        ("{label}/{label} ({k}).png", "{label}/{label} ({k})_mask.png"),
        ("{label}/x{k}.png", "{label}/x{k}_mask_1.png"),
        ("{label}/{k}_sat.jpg", "{label}/{k}_mask.png"),
        ("{label}/tile_{k}.png", "label/{label}/tile_{k}.png"),
        ("{label}/image_{k}.png", "{label}/mask_{k}.png"),
        ("images/{label}/{k}.jpg", "segmentations/{label}/{k}.png"),
        ("{label}/{label}{k}.png", "masks/{label}{k}_seg.png"),
        ("train/{label}/{k}.png", "train_masks/{label}/{k}.png"),
    ],
)
def test_masks_are_left_out_and_named(tmp_path, caplog, photo, mask):
    photos, masks = ([name.format(label=label, k=k) for label in "ab" for k in range(3)] for name in (photo, mask))
    layout = scan_folder(write(tmp_path, photos + masks))
    assert list(layout.train.paths) == [str(tmp_path / name) for name in photos] and layout.classes == ["a", "b"]
    assert sum(one.count for one in layout.account.left_out) == 6 and "that are masks" in caplog.text


def test_a_class_called_mask(tmp_path):
    write(tmp_path, images("own/face", name="f{}.png") + images("own/mask", name="m{}.png"))
    write(tmp_path, images("twins/face", "twins/mask", name="{}.png"))
    assert scan_folder(tmp_path / "own").classes == ["face", "mask"]
    with pytest.raises(ValueError, match=r"Left out: .*mask.*must be named in classes"):
        scan_folder(tmp_path / "twins")
    assert len(scan_folder(tmp_path / "twins", ["face", "mask"]).train) == 6


def test_a_class_is_never_dropped_for_its_file_names_alone(tmp_path):
    write(tmp_path, images("face", "helmet") + images("mask", name="{}.png"))
    without, kept = (set(reading["train"].values()) for reading in readings(tmp_path))
    assert (without, kept) == ({"face", "helmet"}, {"face", "helmet", "mask"})


def test_a_training_class_is_never_dropped_from_validation(tmp_path):
    write(tmp_path, images("train/face", "train/helmet", "val/face") + images("val/mask", name="{}.png"))
    write(tmp_path, images("train/mask", name="m{}.png"))
    assert readings(tmp_path)[1]["val"] == {"val/face": "face", "val/mask": "mask"}


def test_a_png_for_each_jpeg_needs_a_word_from_the_user(tmp_path):
    write(tmp_path, images("a", "b") + images("a", "b", name="{}.png"))
    with pytest.raises(ValueError, match=r"may be its mask.*is_valid_file"):
        scan_folder(tmp_path)
    assert len(scan_folder(tmp_path, is_valid_file=lambda path: path.endswith(".jpg")).train) == 6


@pytest.mark.parametrize("label_from", [r"(.+)_\d+\.jpg", lambda path: path.stem.rpartition("_")[0]])
def test_labels_in_the_names(tmp_path, label_from):
    for label in ("Tabby", "great_dane"):
        write(
            tmp_path, images("images", name=label + "_{}.jpg") + images("annotations/trimaps", name=label + "_{}.png")
        )
    for root in (tmp_path, tmp_path / "images"):
        with pytest.raises(ValueError, match="label_from"):
            scan_folder(root)
        layout = scan_folder(root, label_from=label_from)
        assert layout.classes == ["Tabby", "great_dane"] and layout.train.targets.tolist() == [0, 0, 0, 1, 1, 1]


def test_only_test_files_may_lack_a_label(tmp_path):
    write(tmp_path, ["train/a_1.jpg", "train/b_1.jpg", "test/b_2.jpg", "test/10.jpg", "test/9.jpg"])
    layout = scan_folder(tmp_path, label_from="(.)_")
    assert layout.test.targets.tolist() == [1] and [Path(path).stem for path in layout.predict.paths] == ["9", "10"]
    with pytest.raises(ValueError, match=r"no label for .*7\.jpg"):
        scan_folder(write(tmp_path, ["train/7.jpg"]), label_from="(.)_")
    with pytest.raises(ValueError, match="first group"):
        scan_folder(tmp_path, label_from="folders")


@pytest.mark.parametrize("folders", [["jpg"], ["."], ["val", "test"], ["0/a", "0/b", "1/a", "1/b"]])
def test_any_folder_reads_as_unlabelled(tmp_path, folders):
    with pytest.raises((ValueError, FileNotFoundError)):
        scan_folder(write(tmp_path, images(*folders)))
    layout = scan_folder(tmp_path, label_from=None)
    assert layout.classes == [] and layout.train.targets.tolist() == [-1] * 3 * len(folders)
    assert set(layout.predict.paths) == set(layout.train.paths)


def test_a_flat_validation_folder(tmp_path):
    write(tmp_path, [*images("train/a/images", "train/b/images"), "val/images/v.jpg", "val/val_annotations.txt"])
    with pytest.raises(FileNotFoundError, match=r"val_annotations\.txt.*label_from"):
        scan_folder(tmp_path)
    assert found(tmp_path, label_from=lambda path: {"v.jpg": "b"}.get(path.name, path.parts[-3])) == {
        "train": {"train/a/images": "a", "train/b/images": "b"},
        "val": {"val/images": "b"},
    }


def metadata(rows, suffix):
    if suffix == "csv":
        return "\r\n".join(["file_name,label,text", *(f"{name},{label},x" for name, label in rows)]).encode("utf-8-sig")
    return "\n".join(json.dumps({"file_name": name, "label": label}) for name, label in rows).encode()


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("at_the_top", [False, True])
def test_metadata_gives_the_labels(tmp_path, suffix, at_the_top):
    write(tmp_path, images("train", "validation", "test"))
    rows = {"train": [("1.jpg", 10), ("0.jpg", 2)], "validation": [(f"{k}.jpg", 10) for k in range(3)]}
    if at_the_top:
        rows = {".": [(f"{split}/{name}", label) for split in rows for name, label in rows[split]]}
    write(tmp_path, {f"{folder}/metadata.{suffix}": metadata(part, suffix) for folder, part in rows.items()})
    layout = scan_folder(tmp_path)
    assert layout.classes == ["2", "10"] and layout.train.targets.tolist() == [0, 1]
    assert layout.val.targets.tolist() == [1] * 3 and len(layout.predict) == 3
    assert [one.path for one in layout.account.left_out] == [str(tmp_path / "train/2.jpg")]


@pytest.mark.parametrize(
    "content", [b"file_name,text\na/0.jpg,hello", b'\xff\xfe"', metadata([("a/0.jpg", 1), ("b/0.jpg", 0)], "csv")]
)
def test_other_metadata_leaves_class_folders_as_they_are(tmp_path, content):
    write(write(tmp_path, images("a", "b")), {"metadata.csv": content})
    assert found(tmp_path) == {"train": {"a": "a", "b": "b"}} and len(scan_folder(tmp_path).train) == 6


def test_folders_that_look_alike(tmp_path):
    with pytest.raises(ValueError, match="look like one class"):
        scan_folder(write(tmp_path, images("red fox", "red\u00a0fox", "owl")))


@pytest.mark.skipif(os.name == "nt", reason="such names and links do not exist there")
class TestHostileFolders:
    @pytest.mark.parametrize(
        "names",
        [
            ["a/1.png"],
            ["1.png"],
            ["train/a/1.png", "train/b/1.png", "val/X/1.png"],
            ["train/a/1.png", "train/b/1.png", "val/X.png", "val/X.txt", "X/1.png", "X.png"],
            ["X0/a/1.png", "X0/b/1.png", "X1/a/1.png", "X1/b/1.png"],
            ["X/images/1.png", "X/masks/1.png"],
            ["X/train/a/1.png", "X/val/a/1.png", "docs/1.png"],
        ],
    )
    def test_no_escape_reaches_a_message(self, tmp_path, caplog, names):
        with pytest.raises((ValueError, FileNotFoundError)) as caught:
            scan_folder(write(tmp_path / "\x1b[2J", [name.replace("X", "\x1b[31m") for name in names]))
        assert "\\x1b" in str(caught.value) and "\x1b" not in str(caught.value) + "".join(caplog.messages)

    def test_depth_has_a_limit(self, tmp_path):
        assert len(scan_folder(write(tmp_path, ["a/1.png", "b/" * 64 + "1.png"])).train) == 2
        with pytest.raises(ValueError, match="more than 64 deep"):
            scan_folder(write(tmp_path, ["b/" * 65 + "1.png"]))

    def test_links_that_multiply_have_a_limit(self, tmp_path):
        write(tmp_path, ["40/1.png", *(f"{level}/" for level in range(40))])
        for level in range(40):
            for name in "ab":
                (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
        with pytest.raises(ValueError, match="more than 1,000 ways"):
            scan_folder(tmp_path / "0")
