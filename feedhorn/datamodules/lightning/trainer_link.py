"""Keeping a datamodule's loaders in step with the Trainer that runs it."""

import os
import threading
import warnings
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import distributed
from torch.utils._pytree import tree_leaves

from feedhorn.datamodules import checkpoints
from feedhorn.datamodules.attributes import STAGES
from feedhorn.datamodules.lightning import private_state, trained_models
from feedhorn.datamodules.lightning.base_class import Callback, DataModule, package_of
from feedhorn.datamodules.lightning.credentials import hide_in_saved_config
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.loader.progress import Closeable, Place
from feedhorn.engine.loader.sharding import warn_of_padding

if TYPE_CHECKING:
    from feedhorn.datamodules.vision_datamodule import VisionDataModule

# Neither holds for our loaders, which have threads, and count each evaluation sample once.
_ADVICE = "The '.*' does not have many workers|Using `DistributedSampler` with the dataloaders"


def attach(module: "VisionDataModule", trainer: Any) -> None:
    """A Trainer hands itself to the module at the start of each call, whichever hooks a subclass has overridden."""
    private_state.check(trainer, module)
    hide_in_saved_config(trainer)
    if _Companion not in map(type, trainer.callbacks):
        trainer.callbacks.insert(0, _Companion())
    # Taken now, since a distributed strategy is about to seed the generator again.
    if not private_state.is_launched():
        module._generator_state = _generator_state()
    # Lightning warns of a loader without a step before `setup`. That is of use only where samples go unused.
    step = getattr(trainer.lightning_module, "validation_step", None)
    unused = getattr(step, "__func__", None) is package_of(trainer).LightningModule.validation_step
    if unused and module._validates_as_usual() and not module._holds_out():
        private_state.skip_validation(trainer)


def _generator_state() -> int:
    return hash(torch.get_rng_state().numpy().tobytes())


def _call_number(module: "VisionDataModule", task: str) -> int:
    """A later call draws anew, unless the generator has been put back to where an earlier one found it."""
    earlier = module._calls.setdefault((task, torch.initial_seed()), {})
    return earlier.setdefault(module._generator_state, len(earlier))


def note_launch() -> None:
    """Count a call whose processes are being started. They end with it, and no hook runs in this one."""
    if (launch := private_state.launch()) and launch[1] not in _launches:
        trainer, call, arguments = launch
        _launches.add(call)
        modules: list[Any] = [one for one in arguments if isinstance(one, DataModule) and hasattr(one, "_calls")]
        for module in modules:
            module._generator_state = _generator_state()
            torch.rand(_call_number(module, trainer.state.fn.value) + 1)


_launches: weakref.WeakSet[Any] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=note_launch)


