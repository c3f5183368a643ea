"""What a checkpoint holds of a datamodule, and what is checked when one is loaded."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import Subset

from feedhorn.datamodules.attributes import SPLITS
from feedhorn.datamodules.class_maps import index_map, own_classes
from feedhorn.datamodules.identity import fingerprint, is_remote, known_again, sample_marks
from feedhorn.engine.pipeline.stored_recipe import to_plain
from feedhorn.engine.sources.known_datasets import path_of
from feedhorn.engine.sources.wrappers import unwrap
from feedhorn.text import printable

if TYPE_CHECKING:
    from feedhorn.datamodules.vision_datamodule import VisionDataModule

FORMAT = 2
_SPLIT_ARGUMENTS = ("seed", "val_split", "test_split", "stratify", "num_folds", "fold")
# True within `load_from_checkpoint(path, data_dir=...)`, which tells `load_state_dict` nothing of its arguments.
_other_folder = ContextVar("other_folder", default=False)


@contextmanager
def told_of_folder(given: bool) -> Iterator[None]:
    token = _other_folder.set(given)
    try:
        yield
    finally:
        _other_folder.reset(token)


def _plain(value: Any) -> Any:
    """`value` as something that `weights_only=True` loads. Raises TypeError where there is no such thing."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # Exact types, since subclasses mark what holds a credential.
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError


def plain_arguments(module: "VisionDataModule") -> dict[str, Any]:
    """The arguments that a checkpoint can hold."""
    plain = {}
    for name, value in module._arguments().items():
        with suppress(TypeError):
            plain[name] = _plain(value)
    return plain


def step_of(module: "VisionDataModule") -> list[int]:
    """What one training step takes: a batch of this size, on this many devices."""
    return [int(module.batch_size), module.trainer.world_size if module.trainer else 1]


def _order_of(module: "VisionDataModule") -> str:
    """What decides an epoch's order. Of a sampler that is an object, only the kind is known."""
    sampler = module.sampler
    if sampler is None:
        return f"shuffle={bool(module.shuffle)}"
    if isinstance(sampler, Mapping):
        return f"sampler={dict(sorted((str(name), float(weight)) for name, weight in sampler.items()))}"
    return f"sampler={plain_arguments(module).get('sampler', type(sampler).__name__)!r}"


def split_state(module: "VisionDataModule") -> dict[str, Any]:
    plain, trained = plain_arguments(module), module._datasets.get("train") is not None
    return {
        "splits": module._fingerprints(SPLITS[:2]) if trained else {},
        "split_arguments": {name: plain[name] for name in _SPLIT_ARGUMENTS if name in plain},
    }


def _mark(module: "VisionDataModule", split: str) -> None:
    if module._marks[0] != split:
        module._marks = split, sample_marks(module._datasets.get("train"))


def mark_remote_samples(module: "VisionDataModule") -> None:
    """Do this before the first epoch, which then gets the same bytes. Afterwards they would be fetched again."""
    if is_remote(module._datasets.get("train")):
        _mark(module, split_state(module)["splits"]["train"])


def state_of(module: "VisionDataModule") -> dict[str, Any]:
    plain, division = plain_arguments(module), split_state(module)
    trained = bool(splits := division["splits"])
    if trained:
        _mark(module, splits["train"])
    evaluation = None
    with suppress(ValueError, TypeError):  # It cannot be derived, or the module has no defaults.
        evaluation = to_plain(module._recipe("predict")())
    state = {
        "format": FORMAT,
        "entropy": module._progress["train"].current_entropy(),
        **division,
        "unsaved_arguments": [name for name in module._arguments() if name not in plain],
        "step": step_of(module),
        "order": _order_of(module),
        "classes": module._saved_classes or (own_classes(module) if trained else []),
        "evaluation": evaluation,
        "reading": {"batch_format": module.batch_format}
        | ({"channels": int(module.dims[0])} if module.dims and module.dims[0] in (1, 3) else {}),
        "trained_on": module._marks[1] if trained else "",
    }
    # A Trainer keeps the position itself.
    return state if module.trainer else state | {"position": module._progress["train"].state_dict()}


def state_in(checkpoint: dict[str, Any]) -> dict[str, Any] | None:
    """A datamodule's state in a Trainer's checkpoint, whichever of our classes saved it."""
    ours = (value for value in checkpoint.values() if isinstance(value, dict) and {"format", "entropy"} <= set(value))
    return next(ours, None)


def check_format(state: dict[str, Any]) -> None:
    if state.get("format") not in (1, FORMAT):
        raise ValueError(f"The datamodule's state has format {state.get('format')}, not {FORMAT}: upgrade feedhorn.")


def _adopt_classes(module: "VisionDataModule", state: dict[str, Any]) -> None:
    """From now on the labels are the checkpoint's. Format 1 holds no names."""
    if saved := state.get("classes"):
        index_map(own_classes(module), saved)
    module._saved_classes = saved or None


def _has_split(module: "VisionDataModule", saved: dict[str, str]) -> bool:
    """Whether the module has a checkpoint's split, or can make it.

    A run that began with format 1 may have been shuffled though nothing was held out, or lack a class in a fold.
    """
    if module._fingerprints(saved) == saved:
        return True
    if module._datasets.has_users_own():
        return False
    for _ in range(2):
        module._splits_as_format_1 = not module._splits_as_format_1
        module._datasets.note_change("the checkpoint")
        if module._fingerprints(saved) == saved:
            return True
    return False


