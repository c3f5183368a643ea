"""Calling a module more than once, and changing it in between."""

import copy

import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule, VisionDataModule
from feedhorn.datasets import UnreadableImageError
from feedhorn.transforms import DataPreprocessor
from tests.datamodules.helpers import CROP, Items, Recorder, assert_equal, folder, ids, ids_in, run, tensors, trainer

SMALL = T.Compose([T.CenterCrop(2), T.ToTensor()])


@pytest.mark.parametrize("stream", [False, True])
def test_validating_inside_a_loop_of_ones_own_leaves_its_epoch_whole(stream):
    def make():
        return VisionDataModule.from_datasets(Items(9), Items(3), batch_size=2) if stream else tensors(batch_size=2)

    module, found = make(), []
    for batch in module.train_dataloader():
        found.append(batch)
        run(module, ["validate"])
    assert_equal(found, list(make().train_dataloader()))


@pytest.mark.parametrize("options", [{}, {"loader": lambda path: Image.open(path).convert("RGB"), "num_workers": 2}])
def test_a_loop_that_catches_a_bad_files_error_loses_only_that_batch(tmp_path, options):
    module = ImageFolderDataModule(folder(tmp_path, 60), 0, batch_size=2, image_size=8, shuffle=False, **options)
    order = ids_in(module.train_dataloader())
    for place in (0, 21, 59):
        next(tmp_path.glob(f"*/{order[place]:03}.png")).write_bytes(b"")
    batches, found, errors = iter(module.train_dataloader()), [], 0
    while True:
        try:
            found += ids(next(batches)[0])
        except UnreadableImageError:
            errors += 1
        except StopIteration:
            break
    assert (found, errors) == (order[2:20] + order[22:58], 3)


@pytest.mark.parametrize("task", ["fit", "validate", "test", "predict"])
def test_each_call_draws_anew_and_all_repeat_under_seed_everything(task):
    def calls(module):
        pl.seed_everything(1, verbose=False)
        split = {"fit": "train", "validate": "val"}.get(task, task)
        return torch.stack([run(module, [task]).seen[split][0][0] for _ in range(3)])

    module = tensors(train_transforms=CROP, val_transforms=CROP)
    found = calls(module)
    assert len(found.unique(dim=0)) == 3
    assert_equal(calls(module), found)
    assert_equal(calls(tensors(train_transforms=CROP, val_transforms=CROP)), found)


@pytest.mark.filterwarnings("ignore:.*(does not have many workers|no `val_dataloader`)")
def test_a_second_fit_on_a_bare_loader_draws_anew():
    loader, model = tensors().train_dataloader(), Recorder()
    for _ in range(2):
        trainer().fit(model, loader)
    assert model.ids("train")[:16] != model.ids("train")[16:]


def test_setup_in_each_epoch_does_not_repeat_the_first():
    module, orders = tensors(), set()
    for _ in range(3):
        module.setup("fit")
        orders.add(tuple(ids_in(module.train_dataloader())))
    assert len(orders) == 3


def assign(module):
    module.dataset_train = Subset(module.dataset_train, range(5))


def edit(module):
    del module.dataset_train.indices[5:]


@pytest.mark.parametrize("shorten", [assign, edit])
@pytest.mark.parametrize(
    ("change", "side"),
    [({"train_transforms": SMALL}, 2), ({"val_transforms": SMALL}, 8), ({"image_size": 4}, 4), ({"augment": True}, 8)],
)
def test_a_dataset_that_the_user_made_keeps_its_samples_and_takes_new_transforms(photos, shorten, change, side):
    module = ImageFolderDataModule(photos, image_size=8)
    module.setup()
    shorten(module)
    kept = sorted(ids_in(module.train_dataloader()))
    setattr(module, *next(iter(change.items())))
    for one in (copy.deepcopy(module), module):
        model = run(one, ["fit"])
        assert sorted(model.ids("train")) == kept and len(kept) == 5 and model.seen["train"][0][0].shape[-1] == side


