"""From a model to a table of predictions."""

# ruff: noqa: F811
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule
from tests.datamodules.helpers import Recorder, assert_equal, folder, ids, jitter, tensors, trainer
from tests.datamodules.test_tables import frame, module, pd  # noqa: F401
from tests.datasets.helpers import encode, write

for_prediction = ImageFolderDataModule.for_prediction


class Namer(Recorder):
    """Predicts each image's own number, plus 100 for each further column."""

    columns = 3

    def predict_step(self, batch, index):
        numbers = torch.tensor(ids(batch[0]))
        return numbers if self.columns is None else numbers[:, None] + 100.0 * torch.arange(self.columns)


def saved(dm):
    driver = trainer()
    driver.fit(Recorder(), dm)
    driver.save_checkpoint("model.ckpt")
    return "model.ckpt"


def test_out_of_fold_predictions_line_up_with_the_table(frame):
    parts = []
    for fold in range(3):
        dm = module(frame, group_column="patient", num_folds=3, fold=fold, batch_size=4)
        parts.append(dm.predictions_frame(trainer().predict(Namer(), dm.val_dataloader()), "val"))
        assert list(parts[-1].index) == [name for name in frame.index if name in parts[-1].index]
    found = pd.concat(parts).loc[frame.index]
    assert list(found) == ["id", "a", "b", "c"] and found["id"].equals(frame["id"])
    assert found["a"].tolist() == frame["id"].tolist() == (found["c"] - 200).tolist()


@pytest.mark.parametrize("csv", [False, True])
def test_a_submission_has_a_row_for_each_of_the_second_table(frame, csv):
    test = pd.DataFrame({"file": ["033", "030", "033", "031"]}, [7, 7, 1, 0])
    test.to_csv("test.csv", index=False)
    dm = module(frame, "age", "file", csv, task="regression", predict="test.csv" if csv else test, eval_batch_size=3)
    model = Namer()
    for model.columns, name in ((None, "prediction"), (1, "age")):
        found = dm.predictions_frame(outputs := trainer().predict(model, dm))
        assert found.to_dict("list") == {"file": list(test["file"]), name: [33, 30, 33, 31]}
    assert list(found.index) == ([0, 1, 2, 3] if csv else [7, 7, 1, 0])
    assert dm.predictions_frame(torch.cat(outputs)).equals(found)
    for wrong in (outputs[:1], torch.zeros(4, 2)):
        with pytest.raises(ValueError, match="predictions"):
            dm.predictions_frame(wrong)


def test_a_folder_gives_its_paths(photos):
    dm = ImageFolderDataModule(photos, image_size=8)
    found = dm.predictions_frame(trainer().predict(Namer(), dm.val_dataloader()), "val")
    assert list(found["path"]) == sorted(dm.paths("val")) != dm.paths("val")
    assert [int(Path(path).stem) for path in found["path"]] == list(found["a"])


@pytest.mark.parametrize("source", ["folder", "archive", "list"])
def test_a_checkpoint_brings_back_its_classes_and_its_recipe(photos, source):
    steps = [T.RandomResizedCrop(5), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize([0.3], [0.2])]
    dm = ImageFolderDataModule(
        photos, 6, classes=list("cab"), channels=1, max_side=6, train_transforms=T.Compose(steps)
    )
    Path("new").mkdir()
    paths = [shutil.copy(path, f"new/{5 * number}.png") for number, path in enumerate(dm.paths("val"))]
    images = {"folder": "new", "archive": shutil.make_archive("new", "zip", "new"), "list": paths}[source]
    new = for_prediction(images, saved(dm))
    found = trainer().predict(Recorder(), new, ckpt_path="model.ckpt")
    assert new.classes == list("cab") and [Path(path).name for path in new.paths("predict")][1:3] == ["5.png", "10.png"]
    assert_equal(found[0][0], next(iter(dm.val_dataloader()))[0])
    with pytest.raises(ValueError, match="only predicts"):
        new.train_dataloader()


def test_a_checkpoint_brings_back_its_range(tmp_path):
    deep = {f"{'ab'[n % 2]}/{n}.png": encode(np.full((8, 8), 4095, np.uint16)) for n in range(4)}
    checkpoint = saved(ImageFolderDataModule(write(tmp_path / "deep", deep), image_size=8, value_range=(0, 4095)))
    assert next(iter(for_prediction(tmp_path / "deep", checkpoint).predict_dataloader()))[0].min() == 1


def test_what_a_checkpoint_cannot_hold_is_asked_for(frame):
    own = T.Compose([jitter, T.ToTensor()])
    checkpoint = saved(module(frame, ["age", "fold"], task="regression", extra_columns=["a"], val_transforms=own))
    options = {"predict_transforms": T.ToTensor(), "extra_columns": {"a": [True]}}
    for name in options:
        with pytest.raises(ValueError, match=f"{name}="):
            for_prediction(["images/031.png"], checkpoint, **{key: options[key] for key in options if key != name})
    dm = for_prediction(["images/031.png"], checkpoint, **options)
    [(images, labels, extras)] = dm.predict_dataloader()
    assert (ids(images), labels.shape, extras["a"].tolist(), dm.classes) == ([31], (1, 2), [True], ["age", "fold"])
    with pytest.raises(ValueError, match="no state of a feedhorn datamodule"):
        for_prediction("images", {"state_dict": {}})


@pytest.mark.parametrize("name", ["collate_fn", "batch_transform"])
def test_code_that_made_the_batches_is_asked_for(photos, name):
    def checkpoint(step):
        return {"module": ImageFolderDataModule(photos, **{name: step}).state_dict()}

    with pytest.raises(ValueError, match=f"Pass {name}="):
        ImageFolderDataModule.for_prediction(photos, checkpoint(list))
    assert getattr(ImageFolderDataModule.for_prediction(photos, checkpoint(list), **{name: list}), name) is list
    assert getattr(ImageFolderDataModule.for_prediction(photos, checkpoint({"train": list})), name) is None


def test_any_modules_checkpoint_serves(tmp_path):
    dm = for_prediction(folder(tmp_path / "new", 3), saved(tensors()))
    assert dm.classes == list("012") and ids(next(iter(dm.predict_dataloader()))[0]) == [0, 1, 2]


def test_predictions_of_another_split_of_the_same_length_are_refused(photos):
    dm = ImageFolderDataModule(photos, 6, image_size=8, test_split=6)
    trainer().fit(Recorder(), dm)
    outputs = trainer().predict(Namer(), dm)
    for given in (outputs, torch.cat(outputs)):
        with pytest.raises(ValueError, match="no loader of the val split"):
            dm.predictions_frame(given, "val")
    found = dm.predictions_frame(outputs, "test")
    assert [int(Path(path).stem) for path in found["path"]] == list(found["a"])
    dm.seed = 1
    with pytest.raises(ValueError, match="no loader of the predict split as it is now"):
        dm.in_file_order(outputs)
