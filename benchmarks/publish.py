"""Record a benchmark's output, which is read from standard input, and renew the headline tables."""

import argparse
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.headlines import headline_table, rows_of
from benchmarks.results import Results, Scan

ROOT = Path(__file__).parents[1]
FIGURES, README, CONCLUSIONS = ROOT / "benchmarks" / "figures", ROOT / "README.md", ROOT / "docs" / "performance.md"
PAGE, CHART = FIGURES / "loaders.md", FIGURES / "loaders.svg"
START, END = "<!-- benchmark -->", "<!-- /benchmark -->"
COLOURS = {"feedhorn": "#d95f02", "torchvision": "#999999", "FFCV": "#1f78b4", "DALI": "#33a02c"}


def unmarked_page(own: Path = PAGE) -> Path | None:
    """A page that has no place for the figures. It is better found before the run than after."""
    for page in own, README, CONCLUSIONS:
        if not page.exists() or END not in page.read_text("utf-8").partition(START)[2]:
            return page
    return None


def _fill(page: Path, figures: str) -> None:
    before, _, rest = page.read_text("utf-8").partition(START)
    page.write_text(f"{before}{START}\n\n{figures.strip()}\n\n{END}{rest.partition(END)[2]}", "utf-8")


def renew_headlines() -> None:
    for page in README, CONCLUSIONS:
        _fill(page, headline_table(FIGURES, readme=page == README))


def write(results: Results, scans: list[Scan]) -> None:
    _fill(PAGE, report.full(results, scans))
    renew_headlines()
    draw(results)


def draw(results: Results) -> None:
    """A group of bars for each headline row, scaled to the group's fastest: the rows span four powers of ten."""
    from matplotlib import pyplot as plt

    bars: list[tuple[float, float, float, str]] = []
    ticks, y = {}, 0.0
    for label, ours, theirs in report.headline_rates(results):
        rates = {n: rate for n, rate in zip(("feedhorn", *report.HEADLINE_PEERS), (ours, *theirs), strict=True) if rate}
        bars += [(y + i, rate / max(rates.values()), rate, name) for i, (name, rate) in enumerate(rates.items())]
        ticks[y + (len(rates) - 1) / 2] = label.replace(", ", "\n")
        y += len(rates) + 0.8
    # Text stays text and ids are fixed, which keeps the file small and its changes few.
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "feedhorn", "font.size": 8}):
        figure, axes = plt.subplots(figsize=(7, 0.6 + 0.16 * y), layout="constrained")
        for place, length, rate, name in bars:
            axes.barh(place, length, color=COLOURS[name])
            axes.text(length + 0.01, place, f"{name} {rate:,.0f}", va="center")
        axes.set(title="Images a second", xticks=[], xlim=(0, 1.25), ylim=(y - 0.8, -1), frame_on=False)
        axes.set_yticks(list(ticks), list(ticks.values()))
        axes.tick_params(length=0)
        figure.savefig(CHART, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    names = sorted(page.stem for page in FIGURES.glob("*.md"))
    parser.add_argument("name", nargs="?", choices=names, help="without one, only the headline tables are renewed")
    name = parser.parse_args().name
    if page := unmarked_page(FIGURES / f"{name}.md" if name else PAGE):
        parser.error(f"{page} needs the lines {START} and {END}, between which the figures go")
    if name:
        if not list(rows_of(figures := sys.stdin.read())):
            parser.error("standard input holds no table, so no file was changed")
        _fill(FIGURES / f"{name}.md", figures)
    renew_headlines()


if __name__ == "__main__":
    main()
