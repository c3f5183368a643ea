"""A run that is resumed has the batches of one that never stopped."""

from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from torchvision import transforms as T

from feedhorn.datamodules import ImageFolderDataModule, VisionDataModule
from tests.datamodules.helpers import (
    CROP,
    Items,
    Recorder,
    assert_equal,
    folder,
    jitter,
    own_code,
    run,
    tensors,
    trainer,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*does not have many workers"),
    pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`"),
    pytest.mark.filterwarnings("ignore:Checkpoint directory .* exists and is not empty"),
]
HOOKS = ("on_train_epoch_start", "on_train_batch_end", "on_validation_end", "on_train_epoch_end")


class Saver(pl.Callback):
    """Saves a checkpoint in each of `HOOKS`, named for the hook and the steps done."""

    def __init__(self):
        self.saved = []
        for hook in HOOKS:
            setattr(self, hook, lambda driver, *_, hook=hook: self.save(driver, hook))

    def save(self, driver, hook):
        self.saved.append((f"{hook}-{driver.global_step}.ckpt", driver.global_step))
        driver.save_checkpoint(self.saved[-1][0])


class OneCycle(Recorder):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


class Scheduled(Recorder):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def arrays(**options):
    return tensors(14, **{"val_split": 3, "batch_size": 3, "train_transforms": CROP} | options)


def user_code(**options):
    return arrays(**own_code(T.Lambda(jitter), CROP), **options)


def stream(**options):
    transforms = {"train_transforms": T.RandomCrop(6), "val_transforms": T.CenterCrop(6)}
    return VisionDataModule.from_datasets(Items(11, shuffle=True), Items(3), batch_size=3, **transforms, **options)


def balanced(**options):
    return arrays(sampler="balanced", **options)


def fit(data, model=Recorder, seed=0, checkpoint=None, **options):
    torch.manual_seed(seed)
    model = model()
    trainer(**{"max_epochs": 3} | options).fit(model, data, ckpt_path=checkpoint, weights_only=True)
    return model


def assert_goes_on(resumed, whole, done):
    assert resumed.seen["steps"] == whole.seen["steps"][done:]
    assert_equal(resumed.seen["train"], whole.seen["train"][done:])
    assert_equal(resumed.weight, whole.weight)


@pytest.mark.parametrize(
    ("make", "model", "options"),
    [
        (arrays, Recorder, {}),
        (arrays, OneCycle, {}),
        (arrays, Scheduled, {"check_val_every_n_epoch": 2}),
        (arrays, Scheduled, {"val_check_interval": 3, "check_val_every_n_epoch": None}),
        (stream, Scheduled, {}),
        (arrays, Recorder, {"val_check_interval": 2, "num_sanity_val_steps": 2}),
        (arrays, Recorder, {"limit_val_batches": 0}),
        (arrays, Recorder, {"limit_train_batches": 3, "reload_dataloaders_every_n_epochs": 1}),
        (arrays, Recorder, {"max_epochs": -1, "max_steps": 12}),
        (arrays, Recorder, {"max_epochs": -1, "max_steps": 12, "limit_val_batches": 0}),
        (balanced, Recorder, {}),
        (user_code, Recorder, {}),
        (stream, Recorder, {}),
        (stream, OneCycle, {"val_check_interval": 3, "reload_dataloaders_every_n_epochs": 1}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_from_every_step_with_another_seed_and_worker_count(make, model, options):
    saver = Saver()
    whole = fit(make(num_workers=2), model, callbacks=[saver], **options)
    assert len(whole.seen["train"]) >= 9 and whole.ids("train")[:9] != whole.ids("train")[-9:]
    for checkpoint, done in saver.saved:
        assert_goes_on(fit(make(num_workers=0), model, 1, checkpoint, **options), whole, done)


@pytest.mark.parametrize("make", [arrays, stream])
def test_from_model_checkpoints_resumed_twice(make):
    def savers(name):
        return [
            ModelCheckpoint(name, "step-{step}", every_n_train_steps=1, save_top_k=-1),
            ModelCheckpoint(name, "epoch-{step}", save_top_k=-1, save_on_train_epoch_end=True),
        ]

    whole = fit(make(), callbacks=savers("first"), enable_checkpointing=True)
    for name, done in [("step", 2), ("step", 4), ("epoch", 4)]:
        again = f"{name}{done}"
        options = {"callbacks": savers(again), "enable_checkpointing": True}
        with pytest.warns(UserWarning, match="dirpath has changed"):
            assert_goes_on(fit(make(), Recorder, 1, f"first/{name}-step={done}.ckpt", **options), whole, done)
        for later, done in [("step", 6), ("step", 8), ("epoch", 8)]:
            assert_goes_on(fit(make(), Recorder, 2, f"{again}/{later}-step={done}.ckpt"), whole, done)


@pytest.mark.filterwarnings("ignore:.*(was called without a model|there is no last checkpoint)")
@pytest.mark.parametrize("make", [arrays, stream])
def test_from_an_exception_in_every_step(make):
    class Failing(Recorder):
        def training_step(self, batch, index):
            if self.global_step == done:
                raise ZeroDivisionError
            return super().training_step(batch, index)

    whole = fit(make())
    for done in range(12):
        with pytest.raises(ZeroDivisionError):
            fit(make(), Failing, callbacks=[OnExceptionCheckpoint(".")], enable_checkpointing=True)
        saver = Saver()
        assert_goes_on(fit(make(), Recorder, 1, "on_exception.ckpt", callbacks=[saver]), whole, done)
        for checkpoint, later in saver.saved[:3]:
            assert_goes_on(fit(make(), Recorder, 2, checkpoint), whole, later)
        Path("on_exception.ckpt").unlink()


@pytest.mark.parametrize("make", [arrays, stream])
@pytest.mark.parametrize("limits", [{}, {"max_epochs": -1, "max_steps": 12}], ids=str)
def test_after_max_steps_has_stopped_the_run(make, limits):
    whole = fit(make())
    for done in range(1, 10):
        module = make()
        fit(module, max_steps=done, callbacks=[ModelCheckpoint(f"{done}", "last")], enable_checkpointing=True)
        module.trainer.save_checkpoint("after.ckpt")
        for checkpoint in (f"{done}/last.ckpt", "after.ckpt"):
            assert_goes_on(fit(make(), Recorder, 1, checkpoint, **limits), whole, done)


@pytest.mark.filterwarnings("ignore:You defined a `validation_step`")
def test_a_loader_without_its_datamodule():
    saver = Saver()
    whole = fit(arrays().train_dataloader(), callbacks=[saver], limit_val_batches=0)
    assert_equal(whole.seen["train"], fit(arrays()).seen["train"])
    for checkpoint, done in (entry for entry in saver.saved if "epoch_start" not in entry[0]):
        seed = 0 if "epoch_end" in checkpoint else 1  # Between epochs, Lightning restores nothing to a loader.
        assert_goes_on(fit(arrays().train_dataloader(), Recorder, seed, checkpoint, limit_val_batches=0), whole, done)


@pytest.mark.parametrize("make", [arrays, stream])
def test_a_loop_of_ones_own(make):
    loader = make().train_dataloader()
    whole, states = zip(*((batch, loader.state_dict()) for _ in range(3) for batch in loader), strict=True)
    torch.manual_seed(1)
    for done, state in enumerate(states, 1):
        resumed = make().train_dataloader()
        resumed.load_state_dict(state)
        assert_equal([batch for _ in range(3) for batch in resumed][: 12 - done], list(whole[done:]))


@pytest.mark.parametrize("make", [arrays, stream])
def test_a_callback_that_peeks_changes_nothing(make):
    class Peek(pl.Callback):
        def on_train_batch_end(self, driver, *_):
            next(iter(driver.datamodule.train_dataloader()))

    assert_equal(fit(make(), callbacks=[Peek()]).seen["train"], fit(make()).seen["train"])


def saved(module):
    run(module, ["fit"])
    module.trainer.save_checkpoint("saved.ckpt")
    return "saved.ckpt"


@pytest.mark.parametrize("change", ["seed", "val_split", "added", "renamed", "relabelled"])
def test_a_changed_split_is_an_error_that_says_how_to_go_on(tmp_path, change):
    root = folder(tmp_path / "photos")
    checkpoint = saved(ImageFolderDataModule(root, image_size=8, test_split=3))
    options = {"seed": {"seed": 1}, "val_split": {"val_split": 0.3}, "relabelled": {"classes": list("cba")}}
    if change == "added":
        folder(root, 1, first=99)
    if change == "renamed":
        (root / "a/000.png").rename(root / "a/001.png")
    module = ImageFolderDataModule(root, image_size=8, test_split=3, **options.get(change, {}))
    with pytest.raises(ValueError, match=r"split has changed.*'seed': 42.*strict_resume = False"):
        fit(module, checkpoint=checkpoint)
    module.strict_resume = False
    assert fit(module, checkpoint=checkpoint).seen["steps"][0] == (1, 0)


def test_a_checkpoint_of_the_weights_alone_gets_lightnings_own_error():
    run(module := arrays(), ["fit"])
    module.trainer.save_checkpoint("weights.ckpt", weights_only=True)
    with pytest.raises(KeyError, match="save_weights_only"):
        fit(arrays(), checkpoint="weights.ckpt")


def test_with_accumulated_gradients():
    class Learning(Recorder):
        def training_step(self, batch, index):
            return (super().training_step(batch, index) - batch[0][:, 1:].mean()) ** 2

    options = {"accumulate_grad_batches": 2, "enable_checkpointing": True}
    whole = fit(arrays(), Learning, callbacks=[ModelCheckpoint(".", every_n_train_steps=1, save_top_k=-1)], **options)
    for step in range(1, 6):
        (checkpoint,) = Path().glob(f"*step={step}.ckpt")
        assert_goes_on(fit(arrays(), Learning, 1, checkpoint, accumulate_grad_batches=2), whole, 2 * step)


def test_a_moved_folder_and_another_batch_size_resume(tmp_path):
    checkpoint = saved(ImageFolderDataModule(folder(tmp_path / "here"), image_size=8))
    module = ImageFolderDataModule((tmp_path / "here").rename(tmp_path / "there"), image_size=8, batch_size=5)
    assert [len(labels) for _, labels in fit(module, checkpoint=checkpoint).seen["train"]] == [5] * 8


def test_load_from_checkpoint(photos):
    options = {"image_size": (8, 6), "batch_size": np.int64(5), "seed": 3, "classes": ["c", "a"]}
    module = ImageFolderDataModule(photos, train_transforms=CROP, **options)
    checkpoint = saved(module)
    assert Recorder.load_from_checkpoint(checkpoint, weights_only=True).weight < 1
    with pytest.raises(ValueError, match="cannot hold train_transforms"):
        ImageFolderDataModule.load_from_checkpoint(checkpoint, weights_only=True)
    loaded = ImageFolderDataModule.load_from_checkpoint(checkpoint, weights_only=True, train_transforms=CROP)
    assert {name: getattr(loaded, name) for name in options} == options
    assert_equal(list(loaded.val_dataloader()), list(module.val_dataloader()))


def test_another_batch_size_is_an_error_in_mid_epoch_alone():
    fit(arrays(), callbacks=[Saver()])
    with pytest.raises(ValueError, match=r"step 2 of an epoch .* \[3, 1\] and shuffle=True, which are now \[2, 1\]"):
        fit(arrays(batch_size=2), checkpoint="on_train_batch_end-6.ckpt")
    (lenient := arrays(batch_size=2)).strict_resume = False
    assert len(fit(lenient, checkpoint="on_train_batch_end-6.ckpt").seen["train"]) == 4 + 6
    resumed = fit(arrays(batch_size=2), checkpoint="on_train_epoch_end-4.ckpt")
    assert len(resumed.seen["train"]) == 2 * 6
