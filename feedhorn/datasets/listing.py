"""Files with what a list, a table or a rule says of each, before they are divided into splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.account import Account
from feedhorn.datasets.columns import Column
from feedhorn.datasets.paths import PathList
from feedhorn.datasets.stores.protocol import ByteStore
from feedhorn.datasets.tables.table_rows import Rows
from feedhorn.datasets.tables.table_values import Values
from feedhorn.datasets.tasks import Extras, Task
from feedhorn.text import printable

TRAIN, VAL, TEST, PREDICT = range(4)


@dataclass
class Listing:
    """Files that exist, in the order given."""

    paths: Sequence[str]
    labels: Column | Values
    splits: NDArray[np.int64]
    account: Account = field(default_factory=Account)
    source: str = ""  # the table
    row_names: Any = None  # its line numbers, or its index
    store: ByteStore | None = None
    rows: Rows | None = None
    extras: Extras = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.labels.task if isinstance(self.labels, Values) else "multiclass"

    @property
    def classes(self) -> Column:
        """The labels, where each is one class."""
        assert isinstance(self.labels, Column)
        return self.labels

    def packed(self) -> "Listing":
        """The same in flat arrays, for keeping."""
        return self if isinstance(self.paths, PathList) else replace(self, paths=PathList.of(self.paths))

    def name(self, row: int) -> Any:
        """A file, as the user gave it."""
        return self.paths[row] if self.rows is None else self.rows.names.take([row]).tolist()[0]

    def label(self, row: int) -> Any:
        return self.labels.array[row].tolist() if isinstance(self.labels, Values) else self.labels[row]

    def where(self, row: int) -> str:
        """A row, for an error message."""
        if self.row_names is None:
            return printable(f"{self.paths[row]} (row {row})" if self.rows else self.paths[row])
        return printable(f"{self.source}, row {self.row_names[row]}")
