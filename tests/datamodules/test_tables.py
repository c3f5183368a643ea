"""From a table to batches: every task, extra columns, folds and groups."""

import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import transforms as T
from torchvision.models import ResNet18_Weights

from feedhorn import DataLoader
from feedhorn.datamodules import ImageFolderDataModule, TensorDataModule
from feedhorn.datamodules.stratification import split_by_targets
from feedhorn.datasets import ArrayDataset
from feedhorn.datasets.tables.table_values import _may_be_quantity
from tests.datamodules.helpers import assert_equal, ids, numbered, run
from tests.datasets.helpers import encode, write

pd = pytest.importorskip("pandas")
COUNT = 30
NUMBERS = np.arange(COUNT)
HOT = np.stack([NUMBERS % 2 == 0, NUMBERS % 3 == 0, NUMBERS % 5 == 0], 1).astype(np.float32)
AGES = (18 + 1.5 * NUMBERS).astype(np.float32)
TASKS = [
    ("kind", {}, NUMBERS % 3),
    (["a", "b", "c"], {}, NUMBERS % 3),
    (["even", "third", "vth"], {"task": "multilabel"}, HOT),
    ("tags", {"task": "multilabel", "label_separator": " "}, HOT),
    ("lists", {"task": "multilabel", "classes": ["vth", "even"]}, HOT[:, [2, 0]]),
    ("age", {"task": "regression"}, AGES),
    (["age", "id"], {"task": "regression", "path_column": "file"}, np.stack([AGES, NUMBERS], 1).astype(np.float32)),
]


@pytest.fixture
def frame():
    """Shuffled, with an index of text. The files' names have zeros in front of the ids."""
    write(Path("images"), {f"{n:03}.png": encode(image) for n, image in enumerate(numbered(COUNT + 4))})
    lists = [[name for name, has in zip(("even", "third", "vth"), row, strict=True) if has] for row in HOT]
    columns = {
        "id": NUMBERS,
        "file": [f"{n:03}" for n in NUMBERS],
        "kind": pd.Categorical(["abc"[n % 3] for n in NUMBERS], ["c", "unused", "b", "a"]),
        **{name: pd.array(at == NUMBERS % 3, "boolean") for at, name in enumerate("abc")},
        **{name: pd.array(HOT[:, at], "Int64") for at, name in enumerate(("even", "third", "vth"))},
        "tags": [" ".join(names) for names in lists],
        "lists": lists,
        "age": pd.array(AGES, "Float64"),
        "patient": [f"p{n // 3}" for n in NUMBERS],
        "fold": NUMBERS // 6,
    }
    return pd.DataFrame(columns, [f"row{n}" for n in NUMBERS]).sample(frac=1, random_state=0)


def module(frame, label_column="kind", path_column="id", csv=False, **options):
    options = {"image_size": 8, "batch_size": 8} | options
    if not csv:
        return ImageFolderDataModule.from_dataframe(frame, "images", path_column, label_column, **options)
    frame.to_csv("table.csv")
    return ImageFolderDataModule.from_csv("table.csv", "images", "file", label_column, **options)


def numbers_in(dm, split):
    return [int(Path(path).stem) for path in dm.paths(split)]


def check(batches, expected):
    numbers = [number for batch in batches for number in ids(batch[0])]
    assert_equal(torch.cat([batch[1] for batch in batches]), torch.from_numpy(expected[numbers]))
    return numbers


@pytest.mark.parametrize("csv", [False, True])
@pytest.mark.parametrize(("label_column", "options", "expected"), TASKS)
def test_each_image_gets_its_own_target(frame, csv, label_column, options, expected):
    dm = module(frame, label_column, csv=csv, **options)
    assert sorted(check([*dm.train_dataloader(), *dm.val_dataloader()], expected)) == list(range(COUNT))
    assert dm.num_classes == (3 if expected.dtype.kind == "i" else expected[0].size)
    assert "per sample" not in dm.explain()


@pytest.mark.parametrize("csv", [False, True])
@pytest.mark.parametrize("way", [{}, {"collate_fn": torch.utils.data.default_collate}, {"num_workers": 1}])
def test_extra_columns_follow_their_images(frame, csv, way):
    names = ["age", "id", "a", "patient", "file"]
    dm = module(frame, "tags", csv=csv, label_separator=" ", extra_columns=names, **way)
    for images, labels, extras in [*run(dm, ["fit"]).seen["train"], *torch.utils.data.DataLoader(dm.dataset_val, 4)]:
        rows = torch.tensor(check([(images, labels)], HOT))
        assert list(extras.pop("patient")) == [f"p{n // 3}" for n in rows]
        assert list(extras.pop("file")) == [f"{n:03}" for n in rows]
        assert_equal(extras, {"age": torch.tensor(AGES)[rows], "id": rows, "a": rows % 3 == 0})
    dm.batch_format = "dict"
    if not way:
        batch = next(iter(dm.val_dataloader()))
        assert batch["data_samples"]["id"].tolist() == ids(batch["inputs"][0])


