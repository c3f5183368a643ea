"""Tables, lists and deep images as users really have them, through the datamodules."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule, ImagenetDataModule
from tests.datamodules.helpers import Recorder, folder, ids, ids_in, numbered, run, trainer
from tests.datasets.helpers import encode, write


def draw(root, names):
    return write(root, {name: encode(image) for name, image in zip(names, numbered(len(names)), strict=True)})


def from_text(text, *columns, **options):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ImageFolderDataModule.from_csv("table.csv", "images", *columns, image_size=8, **options)


def labels_in(loader, classes):
    return {n: classes[label] for images, labels in loader for n, label in zip(ids(images), labels, strict=True)}


@pytest.fixture
def flat():
    return draw(Path("images"), [f"{number}.png" for number in range(12)])


@pytest.mark.parametrize("source", ["files", "table"])
def test_predict_keeps_the_order_given(flat, source):
    order = random.Random(0).sample(range(12), 12)
    labels = [-1 if number > 3 else number % 2 for number in order]
    if source == "files":
        module = ImageFolderDataModule.from_files([flat / f"{n}.png" for n in order], labels, image_size=8)
    else:
        module = from_text("".join(f"{n}.png,{label}\n" for n, label in zip(order, labels, strict=True)))
    assert module.classes == ["0", "1"] and run(module, ["predict"]).ids("predict") == [n for n in order if n > 3]


def test_a_held_out_test_split_is_predicted_in_the_order_given(flat):
    order = random.Random(0).sample(range(12), 12)
    model = run(from_text("".join(f"{n}.png,{n % 2}\n" for n in order), test_split=6), ["test", "predict"])
    assert model.ids("predict") == [n for n in order if n in model.ids("test")] != model.ids("test")


def test_with_nothing_to_predict_the_error_says_how(photos):
    module = ImageFolderDataModule(photos, image_size=8)
    with pytest.raises(ValueError, match=r"for_prediction.*trainer.predict\(model, dm.val_dataloader\(\)\)"):
        run(module, ["predict"])
    assert ids_in(trainer().predict(Recorder(), module.val_dataloader())) == ids_in(module.val_dataloader())


@pytest.mark.parametrize(
    ("heading", "words", "options"),
    [
        ("split", ("train", "val", "test"), {}),
        ("Usage", ("Training", "Validation", "PublicTest"), {}),
        ("x", (" TRAIN ", "dev", "testing"), {"path_column": "name", "label_column": "label"}),
        ("x", ("train", "valid", "test"), {"split_column": "x"}),
        (None, ("train", "val", "test"), {}),
    ],
)
def test_a_column_of_split_words_decides(flat, heading, words, options):
    rows = "".join(f"{n}.png,{'ab'[n % 2]},{words[n // 4]}\n" for n in reversed(range(12)))
    model = run(from_text(f"name,label,{heading}\n{rows}" if heading else rows, **options))
    assert sorted(model.ids("train")) == [0, 1, 2, 3] and set(model.ids("val")) == {4, 5, 6, 7}
    assert model.ids("test") == model.ids("predict") == [11, 10, 9, 8]


@pytest.mark.parametrize("cell", ["{folder}/{n}.png", "{n}"])
def test_split_folders_in_the_paths_decide(cell):
    folders = ["x_train/part"] * 4 + ["x_test"] * 2
    draw(Path("images"), [f"{name}/{n}.png" for n, name in enumerate(folders)])
    text = "".join(f"{cell.format(folder=name, n=n)},{'ab'[n % 2]}\n" for n, name in enumerate(folders))
    assert ids_in(from_text(text).test_dataloader()) == [4, 5]
    assert len(from_text(text, split_column=False, val_split=0).train_dataloader().dataset) == 6


def test_a_flag_gives_the_splits_once_it_is_named(flat):
    text = "name,label,is_valid\n" + "".join(f"{n}.png,{'ab'[n % 2]},{n > 8}\n" for n in range(12))
    with pytest.raises(ValueError, match="split_column='is_valid'"):
        from_text(text, "name", "label")
    assert ids_in(from_text(text, split_column="is_valid").val_dataloader()) == [9, 10, 11]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,a,train\n1,b,train\n2,a,test\n3,a,", "row 5: '' in the column 'x' names no split"),
        ("0,a,train\n1,b,train\n0,a,test", "row 4: .* is 'test' here and 'train' in row 2"),
        ("0,a,train\n1,b,train\n2,c,test", "row 4 has the class 'c', which training lacks"),
        ("0,a,\n1,b,\n2,,", "row 4: the label is empty"),
        ("0,a,\n1,b,\n2,NA,", "row 4: the label is missing"),
        ("0,1,\n1,2.5,", "row 3: the label '2.5' is a fractional number"),
        ("0,1,\n1,-1,", r"-1 means no label.*classes=\['-1', '1'\]"),
        ("0,a,\n1,a,", r"only one class.*classes=\['a'\]"),
    ],
)
def test_table_errors(flat, text, message):
    with pytest.raises(ValueError, match=message):
        from_text("name,label,x\n" + text, "name", "label")


def test_minus_one_is_a_class_only_by_name(flat):
    paths, labels = sorted(flat.iterdir()), [1, -1] * 6
    for classes in (None, ["no", "yes"]):
        with pytest.raises(ValueError, match="-1 means no label"):
            ImageFolderDataModule.from_files(paths, labels, classes=classes)
    module = ImageFolderDataModule.from_files(paths, labels, classes=["-1", "1"], val_split=0)
    assert sum(int(batch[1].sum()) for batch in module.train_dataloader()) == 6


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("my photos/shot 0.png thé vert\nmy photos/shot 1.png owl\nother/2.png  thé vert\n", {}),
        ("id;label\r\nshot 0;thé vert\r\nshot 1;owl\r\n2;thé vert".encode("cp1252"), {"encoding": "cp1252"}),
        ("id\tlabel\nshot 0\tthé vert\nshot 1\towl\n2\tthé vert".encode("utf-16"), {"encoding": "utf-16"}),
        ("id,label\nshot 0,thé\u00a0vert\nshot 1,\u200bowl\n2.png,thé vert\u00a0", {}),
    ],
    ids=range(4),
)
def test_saved_forms(text, options):
    draw(Path("images"), ["my photos/shot 0.png", "my photos/shot 1.png", "other/2.png"])
    module = from_text(text, val_split=0, **options)
    assert labels_in(module.train_dataloader(), module.classes) == {0: "thé vert", 1: "owl", 2: "thé vert"}
    if options:
        with pytest.raises(ValueError, match="encoding="):
            from_text(text)


def test_a_bare_name_that_fits_two_files():
    draw(Path("images"), ["one/0.png", "one/1.png", "two/1.png"])
    with pytest.raises(ValueError, match=r"row 3: '1' could be any of .*one.*1\.png.*two.*1\.png"):
        from_text("id,label\n0,a\n1,b")


@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_value_range_is_fused_and_names_the_cache(tmp_path, cache):
    levels = np.arange(64, dtype=np.uint16).reshape(8, 8) * 4
    root = write(tmp_path / "deep", {f"{'ab'[n % 2]}_{n}.png": encode(levels * 16) for n in range(4)})
    module = ImageFolderDataModule(root, image_size=8, cache=cache, label_from="(.)_", on_error="skip")
    with pytest.raises(ValueError, match="value_range"):
        module.setup()
    assert "value_range" in module.audit(progress=False).problems[0]
    for high, expected in ((4080, levels), (8160, levels // 2)):
        module.value_range = 0, high
        images = run(module, ["fit"]).seen["train"][0][0]
        assert np.array_equal((images[0, 0] * 255).round(), expected) and "per sample" not in module.explain()


def test_the_audit_reports_a_layout_in_doubt(tmp_path):
    module = ImageFolderDataModule(write(tmp_path, [f"{site}/{name}/{site}.png" for site in "xy" for name in "ab"]))
    report = module.audit(progress=False)
    assert report.faults == 1 and "For the inner one, pass classes=['a', 'b']." in str(report)
    with pytest.raises(ValueError, match="Either level"):
        module.setup()
    module.classes, module.val_split = ["a", "b"], 0
    assert module.audit(progress=False).splits["train"].classes == {"a": 2, "b": 2}


def test_imagenet_reads_kaggles_copy(tmp_path):
    root = folder(tmp_path / "ILSVRC/Data/CLS-LOC/train", 9).parent
    draw(root / "val", ["v0.png", "v1.png"])
    (tmp_path / "LOC_val_solution.csv").write_text("ImageId,PredictionString\nv1,a 1 2 3 4 a 5 6 7 8\nv0,c 1 2 3 4\n")
    for data_dir in (tmp_path, root):
        module = ImagenetDataModule(data_dir, 1, 8, normalize=False)
        assert labels_in(module.test_dataloader(), module.classes) == {0: "c", 1: "a"}


def test_imagenet_honours_pl_bolts_transform_methods(tmp_path):
    class Training(ImagenetDataModule):
        def train_transform(self):
            return T.Compose([super().train_transform(), torch.zeros_like])

    class Validation(ImagenetDataModule):
        def val_transform(self):
            return T.Compose([T.Resize(3), T.ToTensor()])

    folder(tmp_path / "train", 9), folder(tmp_path / "val", 3)
    seen = run(Training(tmp_path, 1, 8)).seen
    assert [bool(seen[split][0][0].any()) for split in ("train", "val", "test")] == [False, True, True]
    seen = run(Validation(tmp_path, 1, 8, test_transforms=T.Compose([T.Resize(5), T.ToTensor()]))).seen
    assert [seen[split][0][0].shape[-1] for split in ("train", "val", "test")] == [8, 3, 5]


@pytest.mark.skipif(os.name == "nt", reason="no file has such a name there")
@pytest.mark.parametrize("text", ["X,a\nmissing X,b", "X,a\nX,b", "X,\n1,b", 'X,a\n1,"b', "X,a\n1,b"])
def test_no_escape_reaches_an_error(text):
    write(Path("images"), {"\x1b[2J.png": b"", "1.png": b""})
    with pytest.raises((ValueError, OSError)) as caught:
        ids_in(from_text("id,label\n" + text.replace("X", "\x1b[2J"), val_split=0, shuffle=False).train_dataloader())
    assert "\x1b" not in str(caught.value)
