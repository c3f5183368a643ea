"""A pandas DataFrame as a table. pandas itself is never imported here."""

from typing import Any

import numpy as np

from feedhorn.datasets.class_labels import tidy
from feedhorn.datasets.columns import Column
from feedhorn.datasets.walk import split_of

ABSENT = "<NA>"  # not the empty text, which a frame can hold too


class FrameTable:
    """Its cells read as they would from the same table in a CSV file.

    A level of the index counts as a column if it is `wanted`, or holds splits, as `pd.concat` of a dict makes one.
    """

    def __init__(self, frame: Any, wanted: list[str], name: str = "The DataFrame") -> None:
        if not (hasattr(frame, "iloc") and hasattr(frame, "columns")):
            raise TypeError(f"Expected a pandas DataFrame, got a {type(frame).__name__}. For a file, use from_csv.")
        self.name, self._index = name, frame.index
        self._series = [frame.iloc[:, at] for at in range(frame.shape[1])]
        for at, level in enumerate(frame.index.names):
            values = frame.index.get_level_values(at)
            named = level is not None and str(level) in wanted
            if level not in frame.columns and (named or _holds_splits(values)):
                self._series.append(values.to_series(frame.index, f"index {at}" if level is None else level))
        self.headings = [tidy(str(series.name)) for series in self._series]

    @property
    def row_names(self) -> Any:
        return self._index

    def column(self, position: int) -> Column:
        return _as_column(self._series[position], self.headings[position])

    def sample(self, position: int) -> set[str]:
        return set(_as_column(self._series[position].iloc[:1000], "").values)

    def typed(self, position: int) -> np.ndarray | None:
        series = self._series[position]
        if (categories := getattr(series.dtype, "categories", None)) is not None:
            series = series.astype(float if categories.dtype.kind in "iub" and series.hasnans else categories.dtype)
        if series.dtype.kind in "iubf" and series.hasnans:
            return np.asarray(series.to_numpy(float, na_value=np.nan))
        if series.dtype.kind in "iubf":
            return np.array(series.to_numpy(getattr(series.dtype, "numpy_dtype", series.dtype)))
        return np.array(series.to_numpy(object)) if series.dtype.kind in "OU" else None

    def holds_numbers(self, position: int) -> bool:
        dtype = self._series[position].dtype
        return (dtype.categories.dtype if hasattr(dtype, "categories") else dtype).kind in "iuf"

    def as_given(self, position: int) -> Any:
        return self._series[position].copy()


def _holds_splits(level: Any) -> bool:
    return bool(len(level) and split_of(str(level[0])) and level.nunique() > 1)


def _as_column(series: Any, name: str) -> Column:
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # the cells are lists
        codes, distinct = series.astype(object).map(_as_text, na_action="ignore").factorize()
    values, codes = distinct.tolist(), codes.astype(np.int64)
    if (codes < 0).any():
        codes[codes < 0] = len(values)
        values.append(ABSENT)
    if series.dtype.kind in "iu":
        return Column(list(map(str, values)), codes, name)
    plain = set(map(type, values)) == {str} and list(map(str.strip, values)) == values
    return Column(values, codes, name) if plain else Column(values, codes, name).map(_as_text)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | tuple | set | np.ndarray):
        return repr(list(map(_as_text, value)))
    # A missing value makes floats of a whole column of ids.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
