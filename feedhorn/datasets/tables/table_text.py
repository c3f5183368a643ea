"""Tables as people and programs save them: CSV in its dialects, lines with a space, and JSON lines."""

import csv
import io
import json
import os
import re
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from feedhorn.datasets.class_labels import as_number, tidy
from feedhorn.datasets.columns import Column
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.tasks import text_array
from feedhorn.datasets.walk import IMAGE_SUFFIXES
from feedhorn.text import printable

Cells = tuple[str, ...]

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PATH_THEN_LABEL = re.compile(rf"(.*(?:{_SUFFIX})\"?) +([^\s,;|].*)", re.IGNORECASE)


class Table(Protocol):
    """Columns of text, in which a missing value is empty."""

    name: str
    headings: list[str]

    @property
    def row_names(self) -> Any:
        """What errors call each row."""

    def column(self, position: int) -> Column: ...

    def sample(self, position: int) -> set[str]:
        """The distinct cells among a column's first thousand."""

    def typed(self, position: int) -> np.ndarray | None:
        """A column's values in their own type, where the table has types."""

    def holds_numbers(self, position: int) -> bool: ...

    def as_given(self, position: int) -> Any:
        """A column as the user would want it back."""


class TextTable:
    """A file's table. Its header is the first row of several cells that has all the headings in `wanted`."""

    def __init__(
        self,
        path: StrPath,
        wanted: Sequence[str] = (),
        encoding: str = "utf-8",
        content: bytes | None = None,
        least_columns: int = 2,
    ) -> None:
        self.name, self._least_columns = printable(path), least_columns
        text = self._decode(absolute(path).read_bytes() if content is None else content, encoding)
        is_json = os.fspath(path).lower().endswith(".jsonl")
        rows = self._json_lines(text) if is_json else self._separated(text)
        filled = [at for at, cells in enumerate(rows) if "".join(cells).strip()]
        self._rows = rows if len(filled) == len(rows) else [rows[at] for at in filled]
        self._lines = np.array(filled) + (not is_json)  # JSON's header is on no line
        self._start = 1 + self._find_header(wanted)
        self.headings = list(map(tidy, self._rows[self._start - 1]))
        while not self.headings[-1]:
            self.headings.pop()

    @property
    def row_names(self) -> np.ndarray:
        return self._lines[self._start :]

    def column(self, position: int) -> Column:
        return Column.of(self._cells(position, len(self._rows)), self.headings[position])

    def sample(self, position: int) -> set[str]:
        return set(self._cells(position, 1000))

    def typed(self, position: int) -> None:
        return None

    def holds_numbers(self, position: int) -> bool:
        return all(cell.isdecimal() and (cell == "0" or cell[0] != "0") for cell in self.sample(position))

    def as_given(self, position: int) -> np.ndarray:
        return text_array(self._cells(position, len(self._rows)))

    def take_header_as_row(self) -> None:
        self._start -= 1

    def refuse_surplus_cells(self) -> None:
        width = len(self.headings)
        for row, cells in enumerate(self._rows[self._start :]):
            if len(cells) > width and "".join(cells[width:]).strip():
                raise ValueError(
                    f"{where(self, row)} has more cells than the header: {list(cells)}. "
                    "Quote a cell that holds the separator."
                )

    def _cells(self, position: int, count: int) -> list[str]:
        rows = self._rows[self._start : self._start + count]
        return [row[position].strip() if position < len(row) else "" for row in rows]

    def _decode(self, content: bytes, encoding: str) -> str:
        try:
            text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
            if "\0" in text:
                raise UnicodeError("it holds null characters")
        except UnicodeError as error:
            raise ValueError(
                f"{self.name} is not {encoding.upper()} text ({error}). Pass its encoding, such as "
                'encoding="cp1252" for Excel\'s Western CSV or encoding="utf-16", or save it as "CSV UTF-8".'
            ) from error
        return text.removeprefix("\ufeff")

    def _separated(self, text: str) -> list[Cells]:
        # The separator is the one on the most lines. A comma loses ties, since it also occurs inside labels.
        sample = [line for line in text[:200_000].split("\n")[:1000] if line.strip()]
        counts = {candidate: sum(candidate in line for line in sample) for candidate in "\t;|,"}
        separator = max(counts, key=counts.__getitem__)
        spaced = sum(bool(_PATH_THEN_LABEL.fullmatch(line.strip())) for line in sample if len(line) < 2000)
        if (not counts[separator] and self._least_columns > 1) or spaced > max(counts[separator], len(sample) / 2):
            return [_at_spaces(line.strip()) for line in text.split("\n")]
        # Strict, or an unclosed quote would swallow the rows below it; but spaces after a quote do no harm.
        text = re.sub(f'" +(?=[{separator}\n]|$)', '"', text)
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            return list(map(tuple, reader))
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, at or above line {reader.line_num}: {error}. Look for an unclosed quote."
            ) from error

    def _json_lines(self, text: str) -> list[Cells]:
        records = []
        for line, source in enumerate(text.split("\n"), 1):
            try:
                records.append(dict(json.loads(source)) if source.strip() else {})
            except (ValueError, TypeError, RecursionError) as error:
                raise ValueError(f"{self.name}, row {line}, is no JSON object: {error}. Correct that line.") from error
        keys = tuple(dict.fromkeys(key for record in records for key in record))
        return [keys, *(tuple(_as_cell(record.get(key)) for key in keys) for record in records)]

    def _find_header(self, wanted: Sequence[str]) -> int:
        """Titles above the header lack the names, or have only one cell."""
        wide = [
            at
            for at, cells in enumerate(self._rows[:1000])
            if sum(bool(cell.strip()) for cell in cells) >= self._least_columns
        ]
        if not wide:
            raise ValueError(
                f"{self.name} needs a column of paths and one of labels, separated by commas, semicolons or tabs."
            )
        for at in wide:
            if all(position_of(list(map(tidy, self._rows[at])), name) is not None for name in wanted):
                return at
        start = list(self._rows[wide[0]])
        raise ValueError(f"{self.name} has no header with the columns {list(wanted)}. It starts with {start}.")


def where(table: Table, row: int) -> str:
    return printable(f"{table.name}, row {table.row_names[row]}")


def position_of(headings: list[str], name: str) -> int | None:
    """Find a heading, in another letter case if need be."""
    name = tidy(name)
    if name in headings:
        return headings.index(name)
    return next((at for at, heading in enumerate(headings) if heading.casefold() == name.casefold()), None)


def _at_spaces(line: str) -> Cells:
    """A path may hold spaces, and so may a label after a path with an extension. Several numbers are several cells."""
    match = _PATH_THEN_LABEL.fullmatch(line) if len(line) < 2000 else None
    path, *rest = match.groups() if match else line.rsplit(None, 1) or [""]
    numbers = rest[0].split() if rest else []
    cells = path, *(numbers if all(as_number(word) is not None for word in numbers) else rest)
    return tuple(cell.strip('"') for cell in cells)


def _as_cell(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
