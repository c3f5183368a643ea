"""Looking at a datamodule without changing a later run. The work is in `feedhorn.explore`."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from pytorch_lightning.utilities.seed import isolate_rng
from torch.utils.data import IterableDataset

from feedhorn.datamodules import loading
from feedhorn.datamodules.attributes import SPLITS
from feedhorn.datamodules.identity import fingerprint
from feedhorn.engine.pipeline.evaluation_recipe import UnknownRecipe
from feedhorn.engine.pipeline.recipe_text import recipe_text
from feedhorn.engine.sources.wrappers import unwrap
from feedhorn.explore.summary import Summary
from feedhorn.text import some

if TYPE_CHECKING:
    from feedhorn.datamodules.vision_datamodule import VisionDataModule


@contextmanager
def twin(module: "VisionDataModule", prepare: bool = True) -> Iterator[Any]:
    """A copy to set up and look at, so that the module keeps its own state and has yet to list its files."""
    other = copy.copy(module)
    containers = {name: value.copy() for name, value in vars(module).items() if type(value) in (dict, list, set)}
    vars(other).update(containers, _datasets=module._datasets.copy(), _progress=loading.new_progress(), trainer=None)
    with isolate_rng(include_cuda=False):
        if prepare:
            other.prepare_data()
        yield other


def summary(module: "VisionDataModule") -> Summary:
    found, splits = Summary(type(module).__name__), list(SPLITS)
    with twin(module, prepare=False) as dm:
        if not dm.setup.__module__.startswith("feedhorn."):
            dm.setup = _decline_setup
            splits = [split for split in SPLITS if dm._datasets.get(split) is not None] or splits
        if classes := class_names(dm):
            found.facts.append(f"{len(classes):,} class{'es' * (len(classes) > 1)}: {some(classes, 10)}")
        found.facts.append(f"batch size {dm.batch_size}")
        found.facts += [f"then {dm._preprocessor}"] if dm._preprocessor is not None else []
        for split in splits:
            try:
                if dm._has(split):
                    found.add(split, dm._needed(split), loading.explained(dm, split, forecast=False))
            except Exception as error:  # Displaying never raises.
                found.obstacles[split] = str(error)
    return found


def explanation(module: "VisionDataModule", split: str) -> str:
    try:
        head, *steps = loading.explained(module, split)
        derived = module._datasets.entries[split].recipes.from_training() if split != "train" else []
        steps[:0] = dict.fromkeys(f"derived from training: {recipe_text(recipe)}" for recipe in derived)
    except UnknownRecipe as error:
        head, *steps = str(error).splitlines()
    return "\n  ".join([f"{split}: {head}", *steps])


def distinct_splits(dm: "VisionDataModule") -> dict[str, Any]:
    """Each split's dataset, less predict's where another split stands in for it."""
    splits = {split: dm._ready(split) for split in filter(dm._has, SPLITS)}
    identities = [_identity(dataset) for dataset in splits.values()]
    if "predict" in splits and identities[-1] in identities[:-1]:
        del splits["predict"]
    return splits


def _decline_setup(stage: str | None = None) -> None:
    raise RuntimeError("displaying does not call a setup() of your own, which may download. Call it first.")


def class_names(dm: "VisionDataModule") -> list[str]:
    with suppress(Exception):  # The names are absent, or the data is, which the splits will report.
        return list(dm.classes)
    return []


def _identity(dataset: Any) -> Any:
    if isinstance(dataset, IterableDataset):
        return dataset
    base, rows = unwrap(dataset)
    return fingerprint(base), np.sort(rows).tobytes()
