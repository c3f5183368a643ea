"""Fitting into Lightning, under both of its package names. Every use of its private API is in this file."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pytorch_lightning

from feedhorn.engine.run import Place, Run

_PACKAGES = [pytorch_lightning, *([import_module("lightning.pytorch")] if find_spec("lightning") else [])]

if TYPE_CHECKING:
    from pytorch_lightning import Callback as _Callback
    from pytorch_lightning import LightningDataModule as _DataModule
else:
    # Each package's Trainer accepts only its own classes.
    _DataModule = type("_DataModule", tuple(package.LightningDataModule for package in _PACKAGES), {})
    _Callback = type("_Callback", tuple(package.Callback for package in _PACKAGES), {})


class _DefaultHook:
    """The attached Trainer's own default for a hook. The other package's would look like an override to it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: type) -> Any:
        if module is not None and self.name == "transfer_batch_to_device" and module.preprocessor is not None:
            return module._transfer_and_preprocess
        trainer = getattr(module, "trainer", None)
        package = next((package for package in _PACKAGES if isinstance(trainer, package.Trainer)), _PACKAGES[0])
        return getattr(package.LightningDataModule, self.name).__get__(module, owner)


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
        self._joined = False

    @property
    def _task(self) -> str | None:
        """What a Trainer is doing with this module now: fit, validate, test, predict or nothing."""
        running = self.trainer is not None and self.trainer.state.status == "running"
        return self.trainer.state.fn.value if running and self.trainer and self.trainer.state.fn else None

    def _join_trainer(self) -> None:
        """Once in each call of a Trainer, on all ranks together."""
        trainer = self.trainer
        if trainer is None or self._task is None or self._joined:
            return
        self._joined = True
        shards = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        self._run.given_place = Place(shards["rank"], shards["num_replicas"], trainer.world_size // trainer.num_nodes)
        self._run.entropy = None
        self._run.entropy = trainer.strategy.broadcast(self._run.current_entropy())
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if not any(isinstance(callback, _Companion) for callback in callbacks):
            callbacks.insert(0, _Companion())

    def _leave_trainer(self) -> None:
        self._joined = False
        self._run.close()
        # The process group outlives the call, but a loop that follows it expects a whole split.
        self._run.given_place, self._run.resume_at = Place(), None

    def _check_ranks_agree(self) -> None:
        """Called on all ranks after `setup`."""

    def _follow_trainer_position(self) -> None:
        self._run.resume_at = partial(_batches_had, self.trainer)

    def _steps_done(self) -> int | None:
        """The finished steps of the current epoch, or None after its last one."""
        progress = self.trainer.fit_loop.epoch_loop.batch_progress if self.trainer else None
        return None if progress is None or progress.is_last_batch else progress.current.processed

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


def _batches_had(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_loop.batch_progress.current.ready)


def _module(trainer: Any) -> DataModule:
    """The Trainer's datamodule, or an idle one where it has gone on to another kind."""
    return trainer.datamodule if isinstance(trainer.datamodule, DataModule) else DataModule()


class _Companion(_Callback):
    """The hooks that a datamodule lacks, and those that a subclass might override without calling `super()`."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if trainer.world_size > 1:
            _module(trainer)._check_ranks_agree()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        _module(trainer)._leave_trainer()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        _module(trainer)._leave_trainer()

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        _module(trainer)._run.resume_at = None

    on_train_epoch_end = on_train_batch_start

    def on_validation_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        # Lightning averages each metric's integer sample count over the ranks, and truncates it if the counts differ.
        for result in trainer._results.values() if trainer.world_size > 1 else ():
            if hasattr(result, "cumulated_batch_size"):
                result.cumulated_batch_size = result.cumulated_batch_size.to(result.value.dtype)

    on_test_batch_end = on_validation_batch_end
