"""Which labels are classes, and in what order."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

from feedhorn.datasets.paths import composed

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]\d+)?")
_MINUS_ONE = re.compile(r"[-\u2212]1([.,]0*)?")
_SPACE = re.compile(r"\s")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))
# What pandas, R, databases and spreadsheets write in place of a value.
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "NULL", "null", "#VALUE!", "#REF!", "#DIV/0!"}


def tidy(label: str) -> str:
    """One spelling for labels that look the same: plain spaces, and nothing invisible."""
    return _SPACE.sub(" ", composed(label).translate(_INVISIBLE)).strip()


def is_minus_one(label: Any) -> bool:
    return bool(_MINUS_ONE.fullmatch(label)) if isinstance(label, str) else label == -1


def as_number(label: str) -> float | None:
    return float(label.replace(",", ".")) if _NUMBER.fullmatch(label) else None


def index_classes(found: Collection[Any], chosen: list[str]) -> tuple[list[str], dict[Any, int]]:
    """Return the classes for these distinct labels, all names or all indices, and the index of each that is used."""
    if not all(isinstance(label, str) for label in found):
        return _by_index(found, chosen)
    wanted = list(map(tidy, chosen))
    if chosen and set(found).isdisjoint(wanted) and all(name.isdecimal() for name in found):  # a table of indices
        return _by_index({int(name) for name in found}, chosen)[0], {name: int(name) for name in found}
    if absent := sorted(set(wanted).difference(found)):
        raise ValueError(f"No file has the labels {absent}, which classes names. The labels are {sorted(found)[:20]}.")
    names = wanted or _sorted_names(found)
    return chosen or names, {name: label for label, name in enumerate(names)}


def _by_index(found: Collection[int], chosen: list[str]) -> tuple[list[str], dict[Any, int]]:
    count = len(chosen) or max(found) + 1
    if outside := sorted(label for label in found if not 0 <= label < count):
        raise ValueError(f"Labels must be -1 or index the {count} classes, got {outside[:5]}.")
    return chosen or [str(label) for label in range(count)], {label: label for label in found}


def _sorted_names(found: Iterable[str]) -> list[str]:
    """Sort numbers by value, so that "10" keeps the index 10, and refuse what looks like one label typed two ways."""
    names = sorted(found)
    numeric = all(re.fullmatch(r"-?\d+(\.\d+)?([eE]\+\d+)?", name) for name in names)
    seen: dict[Any, str] = {}
    for name in names:
        key = float(name) if numeric else " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        if (first := seen.setdefault(key, name)) != name:
            raise ValueError(
                f"The labels {first!r} and {name!r} look like one class. Spell them alike, or list both in classes."
            )
    return sorted(names, key=float) if numeric else names
