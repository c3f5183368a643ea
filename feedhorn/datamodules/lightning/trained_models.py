"""What a model was trained on, where no checkpoint tells the datamodule: after a `fit`, or from weights alone."""

import pickle
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from feedhorn.datamodules import checkpoints
from feedhorn.datamodules.checkpoints import Loaded
from feedhorn.datamodules.class_maps import names_of, own_classes
from feedhorn.text import printable

if TYPE_CHECKING:
    from feedhorn.datamodules.vision_datamodule import VisionDataModule

# For each model that this process has fitted: a few of its weights then, and its training split.
_fitted: weakref.WeakKeyDictionary[Any, tuple[str, Loaded]] = weakref.WeakKeyDictionary()


def _some_weights(model: Any) -> str:
    with suppress(RuntimeError, ValueError):  # Weights that are sharded, or lazy and unused, cannot be read.
        return repr([weights.detach().reshape(-1)[:4].tolist() for weights in model.parameters()])
    return ""


def note_fit(module: "VisionDataModule", model: Any) -> None:
    if (train := module._datasets.get("train")) is not None:
        state = checkpoints.split_state(module) | {"classes": module._saved_classes or own_classes(module)}
        state["targets"] = module._coding() if getattr(module, "_scanned", None) else {}
        _fitted[model] = _some_weights(model), Loaded(state, same_folder=False, train=train)


def check_evaluation(module: "VisionDataModule", trainer: Any, split: str) -> None:
    """Refuse a split that has moved onto the model's training samples, or that numbers its classes in another way."""
    if not module.strict_resume or module._datasets.get(split) is None or not (known := _training_of(trainer)):
        return
    checkpoints.check_coding(module, known.state)
    known.check_unseen(module, split)
    saved, found = known.state.get("classes", []), next(iter(names_of(module._datasets.get(split))), [])
    if split != "predict" and not module._saved_classes and set(found) <= set(saved) and found != saved[: len(found)]:
        raise ValueError(
            printable(
                f"The model was trained with the classes {saved[:20]}, and this data numbers them {found[:20]}. Pass a "
                "full checkpoint as ckpt_path=, so that they are matched by name; or set dm.strict_resume = False."
            )
        )


def _training_of(trainer: Any) -> Loaded | None:
    if trainer.ckpt_path is None:
        weights, known = _fitted.get(trainer.lightning_module, ("", None))
        return known if weights and weights == _some_weights(trainer.lightning_module) else None
    # Lightning shows a checkpoint of the weights alone only to a datamodule of the class that saved it.
    with suppress(OSError, pickle.UnpicklingError):
        state = checkpoints.state_in(
            trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path, weights_only=True)
        )
        return Loaded(state, same_folder=False) if state else None
    return None
