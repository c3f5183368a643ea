"""Showing names that someone else chose."""

from collections.abc import Sequence


def printable(text: object) -> str:
    """One line, in which control characters and undecodable bytes are spelt out as escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def class_name(label: int, classes: Sequence[object]) -> str:
    return str(classes[label]) if 0 <= label < len(classes) else "unlabelled" if label == -1 else str(label)


def some(items: Sequence[object], limit: int) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more
