"""The dataset of each split: which of them `setup` made, which are the user's, and which arguments have changed."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from feedhorn.datamodules.argument_rules import TRANSFORM_ARGUMENTS
from feedhorn.datamodules.attributes import SPLITS, STAGE_OF, STAGES
from feedhorn.datamodules.identity import fingerprint
from feedhorn.datamodules.split_transforms import Recipes, retransformed
from feedhorn.engine.pipeline.evaluation_recipe import UnknownRecipe
from feedhorn.engine.sources.wrappers import parts, rebuilt

if TYPE_CHECKING:
    from feedhorn.datamodules.vision_datamodule import VisionDataModule


def _signature(dataset: Any) -> list[Any]:
    """What changes when someone edits a dataset's samples, labels or transforms."""
    found: list[Any] = []
    with suppress(TypeError, IndexError, AttributeError):  # A subclass's `setup` may make anything.
        for part in parts(dataset):
            values = [getattr(part, "__dict__", {}).get(name) for name in ("transform", "target_transform", "_data")]
            found += [(id(value), getattr(value, "_version", 0)) for value in values]
        found.append(fingerprint(dataset))
    return found


@dataclass
class Entry:
    dataset: Any
    assigned: bool  # By the user, outside `setup`.
    recipes: Recipes
    signature: list[Any] | None = None  # As `setup` left it.
    changed: set[str] = field(default_factory=set)  # The arguments that have been set since.
    relabelled: tuple[object, Any] = (None, None)
    inherited: list[Recipes] = field(default_factory=list)  # Those of all splits, when the user assigned it.

    def holds(self, dataset: Any) -> bool:
        return dataset is self.dataset or dataset is self.relabelled[1]

    @property
    def is_users(self) -> bool:
        return self.assigned or (self.signature is not None and self.signature != _signature(self.dataset))


