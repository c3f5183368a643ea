"""The `sampler` argument, as a torch sampler over the training split."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import WeightedRandomSampler

from feedhorn.datasets.tasks import task_of
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.order import layers
from feedhorn.engine.sources.wrappers import labels_of

_RANGES = 10  # of equal width, which balanced regression draws equally often


def known_labels(dataset: Any, purpose: str) -> np.ndarray:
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
    labels = known_labels(dataset, "sampler")
    if (task := task_of(labels)) == "multilabel":
        return WeightedRandomSampler(_rarest_label_weights(choice, labels > 0, classes).tolist(), len(labels))
    if task == "regression":
        if not isinstance(choice, str):
            raise ValueError("Regression has no classes to weigh: pass sampler='balanced', or a sampler of your own.")
        values = labels.reshape(len(labels), -1)[:, 0]
        labels = np.digitize(values, np.linspace(values.min(), values.max(), _RANGES + 1)[1:-1])
    present, which, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = 1 / counts if isinstance(choice, str) else _class_weights(choice, present.tolist(), classes)
    return WeightedRandomSampler(weights[which].tolist(), len(which))


def _rarest_label_weights(choice: Any, has: np.ndarray, classes: Callable[[], Sequence[str]]) -> np.ndarray:
    """A sample has the largest weight of its classes. Those with none count as one more class."""
    has = np.column_stack([has, ~has.any(1)])
    if isinstance(choice, str):
        weights = 1 / np.maximum(has.sum(0), 1)
    else:
        weights = np.append(_class_weights(choice, list(range(has.shape[1] - 1)), classes), 1)
    order = np.argsort(-weights)
    return np.asarray(weights[order][has[:, order].argmax(1)])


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
