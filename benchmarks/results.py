"""The figures of a run, and how they stand against the targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmarks.loaders import family
from benchmarks.workloads import WORKLOADS

FIRST_BATCH_SECONDS = {"feedhorn-cold": 10, "feedhorn": 1}
FLAT_MEMORY_PERCENT = 2


@dataclass
class Result:
    images: int
    first: float | None = None  # Images a second in the first epoch.
    firsts: list[float] = field(default_factory=list)  # Those of which `first` is the median, in order.
    later: float | None = None
    first_batch: float | None = None  # Seconds.
    peak: float | None = None  # MB.
    memory: list[float] = field(default_factory=list)  # MB after each epoch.


@dataclass
class Scan:
    folder: str
    loader: str
    files: int
    seconds: float
    held: float  # Bytes a file, beyond its relative path.
    peak: float


@dataclass
class Comparison:
    workload: str
    metric: str
    peer: str
    ours: float
    theirs: float
    target: float

    @property
    def label(self) -> str:
        if WORKLOADS[self.workload].data == "cifar":
            return self.workload
        return f"{self.workload}, {'first epoch' if self.metric == 'first' else 'later epochs'}"


Results = dict[str, dict[str, Result]]


def comparisons(results: Results) -> Iterator[Comparison]:
    """Each speed target whose loaders were both measured."""
    for name, found in results.items():
        for target in WORKLOADS[name].targets:
            rates = {loader: getattr(result, target.metric) for loader, result in found.items()}
            peers = [peer for peer in target.peers if peer in rates]
            if peers and "feedhorn" in rates:
                best = max(peers, key=rates.__getitem__)
                yield Comparison(name, target.metric, best, rates["feedhorn"], rates[best], target.ratio)


def limits(results: Results, scans: list[Scan]) -> Iterator[tuple[str, str, str, bool]]:
    """The other targets, as what was measured, its value, its target and whether that is met."""
    for name, found in results.items():
        # Only a cold run just before proves that the next one found its kernels on disk.
        for loader, limit in FIRST_BATCH_SECONDS.items() if "feedhorn-cold" in found else ():
            if loader in found and (seconds := found[loader].first_batch) is not None:
                state = "empty" if loader == "feedhorn-cold" else "filled"
                yield f"{name}: first batch, kernel cache {state}", f"{seconds:.2f} s", f"{limit} s", seconds <= limit
        for loader, result in found.items():
            if family(loader) == "feedhorn" and len(result.memory) > 2:
                growth = 100 * (result.memory[-1] / result.memory[1] - 1)
                what = f"{name}: {loader}'s memory, epoch 2 to {len(result.memory)}"
                yield what, f"{growth:+.1f}%", f"{FLAT_MEMORY_PERCENT}%", growth <= FLAT_MEMORY_PERCENT
    ours = {scan.folder: scan for scan in scans if scan.loader == "feedhorn"}
    for scan in scans:
        if scan.loader != "feedhorn" and scan.folder in ours:
            ratio = scan.seconds / ours[scan.folder].seconds
            yield f"scan of {scan.folder}: speed over torchvision", f"{ratio:.1f}x", "2x", ratio >= 2
        elif scan.loader == "feedhorn":
            yield f"scan of {scan.folder}: bytes a file beyond its path", f"{scan.held:.0f}", "200", scan.held < 200
