"""Reading every sample once, to find what would spoil a run."""

import copy
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from simplejpeg import decode_jpeg_header
from tqdm import tqdm

from feedhorn.datasets import ImageFiles, PathList
from feedhorn.datasets.deep_images import PixelFormatError
from feedhorn.datasets.depth_check import check_depth
from feedhorn.datasets.stores.urls import is_url
from feedhorn.datasets.tasks import label_text, no_labels
from feedhorn.engine.generators import user_code
from feedhorn.engine.machine import cores
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.files import Files
from feedhorn.engine.sources.known_datasets import path_of, source_of
from feedhorn.engine.sources.wrappers import labels_of, unwrap
from feedhorn.explore.report import Audit, Duplicate, Sample, SplitReport, Unreadable
from feedhorn.explore.samples import plain, require_indices, unpack
from feedhorn.explore.statistics import Statistics, all_labels, label_counts, moments, task_in
from feedhorn.text import class_name

_MODES = {1: "L", 3: "RGB"}
_JPEG_MODES = {"Gray": "L", "YCbCr": "RGB", "RGB": "RGB", "CMYK": "CMYK", "YCCK": "CMYK"}
# Below this many pixels, an image costs more in Python's overhead than in work that threads can share.
_SMALL = 10_000
Findings = tuple[range, np.ndarray, list[Any], list[str]]  # A chunk, its moments, and its images' shapes and modes.


def audit(
    splits: Mapping[str, Any], classes: Sequence[str] = (), num_workers: int | None = None, progress: bool = True
) -> Audit:
    """Check datasets, given by the names of their splits."""
    surveys = [_Survey(name, dataset, classes) for name, dataset in splits.items()]
    threads = cores() if num_workers is None else num_workers
    total = sum(len(survey.rows) for survey in surveys)
    with tqdm(total=total, desc="Reading", unit=" images", leave=False, disable=not progress) as bar:
        reports = {survey.split: survey.run(threads, bar) for survey in surveys}
    unreadable = [survey.unreadable[index] for survey in surveys for index in sorted(survey.unreadable)]
    ends = [path if is_url(path) else os.path.abspath(path) for survey in surveys for path in survey.ends()]
    root = PathList.of([os.path.dirname(path) for path in ends]).root if ends else None
    report = Audit(root, reports, unreadable, list(_duplicates(surveys)))
    if surveys and isinstance(files := surveys[0].base, ImageFiles):
        if files.account is not None:
            report.reading, report.left_out = list(files.account.notes), list(files.account.left_out)
        try:
            check_depth(files)
        except PixelFormatError as error:
            report.problems.append(str(error))
    return report


