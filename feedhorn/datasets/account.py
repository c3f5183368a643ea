"""How a folder or a table was read, for the audit to show."""

import logging
from dataclasses import dataclass, field

from feedhorn.text import printable

log = logging.getLogger("feedhorn")


@dataclass
class LeftOut:
    path: str  # a folder, or the first of the files
    count: int
    reason: str


@dataclass
class Account:
    """Where the splits and the labels came from, and which images are in no split."""

    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def leave_out(self, path: str, count: int, reason: str, asked: bool = False) -> None:
        """Record images that are not used. Unless the user `asked` for that, log it too."""
        if count:
            self.left_out.append(LeftOut(path, count, reason))
            if not asked:
                log.warning("Left out %d image(s) %s: %s", count, printable(reason), printable(path))


class NoLabelsError(FileNotFoundError, ValueError):
    """A source has images, but not two classes of them."""


class LayoutInDoubt(ValueError):
    """A folder can be read in more than one way. The message gives the argument for each, and the audit reports it."""


class ClassesInDoubt(NoLabelsError, LayoutInDoubt):
    """A folder's subfolders may be its classes, but its labels are more likely somewhere else."""
