"""Fitting into Lightning, under both of its package names. Every use of its private API is in this file."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch

from feedhorn.engine.loader.progress import Place, Run

_PACKAGES: list[Any] = [pytorch_lightning]
if find_spec("lightning"):
    import lightning.pytorch

    _PACKAGES.append(lightning.pytorch)

if TYPE_CHECKING:
    from pytorch_lightning import Callback as _Callback
    from pytorch_lightning import LightningDataModule as _DataModule
else:
    # Each package's Trainer accepts only its own classes.
    _DataModule = type("_DataModule", tuple(package.LightningDataModule for package in _PACKAGES), {})
    _Callback = type("_Callback", tuple(package.Callback for package in _PACKAGES), {})


def _package(trainer: Any) -> Any:
    return next((package for package in _PACKAGES if isinstance(trainer, package.Trainer)), _PACKAGES[0])


class _DefaultHook:
    """The attached Trainer's own default for a hook. The other package's would look like an override to it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: type) -> Any:
        if module is not None and self.name == "transfer_batch_to_device" and module.preprocessor is not None:
            return module._transfer_and_preprocess
        return getattr(_package(getattr(module, "trainer", None)).LightningDataModule, self.name).__get__(module, owner)


class DataModule(_DataModule):
    """A LightningDataModule that keeps its loaders' `Run` in step with the Trainer."""

    preprocessor: Any = None

    if not TYPE_CHECKING:
        on_before_batch_transfer = _DefaultHook()
        transfer_batch_to_device = _DefaultHook()
        on_after_batch_transfer = _DefaultHook()

    def __init__(self) -> None:
        super().__init__()
        self._run = Run()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # A Trainer sets this at the start of each call, whichever hooks a subclass has overridden.
        if name == "trainer" and value is not None:
            self._attach(value)

    def _attach(self, trainer: Any) -> None:
        if _Companion not in map(type, trainer.callbacks):
            trainer.callbacks.insert(0, _Companion())
        # Lightning warns of a loader without a step before `setup`. That is of use only where samples go unused.
        step = getattr(trainer.lightning_module, "validation_step", None)
        default = _package(trainer).LightningModule.validation_step
        if getattr(step, "__func__", None) is default and not self._holds_out():
            self._skip_validation(trainer)

    @property
    def _task(self) -> str | None:
        """What a Trainer is doing with this module now: fit, validate, test, predict or nothing."""
        running = self.trainer is not None and self.trainer.state.status == "running"
        return self.trainer.state.fn.value if running and self.trainer and self.trainer.state.fn else None

    def _take_place(self) -> None:
        if self.trainer is not None and self._task:
            shards = self.trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
            local_ranks = self.trainer.world_size // self.trainer.num_nodes
            self._run.given_place = Place(shards["rank"], shards["num_replicas"], local_ranks)

    def _join(self, trainer: Any) -> None:
        """Once in each call of a Trainer, after `setup`, on all ranks together."""
        self._take_place()
        self._run.entropy = trainer.strategy.broadcast(torch.initial_seed())
        _follow(self._run, trainer)

    def _resume(self, epoch: int, steps: int) -> None:
        self._run.epoch_now, self._run.resume_at = lambda: epoch, lambda: steps

    def _holds_out(self) -> bool:
        """Whether the arguments ask for validation, as far as can be told before `setup`."""
        return True

    def _skip_validation(self, trainer: Any) -> None:
        """Let this fit go on as if there were no `val_dataloader`, unless that is the user's own."""
        if getattr(self.val_dataloader, "__qualname__", None) == "VisionDataModule.val_dataloader":
            trainer.fit_loop.epoch_loop.val_loop._data_source.instance = _package(trainer).LightningDataModule()

    def _keep_hyperparameters(self, values: dict[str, Any]) -> None:
        """Put arguments in checkpoints, for `load_from_checkpoint`, and keep them out of the logger."""
        if not self.hparams or getattr(self, "_hparams_are_ours", False):
            self._hparams_are_ours, self._log_hyperparams = True, False
            self.hparams.update(values)

    def _transfer_and_preprocess(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        # Here and not in `on_after_batch_transfer`, which so stays the model's, and sees what it always sees.
        transfer: Any = self.trainer.lightning_module if self.trainer else super()
        batch = self._preprocess(transfer.transfer_batch_to_device(batch, device, dataloader_idx))
        return self.trainer.precision_plugin.convert_input(batch) if self.trainer else batch

    def _preprocess(self, batch: Any) -> Any:
        if isinstance(batch, dict):
            return batch | {"inputs": [self.preprocessor.normalize(view) for view in batch["inputs"]]}
        if not isinstance(batch, list | tuple):
            return self.preprocessor.normalize(batch)
        if isinstance(batch[-1], list | dict) and len(batch) > 1 and type(batch[0]) is type(batch[-1]):
            return [self._preprocess(side) for side in batch]  # Of zipped datasets.
        images, *rest = batch
        views = isinstance(images, list | tuple)
        return [list(map(self.preprocessor.normalize, images)) if views else self.preprocessor.normalize(images), *rest]


def _settle(loop: dict[str, Any]) -> tuple[int, int]:
    """Put a checkpoint's counts into a form that Lightning resumes exactly. Return the next epoch and step.

    Left as they are, some make it drop the rest of an epoch that was stopped, skip an epoch or add a step to one.
    """
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    started, ended = epochs["current"]["started"], epochs["current"]["processed"]
    steps, in_batch_end = batches["current"]["processed"], batches["total"]["processed"] > batches["total"]["completed"]
    over = batches["is_last_batch"] and steps == batches["current"]["ready"]
    if over and ended < started and not in_batch_end:
        return started, 0  # Saved in the epoch's last validation: Lightning goes on to its end.
    epoch, steps = (started, 0) if over else (started - 1 if steps else ended, steps)
    begun = epoch + (started > epoch)
    for counts in epochs.values():
        counts.update(ready=begun, started=begun, processed=epoch, completed=epoch)
    for counts, done in ((batches["total"], batches["total"]["processed"]), (batches["current"], steps)):
        counts.update(ready=done, started=done, processed=done, completed=done - (in_batch_end and not over))
    batches["is_last_batch"] = False
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] += in_batch_end and over
    return epoch, steps