class _Survey:
    """One split. All that is kept of a sound sample is its label and a hash."""

    def __init__(self, split: str, dataset: Any, classes: Sequence[str]) -> None:
        require_indices(dataset, "audit()")
        self.split, self.classes = split, classes
        self.base, self.rows = unwrap(plain(dataset))
        if isinstance(self.base, ImageFiles):
            self.base = copy.copy(self.base)
            self.base.max_side = None
        self.source = source_of(self.base)
        known = labels_of(dataset)
        self.labels, self._labelled = np.full(len(self.rows), -1) if known is None else known, known is not None
        self.task = task_in(dataset)
        self.hashes = np.zeros(len(self.rows), "S16")
        self.unreadable: dict[int, Unreadable] = {}

    def sample(self, index: int) -> Sample:
        label = self.labels[index]
        none = np.array_equal(label, no_labels(self.task, label.shape), equal_nan=True)
        name = None if none else label_text(label, self.classes, self.task)
        return Sample(self.split, index, path_of(self.base, int(self.rows[index])), name)

    def ends(self) -> list[str]:
        """The first and the last file. Files are in order, so the folder that holds these two holds them all."""
        return list(filter(None, (path_of(self.base, row) for row in (0, len(self.base) - 1))))

    def run(self, threads: int, bar: Any) -> SplitReport:
        count, total = len(self.rows), np.zeros((3, 1))
        size = 1024 if isinstance(self.source, Arrays) else min(32, 1 + count // (8 * max(threads, 1)))
        chunks = (range(start, min(start + size, count)) for start in range(0, count, size))
        sizes, modes = Counter[tuple[int, int]](), Counter[str]()
        with user_code(0), ThreadPoolExecutor(max(threads, 1), "audit") as pool:
            # The user's code may draw from the global generators, and so stays on this thread.
            usable = pool if threads and self.source is not None else None
            try:
                for chunk, sums, shapes, kinds in self._read_chunks(chunks, usable):
                    total = total + sums
                    sizes.update(shapes)
                    modes.update(kinds)
                    bar.update(len(chunk))
            finally:
                pool.shutdown(cancel_futures=True)
        mean, std = Statistics.of(total) if sizes else ((), ())
        by_size = {f"{width}x{height}": found for (height, width), found in sizes.most_common()}
        return SplitReport(count, self._classes(), by_size, dict(modes.most_common()), mean, std, self._targets())

    def _classes(self) -> dict[str, int]:
        if self.task == "regression":
            return {}
        counts = label_counts(self.labels)
        return {class_name(label, self.classes): counts[label] for label in all_labels([counts], self.classes)}

    def _targets(self) -> dict[str, tuple[float, float, float]]:
        if self.task != "regression" or np.isnan(self.labels).any():
            return {}
        return {
            class_name(number, self.classes): (
                float(values.min()),
                float(values.mean(dtype=float)),
                float(values.max()),
            )
            for number, values in enumerate(self.labels.reshape(len(self.labels), -1).T)
        }

    def _read_chunks(self, chunks: Iterator[range], pool: ThreadPoolExecutor | None) -> Iterator[Findings]:
        """Threads take over at the first chunk that they would not slow down."""
        for chunk in chunks:
            yield (found := self._read_all(chunk))
            if pool and (isinstance(self.source, Arrays) or found[1][0, 0] > _SMALL * len(chunk)):
                yield from pool.map(self._read_all, chunks)

    def _read_all(self, chunk: range) -> Findings:
        if isinstance(self.source, Arrays):
            images = np.ascontiguousarray(self.source.pixels[self.rows[chunk.start : chunk.stop]])
            self.hashes[chunk.start : chunk.stop] = [sha256(image).digest() for image in images]
            return chunk, moments(images), [images.shape[2:]] * len(chunk), [_MODES[images.shape[1]]] * len(chunk)
        total, shapes, modes = np.zeros((3, 1)), [], []
        small: defaultdict[Any, list[np.ndarray]] = defaultdict(list)
        for index in chunk:
            try:
                pixels, mode = self._read(index)
            except (OSError, PixelFormatError, ImportError, Image.DecompressionBombError) as error:
                sample = self.sample(index)
                sample.path = sample.path or getattr(error, "path", None)  # Under a ConcatDataset, say.
                self.unreadable[index] = Unreadable(**vars(sample), cause=getattr(error, "cause", str(error)))
            else:
                if pixels[0].size < _SMALL:
                    small[pixels.shape, pixels.dtype].append(pixels)
                else:
                    total = total + moments(pixels.swapaxes(0, 1))
                shapes.append(pixels.shape[1:])
                modes.append(mode)
        return chunk, sum((moments(np.stack(alike)) for alike in small.values()), total), shapes, modes

    def _read(self, index: int) -> tuple[np.ndarray, str]:
        """A sample's pixels as (C, H, W), and the mode that it is stored in."""
        row = int(self.rows[index])
        path = path_of(self.base, row)
        if path and isinstance(self.source, Files):
            pixels = self.source.decode(path, None).transpose(2, 0, 1)
        else:
            (pixels, *_), label = unpack(self.base[row])
            if not self._labelled:
                self.labels[index] = label
        mode = _MODES.get(len(pixels), f"{len(pixels)} channels")
        if path is None:
            content = pixels.tobytes() + repr(pixels.shape).encode()
        else:
            store = self.base.store if isinstance(self.base, ImageFiles) else None
            content = Path(path).read_bytes() if store is None else store.read(path)
            with suppress(Exception):  # Read by a plug-in or by the user's loader.
                mode = _stored_mode(content)
        self.hashes[index] = sha256(content).digest()
        return pixels, mode


def _stored_mode(content: bytes) -> str:
    # Pillow takes longer over a small JPEG's header than the decoder does over its pixels.
    if content.startswith(b"\xff\xd8"):
        return _JPEG_MODES[decode_jpeg_header(content, strict=False)[2]]
    return Image.open(io.BytesIO(content)).mode


def _duplicates(surveys: list[_Survey]) -> Iterator[Duplicate]:
    hashes = np.concatenate([np.zeros(0, "S16"), *(survey.hashes for survey in surveys)])
    _, group, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    repeated, start = (counts[group] > 1) & (hashes != b""), 0
    groups: dict[int, list[Sample]] = {}
    for survey in surveys:
        for index in np.flatnonzero(repeated[start : start + len(survey.rows)]).tolist():
            groups.setdefault(group[start + index], []).append(survey.sample(index))
        start += len(survey.rows)
    for found in groups.values():
        # A file that is predicted on as well as trained on or tested is no copy of itself.
        others = {one.path for one in found if one.split != "predict" and one.path}
        copies = [one for one in found if one.split != "predict" or one.path not in others]
        if len(copies) < 2:
            continue
        splits, labels = {one.split for one in copies}, {one.label for one in copies} - {None}
        yield Duplicate(len(splits) > 1, len(labels) > 1, copies)
