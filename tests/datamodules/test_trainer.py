"""Lightning's features, on one device."""

import multiprocessing
import operator
import pickle
import re
import runpy
import sys
from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning as pl
import torch
from lightning_fabric import Fabric
from pytorch_lightning.callbacks import BasePredictionWriter
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from torchvision import transforms as T

import feedhorn
from feedhorn.datamodules import ImageFolderDataModule
from tests.datamodules.helpers import CROP, Recorder, Recording, assert_equal, ids, our_threads, run, tensors, trainer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.filterwarnings("ignore:You have overridden .* implementation from `LightningModule`")
@pytest.mark.parametrize("package", [pl, lightning.pytorch], ids=["pytorch_lightning", "lightning"])
def test_every_task_under_each_package_with_the_models_own_hooks(package, monkeypatch):
    class Model(Recording, package.LightningModule):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return [batch[0], batch[1] + 10]

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            return [batch[0], batch[1] + 100]

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [batch[0], batch[1] + 1000]

    fabric = "lightning_fabric" if package is pl else "lightning.fabric"
    monkeypatch.setattr(f"{fabric}.utilities.data._num_cpus_available", lambda: 64)
    module = tensors(batch_size=3)
    model = run(module, model=Model(), package=package)
    assert sorted(model.ids("train") + model.ids("val")[:4]) == list(range(20))
    assert model.ids("val") == module.dataset_val.indices * 2
    assert model.ids("test") == model.ids("predict") == list(range(201, 208))
    assert all((labels // 10 == 111).all() for split in ("train", "val", "predict") for _, labels in model.seen[split])
    module.trainer.save_checkpoint("last.ckpt")
    resumed = Model()
    trainer(package, max_epochs=2).fit(resumed, module, ckpt_path="last.ckpt")
    assert resumed.seen["steps"] == [(1, step) for step in range(6)]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"fast_dev_run": True}, [1, 2, 1, 1]),
        ({f"limit_{split}_batches": 2 for split in ("train", "val", "test", "predict")}, [2, 4, 2, 2]),
        ({f"limit_{split}_batches": 0.5 for split in ("train", "val", "test", "predict")}, [4, 2, 2, 2]),
    ],
)
def test_limits(options, counts):
    model, whole = run(tensors(batch_size=2), **options), run(tensors(batch_size=2))
    assert [len(model.seen[split]) for split in ("train", "val", "test", "predict")] == counts
    assert_equal(model.seen["train"], whole.seen["train"][: counts[0]])
    assert not our_threads()


@pytest.mark.filterwarnings("ignore:You requested to overfit but enabled")
def test_overfit_batches():
    module = tensors(batch_size=3, train_transforms=CROP)
    model = run(module, ["fit"], overfit_batches=2, max_epochs=3)
    assert model.ids("train") == module.dataset_train.indices[:6] * 3


def test_reloading_takes_new_arguments_and_keeps_the_order(photos):
    class Growing(Recorder):
        def on_train_epoch_end(self):
            self.trainer.datamodule.image_size += 2
            self.trainer.datamodule.batch_size -= 2

    def make():
        return ImageFolderDataModule(photos, image_size=4, batch_size=8)

    model = run(make(), ["fit"], Growing(), max_epochs=2, reload_dataloaders_every_n_epochs=1)
    assert [images.shape[::3] for images, _ in model.seen["train"]] == [(8, 4), (8, 4), (4, 4), *[(6, 6)] * 3, (2, 6)]
    assert model.ids("train") == run(make(), ["fit"], max_epochs=2).ids("train")


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [
        ("64-true", torch.float64),
        ("16-true", torch.float16),
        ("bf16-true", torch.bfloat16),
        ("bf16-mixed", torch.float),
    ],
)
def test_precision(precision, dtype):
    found, plain = run(tensors(), precision=precision), run(tensors())
    for split in ("train", "val", "test", "predict"):
        assert_equal(found.seen[split], [[images.to(dtype), labels] for images, labels in plain.seen[split]])


def test_the_tuner_scales_the_batch_and_leaves_training_as_it_would_be():
    class Tuned(Recorder):
        lr = 0.01

    module, model, driver = tensors(100, batch_size=2, train_transforms=CROP), Tuned(), trainer(max_epochs=2)
    size = Tuner(driver).scale_batch_size(model, datamodule=module, max_trials=3)
    assert module.batch_size == size >= 8 and {2, 4, 8} <= {len(labels) for _, labels in model.seen["train"]}
    Tuner(driver).lr_find(model, datamodule=module, num_training=25, early_stop_threshold=None)
    model.seen.clear()
    driver.fit(model, module)
    untuned = run(tensors(100, batch_size=size, train_transforms=CROP), ["fit"], max_epochs=2)
    assert_equal(model.seen["train"], untuned.seen["train"])
    assert module.hparams["batch_size"] == size and not our_threads()


def test_a_prediction_writer_gets_plain_indices_and_in_file_order_joins_batches():
    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, driver, model, predictions, batch_indices):
            self.indices = batch_indices

    class Named(Recorder):
        def predict_step(self, batch, index):
            return {"ids": ids(batch[0]), "both": (batch[1], batch[1].numpy())}

    module, writer = tensors(batch_size=3), Writer("epoch")
    joined = module.in_file_order(trainer(callbacks=[writer]).predict(Named(), module))
    assert writer.indices == [[[0, 1, 2], [3, 4, 5], [6]]] and type(writer.indices[0][0][0]) is int
    assert joined["ids"] == list(range(201, 208))
    assert joined["both"][0].tolist() == joined["both"][1].tolist() == [0, 1, 2, 0, 1, 2, 0]
    with pytest.raises(ValueError, match="3 predictions for 7 samples"):
        module.in_file_order(trainer(limit_predict_batches=1).predict(Named(), module))