class SplitDatasets:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.absent: set[str] = set()  # Splits that `setup` has been asked for, and does not make.
        self._recipes: dict[str, Recipes] = {}
        self._depth = 0
        self._predicting = False

    def __contains__(self, split: str) -> bool:
        return split in self.entries

    def __getstate__(self) -> dict[str, Any]:
        # A signature holds identities, which a copy does not keep.
        entries = {split: replace(entry, assigned=entry.is_users) for split, entry in self.entries.items()}
        return vars(self) | {"entries": entries}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for entry in self.entries.values():
            entry.signature = _signature(entry.dataset)

    def copy(self) -> "SplitDatasets":
        other = SplitDatasets()
        other.entries = {split: replace(entry, changed=set(entry.changed)) for split, entry in self.entries.items()}
        other.absent, other._recipes = set(self.absent), copy.copy(self._recipes)
        return other

    def get(self, split: str) -> Any:
        return self.entries[split].dataset if split in self.entries else None

    def recipes(self, split: str) -> Recipes:
        """The split's transforms under the present arguments."""
        return self._recipes.setdefault(split, Recipes())

    def assign(self, split: str, dataset: Any) -> None:
        before, assigned = self.entries.get(split), not self._depth and dataset is not None
        # What a user assigns is mostly made from what was there, and so has its transform.
        self.entries[split] = Entry(dataset, assigned, before.recipes if before and assigned else self.recipes(split))
        self.entries[split].inherited = [entry.recipes for entry in self.entries.values() if assigned]
        self.absent.discard(split)

    def note_change(self, name: str) -> None:
        for entry in self.entries.values():
            entry.changed.add(name)
        self.absent.clear()
        self._recipes.clear()

    def ready(self, module: "VisionDataModule", split: str) -> Any:
        """The split's dataset under the module's present arguments, or None."""
        if split not in SPLITS:
            raise ValueError(f"split must be one of {', '.join(SPLITS)}; got {split!r}.")
        entry = self.entries.get(split)
        if entry and entry.changed and entry.is_users:
            self.entries[split] = _following(module, split, entry)
        elif (entry and entry.changed) or (self.get(split) is None and split not in self.absent):
            users = {name: one for name, one in self.entries.items() if one.is_users}
            with self.making(STAGE_OF[split]):
                module.setup(STAGE_OF[split])
            self.entries.update(users)
            self.entries.get(split, Entry(None, False, Recipes())).changed.clear()
            self.absent |= {split} if self.get(split) is None else set()
        return self.get(split)

    def shown(self, module: "VisionDataModule", split: str) -> Any:
        """What `dataset_<split>` gives. Inside `setup`, that is just what has been assigned."""
        entry = self.entries[split]
        if self._depth or entry.dataset is None:
            return entry.dataset
        dataset = module._ready(split)
        with suppress(UnknownRecipe):  # Reading a sample raises it.
            self.entries[split].recipes.refresh()
        return dataset

    def relabelled(self, dataset: Any, key: object, make: Callable[[], Any]) -> Any:
        """One of these datasets under other labels: the same object, for as long as `key` is the same."""
        entry = next(entry for entry in self.entries.values() if entry.dataset is dataset)
        if entry.relabelled[0] != key:
            entry.relabelled = key, make()
        return entry.relabelled[1]

    def _holding(self, dataset: Any) -> list[str]:
        return [split for split in SPLITS if split in self and self.entries[split].holds(dataset)]

    def recipes_behind(self, dataset: Any) -> list[Recipes]:
        return [self.entries[split].recipes for split in self._holding(dataset)[:1]]

    def split_of(self, dataset: Any, shuffle: bool, task: str | None) -> str:
        """What a dataset is being loaded for. One object may serve several splits, or be a subclass's own."""
        splits = self._holding(dataset)
        if shuffle or splits == ["train"]:
            return "train"
        if self._predicting or task == "predict":
            return "predict"
        return task if task == "test" else splits[-1] if splits else "val"

    @contextmanager
    def predicting(self) -> Iterator[None]:
        self._predicting = True
        try:
            yield
        finally:
            self._predicting = False

    def is_users(self, split: str) -> bool:
        return split in self.entries and self.entries[split].is_users

    def has_users_own(self) -> bool:
        return any(map(self.is_users, self.entries))

    @contextmanager
    def making(self, stage: str | None) -> Iterator[None]:
        """What is assigned meanwhile is `setup`'s work."""
        for split in STAGES.get(stage, ()) if not self._depth else ():
            self._recipes.pop(split, None)  # A subclass's defaults may depend on anything.
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            for entry in self.entries.values() if not self._depth else ():
                if entry.signature is None and not entry.assigned:
                    entry.signature = _signature(entry.dataset)


def _following(module: "VisionDataModule", split: str, entry: Entry) -> Entry:
    """A dataset that the user assigned or edited keeps its samples, and takes the new transforms."""
    if others := sorted(entry.changed - TRANSFORM_ARGUMENTS):
        raise ValueError(
            f"You assigned or edited dataset_{split}, and {', '.join(others)} has changed since, which would make "
            f"it anew. Set that first and then edit the dataset, or give up your edit with `del dm.dataset_{split}`."
        )
    insist = f"{split}_transforms" in entry.changed and module._given_transform(split) is not None
    old = [recipes.transform for recipes in (entry.recipes, *entry.inherited)]
    dataset = retransformed(entry.dataset, old, module._transform(split), insist)
    if "target_transform" in entry.changed:
        dataset = rebuilt(dataset, copy.copy)
        for part in (part for part in parts(dataset) if hasattr(part, "target_transform")):
            part.target_transform = vars(module)["target_transform"]
    return Entry(dataset, True, module._datasets.recipes(split))


def tracked(setup: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a `setup` method, so that its assignments can be told from the user's."""

    @functools.wraps(setup)
    def tracking(module: Any, *args: Any, **kwargs: Any) -> Any:
        with module._datasets.making(args[0] if args else kwargs.get("stage")):
            return setup(module, *args, **kwargs)

    vars(tracking)["is_tracked"] = True
    return tracking
