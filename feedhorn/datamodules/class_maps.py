"""Keeping one index for each class: among splits, and between a checkpoint and the data."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import ConcatDataset, IterableDataset, Subset
from torchvision.transforms import Compose

from feedhorn.datasets import ImageFiles
from feedhorn.engine.sources.known_datasets import reads_like
from feedhorn.engine.sources.wrappers import parts
from feedhorn.text import printable, some

if TYPE_CHECKING:
    from feedhorn.datamodules.vision_datamodule import VisionDataModule


def own_classes(module: "VisionDataModule") -> list[str]:
    """The data's class names, whatever checkpoint has been loaded. None are known of some datasets."""
    saved, module._saved_classes = module._saved_classes, None
    try:
        return list(map(str, module.classes))
    except (AttributeError, TypeError, ValueError, OSError):
        return []
    finally:
        module._saved_classes = saved


def as_saved(module: "VisionDataModule", dataset: Any) -> Any:
    """A split's dataset with the labels of the checkpoint that was last loaded, if they differ."""
    saved = module._saved_classes
    if not saved or dataset is None or (labels := index_map(own_classes(module), saved)) is None:
        return dataset
    return module._datasets.relabelled(dataset, (labels, saved), lambda: relabelled(dataset, labels, saved))


def declared_names(dataset_cls: Any) -> Sequence[str]:
    """A dataset class's names, unless a subclass adds a constructor or a relabelling that may change them."""
    for cls in getattr(dataset_cls, "__mro__", ()):
        own = vars(cls)
        if own.get("relabel") or ("__init__" in own and "classes" not in own):
            break
        if "classes" in own:
            return own["classes"] if isinstance(own["classes"], list | tuple) else ()
    return ()


def names_of(dataset: Any) -> list[list[str]]:
    """The class names, in order, of each part of a dataset that has them."""
    found = []
    for part in parts(dataset):
        index, names = getattr(part, "class_to_idx", None), getattr(part, "classes", None)
        if isinstance(index, Mapping) and list(index.values()) and sorted(index.values()) == list(range(len(index))):
            names = sorted(index, key=index.__getitem__)
        if isinstance(names, list | tuple | np.ndarray) and len(names):
            found.append(list(map(str, names)))
    return found


def check_splits_agree(datasets: Mapping[str, Any]) -> None:
    """A later split may lack the last classes. Any other difference would shift its labels."""
    maps = [
        (split, names)
        for split, dataset in datasets.items()
        for part in parts(dataset)
        if not isinstance(part, Subset | ConcatDataset) and not getattr(part, "target_transform", None)
        for names in names_of(part)[:1]
    ]
    for split, names in maps[1:]:
        if names != maps[0][1][: len(names)] and not (split == maps[0][0] and names[: len(maps[0][1])] == maps[0][1]):
            raise ValueError(
                printable(
                    f"The {maps[0][0]} dataset numbers the classes [{some(maps[0][1], 10)}], but a {split} dataset "
                    f"numbers them [{some(names, 10)}], so one label would mean two classes. Give them one class map: "
                    "feedhorn's ImageFolder(root, classes=[...]) takes one, and ImageFolderDataModule makes it for you."
                )
            )


def index_map(found: Sequence[str], saved: Sequence[str]) -> list[int] | None:
    """Each of the data's classes as the checkpoint's index, or None where the labels are right as they are."""
    index = {name: label for label, name in enumerate(saved)}
    if unknown := [name for name in found if name not in index]:
        numbered = [list(names) == list(map(str, range(len(names)))) for names in (found, saved)]
        named = [not all(name.isdecimal() for name in names) for names in (saved, found)]
        if len(found) <= len(saved) and any(map(min, numbered, named)):
            return None  # One side has bare indices, which mean what the other names them.
        raise ValueError(
            printable(
                f"The data has the classes [{some(unknown, 10)}], which the checkpoint's model has no output for: it "
                f"knows [{some(saved, 10)}]. Leave them out with classes=[...], or load the weights alone, with your "
                "model's load_from_checkpoint, and start a new fit."
            )
        )
    return None if not found or list(found) == list(saved) else [index[name] for name in found]


@dataclass
class _Lookup:
    labels: list[int]

    def __call__(self, label: Any) -> Any:
        if not isinstance(label, Integral) and getattr(label, "shape", None) != ():
            raise TypeError(
                f"The checkpoint numbers the classes differently from this dataset, and its target, a "
                f"{type(label).__name__}, cannot be renumbered. Give it the checkpoint's classes, in that order."
            )
        return label if label < 0 else label - label + self.labels[int(label)]


@dataclass(eq=False)
class _Relabelled:
    dataset: Any
    lookup: _Lookup

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        item = self.dataset[index]
        if not isinstance(item, tuple | list) or len(item) < 2:
            return self.lookup(item)
        return (item[0], self.lookup(item[1]), *item[2:])


def relabelled(dataset: Any, labels: list[int], saved: Sequence[str]) -> Any:
    """The same samples under a checkpoint's indices. The dataset is left as it is."""
    if type(dataset) is Subset:
        return Subset(relabelled(dataset.dataset, labels, saved), dataset.indices)
    if reads_like(dataset, ImageFiles):
        twin, old = copy.copy(dataset), dataset.item_labels
        twin.classes, twin.class_to_idx = list(saved), {name: label for label, name in enumerate(saved)}
        if old.dtype.kind == "i":
            twin.item_labels = np.array([*labels, -1])[old]
        elif old.ndim == 2:
            twin.item_labels = np.zeros((len(old), len(saved)), old.dtype)
            twin.item_labels[:, labels] = old
        return twin
    if labels == list(range(len(labels))):
        return dataset
    if hasattr(dataset, "target_transform"):
        twin = copy.copy(dataset)
        twin.target_transform = Compose([_Lookup(labels), *filter(None, [dataset.target_transform])])
        return twin
    if isinstance(dataset, IterableDataset):
        raise TypeError("The checkpoint numbers the classes differently from this iterable dataset: give it the same.")
    return _Relabelled(dataset, _Lookup(labels))