@pytest.mark.parametrize(("task", "labels"), [("multilabel", HOT), ("regression", AGES), ("regression", HOT * 2.5)])
def test_lists_and_arrays_take_the_same_targets(frame, task, labels):
    options = {"task": task, "extra_columns": {"number": NUMBERS.tolist()}}
    paths = [f"images/{n:03}.png" for n in NUMBERS]
    loaders = [
        ImageFolderDataModule.from_files(paths, labels.tolist(), image_size=8, **options).train_dataloader(),
        TensorDataModule(numbered(COUNT), labels, stratify=True, **options).val_dataloader(),
        DataLoader(dataset := ArrayDataset(numbered(COUNT), torch.tensor(labels), T.ToTensor(), **options), 7, True),
        torch.utils.data.DataLoader(dataset, 7),
    ]
    for batches in map(list, loaders):
        assert check(batches, labels) == torch.cat([batch[2]["number"] for batch in batches]).tolist()
    assert ArrayDataset(numbered(COUNT), labels).task == task
    with pytest.raises(ValueError, match="Row 4: the label is missing"):
        ArrayDataset(
            numbered(COUNT), np.where(labels.T != 99, np.where(NUMBERS == 4, np.nan, labels.T), 0).T, task=task
        )


@pytest.mark.parametrize(
    ("column", "value", "options", "message"),
    [
        ("kind", None, {}, "the label is missing"),
        ("id", None, {}, "no image"),
        ("age", None, {"label_column": "age", "task": "regression"}, "'age' is missing"),
        ("age", 1e300, {"label_column": "age", "task": "regression"}, "'age' is inf"),
        ("age", "12 kg", {"label_column": "age", "task": "regression"}, "'12 kg' in the column 'age' is no number"),
        ("age", "1,234", {"label_column": "age", "task": "regression"}, "may divide thousands"),
        ("even", -1, {"label_column": ["even", "vth"], "task": "multilabel"}, "'even' is -1, and must be 0 or 1"),
        ("tags", None, {"label_column": "tags", "label_separator": " "}, "is missing"),
        ("a", True, {"label_column": ["a", "b", "c"]}, "has 2 classes"),
        ("age", np.inf, {"extra_columns": ["age"]}, "'age' is missing or not finite"),
        ("patient", None, {"extra_columns": ["patient"]}, "'patient' is missing"),
        ("patient", None, {"group_column": "patient"}, "'patient' is missing"),
        ("fold", None, {"fold_column": "fold"}, "'fold' is missing"),
    ],
)
def test_a_bad_value_is_an_error_that_names_its_row(frame, column, value, options, message):
    frame[column] = [value if name == "row7" else cell for name, cell in frame[column].items()]
    with pytest.raises((ValueError, FileNotFoundError), match=f"row row7.*{message}"):
        module(frame, **options)


def test_a_quantity_or_a_list_is_no_class_unless_the_user_says_so(frame):
    frame["years"] = frame["id"] + 18
    for column, advice in (("years", "regression"), ("tags", "label_separator=' '")):
        with pytest.raises(ValueError, match=advice):
            module(frame[frame["tags"] != ""], column)
    assert module(frame, "years", task="multiclass").num_classes == COUNT
    with pytest.raises(ValueError, match="label_column"):
        module(frame[["id"]].assign(split=["train", "test"] * 15), None, None)


@pytest.mark.parametrize(
    "cells",
    [
        ["16 0", "7 1 2", "5"],
        ["Mass", "Edema", "Mass|Edema"],
        [["a"], ["a", "b"], []],
        ["cat", "dog", "cat dog"],
        ["red round", "red small", "round small"],
        ["clear wood", "clear wood lake", "clear wood road", "haze wood", "haze wood road"],
        [
            " ".join(tags)
            for size in (2, 3, 4)
            for tags in combinations(["clear", "haze", "road", "lake", "farm"], size)
        ],
    ],
)
def test_several_labels_in_a_cell_are_not_one_class(frame, cells):
    with pytest.raises(ValueError, match='task="multilabel"'):
        module(frame.assign(kind=[cells[n % len(cells)] for n in NUMBERS]))


