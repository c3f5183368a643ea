"""A datamodule at a glance, as text and as HTML."""

import html
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from torch.utils.data import IterableDataset

from feedhorn.engine.pipeline.flattening import step_name
from feedhorn.explore.samples import steps_of
from feedhorn.text import printable


@dataclass
class Summary:
    title: str
    facts: list[str] = field(default_factory=list)
    rows: list[tuple[str, str, str, list[str]]] = field(default_factory=list)  # Split, size, path and steps.
    obstacles: dict[str, str] = field(default_factory=dict)  # For each split that cannot be shown, the reason.

    def add(self, split: str, dataset: Any, explained: list[str]) -> None:
        path, *notes = explained
        size = "a stream" if isinstance(dataset, IterableDataset) else f"{len(dataset):,} images"
        self.rows.append((split, size, path, _merged(notes) or list(map(step_name, steps_of(dataset)))))

    def _notes(self) -> list[str]:
        if not self.obstacles:
            return self.facts
        return [*self.facts, f"Not ready ({', '.join(self.obstacles)}): {next(iter(self.obstacles.values()))}"]

    def __str__(self) -> str:
        lines = [self.title, *(f"  {note}" for note in self._notes())]
        for split, size, path, steps in self.rows:
            lines += [f"  {split}: {size}; {path}", *(f"    {step}" for step in steps)]
        return "\n".join(map(printable, lines))

    def html(self) -> str:
        head = f"<p><b>{_text(self.title)}</b><br>{_text(*self._notes())}</p>"
        rows = [_row("td", *map(_text, cells), _text(*steps)) for *cells, steps in self.rows]
        table = f"<table>{_row('th', 'Split', 'Size', 'Engine', 'Transforms')}{''.join(rows)}</table>" if rows else ""
        # The class keeps MathJax from reading what lies between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{head}{table}</div>'


def _merged(notes: list[str]) -> list[str]:
    """One line for each run of steps that belong to one view and take one path."""
    parts = [(*name.rpartition(", ")[::2], how) for name, _, how in (note.partition(": ") for note in notes)]
    return [
        f"{view + ': ' if view else ''}{', '.join(name for _, name, _ in run)} ({how})"
        for (view, how), run in groupby(parts, lambda part: part[::2])
    ]


def _text(*lines: object) -> str:
    return "<br>".join(html.escape(printable(line)) for line in lines)


def _row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{cell}</{tag}>' for cell in cells) + "</tr>"