class TrainerLink:
    """One call of a Trainer. It is made after `setup`, on all ranks together."""

    def __init__(self, module: "VisionDataModule", trainer: Any) -> None:
        self._module, self._trainer, self._task = module, trainer, trainer.state.fn.value
        self.shards = private_state.shards(trainer)
        place = (self.shards and trainer.distributed_sampler_kwargs) or {"rank": 0, "num_replicas": 1}
        self.place = Place(place["rank"], place["num_replicas"])
        self.local_ranks = trainer.world_size // trainer.num_nodes
        self.on_cuda = trainer.strategy.root_device.type == "cuda"
        self.resumed: tuple[int, int] | None = None
        self.ran = False
        self._passes: weakref.WeakSet[Any] = weakref.WeakSet()
        self._filter: Any = None
        self._given, self._thread = private_state.was_given(trainer, module), threading.get_ident()
        if not self._given:
            module._generator_state = _generator_state()
        self._number, self._loaded = _call_number(module, self._task), module._loaded
        self._told = False

    def start(self) -> None:
        module, trainer = self._module, self._trainer
        entropy = mix(torch.initial_seed(), self._number) if self._number else torch.initial_seed()
        entropy = trainer.strategy.broadcast(entropy) if self.shards else entropy
        for split, progress in module._progress.items():
            progress.driver = self
            progress.entropy = entropy if split in STAGES[self._task] or progress.entropy is None else progress.entropy
        private_state.keep_hyperparameters(module, checkpoints.plain_arguments(module))  # Saved before the state is.
        if self._task == "fit":
            checkpoints.mark_remote_samples(module)
            checkpoints.set_loaded(module, None)
            if module._validates_as_usual() and not module._has("val"):
                private_state.skip_validation(trainer)  # It would warn of an empty list of loaders.
            elif module._validates_as_usual() and trainer.enable_validation:
                module._needed("val")  # Any error comes before the first step, however late validation is due.
        if trainer.world_size > 1 and self.shards:
            self._check_ranks_agree()

    def _check_ranks_agree(self) -> None:
        found: list[Any] = [None] * distributed.get_world_size()
        distributed.all_gather_object(found, self._module._fingerprints(STAGES[self._task]))
        if others := [rank for rank, theirs in enumerate(found) if theirs != found[0]]:
            raise ValueError(
                f"Rank 0 has the splits {found[0]}, but rank {others[0]} has {found[others[0]]}. "
                "Every rank needs the same files and the same arguments, seed included."
            )

    def check_model(self) -> None:
        """The checks of a checkpoint, for a model that came without one which the module was shown."""
        if self._task != "fit" and self._given and not self._told and self._module._loaded is self._loaded:
            trained_models.check_evaluation(self._module, self._trainer, STAGES[self._task][0])

    def load(self, checkpoint: dict[str, Any]) -> None:
        self._told = True
        module, state = self._module, checkpoints.state_in(checkpoint)
        if self._task != "fit" and state:
            folder = checkpoint.get(module.CHECKPOINT_HYPER_PARAMS_KEY, {}).get("data_dir")
            checkpoints.evaluate_with(module, state, same_folder=folder == str(module.data_dir))
        # Lightning has an error of its own for a checkpoint of the weights alone.
        elif self._task == "fit" and "loops" in checkpoint:
            # Not read from the Trainer later on: it starts on a stream before it has restored its own counts.
            self.resumed = private_state.settle(checkpoint["loops"]["fit_loop"])
            checkpoints.check_step(module, self.resumed[1])
            checkpoints.set_loaded(module, None)

    def end(self) -> None:
        """Stop the workers of every pass that this call began, whoever still holds its iterator."""
        for batches in list(self._passes):
            batches.close()
        for progress in self._module._progress.values():
            progress.driver = None
        with suppress(ValueError):
            warnings.filters.remove(self._filter)  # type: ignore[attr-defined]
        self._module._pixels.rest()
        if self.ran and self._task == "fit" and self._given:
            trained_models.note_fit(self._module, self._trainer.lightning_module)
        if self.ran:  # As torch's loader would have, move the generator on.
            torch.rand(self._number + 1)
        else:
            self._module._calls[self._task, torch.initial_seed()].pop(self._module._generator_state, None)

    def owns(self, loader: object) -> bool:
        trainer = self._trainer
        held = trainer.train_dataloader, trainer.val_dataloaders, trainer.test_dataloaders, trainer.predict_dataloaders
        return any(loader is one for one in tree_leaves(held))

    def will_preprocess(self) -> bool:
        """Whether the batch being read will pass the module's hook. That of a callback's own loop will not."""
        # Another thread can only be reading ahead for the Trainer.
        return self._given and (threading.get_ident() != self._thread or private_state.trainer_is_reading())

    def position(self) -> tuple[int, int]:
        return self.resumed or (self._trainer.current_epoch, 0)

    def track(self, batches: Closeable) -> None:
        self._passes.add(batches)

    def quieten_advice(self) -> None:
        if self._filter not in warnings.filters:
            warnings.filterwarnings("ignore", _ADVICE)
            self._filter = warnings.filters[0]

    def predicting_ranks(self, samples: int, pad: bool) -> int:
        """What the number of samples to predict must be a multiple of. Lightning cannot leave a rank with none."""
        if samples < self.place.ranks and not pad:
            warn_of_padding("predict", f"to count each of the {samples} once, use fewer devices")
        return self.place.ranks if pad or samples < self.place.ranks else 1


def _link(trainer: Any) -> TrainerLink | None:
    progress = getattr(trainer.datamodule, "_progress", None) if isinstance(trainer.datamodule, DataModule) else None
    return progress["train"].driver if progress else None


class _Companion(Callback):
    """The hooks that a datamodule lacks, and those that a subclass might override without calling `super()`."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        module: Any = trainer.datamodule
        if isinstance(module, DataModule):
            TrainerLink(trainer.datamodule, trainer).start()

    def teardown(self, trainer: Any, *_: Any, **__: Any) -> None:
        if link := _link(trainer):
            link.end()

    on_exception = teardown

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if link := _link(trainer):
            link.load(checkpoint)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if link := _link(trainer):
            link.check_model()

    on_test_start = on_predict_start = on_validation_start

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        if link := _link(trainer):
            link.resumed, link.ran = None, True

    on_train_epoch_end = on_test_batch_start = on_predict_batch_start = on_train_batch_start

    def on_validation_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        if link := _link(trainer):
            link.ran |= trainer.state.fn == "validate"
        if trainer.world_size > 1:
            private_state.count_samples_exactly(trainer)

    on_test_batch_end = on_validation_batch_end
