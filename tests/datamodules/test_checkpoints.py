"""Using a checkpoint with data that has changed, and checkpoints of earlier formats."""

import shutil

import pytest
import torch
from PIL import Image
from torchvision import datasets
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule, TensorDataModule, VisionDataModule, identity
from tests.datamodules.helpers import CROP, Recorder, folder, ids, ids_in, numbered, run, tensors, trainer
from tests.datamodules.test_resuming import Saver, fit, saved

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
OPTIONS = {"image_size": 8, "test_split": 6}


def evaluate(module, checkpoint, task="test"):
    model = Recorder()
    getattr(trainer(), task)(model, module, ckpt_path=checkpoint, weights_only=True)
    return model


def labelled(batches):
    return {number: label for x, y in batches for number, label in zip(ids(x), y.tolist(), strict=True)}


@pytest.mark.parametrize("task", ["validate", "test", "predict"])
@pytest.mark.parametrize("marks", [4096, 25])
def test_a_moved_split_may_not_evaluate_training_files(tmp_path, task, marks, monkeypatch):
    monkeypatch.setattr(identity, "_MARKS", marks)
    root = folder(tmp_path / "photos", 60)
    checkpoint = saved(ImageFolderDataModule(root, **OPTIONS))
    trained = set(ids_in(ImageFolderDataModule(root, **OPTIONS).train_dataloader()))
    assert trained.isdisjoint(evaluate(ImageFolderDataModule(root, **OPTIONS), checkpoint).ids("test"))
    moved = folder(root, 1, first=99).rename(tmp_path / "moved")
    module = ImageFolderDataModule(moved, **OPTIONS)
    with pytest.raises(ValueError, match=r"was trained on, such as .*\.png.*strict_resume = False"):
        evaluate(module, checkpoint, task)
    module.strict_resume = False
    assert trained & set(evaluate(module, checkpoint, task).ids({"validate": "val"}.get(task, task)))


def test_a_split_that_has_moved_and_stayed_clean_is_allowed(photos):
    checkpoint = saved(ImageFolderDataModule(photos, 6, **OPTIONS))
    assert len(evaluate(ImageFolderDataModule(photos, 3, **OPTIONS), checkpoint, "validate").ids("val")) == 3


def test_other_images_under_the_same_names_are_other_data(tmp_path, photos):
    checkpoint, other = saved(ImageFolderDataModule(photos, **OPTIONS)), folder(tmp_path / "other", 30)
    for path in other.glob("*/*"):
        Image.open(path).rotate(90).save(path)
    assert len(evaluate(ImageFolderDataModule(other, **OPTIONS), checkpoint).ids("test")) == 6
    loaded = ImageFolderDataModule.load_from_checkpoint(checkpoint, data_dir=other)
    assert len(run(loaded, ["test"]).ids("test")) == 6


def test_load_from_checkpoint_guards_a_copy_of_the_training_data(tmp_path):
    root = folder(tmp_path / "photos", 60)
    checkpoint = saved(ImageFolderDataModule(root, **OPTIONS))
    copy = folder(shutil.copytree(root, tmp_path / "copy"), 1, first=99)
    with pytest.raises(ValueError, match="was trained on"):
        ImageFolderDataModule.load_from_checkpoint(checkpoint, data_dir=copy).test_dataloader()
    folder(root, 1, first=99)
    with pytest.raises(ValueError, match="split has changed"):
        ImageFolderDataModule.load_from_checkpoint(checkpoint)


def test_a_training_file_moved_into_the_test_folder_is_noticed(tmp_path):
    folder(tmp_path / "train"), folder(tmp_path / "val", 3, 50), folder(tmp_path / "test", 3, 60)
    checkpoint = saved(ImageFolderDataModule(tmp_path, image_size=8))
    (tmp_path / "train/a/003.png").rename(tmp_path / "test/a/003.png")
    with pytest.raises(ValueError, match=r"such as .*003\.png"):
        evaluate(ImageFolderDataModule(tmp_path, image_size=8), checkpoint)


@pytest.mark.parametrize("kind", [torch.utils.data.TensorDataset, lambda x, y: list(zip(x, y, strict=True)), None])
def test_arrays_and_datasets_under_another_seed(kind):
    def make(count, **options):
        arrays = torch.tensor(numbered(count)).permute(0, 3, 1, 2), torch.arange(count) % 3
        return (
            VisionDataModule.from_datasets(kind(*arrays), **options) if kind else TensorDataModule(*arrays, **options)
        )

    checkpoint = saved(make(40))
    assert len(evaluate(make(40), checkpoint, "validate").seen["val"]) == 1
    for module in (make(40, seed=1), make(41)):
        with pytest.raises(ValueError, match="was trained on"):
            evaluate(module, checkpoint, "validate")