@pytest.mark.parametrize("csv", [False, True])
@pytest.mark.parametrize(
    ("heading", "cells", "advice"),
    [
        ("Age", [23, 35, 41], "regression"),
        ("unitPrice", [5, 10, 15], "regression"),
        ("score", [1, 2, 3, 4, 5], "regression"),
        ("y", list(range(20, 80, 3)), "regression"),
        ("tags", ["red round", "green"], "multilabel"),
        ("age_group", [1, 2, 3], None),
        ("score", [0, 1], None),
        ("stage", [1, 2, 4], None),
        ("target", [0, 217, 482], None),
        ("label", list(range(20, 80, 3)), None),
        ("kind", [f"{rank} of {suit}" for rank in ("ace", "two", "king") for suit in ("clubs", "hearts")], None),
        ("kind", ["Non Demented", "Mild Demented", "Very Mild Demented", "Moderate Demented"], None),
        ("kind", ["dog", "hot dog", "sea lion", "lion"], None),
    ],
)
def test_a_small_table_asks_for_its_task_only_with_a_reason(frame, csv, heading, cells, advice):
    frame = frame[["id", "file"]].assign(**{heading: [cells[n % len(cells)] for n in NUMBERS]})
    if advice:
        with pytest.raises(ValueError, match=f'task="{advice}"'):
            module(frame, heading, csv=csv)
    assert set(module(frame, heading, csv=csv, task=advice and "multiclass").classes) == set(map(str, cells))


def test_imagenets_names_are_not_taken_for_tags():
    names = sorted(set(map(str.lower, ResNet18_Weights.DEFAULT.meta["categories"])))  # Cardigan is a dog too.
    write(Path("images"), [f"{n}.png" for n in range(len(names))])
    assert module(pd.DataFrame({"id": range(len(names)), "kind": names})).classes == names


def test_marks_out_of_a_hundred_are_not_class_ids():
    assert _may_be_quantity(list(range(1, 101)), "cuteness", 9000)
    assert not _may_be_quantity(list(range(1, 101)), "label", 9000)
    assert not _may_be_quantity(list(range(100)), "breed", 9000)


def test_an_extra_column_has_one_type_in_training_and_in_predicting(frame):
    dm = module(frame, extra_columns=["age"], predict=pd.DataFrame({"id": [30, 31], "age": [40, 50]}))
    assert_equal(next(iter(dm.predict_dataloader()))[2]["age"], torch.tensor([40.0, 50.0]))


@pytest.mark.parametrize("csv", [False, True])
def test_lists_of_flags_and_numpys_lists(frame, csv):
    names = np.array(["even", "third", "vth"])
    for cells in (HOT.astype(int).tolist(), list(HOT), [names[row > 0] for row in HOT]):
        dm = module(frame.assign(kind=[cells[n] for n in frame["id"]]), csv=csv, task="multilabel")
        assert len(check(list(dm.train_dataloader()), HOT)) == 24


def test_a_files_whole_numbers_find_their_images_as_a_frames_do(frame):
    frame.to_csv("ids.csv")
    dm = ImageFolderDataModule.from_csv("ids.csv", "images", "id", "kind")
    assert dm.paths("train") == module(frame).paths("train")


def test_held_out_rows_are_never_trained_on(frame):
    test = frame["id"] >= 24
    marked = frame.assign(part=np.where(test, "test", "trainval"))
    for table in (marked, pd.concat({"train": frame[~test], "test": frame[test]})):
        assert sorted(numbers_in(module(table, val_split=0), "train")) == list(range(24))
    for column in (
        {"x": np.where(test, "eval", "train")},
        {"test": test},
        {"x": np.where(test, "test", frame["fold"])},
    ):
        with pytest.raises(ValueError, match="split_column"):
            module(frame.assign(**column))
    with pytest.raises(ValueError, match="'test' among its folds"):
        module(frame.assign(fold=np.where(test, "test", frame["fold"])), fold_column="fold")


def test_named_folds_are_in_natural_order(frame):
    dm = module(frame.assign(fold=[f"fold{n // 2}" for n in frame["id"]]), fold_column="fold", fold=2)
    assert sorted(numbers_in(dm, "val")) == [4, 5]


