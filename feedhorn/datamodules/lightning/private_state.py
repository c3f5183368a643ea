"""Every use of Lightning's private state, and the check that it is still what this file takes it for."""

import inspect
from collections.abc import Callable
from importlib import import_module
from types import FrameType
from typing import Any

from feedhorn.datamodules.lightning.base_class import package_of

_FETCHERS, _LAUNCHER = "loops.fetchers", "strategies.launchers.multiprocessing"
_LAUNCH = "trainer", "return_queue", "args"


def check(trainer: Any, module: Any) -> None:
    """Stop before a run starts, rather than resume or average wrongly in it."""
    package = package_of(trainer)

    def logged() -> Any:
        return import_module(f"{package.__name__}.trainer.connectors.logger_connector.result")._ResultMetric

    def launcher_has(method: str, *names: str) -> object:
        code = getattr(import_module(f"{package.__name__}.{_LAUNCHER}")._MultiProcessingLauncher, method).__code__
        return [code.co_varnames.index(name) for name in names]

    probes: dict[str, Callable[[], object]] = {
        "the validation loop's source": lambda: trainer.fit_loop.epoch_loop.val_loop._data_source.instance,
        "use_distributed_sampler": lambda: shards(trainer),
        "the source of the batch hooks": lambda: was_given(trainer, module),
        "the logged results": lambda: type(trainer)._results,
        "a logged value's sample count": lambda: logged().__init__.__code__.co_consts.index("cumulated_batch_size"),
        "the switch for logging hyperparameters": lambda: module._log_hyperparams,
        "the fit loop's counts": lambda: settle(_counts(trainer.fit_loop)),
        "the loop that fetches batches": lambda: import_module(f"{package.__name__}.{_FETCHERS}"),
        "the start of new processes": lambda: launcher_has("launch", *_LAUNCH),
        "the call in a new process": lambda: launcher_has("_wrapping_function", "process_idx"),
    }
    for name, probe in probes.items():
        try:
            probe()
        except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
            raise RuntimeError(
                f"Lightning {package.__version__} has changed private state that feedhorn needs for exact evaluation "
                f"and resuming: {name} ({error!r}). Upgrade feedhorn, or install Lightning 2.6."
            ) from error


def _counts(loop: Any) -> dict[str, Any]:
    """What a checkpoint would hold of the loop, less the loaders' states."""
    return {
        "epoch_progress": loop.epoch_progress.state_dict(),
        "epoch_loop.batch_progress": loop.epoch_loop.batch_progress.state_dict(),
        "epoch_loop.state_dict": {"_batches_that_stepped": loop.epoch_loop._batches_that_stepped},
    }


def shards(trainer: Any) -> bool:
    return bool(trainer._accelerator_connector.use_distributed_sampler)


def was_given(trainer: Any, module: Any) -> bool:
    """Whether this call was given the module. A Trainer keeps that of an earlier call, but not its batch hooks."""
    return trainer._data_connector._datahook_selector.datamodule is module


def skip_validation(trainer: Any) -> None:
    """Let this fit go on as if there were no `val_dataloader`."""
    trainer.fit_loop.epoch_loop.val_loop._data_source.instance = package_of(trainer).LightningDataModule()


def keep_hyperparameters(module: Any, values: dict[str, Any]) -> None:
    """Put arguments in checkpoints, for `load_from_checkpoint`, and keep them out of the logger."""
    if not module.hparams or getattr(module, "_hparams_are_ours", False):
        module._hparams_are_ours, module._log_hyperparams = True, False
        module.hparams.update(values)


def count_samples_exactly(trainer: Any) -> None:
    """Lightning averages each metric's integer sample count over the ranks, and truncates it if the counts differ."""
    for result in trainer._results.values():
        if hasattr(result, "cumulated_batch_size"):
            result.cumulated_batch_size = result.cumulated_batch_size.to(result.value.dtype)


def _caller_in(module: str) -> FrameType | None:
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").endswith(module):
        frame = frame.f_back
    return frame


def trainer_is_reading() -> bool:
    """Whether a Trainer's loop is what has asked for this batch. It tells a bare loader nothing of itself."""
    return _caller_in(_FETCHERS) is not None


def is_launched() -> bool:
    """Whether this is one of the processes that ddp_spawn and ddp_fork start for a single call."""
    return (frame := _caller_in(_LAUNCHER)) is not None and "process_idx" in frame.f_locals


def launch() -> tuple[Any, object, tuple[Any, ...]] | None:
    """While they are being started: the Trainer, an object that is this call's alone, and the call's arguments."""
    found = frame.f_locals if (frame := _caller_in(_LAUNCHER)) else {}
    trainer, call, arguments = (found.get(name) for name in _LAUNCH)
    # Fabric's launcher has no Trainer, and a process that was started may fork workers.
    return (trainer, call, arguments) if trainer and call and arguments and not is_launched() else None


def settle(loop: dict[str, Any]) -> tuple[int, int]:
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
