"""The figures as Markdown, padded so that they also read well in a terminal."""

import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import distributions
from pathlib import Path

import psutil

from benchmarks.loaders import WORKERS, family
from benchmarks.results import Comparison, Results, Scan, comparisons, limits
from benchmarks.workloads import TORCHVISION, WORKLOADS

PACKAGES = ("feedhorn", "torch", "torchvision", "pytorch-lightning", "numba", "pillow", "ffcv", "nvidia-dali")
HEADLINE_PEERS = {"torchvision": TORCHVISION, "FFCV": ("ffcv",), "DALI": ("dali",)}
NAMES = {
    "feedhorn-cold": "feedhorn, empty kernel cache",
    "feedhorn-500": "feedhorn, `max_side=500`",
    "feedhorn-disk": 'feedhorn, `cache="disk"`',
    "feedhorn-nocache": "feedhorn, `cache=None`",
    "torchvision-v1": "torchvision v1",
    "torchvision-v2": "torchvision v2",
    "ffcv": "FFCV",
    "ffcv-jpeg": "FFCV, shrunk JPEGs",
    "dali": "DALI",
}


def full(results: Results, scans: list[Scan]) -> str:
    sections = {
        "Speed against the targets, in images a second": table(
            ["Workload", "feedhorn", "Peer", "Peer's speed", "Ratio", "Target", "Verdict"],
            map(_comparison_row, comparisons(results)),
        ),
        "Start-up, memory and scanning against the targets": table(
            ["Measure", "Value", "Target", "Verdict"],
            ([*row, _verdict(met)] for *row, met in limits(results, scans)),
        ),
        "Every loader, in images a second": table(
            ["Workload", "Loader", "Images", "First epoch", "Later epochs", "First batch, s", "Peak MB"],
            _loader_rows(results),
        ),
        "feedhorn's memory after each epoch": table(
            ["Workload", "Loader", "MB"],
            (
                [name, NAMES.get(loader, loader), " / ".join(map(_number, result.memory))]
                for name, found in results.items()
                for loader, result in found.items()
                if family(loader) == "feedhorn" and result.memory
            ),
        ),
        "Scanning a folder, with bytes a file beyond its relative path": table(
            ["Folder", "Loader", "Files", "Seconds", "µs a file", "Bytes held", "Bytes at the peak"],
            (
                [
                    s.folder,
                    s.loader,
                    _number(s.files),
                    f"{s.seconds:.3f}",
                    f"{1e6 * s.seconds / s.files:.2f}",
                    _number(s.held),
                    _number(s.peak),
                ]
                for s in scans
            ),
        ),
    }
    return "\n\n".join([machine(), *(f"### {title}\n\n{text}" for title, text in sections.items() if text)])


def headline_rates(results: Results) -> Iterable[tuple[str, float, list[float]]]:
    for row in {c.label: c for c in comparisons(results) if WORKLOADS[c.workload].main}.values():
        rates = {loader: getattr(result, row.metric) for loader, result in results[row.workload].items()}
        yield row.label, row.ours, [max(rates.get(name) or 0 for name in names) for names in HEADLINE_PEERS.values()]


def _comparison_row(c: Comparison) -> list[str]:
    ratio = c.ours / c.theirs
    speeds = [_number(c.ours), NAMES[c.peer], _number(c.theirs)]
    return [c.label, *speeds, f"{ratio:.2f}x", f"{c.target:g}x", _verdict(ratio >= c.target)]


def _loader_rows(results: Results) -> Iterable[list[str]]:
    for name, found in results.items():
        for loader, r in found.items():
            start = f"{r.first_batch:.2f}" if WORKLOADS[name].main else ""
            first = " / ".join(map(_number, r.firsts or [r.first]))
            yield [name, NAMES.get(loader, loader), _number(r.images), first, _number(r.later), start, _number(r.peak)]


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    return f"{WORKERS} cores of {model}"


def machine() -> str:
    installed = {d.name.lower().replace("_", "-").partition("-cuda")[0]: d.version for d in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"Measured on {_processor()}, {memory}, {platform.system()}, Python {platform.python_version()}; {versions}."


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = list(rows)
    if not body:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