@pytest.mark.parametrize("zipped", [False, True])
def test_test_images_may_have_the_training_images_ids(frame, zipped):
    new = write(Path("new"), {f"{n}.png": encode(image) for n, image in enumerate(numbered(3, 100))})
    test = pd.DataFrame({"id": [2, 0, 1]})
    with pytest.raises(ValueError, match="predict_dir"):
        module(frame, predict=test)
    dm = module(frame, predict=test, predict_dir=shutil.make_archive("new", "zip", new) if zipped else new)
    assert ids(next(iter(dm.predict_dataloader()))[0]) == [102, 100, 101]
    check(list(dm.val_dataloader()), NUMBERS % 3)


def test_the_index_may_hold_the_ids(frame):
    assert numbers_in(module(frame.set_index(["patient", "id"])), "val") == numbers_in(module(frame), "val")


@pytest.mark.parametrize(("names", "folds"), [(range(5), range(5)), (range(1, 6), range(1, 6)), ("vwxyz", range(5))])
def test_a_fold_column_decides(frame, names, folds):
    frame["fold"] = [names[fold] for fold in frame["fold"]]
    for place, fold in enumerate(folds):
        dm = module(frame, fold_column="fold", group_column="patient", fold=fold)
        assert numbers_in(dm, "val") == list(range(6 * place, 6 * place + 6)) and dm.num_folds == 5
        assert sorted(numbers_in(dm, "train") + numbers_in(dm, "val")) == list(range(COUNT))
    with pytest.raises(ValueError, match="fold must be one of"):
        module(frame, fold_column="fold", fold=6)


@pytest.mark.parametrize(("label_column", "options", "_"), TASKS[::2])
def test_no_group_is_divided(frame, label_column, options, _):
    dm = module(frame, label_column, group_column="patient", test_split=0.2, **options)
    groups = [{n // 3 for n in numbers_in(dm, split)} for split in ("train", "val", "test")]
    assert list(map(len, groups)) == [6, 2, 2] and len(set.union(*groups)) == 10


@pytest.mark.parametrize("options", [{"fold_column": "part"}, {"split_column": "part"}])
def test_a_group_in_two_splits_is_an_error(frame, options):
    frame["part"] = np.where(frame["id"] < 25, "train", "test")
    options = options | {"split_column": False} if "fold_column" in options else options
    with pytest.raises(ValueError, match=r"The group 'p8' of .*02[56]\.png.*024\.png"):
        module(frame, group_column="patient", **options).setup()


def test_with_nothing_held_out_a_samplers_weights_land_on_their_rows(frame):
    sampler = torch.utils.data.WeightedRandomSampler((frame["kind"] == "b").tolist(), 20)
    assert {
        n % 3 for n in check(list(module(frame, val_split=0, sampler=sampler).train_dataloader()), NUMBERS % 3)
    } == {1}


def test_balancing_suits_the_task():
    rare = np.arange(2000) < 100
    for labels in (np.stack([np.ones(2000), rare], 1), np.where(rare, 9.5, 1.5)):
        dm = TensorDataModule(
            np.zeros((2000, 2, 2), np.uint8), labels, val_split=0, sampler="balanced", batch_size=2000
        )
        drawn = next(iter(dm.train_dataloader()))[1].reshape(2000, -1)[:, -1]
        assert 0.44 < (drawn == drawn.max()).float().mean() < 0.57


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("grouped", [False, True])
def test_folds_share_out_every_label(seed, grouped):
    rng = np.random.default_rng(seed)
    labels = (rng.random((600, 8)) < np.geomspace(0.02, 0.5, 8)).astype(np.float32)
    groups = rng.integers(200, size=600).tolist() if grouped else None
    splits = [split_by_targets(600, seed, 0, 100, (fold, 5), labels, groups) for fold in range(5)]
    parts = [splits[0].test, *(split.val for split in splits)]
    assert sorted(np.concatenate(parts)) == list(range(600))
    assert all(sorted(np.concatenate(split)) == list(range(600)) for split in splits)
    counts = np.array([labels[part].sum(0) for part in parts])
    assert counts.min() > 0 and np.abs(counts - counts.mean(0))[:, :4].max() <= 2
    assert max(abs(len(part) - 100) for part in parts) <= 8 * grouped
    assert not grouped or sum(len({groups[row] for row in part}) for part in parts) == len(set(groups))


@pytest.mark.parametrize("seed", range(8))
def test_regression_folds_share_out_the_quantiles(seed):
    values = np.random.default_rng(seed).lognormal(size=500).astype(np.float32)
    for fold in range(5):
        val = split_by_targets(500, seed, 0, 0, (fold, 5), values).val
        assert np.bincount(values.argsort().argsort()[val] // 50).tolist() == [10] * 10