def test_logging_weighs_by_the_batch_and_keeps_arguments_out_of_the_logger():
    class Logging(Recorder):
        def test_step(self, batch, index):
            self.log("id", torch.tensor(ids(batch[0])).float().mean())

    logger = CSVLogger(".")
    assert trainer(logger=logger).test(Logging(), tensors(batch_size=3), verbose=False) == [{"id": 204}]
    assert not any("batch_size" in path.read_text() for path in Path(logger.log_dir).iterdir())


@pytest.mark.parametrize("steps", [[], [T.Lambda(lambda image: image)]], ids=["threads", "processes"])
@pytest.mark.parametrize("hook", ["training_step", "validation_step", "max_steps"])
def test_no_worker_outlives_a_fit(steps, hook):
    def fail(*_):
        alive.append(our_threads() or multiprocessing.active_children())
        raise ZeroDivisionError

    transform, model, alive = T.Compose([*steps, T.Resize(300), T.ToTensor()]), Recorder(), []
    module = tensors(100, val_split=90, batch_size=1, num_workers=2, train_transforms=transform)
    module.val_transforms = transform
    if hook == "max_steps":
        run(module, ["fit"], model, max_steps=1, limit_val_batches=1)
    else:
        setattr(model, hook, fail)
        with pytest.raises(ZeroDivisionError) as held:
            run(module, ["fit"], model)
        assert alive[0] and held.tb
    assert not our_threads() and not multiprocessing.active_children()


def test_lightnings_private_api_is_used_in_one_file():
    private = {name for name in (*dir(trainer()), *dir(pl.LightningDataModule())) if re.match("_[a-z]", name)}
    words = "|".join([*private, "fit_loop", "epoch_loop", "cumulated_batch_size"])
    # Neither a method of our own called `_run` nor a private alias of a public name is Lightning's.
    use = re.compile(
        rf"(?!(?<=self)\._run\b)\.({words})\b|from \S*lightning\S* import .*(?<!as )\b_|lightning[\w.]*\._"
    )
    sources = Path(feedhorn.__file__).parent.rglob("*.py")
    assert {path.name for path in sources if use.search(path.read_text())} == {"private_state.py"}


@pytest.mark.parametrize(
    "name", ["_accelerator_connector.use_distributed_sampler", "fit_loop.epoch_loop.batch_progress"]
)
def test_a_change_in_lightnings_private_state_stops_the_run_at_its_start(name):
    driver, model = trainer(), Recorder()
    owner, _, attribute = name.rpartition(".")
    delattr(operator.attrgetter(owner)(driver), attribute)
    with pytest.raises(RuntimeError, match="has changed private state"):
        driver.test(model, tensors())
    assert not model.seen


def test_a_change_in_lightnings_launcher_stops_the_run_at_its_start(monkeypatch):
    launcher = "pytorch_lightning.strategies.launchers.multiprocessing._MultiProcessingLauncher"
    monkeypatch.setattr(f"{launcher}.launch", lambda self, function, *args, trainer=None: None)
    with pytest.raises(RuntimeError, match="the start of new processes"):
        trainer().test(Recorder(), tensors())


def test_a_module_can_be_pickled_by_fabrics_launcher(monkeypatch):
    def start(function, args, **_):
        raise InterruptedError(len(pickle.loads(pickle.dumps(args[1][-1])).train_dataloader().dataset))

    monkeypatch.setattr("torch.multiprocessing.start_processes", start)
    monkeypatch.setenv("MASTER_PORT", "0")
    with pytest.raises(InterruptedError, match="18"):
        Fabric(accelerator="cpu", strategy="ddp_fork", devices=2).launch(lambda *_: None, tensors(18, val_split=0))


def test_a_stop_iteration_in_a_transform_does_not_end_the_epoch_silently():
    with pytest.raises(RuntimeError, match="StopIteration"):
        run(tensors(train_transforms=lambda _: next(iter([])), val_transforms=CROP, num_workers=0), ["fit"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning:(pytorch_lightning|jsonargparse)")
@pytest.mark.filterwarnings("ignore:The number of training batches")
@pytest.mark.filterwarnings("ignore:Starting from v1.9.0, `tensorboardX`")
@pytest.mark.filterwarnings("ignore:The dirpath has changed")
def test_the_lightning_cli_example(photos, monkeypatch):
    def launch(*words):
        monkeypatch.setattr(sys, "argv", ["cli.py", *words, "--trainer.enable_progress_bar=false"])
        return runpy.run_path(str(EXAMPLES / "cli.py"))["main"]()

    cli = launch("fit", f"--config={EXAMPLES / 'cli.yaml'}", f"--data.data_dir={photos}", "--trainer.max_epochs=1")
    assert cli.model.hparams.num_classes == 3 and cli.trainer.global_step == 1
    assert next(iter(cli.datamodule.val_dataloader()))[0].shape == (4, 3, 32, 32)
    saved = (
        f"--config={cli.trainer.log_dir}/config.yaml",
        f"--ckpt_path={cli.trainer.checkpoint_callback.best_model_path}",
    )
    assert launch("validate", *saved).trainer.callback_metrics["val_loss"] == cli.trainer.callback_metrics["val_loss"]
