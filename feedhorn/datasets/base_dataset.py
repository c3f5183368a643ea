"""The base of datasets that are downloaded once and kept as `.pt` files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import torch
from torch import Tensor

from feedhorn.datasets.archives import extract
from feedhorn.datasets.array_dataset import ArrayDataset, Transform
from feedhorn.datasets.download import fetch, fetch_unverified, find_copy, mismatch, sources
from feedhorn.datasets.parse_stamp import parse_stamp
from feedhorn.datasets.storage import StrPath, absolute, cache_entry, is_writable, locked, scratch
from feedhorn.datasets.tasks import as_labels
from feedhorn.text import printable

Caches = dict[Path, tuple[Tensor, Tensor]]


class LightDataset(ArrayDataset):
    """Downloads, verifies, extracts and caches a dataset. A subclass names its files and writes `parse`.

    Args:
        data_dir: The cache is kept in `<data_dir>/<DATASET_NAME>/complete`.
        train: The training split, or else the test split.
        transform: Receives each image as a PIL image.
        download: Whether to fetch what is missing. A local copy is adopted either way.
        root: torchvision's name for `data_dir`.
        target_transform: Applied to each label.

    A subclass in pl_bolts' style has neither `FILES` nor `parse`. It sets `dir_path`, `data` and `targets` and defines
    `__getitem__`, and the base only lends it `cached_folder_path`, `_download_from_url` and `_prepare_subset`.
    """

    DATASET_NAME: str
    BASE_URL: str | tuple[str, ...] = ()  # several are tried in turn
    FILES: dict[str, str] = {}  # file name: SHA-256
    # Folders, relative to `data_dir`, where another library leaves `FILES` or what `parse` reads.
    ADOPT_FROM: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    cache_folder_name = "complete"
    _home: Path | None = None
    _mapped: Tensor | None = None

    def __init__(
        self,
        data_dir: StrPath = ".",
        train: bool = True,
        transform: Transform | None = None,
        download: bool = True,
        *,
        root: StrPath | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if self._keeps_own_files:
            return
        if train not in (True, False) or callable(download):
            raise TypeError(
                f"The arguments are (data_dir, train, transform, download); got {train=} and {download=}. "
                "Pass any other by keyword."
            )
        self.dir_path, self.train = absolute(data_dir if root is None else root), bool(train)
        self._channels_last = None
        self._home = self.dir_path / self.DATASET_NAME
        if not (self._cache_file.exists() or is_writable(self._home)):
            self._home = cache_entry("datasets", self._home)
        super().__init__(*self._open(download), transform)
        self.target_transform = target_transform

    def parse(self, folder: Path, train: bool) -> tuple[Tensor, Tensor]:
        """Return uint8 images (N, C, H, W) and their labels from the extracted files."""
        raise NotImplementedError(f"{type(self).__name__} must define parse(folder, train).")

    @property
    def cached_folder_path(self) -> str:
        home = self._home or Path(self.dir_path, getattr(self, "DATASET_NAME", "light"))
        return str(home / self.cache_folder_name)

    @property
    def images(self) -> Tensor:
        """A uint8 (N, C, H, W) view of `data`. A subclass in pl_bolts' style may keep what it likes under this name."""
        own: Tensor | None = vars(self).get("images")
        return self._images if own is None else own

    @images.setter
    def images(self, images: Any) -> None:
        if type(self).__getitem__ is ArrayDataset.__getitem__:
            raise AttributeError("images is a view of data: assign data.")
        vars(self)["images"] = images

    @cached_property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {"_mapped": None}
        # Only a comparison shows an edit that was made through NumPy, or a cache that was built anew meanwhile.
        stored = self._mapped is not None and self.data is self._mapped and self._read(self._cache_file)
        if stored and torch.equal(self.data, stored[0]):
            del state["_data"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._keeps_own_files and "_data" not in state:
            return
        if "_data" not in state:
            self._data = self._mapped = _load(self._cache_file)[0]
        super().__setstate__({})

    @property
    def _keeps_own_files(self) -> bool:
        kind = type(self)
        return not self.FILES and kind.parse is LightDataset.parse and kind.__getitem__ is not ArrayDataset.__getitem__

    def _as_images(self, data: Any) -> Any:
        return data if self._keeps_own_files else super()._as_images(data)

    def _download_from_url(self, base_url: str, data_folder: StrPath, file_name: str) -> None:
        """Download one file, with retries but with no checksum."""
        fetch_unverified(urljoin(base_url, file_name), Path(data_folder, file_name))

    @staticmethod
    def _prepare_subset(
        full_data: Tensor, full_targets: Tensor, num_samples: int, labels: Iterable[int]
    ) -> tuple[Tensor, Tensor]:
        """The first `num_samples` samples of each of `labels`, in their original order."""
        keep = torch.cat([torch.where(full_targets == label)[0][:num_samples] for label in labels]).unique()
        return full_data[keep], full_targets[keep]

    def _open(self, download: bool) -> tuple[Tensor, Tensor]:
        """The cache's content, mapped. It is built first if need be."""
        cached = self._read(self._cache_file)
        if cached is None:
            self._prepare(download)
            cached = _load(self._cache_file)
        elif not (self._is_built_in("DATASET_NAME") or self._cache_file.with_suffix(".parse").exists()):
            # An older cache has no stamp. It is taken on trust once, so that later edits are seen.
            with suppress(OSError), locked(Path(self.cached_folder_path)):
                self._stamp(self._cache_file)
        self._mapped = cached[0]
        return cached

    @property
    def _part(self) -> Any:
        """What this instance passes to `parse`."""
        return self.train

    def _cache_names(self) -> dict[Any, str]:
        """The cache file of each part. They are built together, since extracting is the slow step."""
        return {True: "training.pt", False: "test.pt"}

    @property
    def _cache_file(self) -> Path:
        return Path(self.cached_folder_path, self._cache_names()[self._part])

    @cached_property
    def _parse_stamp(self) -> str:
        return parse_stamp(type(self))

    def _read(self, file: Path) -> tuple[Tensor, Tensor] | None:
        """Return a cache's content, or None if it is missing, damaged, or known to be of another `parse`."""
        try:
            if (stamp := file.with_suffix(".parse")).exists() and stamp.read_text("ascii") != self._parse_stamp:
                return None
            data, targets = _load(file)
            as_labels(targets, len(self._as_images(data)))
        except PermissionError:
            raise
        except Exception:  # torch.load has no one error for a damaged file
            return None
        return data, targets

    def _prepare(self, download: bool) -> None:
        """Build the cache from intact archives, or else from an unpacked copy, or else from a download."""
        home = self._home or self.dir_path
        downloads = home / "downloads"
        adopted = [self.dir_path / name for name in self.ADOPT_FROM if (self.dir_path / name).is_dir()]
        places = list(dict.fromkeys([downloads, self.dir_path / self.DATASET_NAME, self.dir_path, *adopted]))
        copies = {name: find_copy(name, sha256, places) for name, sha256 in self.FILES.items()}
        parsed = None if all(copies.values()) else self._adopt(adopted)
        if parsed is None and not (download or all(copies.values())):
            raise self._not_found(places)
        with locked(Path(self.cached_folder_path)), scratch(home / "extracted") as folder:
            if self._read(self._cache_file):  # another process built it while this one waited
                return
            if parsed is None:
                for name, copy in copies.items():
                    extract(copy or fetch(self._sources(), downloads / name, self.FILES[name]), folder)
            self._save(parsed or self._parse_missing(folder))

    def _sources(self) -> list[str]:
        hosts = [self.BASE_URL] if isinstance(self.BASE_URL, str) else self.BASE_URL
        return sources(self.DATASET_NAME, hosts, built_in=self._is_built_in("BASE_URL"))

    def _is_built_in(self, name: str) -> bool:
        return next((cls.__module__ for cls in type(self).__mro__ if name in vars(cls)), "").startswith("feedhorn.")

    def _adopt(self, folders: list[Path]) -> Caches | None:
        for folder in folders:
            with suppress(OSError, EOFError, ValueError):  # absent or cut short
                return self._parse_missing(folder)
        return None

    def _parse_missing(self, folder: Path) -> Caches:
        parsed = {}
        for part, name in self._cache_names().items():
            file = Path(self.cached_folder_path, name)
            if not self._read(file):
                data, labels = self.parse(folder, part)
                targets = torch.tensor(as_labels(labels, len(images := self._as_images(data))))
                parsed[file] = (data if isinstance(data, Tensor) else images, targets)
        return parsed

    def _save(self, parsed: Caches) -> None:
        for file, content in parsed.items():
            with scratch(file) as staging:
                try:
                    with open(staging / file.name, "wb") as stream:
                        torch.save(content, stream)
                        stream.flush()
                        os.fsync(stream.fileno())
                except RuntimeError as error:  # how torch reports a failed write
                    raise OSError(
                        printable(f"Cannot write {file}: {error.__context__ or error}. Is the disk full?")
                    ) from error
                (staging / file.name).replace(file)
            self._stamp(file)

    def _stamp(self, file: Path) -> None:
        with scratch(stamp := file.with_suffix(".parse")) as staging:
            (staging / stamp.name).write_text(self._parse_stamp, "ascii")
            (staging / stamp.name).replace(stamp)

    def _not_found(self, places: list[Path]) -> FileNotFoundError:
        present = [(place / name, sha256) for place in places for name, sha256 in self.FILES.items()]
        faults = [f" {file}: {why}." for file, sha256 in present if file.exists() and (why := mismatch(file, sha256))]
        state = "damaged or out of date" if self._cache_file.exists() else "missing"
        return FileNotFoundError(
            printable(
                f"{self._cache_file} is {state}, and {self.dir_path} "
                f"holds no complete copy of {self.DATASET_NAME} to build it from.{''.join(faults)} "
                "Pass download=True, or call the datamodule's prepare_data()."
            )
        )


def _load(file: Path) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):  # inference tensors could not be edited later
        return torch.load(file, weights_only=True, mmap=True, map_location="cpu")
