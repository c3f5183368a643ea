"""Errors in annotations, which always name the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from feedhorn.text import printable


class AnnotationError(ValueError):
    """An annotation or a mask is missing or malformed, or does not fit its image."""


def fault(path: object, cause: str) -> AnnotationError:
    return AnnotationError(printable(f"{path}: {cause}"))


@contextmanager
def parsing(path: object, expected: str) -> Iterator[None]:
    """Blame `path` for whatever goes wrong in taking it apart."""
    try:
        yield
    except AnnotationError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise fault(path, f"this is not {expected} ({cause}). Repair it, or export it again.") from error


def read_text(path: str) -> str:
    """A text file as editors save it: UTF-8 with or without a mark, or UTF-16 with one."""
    with open(path, "rb") as file, parsing(path, "UTF-8 text"):
        content = file.read()
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def read_lines(path: str) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
