"""A table's columns as targets, extra values, folds and groups."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedhorn.datasets.class_labels import MISSING, as_number, index_classes, tidy
from feedhorn.datasets.columns import Column, first
from feedhorn.datasets.tables.table_text import Table, where
from feedhorn.datasets.tasks import RowName, Task, as_extras

_FLAGS = {"true": 1.0, "false": 0.0}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,17})")
_ID = re.compile(r"0\d+|\d{19,}")  # whose digits a number would lose
_CLASS_HEADING = re.compile(r"class|label|categ|species|group|(?<![a-z])i(d|dx|ndex)$")
_QUANTITY_HEADING = re.compile(
    r"(?<![a-z])(age|year|month|day|price|cost|count|num|amount|quantity|score|rating|percent|weight|mass|height|width"
    r"|length|depth|area|volume|distance|duration|speed|angle|temperature)s?(?![a-z])"
)
_TAGS_HEADING = re.compile(r"(?<![a-z])(tags|keywords|genres|attributes)(?![a-z])")
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")
_MANY_CLASSES = 20


@dataclass(frozen=True)
class Values:
    """Targets that are numbers: float32 (N,) or (N, columns), with NaN where one is missing."""

    array: np.ndarray
    names: list[str]
    task: Task  # "multiclass" for one-hot columns


def read_labels(table: Table, positions: list[int], listed: bool, task: Task | None, separator: str | None) -> Any:
    """Return a `Column` of class names, or `Values`. `listed` says that the user gave a list of columns."""
    row_name = partial(where, table)
    if separator is not None:
        if not separator or len(positions) > 1 or task not in (None, "multilabel"):
            raise ValueError('label_separator is the text between the classes in one column, for task="multilabel".')
        return several_classes(table.column(positions[0]), separator, row_name)
    if len(positions) == 1 and task in (None, "multiclass"):
        column = table.column(positions[0])
        if task is None:
            _refuse_other_tasks(table, column)
        return column
    if task == "multilabel" and not listed:
        column = table.column(positions[0])
        if not all(cell in MISSING or _number(cell) is not None for cell in column.values):
            return several_classes(column, None, row_name)
    array = np.empty((len(table.row_names), len(positions)), np.float32)
    with np.errstate(over="ignore"):
        for place, position in enumerate(positions):
            array[:, place] = numbers(table, position)
    names = [table.headings[position] for position in positions]
    return Values(array[:, 0] if task == "regression" and not listed else array, names, task or "multiclass")


def several_classes(column: Column, separator: str | None, row_name: RowName) -> Values:
    """Read cells such as `cat dog`, or lists. An empty cell has no class."""
    cells = [None if cell and cell in MISSING else _class_list(cell, separator) for cell in column.values]
    if (
        row := first(np.array([cell is None for cell in cells])[column.codes] & ~column.where(MISSING.__contains__))
    ) is not None:
        raise ValueError(
            f"{row_name(row)}: {column[row]!r} is no list of classes. Say what is between them, as in "
            'label_separator=" ", or give label_column a list of 0/1 columns.'
        )
    if (hot := _multi_hot(cells)) is not None:
        return Values(hot[column.codes], list(map(str, range(hot.shape[1]))), "multilabel")
    names, index = index_classes({name for cell in cells for name in cell or ()}, [])
    distinct = np.zeros((len(cells), len(names)), np.float32)
    for row, cell in enumerate(cells):
        distinct[row, slice(None) if cell is None else [index[name] for name in cell]] = np.nan if cell is None else 1
    return Values(distinct[column.codes], names, "multilabel")


def _multi_hot(cells: list[list[str] | None]) -> np.ndarray | None:
    """Lists of one length that hold only 0 and 1 have a place for each class, and are not the classes' names."""
    lengths = {len(cell) for cell in cells if cell is not None}
    if len(lengths) != 1 or (width := lengths.pop()) < 2:
        return None
    if any(_number(name) not in (0, 1) for cell in cells for name in cell or ()):
        return None
    return np.array([[np.nan] * width if cell is None else list(map(_number, cell)) for cell in cells], np.float32)


def _class_list(cell: str, separator: str | None) -> list[str] | None:
    parts = cell.split(separator.strip() or None) if separator else None if cell else []
    if cell.startswith("[") and cell.endswith("]"):  # as pandas and JSON write a list, or NumPy without commas
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parts = list(map(str, ast.literal_eval(f"[{','.join(_ITEM.findall(cell[1:-1]))}]")))
    return None if parts is None else list(filter(None, map(tidy, parts)))


