"""The text above a picture's tiles."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedhorn.datasets.tasks import Task, as_array, label_text
from feedhorn.text import class_name, printable

_TOP = 3  # classes shown of a prediction that has a score for each of several


def prediction_text(prediction: Any, classes: Sequence[str], task: Task) -> str:
    """Scores may be logits or probabilities, so they are shown as they are, and no threshold is assumed."""
    values = as_array(prediction)
    if values.dtype.kind not in "iubf":
        return str(prediction)
    if values.size == 1 and values.dtype.kind != "f" and task == "multiclass":
        return class_name(int(values.item()), classes)
    if task == "regression" or values.size == 1:
        return ", ".join(f"{value:.4g}" for value in values.ravel().tolist())
    if values.ndim > 1 or (classes and len(values) != len(classes)):
        raise ValueError(
            f"A prediction must be one value, or one for each of {len(classes)} classes; got {values.shape}."
        )
    if task == "multilabel" and values.dtype.kind != "f":
        return label_text(values, classes, task)
    best = np.argsort(-values.astype(float), kind="stable")[: _TOP if task == "multilabel" else 1].tolist()
    return ", ".join(f"{class_name(label, classes)} {values[label]:.2f}" for label in best)


def fitted(text: str, width: float, lines: int) -> list[str]:
    """Wrap text to `width` times the font's size, at spaces where there are any, and cut what needs more `lines`."""
    rest, found = printable(text), list[str]()
    while rest:
        count = int(np.searchsorted(np.cumsum([_width(letter) for letter in rest[:200]]), width, "right"))
        if count < len(rest) and len(found) + 1 == lines:
            return [*found, rest[: max(1, count - 3)] + "…"]
        if count < len(rest) and (space := rest.rfind(" ", count // 2, count + 1)) > 0:
            count = space
        found.append(rest[:count])
        rest = rest[count:].lstrip()
    return found


def _width(letter: str) -> float:
    """At least what matplotlib's default font takes, as a share of its size."""
    if letter in "ijl.,:;'|/ ":
        return 0.36
    if letter in "MWmw@%" or not (letter.isascii() or "LATIN SMALL" in unicodedata.name(letter, "")):
        return 1.05
    return 0.66 if letter.islower() or letter.isdigit() or letter in "_-()" else 0.85
