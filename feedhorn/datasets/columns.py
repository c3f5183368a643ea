"""A column of values, of which few are distinct."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Column:
    """Row `i` holds `values[codes[i]]`, so that a check or a conversion is made once for each distinct value."""

    values: list[Any]
    codes: NDArray[np.int64]
    name: str = ""

    @classmethod
    def of(cls, cells: Sequence[Any], name: str = "") -> "Column":
        index = dict(zip(dict.fromkeys(cells), count()))
        return cls(list(index), np.fromiter(map(index.__getitem__, cells), np.int64, len(cells)), name)

    def __getitem__(self, row: int) -> Any:
        return self.values[self.codes[row]]

    def map(self, change: Callable[[Any], Any]) -> "Column":
        """The column with each value changed. Values that become equal are merged."""
        changed = Column.of(list(map(change, self.values)))
        return Column(changed.values, changed.codes[self.codes], self.name)

    def where(self, test: Callable[[Any], object]) -> NDArray[np.bool_]:
        """For each row, whether its value passes `test`."""
        return np.array([bool(test(value)) for value in self.values], bool)[self.codes]

    def among(self, rows: NDArray[np.bool_]) -> list[Any]:
        """The distinct values of some rows."""
        return [self.values[code] for code in np.flatnonzero(np.bincount(self.codes[rows])).tolist()]

    def cells(self) -> list[Any]:
        return list(map(self.values.__getitem__, self.codes.tolist()))


def first(rows: NDArray[np.bool_]) -> int | None:
    """The first row that is true, if any is."""
    return int(rows.argmax()) if rows.any() else None