def test_labels_follow_the_checkpoints_class_names(tmp_path, photos):
    checkpoint = saved(ImageFolderDataModule(photos, **OPTIONS))
    other = folder(tmp_path / "other", 20, first=100, classes="bc")
    expected = {number: 1 + number % 2 for number in range(100, 120)}
    theirs = datasets.ImageFolder(other, T.ToTensor())
    for module in (ImageFolderDataModule(other, **OPTIONS), VisionDataModule.from_datasets(test=theirs)):
        found = labelled(evaluate(module, checkpoint).seen["test"])
        assert found.items() <= expected.items() and len(found) >= 6 and module.classes == list("abc")
        assert all(label == expected[ids(image)] for image, label in module.dataset_test)
    assert set(theirs.targets) == {0, 1} and theirs.target_transform is None
    loaded = ImageFolderDataModule.load_from_checkpoint(checkpoint, data_dir=other)
    assert loaded.num_classes == 3 and labelled(loaded.train_dataloader()).items() <= expected.items()


def test_a_class_that_the_checkpoint_lacks_is_an_error(tmp_path, photos):
    checkpoint = saved(ImageFolderDataModule(photos, **OPTIONS))
    other = folder(tmp_path / "other", 40, first=100, classes=["a", "aa", "b", "c"])
    with pytest.raises(ValueError, match=r"classes \[aa\].*classes=\["):
        evaluate(ImageFolderDataModule(other, **OPTIONS), checkpoint)
    found = labelled(evaluate(ImageFolderDataModule(other, classes=["c", "a"], **OPTIONS), checkpoint).seen["test"])
    assert found == {number: {0: 0, 3: 2}[number % 4] for number in found} and len(found) == 6


def test_bare_indices_mean_what_the_checkpoint_names_them(photos):
    checkpoint = saved(ImageFolderDataModule(photos, **OPTIONS))
    assert list(labelled(evaluate(tensors(), checkpoint).seen["test"]).values()) == [0, 1, 2, 0, 1, 2, 0]


def patient(path):
    return int(path.stem) // 3


# Each as version 0.1 wrote it after seven steps, with the samples of its eighth.
FORMAT_1 = {
    "plain": (
        {},
        {
            "format": 1,
            "entropy": 7,
            "splits": {"train": "20 samples, a952d974d9733f4d", "val": "4 samples, 533782afdf8341da"},
            "split_arguments": {
                "seed": 42,
                "val_split": 0.2,
                "test_split": 0,
                "stratify": True,
                "num_folds": None,
                "fold": 0,
            },
            "unsaved_arguments": ["train_transforms"],
            "step": [4, 1],
        },
        [22, 5, 9, 13],
    ),
    "undivided": (
        {"val_split": 0},
        {
            "format": 1,
            "entropy": 7,
            "splits": {"train": "24 samples, 8792aa39548934ff", "val": "none"},
            "split_arguments": {
                "seed": 42,
                "val_split": 0,
                "test_split": 0,
                "stratify": True,
                "num_folds": None,
                "fold": 0,
            },
            "unsaved_arguments": ["train_transforms"],
            "step": [4, 1],
        },
        [13, 10, 23, 8],
    ),
    "groups": (
        {"groups": patient, "num_folds": 3, "fold": 1, "seed": 3},
        {
            "format": 1,
            "entropy": 7,
            "splits": {"train": "18 samples, 5a79b10e4e087036", "val": "6 samples, 85cf4bdca5968feb"},
            "split_arguments": {
                "seed": 3,
                "val_split": 0.2,
                "test_split": 0,
                "stratify": True,
                "num_folds": 3,
                "fold": 1,
            },
            "unsaved_arguments": ["groups", "train_transforms"],
            "step": [4, 1],
        },
        [1, 23, 8, 10],
    ),
}


@pytest.mark.parametrize("case", FORMAT_1)
def test_format_1_resumes_exactly_and_so_does_what_it_then_saves(tmp_path, case):
    options, state, following = FORMAT_1[case]
    root = folder(tmp_path / "photos", classes="aaaaaab" if case == "groups" else "abc")

    def make():
        return ImageFolderDataModule(root, batch_size=4, train_transforms=CROP, num_workers=None, **options)

    fit(make(), callbacks=[Saver()])
    old = torch.load("on_train_batch_end-7.ckpt") | {"ImageFolderDataModule": state}
    old["loops"]["fit_loop"]["state_dict"]["combined_loader"][0]["entropy"] = 7
    torch.save(old, "old.ckpt")
    resumed = fit(make(), checkpoint="old.ckpt", callbacks=[Saver()])
    assert resumed.ids("train")[:4] == following
    assert fit(make(), checkpoint="on_train_batch_end-8.ckpt").ids("train") == resumed.ids("train")[4:]
    with pytest.raises(ValueError, match="format 3, not 2"):
        make().load_state_dict(state | {"format": 3})


