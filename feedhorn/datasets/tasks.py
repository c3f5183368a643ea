"""What a sample's target is: a class, several classes, or numbers; and the extra columns that come with it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from feedhorn.datasets.columns import first
from feedhorn.text import class_name

Task = Literal["multiclass", "multilabel", "regression"]
Extras = dict[str, np.ndarray]
RowName = Callable[[int], str]

_SHORT_TEXT = 64  # longer texts are not padded to one width


def check_task(task: object) -> None:
    if task is not None and task not in get_args(Task):
        raise ValueError(f"task must be 'multiclass', 'multilabel' or 'regression'; got {task!r}.")


def task_of(labels: np.ndarray) -> Task:
    """The task that checked labels serve."""
    if labels.dtype.kind != "f":
        return "multiclass"
    return "multilabel" if labels.ndim == 2 and np.isin(labels, (-1, 0, 1)).all() else "regression"


def no_labels(task: Task, shape: tuple[int, ...]) -> np.ndarray:
    """-1 is a value like any other in regression, so there it is NaN that stands for none."""
    dtype = np.int64 if task == "multiclass" else np.float32
    return np.full(shape, np.nan if task == "regression" else -1, dtype)


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    array = np.asarray(values)
    if array.dtype == object:  # as pandas' nullable and mixed columns give
        cells = [np.nan if cell is None or type(cell).__name__ == "NAType" else cell for cell in array.flat]
        if not any(isinstance(cell, str) for cell in cells):
            return np.array(cells).reshape(*array.shape, *np.shape(cells[0] if cells else 0))
    return array


def numbered_row(row: int) -> str:
    return f"Row {row}"


def as_labels(labels: Any, count: int) -> np.ndarray:
    """Return `count` integer labels as int64 (count,)."""
    array = as_array(labels)
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"There must be one label for each of the {count} images, got labels of shape {array.shape}. "
            'For several, pass task="multilabel" or task="regression".'
        )
    if count and array.dtype.kind not in "iub":
        raise TypeError(
            f"Labels must be integer class indices, got {array.dtype} such as {array.flat[0]}. "
            'To predict numbers, pass task="regression".'
        )
    return array.reshape(count).astype(np.int64, copy=False)


def evident_task(labels: Any) -> Task:
    """The task of an array that can serve only one. One-hot rows, and floats that are whole, may be classes."""
    if not hasattr(labels, "shape") or (array := as_array(labels)).dtype.kind not in "iubf":
        return "multiclass"
    if array.ndim == 2 and array.shape[1] > 1 and np.isin(array, (0, 1)).all():
        return "multiclass" if (array.sum(1) == 1).all() else "multilabel"
    return "regression" if array.dtype.kind == "f" and (array != array.round()).any() else "multiclass"


def as_targets(labels: Any, count: int, task: Task, where: RowName = numbered_row) -> np.ndarray:
    """Return `count` labels as a batch holds them: int64 (count,) for classes, and otherwise float32."""
    check_task(task)
    array = as_array(labels)
    if task == "multiclass":
        if array.ndim == 2 and array.shape[1] > 1 and len(array) == count:
            return one_hot_classes(as_targets(array, count, "multilabel", where), where)
        return as_labels(array, count)
    if array.dtype.kind not in "iubf" or array.ndim not in (1, 2) or len(array) != count:
        raise ValueError(
            f"For {task}, labels must be numbers of shape ({count},) or ({count}, columns); got {array.dtype} of shape "
            f"{array.shape}."
        )
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    check_values(array, task, where)
    return array.reshape(count, -1) if task == "multilabel" else array


def check_values(
    values: np.ndarray, task: Task, where: RowName, names: Sequence[str] = (), rows: np.ndarray | bool = True
) -> None:
    """Raise for the first of `rows` that lacks a value, or holds one that the task has no use for."""
    table = values.reshape(len(values), -1)
    wrong = ~np.isfinite(table) if task == "regression" else (table != 0) & (table != 1)
    if (row := first(wrong.any(1) & rows)) is not None:
        column = int(wrong[row].argmax())
        value, name = table[row, column], repr(names[column]) if names else "the label"
        problem = "is missing" if np.isnan(value) else f"is {value:g}"
        wanted = "a finite number" if task == "regression" else "0 or 1"
        raise ValueError(f"{where(row)}: {name} {problem}, and must be {wanted}. Correct it, or leave the row out.")


def one_hot_classes(values: np.ndarray, where: RowName, rows: np.ndarray | bool = True) -> np.ndarray:
    if (row := first((values.sum(1) != 1) & rows)) is not None:
        raise ValueError(
            f"{where(row)} has {values[row].sum():g} classes, and one-hot columns must give one. "
            'For any number of classes a row, pass task="multilabel".'
        )
    return values.argmax(1)


def as_extras(columns: Mapping[str, Any] | None, count: int, where: RowName = numbered_row) -> Extras:
    """Return a user's `extra_columns` as int64, float32, booleans or text."""
    if columns is not None and not hasattr(columns, "items"):
        raise TypeError(f"Here extra_columns must be a dict from a name to each image's value; got {columns!r}.")
    extras = {}
    for name, values in () if columns is None else columns.items():
        array = as_array(np.array(values, object) if isinstance(values, list | tuple) else values)
        if not array.ndim or len(array) != count or array.dtype.kind not in "iubfUO":
            raise ValueError(
                f"The extra column {name!r} must have a number or a text for each of the {count} images; got "
                f"{array.dtype} of shape {array.shape}."
            )
        if array.dtype.kind in "UO":
            cells = array.tolist()
            wrong = np.array([not (isinstance(cell, str) and cell) for cell in cells], bool)
            array = array if wrong.any() else text_array(cells)
        else:
            with np.errstate(over="ignore"):
                array = array.astype({"f": np.float32, "b": bool}.get(array.dtype.kind, np.int64), copy=False)
            wrong = ~np.isfinite(array).reshape(count, -1).all(1)
        if (row := first(wrong)) is not None:
            raise ValueError(
                f"{where(row)}: the extra column {name!r} is missing or not finite, got "
                f"{array[row : row + 1].tolist()[0]!r}. Fill it in, or leave the row out."
            )
        extras[str(name)] = array
    return extras


def text_array(texts: Sequence[str]) -> np.ndarray:
    return np.array(texts, str if max(map(len, texts), default=0) <= _SHORT_TEXT else object)


def sample_value(column: np.ndarray, row: int) -> Any:
    """One row's value, in a form that torch's collation turns into the column's own type."""
    return torch.tensor(column[row]) if column.dtype.kind == "f" or column.ndim > 1 else column.item(row)


def extras_at(extras: Extras, row: int) -> tuple[dict[str, Any], ...]:
    """The last part of a sample, which is absent without extra columns."""
    return ({name: sample_value(column, row) for name, column in extras.items()},) if extras else ()


def label_text(label: Any, classes: Sequence[object], task: Task) -> str:
    """One sample's target, for people to read."""
    if task == "multiclass":
        return class_name(int(label), classes)
    if (np.isnan(label) if task == "regression" else label == -1).all():
        return "unlabelled"
    if task == "multilabel":
        return ", ".join(class_name(int(at), classes) for at in np.flatnonzero(label)) or "no class"
    return ", ".join(f"{value:.6g}" for value in np.atleast_1d(label).tolist())