def _follow(run: Run, trainer: Any) -> None:
    """Take the epoch from the Trainer, and start each at its first batch."""
    run.epoch_now, run.resume_at = lambda: trainer.current_epoch, None


def _module(trainer: Any) -> DataModule:
    """The Trainer's datamodule, or an idle one where it has gone on to another kind."""
    return trainer.datamodule if isinstance(trainer.datamodule, DataModule) else DataModule()


class _Companion(_Callback):
    """The hooks that a datamodule lacks, and those that a subclass might override without calling `super()`."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        _module(trainer)._join(trainer)

    def teardown(self, trainer: Any, *_: Any, **__: Any) -> None:
        _module(trainer)._run.release()

    on_exception = teardown

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning has an error of its own for a checkpoint of the weights alone.
        if isinstance(module := trainer.datamodule, DataModule) and "loops" in checkpoint:
            # Not read from the Trainer later on: it starts on a stream before it has restored its own counts.
            module._resume(*_settle(checkpoint["loops"]["fit_loop"]))

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        _follow(_module(trainer)._run, trainer)

    on_train_epoch_end = on_train_batch_start

    def on_validation_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        # Lightning averages each metric's integer sample count over the ranks, and truncates it if the counts differ.
        for result in trainer._results.values() if trainer.world_size > 1 else ():
            if hasattr(result, "cumulated_batch_size"):
                result.cumulated_batch_size = result.cumulated_batch_size.to(result.value.dtype)

    on_test_batch_end = on_validation_batch_end