def _refuse_other_tasks(table: Table, column: Column) -> None:
    """Raise where one class a row is probably not what the column means."""
    labels, start = set(column.values) - MISSING - {"-1"}, f"{table.name} has the column {column.name!r}, whose"
    heading = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower()
    if len(labels) > 2 and all(re.fullmatch(r"-?\d+(\.0*)?", label) for label in labels):
        values = sorted(map(float, labels))
        if _may_be_quantity(values, heading, len(column.codes)):
            raise ValueError(
                f"{start} {len(labels):,} different numbers, from {values[0]:g} to {values[-1]:g}, could be a quantity "
                'or classes. Pass task="regression" or task="multiclass".'
            )
    if labels and all(label.startswith("[") and _class_list(label, None) is not None for label in labels):
        raise ValueError(
            f'{start} cells, such as {min(labels)!r}, are lists. Pass task="multilabel"; or task="multiclass" if each '
            "cell is one class."
        )
    for separator in " |,;":
        if joined := _joined(labels, separator, bool(_TAGS_HEADING.search(heading))):
            raise ValueError(
                f"{start} cells, such as {min(joined)!r}, seem to list several classes. Pass "
                f'task="multilabel", label_separator={separator!r}; or task="multiclass" if each cell is one class.'
            )


def _may_be_quantity(values: list[float], heading: str, rows: int) -> bool:
    """Class ids are called so, or count up from 0 or 1, or are few and each on several rows."""
    many, classes = len(values) > _MANY_CLASSES, _CLASS_HEADING.search(heading)
    if _QUANTITY_HEADING.search(heading) and (many or not classes):
        return True
    # Marks out of 100, and percentages, count up too.
    indices = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) and values[-1] != 100
    return not (indices or classes) and (many or (values[-1] > _MANY_CLASSES and 2 * len(values) > rows))


def _joined(labels: set[str], separator: str, called_tags: bool) -> list[str]:
    """The labels that seem to be several, with `separator` between them."""
    parts = {label: list(map(str.strip, label.split(separator))) for label in labels if separator in label}
    cells = list(parts.values())
    words = {word for cell in cells for word in cell}
    if all(map(str.isdecimal, words)):
        tags = separator != "," or max(map(len, cells), default=0) > 2  # 1,5 is a fractional number
    else:
        # Tags make as many combinations as there are tags, and each may come anywhere in one. In names such as
        # `ace of spades`, a word keeps its place.
        tags = len(cells) >= len(words) and (_moves(cells) or _moves([cell[::-1] for cell in cells]))
    if tags or called_tags:
        return list(parts)
    # Among many classes, a few are named after two others by chance, as ImageNet's `ski mask` is.
    joined = [label for label, cell in parts.items() if labels.issuperset(cell)]
    chance = 0 if len(labels) <= _MANY_CLASSES else 1 + len(labels) // 200
    return joined if len(joined) > chance or separator in "|;" else []


def _moves(cells: list[list[str]]) -> bool:
    """Whether a word that begins one cell comes later in another."""
    return not {cell[0] for cell in cells}.isdisjoint(word for cell in cells for word in cell[1:])


def numbers(table: Table, position: int) -> np.ndarray:
    """A column's numbers, with NaN where one is missing."""
    if (typed := table.typed(position)) is not None and typed.dtype != object:
        return typed
    column = table.column(position)
    if (found := _parsed(column.values)) is not None:
        return found[column.codes]
    row = first(column.where(lambda cell: cell not in MISSING and _number(cell) is None))
    unclear = first(column.where(lambda cell: "," in cell)) or 0
    problem = "is no number" if row is not None else "has a comma, which may divide thousands or begin decimals"
    row = unclear if row is None else row
    raise ValueError(
        f"{where(table, row)}: {column[row]!r} in the column {column.name!r} {problem}. Write it as in 1234.5."
    )


def _parsed(cells: Sequence[str]) -> np.ndarray | None:
    with suppress(ValueError):
        if "_" not in "".join(cells):  # Python reads 1_0 as 10
            return np.array(list(map(float, cells)))
    commas = [cell for cell in cells if "," in cell]
    if commas and (any("." in cell for cell in cells) or all(map(_THOUSANDS.fullmatch, commas))):
        return None
    found = [np.nan if cell in MISSING else _number(cell) for cell in cells]
    return None if None in found else np.array(found)


def _number(cell: str) -> float | None:
    return float(cell) if cell.lower().lstrip("+-") == "inf" else _FLAGS.get(cell.lower(), as_number(cell))


def read_extras(table: Table, positions: dict[str, int]) -> dict[str, np.ndarray]:
    columns = {name: _extra(table, position) for name, position in positions.items()}
    return as_extras(columns, len(table.row_names), partial(where, table))


def _extra(table: Table, position: int) -> np.ndarray:
    if (typed := table.typed(position)) is not None:
        return typed
    column = table.column(position)
    if all(map(_WHOLE.fullmatch, column.values)):
        return np.array(list(map(int, column.values)))[column.codes]
    if not any(map(_ID.fullmatch, column.values)) and (found := _parsed(column.values)) is not None:
        return found[column.codes].astype(bool if {cell.lower() for cell in column.values} <= _FLAGS.keys() else float)
    return np.array([None if cell in ("nan", "<NA>") else cell for cell in column.values], object)[column.codes]