def test_format_1_is_not_evaluated_on_a_moved_split_of_its_own_folder(tmp_path):
    root, state = folder(tmp_path / "photos"), FORMAT_1["plain"][1]
    torch.save(torch.load(saved(ImageFolderDataModule(root))) | {"ImageFolderDataModule": state}, "old.ckpt")
    other = folder(tmp_path / "other", 9, first=100)
    for place in (root, other):
        assert evaluate(ImageFolderDataModule(place), "old.ckpt", "validate").seen["val"]
    with pytest.raises(ValueError, match="may hold samples"):
        evaluate(ImageFolderDataModule(folder(root, 1, first=99)), "old.ckpt", "validate")


def test_a_checkpoint_of_the_weights_alone_is_checked_too(tmp_path):
    module = ImageFolderDataModule(root := folder(tmp_path / "photos", 60), **OPTIONS)
    run(module, ["fit"])
    module.trainer.save_checkpoint("weights.ckpt", weights_only=True)
    with pytest.raises(ValueError, match="was trained on"):
        evaluate(ImageFolderDataModule(folder(root, 1, first=99), **OPTIONS), "weights.ckpt")
    other = ImageFolderDataModule(folder(tmp_path / "other", 20, first=100, classes="bc"), **OPTIONS)
    found = labelled(evaluate(other, "weights.ckpt").seen["test"])
    assert found == {number: 1 + number % 2 for number in found} and len(found) == 6


def test_measured_statistics_go_with_the_checkpoint():
    trained, other = tensors(normalize=True), tensors(90, normalize=True)
    checkpoint, own = saved(trained), list(other.test_dataloader())
    torch.testing.assert_close(evaluate(other, checkpoint).seen["test"], list(trained.test_dataloader()))
    torch.testing.assert_close(run(other, ["fit", "test"]).seen["test"], own)


def test_renamed_files_are_known_by_their_content(tmp_path):
    root = folder(tmp_path / "photos", 60)
    checkpoint = saved(ImageFolderDataModule(root, **OPTIONS))
    for path in list(root.glob("*/*")):
        path.rename(path.with_stem(f"photo {999 - int(path.stem)}"))
    with pytest.raises(ValueError, match=r"was trained on, such as .*photo 9"):
        evaluate(ImageFolderDataModule(root, **OPTIONS), checkpoint)


def test_format_1_knows_a_copy_of_its_folder_under_another_seed(tmp_path):
    root, state = folder(tmp_path / "photos"), FORMAT_1["plain"][1]
    torch.save(torch.load(saved(ImageFolderDataModule(root))) | {"ImageFolderDataModule": state}, "old.ckpt")
    copy = shutil.copytree(root, tmp_path / "copy")
    assert evaluate(ImageFolderDataModule(copy), "old.ckpt", "validate").seen["val"]
    assert evaluate(ImageFolderDataModule(root, val_split=0.1), "old.ckpt", "validate").seen["val"]
    with pytest.raises(ValueError, match="was trained on, such as"):
        evaluate(ImageFolderDataModule(copy, seed=1), "old.ckpt", "validate")


def test_a_model_that_was_fitted_here_is_checked_without_a_checkpoint(tmp_path, photos):
    module = ImageFolderDataModule(photos, **OPTIONS)
    model = run(module, ["fit", "test"])
    module.seed = 1
    for moved in (module, ImageFolderDataModule(photos, seed=1, **OPTIONS)):
        with pytest.raises(ValueError, match="was trained on"):
            run(moved, ["test"], model)
    other = folder(tmp_path / "other", 20, first=100, classes="bc")
    with pytest.raises(ValueError, match=r"trained with the classes \['a', 'b', 'c'\]"):
        run(ImageFolderDataModule(other, **OPTIONS), ["test"], model)
    model.load_state_dict(Recorder().state_dict())  # Other weights may be from any split.
    assert len(run(module, ["test"], model).seen["test"]) == 2


def test_weights_alone_from_another_class_are_checked(photos):
    class Other(ImageFolderDataModule):
        pass

    run(module := Other(photos, **OPTIONS), ["fit"])
    module.trainer.save_checkpoint("weights.ckpt", weights_only=True)
    assert len(evaluate(ImageFolderDataModule(photos, **OPTIONS), "weights.ckpt").ids("test")) == 6
    with pytest.raises(ValueError, match="was trained on"):
        evaluate(ImageFolderDataModule(photos, seed=1, **OPTIONS), "weights.ckpt")


@pytest.mark.parametrize("change", [{"shuffle": False}, {"sampler": "balanced"}])
def test_another_order_is_refused_in_mid_epoch(change):
    fit(tensors(batch_size=4), callbacks=[Saver()])
    with pytest.raises(ValueError, match=r"and shuffle=True, which are now .* skip or repeat"):
        fit(tensors(batch_size=4, **change), checkpoint="on_train_batch_end-2.ckpt")


def test_the_same_weights_in_another_spelling_are_the_same_order():
    whole = fit(tensors(batch_size=4, sampler={0: 3, 1: 1}), callbacks=[Saver()])
    rest = fit(tensors(batch_size=4, sampler={1: 1.0, 0: 3.0}), checkpoint="on_train_batch_end-2.ckpt")
    assert rest.ids("train") == whole.ids("train")[8:]
