"""What the rest of feedhorn asks of a store."""

from collections.abc import Sequence
from typing import Protocol


class ByteStore(Protocol):
    """Encoded images, by path. A path here is only a name: it is safe to show, and `open` cannot read it.

    A store is safe in threads, and survives forking and pickling.
    """

    numbered: bool = False  # Whether a path has its row's number where a file's would have its folder.

    def read(self, path: str) -> bytes:
        """Return an image's bytes.

        Raises:
            UnreadableImageError: This one image is missing or damaged.
            StoreError: The store failed, which says nothing about the image.
        """

    def stamp(self, path: str) -> str:
        """Return text that changes when the image's content does. It costs no request."""

    def expect(self, paths: Sequence[str]) -> object:
        """Start to fetch these images for `read`, without waiting. They are dropped with the result, so keep it."""
        return None

    def preview(self, paths: Sequence[str]) -> object:
        """As `expect`, for a look at images that a loader will ask for later. It need not fetch them again."""
        return self.expect(paths)


class Tree(ByteStore, Protocol):
    """A store with folders. Every path in it is `root`, or `os.path.join(root, ...)`. `root` may be a URL."""

    root: str

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """Return new lists of the names of a folder's files and of its subfolders: empty if there is no such folder."""


class StoreError(RuntimeError):
    """A store timed out, refused or changed. No `on_error` skips this, since the image may be sound."""
