"""What an audit found, as objects, as text and as JSON."""

import html
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from feedhorn.datasets.account import LayoutInDoubt, LeftOut
from feedhorn.text import printable, some

_CLASS_ROWS, _FINDINGS = 30, 20


@dataclass
class Sample:
    split: str
    index: int  # In its split.
    path: str | None
    label: str | None


@dataclass
class Unreadable(Sample):
    cause: str


@dataclass
class Duplicate:
    """Samples with the same bytes. Copies in one split under one label are not a fault."""

    across_splits: bool
    across_labels: bool
    copies: list[Sample]


@dataclass
class SplitReport:
    count: int
    classes: dict[str, int]
    sizes: dict[str, int]  # "<width>x<height>", upright, the commonest first.
    modes: dict[str, int]  # Pillow's names.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    targets: dict[str, tuple[float, float, float]] = field(default_factory=dict)  # Least, mean and greatest.


@dataclass(repr=False)
class Audit:
    """Print it to read it. The text names files from `root` down, and shortens long lists; the fields hold all."""

    root: str | None
    splits: dict[str, SplitReport]
    unreadable: list[Unreadable]
    duplicates: list[Duplicate]
    problems: list[str] = field(default_factory=list)  # Faults of the set as a whole.
    reading: list[str] = field(default_factory=list)  # Where the splits and the labels came from.
    left_out: list[LeftOut] = field(default_factory=list)

    @classmethod
    def in_doubt(cls, doubt: LayoutInDoubt) -> "Audit":
        """A folder that can be read in several ways has no splits to check, so that is its one finding."""
        return cls(None, {}, [], [], [str(doubt)], ["No image was read, because the layout is in doubt."])

    @property
    def faults(self) -> int:
        leaks = sum(found.across_splits or found.across_labels for found in self.duplicates)
        return len(self.problems) + len(self.unreadable) + leaks

    @property
    def ok(self) -> bool:
        return not self.faults

    def to_json(self) -> str:
        return json.dumps({"ok": self.ok, "faults": self.faults, **asdict(self)}, indent=2)

    def __repr__(self) -> str:
        verdict = "No faults found." if self.ok else f"{self.faults:,} fault{'s' * (self.faults > 1)} found."
        lines = [*(self._table() if self.splits else ()), *self._images(), *self._findings(), "", verdict]
        return "\n".join(map(printable, lines)).lstrip("\n")

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def _table(self) -> Iterator[str]:
        reports = self.splits.values()
        names = list(dict.fromkeys(name for report in reports for name in report.classes))
        counts = {name: [report.classes.get(name, 0) for report in reports] for name in names}
        if len(names) > _CLASS_ROWS:
            names.sort(key=lambda name: -sum(counts[name]))
        rows = [[printable(name), *(f"{count:,}" for count in counts[name])] for name in names]
        if len(rows) > _CLASS_ROWS:  # The largest and the smallest.
            rows[10:-10] = [[f"({len(rows) - 20:,} more)", *["..."] * len(reports)]]
        rows = [["class", *self.splits], *rows, ["all", *(f"{report.count:,}" for report in reports)]]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        for name, *cells in rows:
            yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])

    def _images(self) -> Iterator[str]:
        for split, report in self.splits.items():
            if not report.sizes:
                continue
            sizes = sorted(report.sizes, key=lambda size: int(size.split("x")[0]) * int(size.split("x")[1]))
            span = f"; from {sizes[0]} to {sizes[-1]}" if len(sizes) > 3 else ""
            yield from ("", split, f"  sizes  {_tally(report.sizes, 3)}{span}", f"  modes  {_tally(report.modes, 12)}")
            for name, values in ("mean", report.mean), ("std", report.std):
                yield f"  {name:7}" + ", ".join(f"{value:.4f}" for value in values)
            for name, (least, mean, greatest) in report.targets.items():
                yield f"  {name} runs from {least:.6g} to {greatest:.6g}, with the mean {mean:.6g}"

    def _findings(self) -> Iterator[str]:
        if self.reading:
            yield from ("", "How it was read", *(f"  {self._short(note)}" for note in self.reading))
        gone = [f"{self._short(one.path)}: {one.count:,} image(s) {one.reason}" for one in self.left_out]
        yield from _section("Left out", gone)
        if self.problems:
            yield from ("", f"Problems: {len(self.problems):,}")
            yield from (f"  {line}" for problem in self.problems for line in problem.split("\n"))
        yield from _section("Unreadable files", [f"{self._name(bad)}: {bad.cause}" for bad in self.unreadable])
        kinds = {
            "Identical images in different splits": [one for one in self.duplicates if one.across_splits],
            "Identical images under different labels": [one for one in self.duplicates if one.across_labels],
            "Repeats within a class, which are no fault": [
                one for one in self.duplicates if not (one.across_splits or one.across_labels)
            ],
        }
        for title, groups in kinds.items():
            yield from _section(title, [self._copies(group.copies) for group in groups])

    def _copies(self, copies: list[Sample]) -> str:
        # One of each split and label comes first, so that a shortened list still shows the fault.
        firsts = {(copy.split, copy.label): copy.index for copy in reversed(copies)}
        ordered = sorted(copies, key=lambda copy: firsts[copy.split, copy.label] != copy.index)
        return some([f"{self._name(copy)} ({copy.split}, {copy.label or 'unlabelled'})" for copy in ordered], 3)

    def _name(self, sample: Sample) -> str:
        return self._short(sample.path) if sample.path else f"sample {sample.index}"

    def _short(self, text: str) -> str:
        """A path, or a text that ends in one, from `root` down."""
        if not self.root or self.root == os.sep:
            return text
        if text.endswith(" " + self.root):
            return text.removesuffix(self.root) + os.path.basename(self.root)
        return text.replace(os.path.join(self.root, ""), "", 1)


def _tally(counts: dict[str, int], limit: int) -> str:
    return some([f"{name} ({count:,})" for name, count in counts.items()], limit)


def _section(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield from ("", f"{title}: {len(lines):,}", *(f"  {line}" for line in lines[:_FINDINGS]))
    if len(lines) > _FINDINGS:
        yield f"  and {len(lines) - _FINDINGS:,} more, which the JSON report lists"
