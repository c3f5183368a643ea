"""The `sampler` argument, as a torch sampler over the training split."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import WeightedRandomSampler

from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.order import layers
from feedhorn.engine.sources.wrappers import labels_of


def known_labels(dataset: Any, purpose: str) -> Ints:
    labels = labels_of(dataset)
    if labels is None:
        raise ValueError(
            f"{purpose} needs the class of each sample: give the dataset a `targets` attribute of integers."
        )
    return labels


def make_sampler(choice: Any, dataset: Any, classes: Callable[[], Sequence[str]], seed: int) -> Any:
    if choice is None:
        return None
    if not isinstance(choice, str | Mapping):
        with user_code(seed):  # It may pick a random subset, which all ranks must agree on.
            sampler = choice(dataset) if callable(choice) else choice
        for layer in layers(sampler):
            if isinstance(layer, WeightedRandomSampler) and len(layer.weights) != len(dataset):
                raise ValueError(
                    f"The sampler has {len(layer.weights)} weights, but the training split has {len(dataset)} samples. "
                    "Make them from the dataset that `sampler=lambda dataset: ...` is given, or pass val_split=0."
                )
        return sampler
    present, which, counts = np.unique(known_labels(dataset, "sampler"), return_inverse=True, return_counts=True)
    weights = 1 / counts if isinstance(choice, str) else _class_weights(choice, present.tolist(), classes)
    return WeightedRandomSampler(weights[which].tolist(), len(which))


def _class_weights(given: Mapping[Any, float], present: list[int], classes: Callable[[], Sequence[str]]) -> Any:
    names = list(classes()) if any(isinstance(key, str) for key in given) else []
    weights = dict.fromkeys(present, 1.0)
    for key, weight in given.items():
        label = names.index(key) if key in names else key
        if label not in weights:
            raise ValueError(
                f"sampler has a weight for {key!r}, but training has the classes {(names or present)[:20]}."
            )
        weights[label] = weight
    if not all(0 <= weight < math.inf for weight in weights.values()) or not any(weights.values()):
        raise ValueError(f"sampler's weights must be finite, not negative and not all zero; got {dict(given)}.")
    return np.array(list(weights.values()), float)
