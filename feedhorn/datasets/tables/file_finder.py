"""Finding the file that a table's cell names."""

import os
from collections.abc import Iterable
from functools import cached_property

from feedhorn.datasets.paths import composed
from feedhorn.datasets.walk import Folder


class _Index:
    """The files of some folders by name and, for images, by name without the extension. Each map is made on demand."""

    def __init__(self, folders: Iterable[Folder]) -> None:
        self._folders = list(folders)

    def find(self, name: str) -> list[str]:
        name = name if name.isascii() else composed(name)
        files, clashes = self._map_for(name)
        return (clashes.get(name) or [files[name]]) if name in files else []

    def find_all(self, names: list[str]) -> list[str | None]:
        """The file of each name, or None where `find` must look closer."""
        files, clashes = self._map_for(names[0])
        return (
            [None if name in clashes else files.get(name) for name in names] if clashes else list(map(files.get, names))
        )

    def _map_for(self, name: str) -> tuple[dict[str, str], dict[str, list[str]]]:
        may_be_whole = "." in name or self._has_bare_names
        return self._by_name if may_be_whole and name in self._by_name[0] else self._by_stem

    @cached_property
    def _has_bare_names(self) -> bool:
        return any("." not in name for folder in self._folders for name in folder.others)

    @cached_property
    def _by_name(self) -> tuple[dict[str, str], dict[str, list[str]]]:
        return self._map([(folder, folder.images + folder.others) for folder in self._folders], stems=False)

    @cached_property
    def _by_stem(self) -> tuple[dict[str, str], dict[str, list[str]]]:
        return self._map([(folder, folder.images) for folder in self._folders], stems=True)

    @staticmethod
    def _map(listed: list[tuple[Folder, list[str]]], stems: bool) -> tuple[dict[str, str], dict[str, list[str]]]:
        keys: list[str] = []
        paths: list[str] = []
        for folder, names in listed:
            paths += map(os.path.join(folder.path, "").__add__, names)
            keys += [name.rpartition(".")[0] for name in names] if stems else names
        keys = keys if "".join(keys).isascii() else list(map(composed, keys))
        files = dict(zip(keys, paths, strict=True))
        clashes: dict[str, list[str]] = {}
        if len(files) < len(keys):
            for key, path in zip(keys, paths, strict=True):
                if files[key] != path:
                    clashes.setdefault(key, [files[key]]).insert(-1, path)
        return files, clashes


class FileFinder:
    """A cell is a path from the root, with or without its extension, or the bare name of a file anywhere below."""

    def __init__(self, root: Folder) -> None:
        self.root = root
        self._indexes: dict[str, _Index] = {}

    def find(self, cell: str) -> list[str]:
        """Every file that fits."""
        folder, slash, name = cell.replace("\\", "/").rpartition("/")
        found = self._index(folder + slash).find(name)
        return found if found or slash else self._everywhere.find(name)

    def find_all(self, cells: list[str], numbers: bool) -> list[str | None]:
        """The one file that fits each cell, or None. `numbers` may have lost zeros that the files' names have."""
        quick: list[str | None] = [None] * len(cells)
        if "/" not in cells[0] and "\\" not in cells[0]:
            quick = (self._index("") if self._index("").find(cells[0]) else self._everywhere).find_all(cells)
        if numbers:
            quick = [path or _only(self.find_number(cell)) for cell, path in zip(cells, quick, strict=True)]
        return [path or _only(self.find(cell)) for cell, path in zip(cells, quick, strict=True)]

    def find_number(self, number: str) -> list[str]:
        """The files whose names are a number with any zeros in front."""
        return self._by_number.get(number, [])

    @property
    def is_flat(self) -> bool:
        """Whether all that has been found lies in the root itself."""
        return not self.root.folders and set(self._indexes) <= {""}

    def _index(self, relative: str) -> _Index:
        if relative not in self._indexes:
            self._indexes[relative] = _Index(filter(None, [self.root.at(relative)]))
        return self._indexes[relative]

    @cached_property
    def _everywhere(self) -> _Index:
        return _Index(self.root.below())

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for folder in self.root.below():
            prefix = os.path.join(folder.path, "")
            for name in folder.images:
                found.setdefault(name.rpartition(".")[0].lstrip("0") or "0", []).append(prefix + name)
        return found


def _only(paths: list[str]) -> str | None:
    return paths[0] if len(paths) == 1 else None
