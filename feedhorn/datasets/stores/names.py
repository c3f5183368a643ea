"""Finding rows and folders from many names, in flat buffers that forked workers share without copying."""

import os
import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np

from feedhorn.datasets.decode import UnreadableImageError

_NO_STEP = re.compile(r"(?<![^/])\.?/")


def short_hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest())


def below(root: str, path: str) -> str:
    """Return what follows `root` in a path, with forward slashes."""
    return path.removeprefix(root).replace(os.sep, "/").lstrip("/")


def as_path(key: str) -> str:
    """Return where a download would put an object. A key may hold `//` and `/./`, which a path cannot."""
    return _NO_STEP.sub("", key)


class Names:
    """Distinct relative paths under `root`. A name that ends in a slash is a folder."""

    def __init__(self, root: str, names: Sequence[str]) -> None:
        self.root = root
        hashes = np.fromiter(map(short_hash, names), np.uint64, len(names))
        order = np.argsort(hashes)
        self._hashes, self._rows = array("Q", hashes[order].tobytes()), array("q", order.astype(np.int64).tobytes())
        if len(same := np.flatnonzero(np.diff(hashes[order]) == 0)):
            raise ValueError(f"{root} holds {names[order[same[0]]]!r} twice. Rename or remove one.")

    def row(self, path: str) -> int:
        wanted = short_hash(below(self.root, path))
        at = bisect_left(self._hashes, wanted)
        if at == len(self._hashes) or self._hashes[at] != wanted:
            raise UnreadableImageError(path, "there is no such file")
        return self._rows[at]


class Folders(Names):
    """Names that can also be listed, folder by folder."""

    def __init__(self, root: str, names: Sequence[str]) -> None:
        super().__init__(root, names)
        files: dict[str, list[str]] = defaultdict(list)
        folders: dict[str, set[str]] = defaultdict(set)
        for name in names:
            folder, _, last = name.rpartition("/")
            files[folder].append(last)
        for folder in files:
            while folder:
                folder, _, last = folder.rpartition("/")
                folders[folder].add(last)
        self._listings = {folder: (_packed(files[folder]), _packed(folders[folder])) for folder in {*files, *folders}}

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        files, folders = self._listings.get(below(self.root, folder).rstrip("/"), ("", ""))
        return files.split("/")[:-1], folders.split("/")[:-1]


def _packed(names: Iterable[str]) -> str:
    return "".join(f"{name}/" for name in names if name)