def restore(module: "VisionDataModule", state: dict[str, Any]) -> None:
    """Go on with the run that saved `state`, or, for `load_from_checkpoint` on another folder, prepare to evaluate."""
    check_format(state)
    if module._task is None:
        if lost := [name for name in state["unsaved_arguments"] if getattr(module, name, None) is None]:
            raise ValueError(f"A checkpoint cannot hold {', '.join(lost)}: pass these to load_from_checkpoint again.")
        module.prepare_data()
    if module.strict_resume and not _has_split(module, state["splits"]):
        if _other_folder.get():
            return evaluate_with(module, state, same_folder=False)
        classes = state.get("classes")
        relabelled = f"Its classes were {classes}. " if classes and classes != own_classes(module) else ""
        raise ValueError(
            "The split has changed since this checkpoint was saved, so going on could train on its validation "
            f"samples. It was {state['splits']}, with {state['split_arguments']}, and is now "
            f"{module._fingerprints(state['splits'])}. {relabelled}Restore the files and those arguments; or load the "
            "weights alone, with your model's load_from_checkpoint, and start a new fit; or accept the change with "
            "dm.strict_resume = False."
        )
    _adopt_classes(module, state)
    set_loaded(module, Loaded(state, same_folder=True))
    module._progress["train"].entropy = module._progress["val"].entropy = state["entropy"]
    if "position" in state and module._task is None:
        module._progress["train"].load_state_dict(state["position"])


def evaluate_with(module: "VisionDataModule", state: dict[str, Any], same_folder: bool) -> None:
    check_format(state)
    _adopt_classes(module, state)
    set_loaded(module, Loaded(state, same_folder))


def set_loaded(module: "VisionDataModule", loaded: "Loaded | None") -> None:
    """Say which checkpoint's model is in use. Statistics that were measured on its training data go with it."""
    before, after = (one and one.state.get("statistics") for one in (module._loaded, loaded))
    module._loaded = loaded
    if before != after:
        module._datasets.note_change("normalize")


def check_step(module: "VisionDataModule", steps: int) -> None:
    if not (steps and module.strict_resume and module._loaded):
        return
    state, now = module._loaded.state, (step_of(module), _order_of(module))
    if (saved := (state["step"], state.get("order", now[1]))) != now:
        raise ValueError(
            f"This checkpoint is from step {steps} of an epoch with [batch_size, devices] = {saved[0]} and {saved[1]}, "
            f"which are now {now[0]} and {now[1]}. The rest of that epoch would skip or repeat samples. Restore them, "
            "or resume from the end of an epoch, or accept it with dm.strict_resume = False."
        )


def check_coding(module: "VisionDataModule", state: dict[str, Any]) -> None:
    saved = state.get("targets", {})
    now = module._coding() if "files" in saved else {}
    # Other files may well store the same classes under other values.
    if module.strict_resume and now and saved["files"] == now["files"] and saved["values"] != now["values"]:
        raise ValueError(
            "The masks' values stand for other classes than they did when this model was trained. Restore "
            "mask_values, classes and ignore_index, or accept the change with dm.strict_resume = False."
        )


def _trains(module: "VisionDataModule") -> bool:
    """Without training data there is no split to move. A machine that only evaluates may lack the files."""
    try:
        return module._has("train")
    except FileNotFoundError:
        return False


def _training_split(module: "VisionDataModule", state: dict[str, Any]) -> Any:
    """A checkpoint's training split, if the module's data gives it under the arguments that it was saved with."""
    twin = copy.copy(module)
    twin._datasets = module._datasets.copy()
    with suppress(ValueError):
        for name, value in state["split_arguments"].items():
            setattr(twin, name, value)
        if _has_split(twin, state["splits"]):
            return twin._datasets.get("train")
    return None


@dataclass
class Loaded:
    """The checkpoint whose model a module is evaluating."""

    state: dict[str, Any]
    same_folder: bool  # Whether it was saved with this `data_dir`.
    train: Any = None  # The training split itself, of a model that has not been through a checkpoint.
    _clean: list[Any] = field(default_factory=list)  # Datasets that have been read, and hold none of its samples.

    def check_unseen(self, module: "VisionDataModule", split: str) -> None:
        """Refuse a split that has moved onto samples which the model was trained on."""
        dataset, saved = module._datasets.get(split), self.state["splits"]
        held_out = type(dataset) is Subset and len(dataset) < len(unwrap(dataset)[0])
        matters = held_out or (split != "predict" and self.train is None)
        if not (module.strict_resume and saved and matters and _trains(module)):
            return
        if module._fingerprints(saved) == saved or any(dataset is one for one in self._clean):
            return
        train, marks = self.train, self.state.get("trained_on")
        if marks is None and train is None and held_out:  # Format 1 has no record of single samples.
            train = _training_split(module, self.state)
        if marks is not None or train is not None:
            if not (seen := known_again(sample_marks(train) if marks is None else marks, dataset)):
                self._clean = [*self._clean[-2:], dataset]
                return
            base, rows = unwrap(dataset)
            example = printable(path_of(base, int(rows[seen[0]])) or f"sample {seen[0]}")
            finding = f"holds samples that this model was trained on, such as {example}"
        elif held_out and self.same_folder:
            finding = "may hold samples that this model was trained on"
        else:
            return
        if self.train is not None or not _has_split(module, saved):
            raise ValueError(
                f"The {split} split {finding}: the split has moved since then. Training had {saved['train']}, "
                f"with {self.state['split_arguments']}, and now has {fingerprint(module._datasets.get('train'))}. "
                "Restore the files and those arguments; or evaluate on other data, as a split of its own; or accept "
                "the overlap with dm.strict_resume = False."
            )
