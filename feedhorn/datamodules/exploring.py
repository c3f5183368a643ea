"""Looking at a datamodule's data. The work is in `feedhorn.explore`."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from pytorch_lightning.utilities.seed import isolate_rng
from torch.utils.data import IterableDataset

from feedhorn.datamodules.resuming import fingerprint
from feedhorn.datamodules.settings import SPLITS, Settings
from feedhorn.engine.loader.progress import Run
from feedhorn.engine.sources.wrappers import unwrap
from feedhorn.explore.audit import audit
from feedhorn.explore.report import Audit
from feedhorn.explore.statistics import Statistics, statistics
from feedhorn.explore.summary import Summary
from feedhorn.text import some

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Exploring(Settings):
    """None of these needs `setup` or a Trainer, and none changes a later run."""

    def show_batch(self, split: str = "train", count: int = 16, seed: int = 0) -> "Figure":
        """Random samples after their transforms, un-normalised, under their class names. `seed` chooses others."""
        from feedhorn.explore import pictures

        with self._twin() as dm:
            return pictures.show_batch(_needed(dm, split), _classes(dm), count, seed)

    def show_augmentations(self, index: int = 0, count: int = 7, seed: int = 0) -> "Figure":
        """`dataset_train[index]` before its transforms, and after `count` draws of them."""
        from feedhorn.explore import pictures

        with self._twin() as dm:
            return pictures.show_augmentations(_needed(dm, "train"), _classes(dm), index, count, seed)

    def plot_class_counts(self) -> "Figure":
        """The size of each class in training, validation and test."""
        from feedhorn.explore import pictures

        with self._twin() as dm:
            splits = {split: dm._ready(split) for split in filter(dm._has, SPLITS[:3])}
            return pictures.plot_class_counts(splits or {"predict": _needed(dm, "predict")}, _classes(dm))

    def statistics(self) -> Statistics:
        """Each channel's `(mean, std)` over the training split, unaugmented and un-normalised, from 0 to 1."""
        with self._twin() as dm:
            return statistics(_needed(dm, "train"), dm.num_workers)

    def audit(self, progress: bool = True) -> Audit:
        """Read every sample: class counts, sizes, modes, unreadable files, duplicates and channel statistics."""
        with self._twin() as dm:
            splits = {split: dm._ready(split) for split in filter(dm._has, SPLITS)}
            identities = [_identity(dataset) for dataset in splits.values()]
            if "predict" in splits and identities[-1] in identities[:-1]:  # Another split stands in for it.
                del splits["predict"]
            return audit(splits, _classes(dm), dm.num_workers, progress)

    def __str__(self) -> str:
        return str(self._summary())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> Summary:
        summary, splits = Summary(type(self).__name__), list(SPLITS)
        with self._twin(prepare=False) as dm:
            if not dm.setup.__module__.startswith("feedhorn."):
                dm.setup = _decline_setup
                splits = [split for split in SPLITS if dm._datasets.get(split) is not None] or splits
            if classes := _classes(dm):
                summary.facts.append(f"{len(classes):,} class{'es' * (len(classes) > 1)}: {some(classes, 10)}")
            summary.facts.append(f"batch size {dm.batch_size}")
            summary.facts += [f"then {dm.preprocessor}"] if dm.preprocessor is not None else []
            for split in splits:
                try:
                    if dm._has(split):
                        dataset = dm._unnormalized(dm._ready(split))
                        summary.add(split, dataset, dm.num_workers, self._run.place.local_ranks)
                except Exception as error:  # Displaying never raises.
                    summary.obstacles[split] = str(error)
        return summary

    @contextmanager
    def _twin(self, prepare: bool = True) -> Iterator[Any]:
        """A copy to set up and look at, so that this module keeps its own state and has yet to list its files."""
        twin = copy.copy(self)
        containers = {name: value.copy() for name, value in vars(self).items() if type(value) in (dict, list, set)}
        vars(twin).update(containers, _run=Run(), trainer=None)
        with isolate_rng(include_cuda=False):
            if prepare:
                twin.prepare_data()
            yield twin


def _decline_setup(stage: str | None = None) -> None:
    raise RuntimeError("displaying does not call a setup() of your own, which may download. Call it first.")


def _needed(dm: Any, split: str) -> Any:
    return dm._ready(split) if dm._has(split) else dm._needed(split)


def _classes(dm: Any) -> list[str]:
    with suppress(Exception):  # The names are absent, or the data is, which the splits will report.
        return list(dm.classes)
    return []


def _identity(dataset: Any) -> Any:
    if isinstance(dataset, IterableDataset):
        return dataset
    base, rows = unwrap(dataset)
    return fingerprint(base), np.sort(rows).tobytes()
