"""Label tables, as people and spreadsheets save them."""

import csv
import io
import os
import re
from collections import defaultdict
from functools import cache

from feedhorn.datasets.paths import composed
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.walk import IMAGE_SUFFIXES, Folder, open_folder

Row = tuple[int, list[str]]  # the line number and the cells


def read_table(
    table: StrPath, image_dir: StrPath, path_column: str | None = None, label_column: str | None = None
) -> tuple[list[str], list[str]]:
    """Return the full paths and the labels, as text, that a UTF-8 CSV file lists.

    Args:
        table: Cells are separated by commas, semicolons, tabs or bars.
        image_dir: The folder or archive that the paths start from. A path may lack its extension.
        path_column: The heading of the paths. A table of two columns needs neither name.
        label_column: The heading of the labels.
    """
    finder = _Finder(open_folder(image_dir, "image_dir must hold the images that the table lists."))
    rows = _read_rows(table)
    header, rows = _take_header(table, rows, [name for name in (path_column, label_column) if name is not None])
    path_column, label_column = _heading(header[1], path_column), _heading(header[1], label_column)
    path_at, label_at = _choose_columns(table, header, rows, path_column, label_column, finder)
    if path_column is None and label_column is None and _is_data(header, rows, path_at, label_at, finder):
        rows.insert(0, header)
    if not rows:
        raise ValueError(f"{table} has no rows below its header, {header[1]}.")
    width = max(position for position, cell in enumerate(header[1]) if cell) + 1
    seen: dict[str, tuple[int, str]] = {}
    for line, cells in rows:
        where, name, label = f"{table}, row {line}", cells[path_at], composed(cells[label_at])
        if any(cells[width:]):
            raise ValueError(f"{where} has more cells than the header: {cells}. Quote a cell that holds the separator.")
        files = finder.find(name)
        if not files:
            hint = "" if seen or path_column else " If this row is the header, pass path_column and label_column."
            raise FileNotFoundError(f"{where}: no image {name!r} in {finder.root}. Correct the row or image_dir.{hint}")
        if len(files) > 1:
            raise ValueError(f"{where}: {name!r} could be any of {files}. Add the extension.")
        if not label:
            raise ValueError(f"{where}: the label of {name!r} is empty. Fill it in, or remove the row.")
        first_line, first_label = seen.setdefault(files[0], (line, label))
        if first_label != label:
            raise ValueError(f"{where}: {name!r} is {label!r} here and {first_label!r} in row {first_line}. Keep one.")
    return list(seen), [label for _, label in seen.values()]


class _Finder:
    """Finds the files that a cell may mean, listing each folder once."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._index = cache(self._list)

    def find(self, cell: str) -> list[str]:
        folder, name = os.path.split(os.path.normpath(os.path.join(self.root, cell.replace("\\", "/"))))
        names = self._index(folder).get(composed(name), []) if cell else []
        return [os.path.join(folder, match) for match in ([name] if name in names else names)]

    @staticmethod
    def _list(path: str) -> dict[str, list[str]]:
        index = defaultdict(list)
        if os.path.isdir(path):
            folder = Folder(path)
            for name in folder.images + folder.others:
                index[composed(name)].append(name)
            for name in folder.images:
                index[composed(os.path.splitext(name)[0])].append(name)
        return index


def _read_rows(table: StrPath) -> list[Row]:
    """Return the rows that are not blank, stripped and padded to one length."""
    try:
        text = absolute(table).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f'{table} is not UTF-8 text ({error}). Save it as "CSV UTF-8".') from error
    # The separator is the one on the most lines. A comma loses ties, since it also occurs inside labels.
    sample = text.splitlines()[:1000]
    separator = max("\t;|,", key=lambda candidate: sum(candidate in line for line in sample))
    # Strict, or an unclosed quote would swallow the rows below it; but spaces after a quote do no harm.
    text = re.sub(f'" +(?=[{separator}\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = [(line, [cell.strip() for cell in cells]) for line, cells in enumerate(reader, 1)]
    except csv.Error as error:
        raise ValueError(
            f"{table}, at or above line {reader.line_num}: {error}. Look for an unclosed quote."
        ) from error
    width = max((len(cells) for _, cells in rows), default=0)
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows if any(cells)]


def _take_header(table: StrPath, rows: list[Row], names: list[str]) -> tuple[Row, list[Row]]:
    """Return the header and the rows below it. Titles above it lack the names, or have only one cell."""
    wide = [position for position, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1]
    if not wide:
        raise ValueError(f"{table} needs a column of paths and one of labels, separated by commas, semicolons or tabs.")
    for position in wide:
        if all(_heading(rows[position][1], name) for name in names):
            return rows[position], rows[position + 1 :]
    raise ValueError(f"{table} has no header with the columns {names}. It starts with {rows[wide[0]][1]}.")


def _heading(cells: list[str], name: str | None) -> str | None:
    """Return the cell that is `name`, in another letter case if need be."""
    if name is None or name in cells:
        return name
    return next((cell for cell in cells if cell.casefold() == name.casefold()), None)


def _choose_columns(
    table: StrPath, header: Row, rows: list[Row], path_column: str | None, label_column: str | None, finder: _Finder
) -> tuple[int, int]:
    headings = header[1]
    if repeated := [name for name in (path_column, label_column) if name and headings.count(name) > 1]:
        raise ValueError(f"{table} has several columns named {repeated[0]!r}. Rename all but one.")
    if path_column is not None and path_column == label_column:
        raise ValueError(f"path_column and label_column must differ, got {path_column!r} for both.")
    free = [position for position, name in enumerate(headings) if name and name not in (path_column, label_column)]
    if path_column is not None and label_column is not None:
        return headings.index(path_column), headings.index(label_column)
    if len(free) == 1 and path_column is not None:
        return headings.index(path_column), free[0]
    if len(free) == 1 and label_column is not None:
        return free[0], headings.index(label_column)
    if len(free) == 2 and path_column is None and label_column is None:
        # Labels such as 0 and 1 may name files too, but fewer distinct ones than the paths do.
        first, second = (
            sum(bool(finder.find(cell)) for cell in {cells[at] for _, cells in rows[:1000]}) for at in free
        )
        if first != second or not first:
            return (free[0], free[1]) if first >= second else (free[1], free[0])
    raise ValueError(f"{table}, row {header[0]}, has the columns {headings}. Pass path_column and label_column.")


def _is_data(header: Row, rows: list[Row], path_at: int, label_at: int, finder: _Finder) -> bool:
    """Whether the first row is a sample, in a table with no header."""
    name, label = header[1][path_at], header[1][label_at]
    if finder.find(name) or name.lower().endswith(IMAGE_SUFFIXES):
        return True
    return any(cells[label_at] == label and cells[path_at] != name for _, cells in rows)
