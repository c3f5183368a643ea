"""What a checkpoint holds of a datamodule, and the check that a resumed run has the same split."""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np
from torch import distributed
from torch.utils.data import IterableDataset

from feedhorn.datamodules.settings import SPLITS, STAGES, Settings
from feedhorn.datasets import ImageFiles
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.known_datasets import path_of, source_of
from feedhorn.engine.sources.wrappers import labels_of, unwrap

FORMAT = 1
_SPLIT_ARGUMENTS = ("seed", "val_split", "test_split", "stratify", "num_folds", "fold")


def fingerprint(dataset: Any) -> str:
    """Which samples a split holds, and in what order: the same on any machine, wherever the data lies."""
    if dataset is None or isinstance(dataset, IterableDataset):
        return "none"
    base, rows = unwrap(dataset)
    if not len(rows):
        return "none"
    digest = sha256(rows.astype("<i8").tobytes())
    if isinstance(base, ImageFiles):
        digest.update(base.paths.digest())
    elif path_of(base, 0) is not None:
        names = (os.path.relpath(path, base.root).replace(os.sep, "/") for path, _ in base.samples)
        digest.update("\0".join(names).encode(errors="surrogatepass"))
    if (labels := labels_of(base)) is not None:
        digest.update(labels.astype("<i8").tobytes())
    if isinstance(source := source_of(base), Arrays):
        digest.update(source.pixels[rows[:16]].tobytes())
    return f"{len(rows)} samples, {digest.hexdigest()[:16]}"


def _plain(value: Any) -> Any:
    """`value` as something that `weights_only=True` loads. Raises TypeError where there is no such thing."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError


class Resuming(Settings):
    # Set to False to resume training although the split has changed.
    strict_resume = True
    batch_size: int
    _saved_step: list[int] | None = None

    def _step(self) -> list[int]:
        """What one training step takes: a batch of this size, on this many devices."""
        return [int(self.batch_size), self.trainer.world_size if self.trainer else 1]

    def _fingerprints(self, splits: Iterable[str]) -> dict[str, str]:
        return {split: fingerprint(self._ready(split)) for split in splits}

    def _arguments(self) -> tuple[dict[str, Any], list[str]]:
        """The arguments that a checkpoint can hold, and the names of the others."""
        plain, given = {}, [name for name in self._argument_names if name in vars(self)]
        for name in given:
            with suppress(TypeError):
                plain[name] = _plain(vars(self)[name])
        return plain, [name for name in given if name not in plain]

    def state_dict(self) -> dict[str, Any]:
        plain, unsaved = self._arguments()
        return {
            "format": FORMAT,
            "entropy": self._run.current_entropy(),
            "splits": self._fingerprints(SPLITS[:2]) if "train" in self._datasets else {},
            "split_arguments": {name: plain[name] for name in _SPLIT_ARGUMENTS if name in plain},
            "unsaved_arguments": unsaved,
            "step": self._step(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._task not in (None, "fit"):
            return  # Evaluating a checkpoint on other data is fine.
        if state_dict.get("format") != FORMAT:
            raise ValueError(
                f"The datamodule's state has format {state_dict.get('format')}, not {FORMAT}: upgrade feedhorn."
            )
        lost = [name for name in state_dict["unsaved_arguments"] if getattr(self, name, None) is None]
        if lost and self._task is None:
            raise ValueError(f"A checkpoint cannot hold {', '.join(lost)}: pass these to load_from_checkpoint again.")
        if self._task is None:
            self.prepare_data()
        saved = state_dict["splits"]
        if self.strict_resume and saved != (now := self._fingerprints(saved)):
            raise ValueError(
                "The split has changed since this checkpoint was saved, so going on could train on its validation "
                f"samples. It was {saved}, with {state_dict['split_arguments']}, and is now {now}. Restore the files "
                "and those arguments; or load the weights alone, with your model's load_from_checkpoint, and start a "
                "new fit; or accept the change with dm.strict_resume = False."
            )
        self._run.entropy, self._saved_step = state_dict["entropy"], state_dict["step"]

    def _resume(self, epoch: int, steps: int) -> None:
        saved, self._saved_step = self._saved_step, None
        if steps and saved and saved != self._step():
            warnings.warn(
                f"This checkpoint is from step {steps} of an epoch with [batch_size, devices] = {saved}, which is now "
                f"{self._step()}. The rest of that epoch will skip or repeat samples; later epochs are whole.",
                stacklevel=1,
            )
        super()._resume(epoch, steps)

    def _join(self, trainer: Any) -> None:
        super()._join(trainer)
        self._keep_hyperparameters(self._arguments()[0])  # Lightning saves them before it asks for the state.
        if trainer.world_size > 1:
            self._check_ranks_agree()

    def _check_ranks_agree(self) -> None:
        found: list[Any] = [None] * distributed.get_world_size()
        distributed.all_gather_object(found, self._fingerprints(STAGES[self._task]))
        if others := [rank for rank, theirs in enumerate(found) if theirs != found[0]]:
            raise ValueError(
                f"Rank 0 has the splits {found[0]}, but rank {others[0]} has {found[others[0]]}. "
                "Every rank needs the same files and the same arguments, seed included."
            )