def test_edited_labels_last(photos):
    module = ImageFolderDataModule(photos, image_size=8)
    module.setup()
    module.dataset_train.dataset.targets = [2] * 24
    module.train_transforms, module.target_transform = SMALL, lambda label: -label
    assert run(module, ["fit"]).seen["train"][0][1].tolist() == [-2] * 20


def test_an_argument_that_would_replace_the_users_dataset_is_an_error():
    module = tensors()
    module.setup()
    assign(module)
    module.seed = 1
    with pytest.raises(ValueError, match=r"assigned or edited dataset_train, and seed.*del dm\.dataset_train"):
        module.train_dataloader()
    del module.dataset_train
    assert len(ids_in(module.train_dataloader())) == 16
    module.dataset_train = TensorDataset(torch.zeros(3, 3, 8, 8))
    module.train_transforms = SMALL
    with pytest.raises(ValueError, match="would have no effect"):
        module.train_dataloader()


@pytest.mark.parametrize("preprocessor", [None, DataPreprocessor(0, 1)])
def test_a_compose_edited_in_place_changes_validation_too(preprocessor):
    pipeline = T.Compose([T.RandomCrop(6), T.ToTensor()])

    class Shrinking(Recorder):
        def on_train_epoch_start(self):
            pipeline.transforms[0] = T.RandomCrop(6 - 2 * self.current_epoch)

    model = run(tensors(train_transforms=pipeline, preprocessor=preprocessor), ["fit"], Shrinking(), max_epochs=3)
    assert [[images.shape[-1] for images, _ in model.seen[split]] for split in ("train", "val")] == [[6, 4, 2]] * 2


def test_an_earlier_loader_keeps_the_transform_that_it_was_made_with():
    module = tensors(train_transforms=CROP)
    earlier = module.val_dataloader()
    module.train_transforms = SMALL
    assert [next(iter(loader))[0].shape[-1] for loader in (module.val_dataloader(), earlier)] == [2, 6]


def test_a_file_edited_before_setup_is_read_again(tmp_path):
    module = ImageFolderDataModule(folder(tmp_path), 0, image_size=8)
    assert sorted(ids_in(module.train_dataloader())) == list(range(24))
    Image.new("RGB", (8, 8), (99, 0, 0)).save(tmp_path / "a/000.png")
    assert sorted(run(module, ["fit"]).ids("train")) == [*range(1, 24), 99]


def test_a_splits_loader_never_skips_a_file_when_it_predicts(tmp_path):
    module = ImageFolderDataModule(folder(tmp_path), image_size=8, on_error="skip")
    next(tmp_path.glob(f"*/{ids_in(module.val_dataloader())[0]:03}.png")).write_bytes(b"")
    with pytest.warns(UserWarning, match="many workers|Left out"), pytest.raises(UnreadableImageError):
        list(module.val_dataloader())
        trainer().predict(Recorder(), module.val_dataloader())


def test_a_trainer_that_had_the_module_before_draws_anew_from_its_bare_loader():
    def predictions():
        torch.manual_seed(1)
        module, driver = tensors(predict_transforms=CROP), trainer()
        sources = module, module.predict_dataloader(), module.predict_dataloader()
        return [driver.predict(Recorder(), source)[0][0].numpy().tobytes() for source in sources]

    assert len(set(found := predictions())) == 3 and found == predictions()


def test_samples_taken_from_another_split_follow_the_transforms_too():
    module = tensors()
    module.setup()
    module.dataset_train = module.dataset_train + module.dataset_val
    module.dataset_test = module.dataset_val
    module.normalize = True
    for loader, count in ((module.train_dataloader(), 20), (module.test_dataloader(), 4)):
        ((images, _),) = loader
        assert len(images) == count and (images[:, 1].flatten(1).min(1).values < -1).all()
