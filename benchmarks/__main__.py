"""Time feedhorn beside torchvision, and beside FFCV and DALI where they are installed."""

import argparse
import os
import sys
import traceback
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import publish, report
from benchmarks.data import CIFAR_CACHE, Sources, list_photos
from benchmarks.loaders import LIBRARIES, family
from benchmarks.processes import run
from benchmarks.results import Results, Scan
from benchmarks.scan import make_empty_files
from benchmarks.workloads import LOADERS, WORKLOADS, Workload


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names, add = [*WORKLOADS, "scan"], parser.add_argument
    add("--data", type=Path, default=os.environ.get("FEEDHORN_TEST_DATA"), help="holds cifar/, photos/ and cifar-jpeg/")
    add("--photos", type=Path, help="any folder with JPEGs below it (default: DATA/photos)")
    add("--only", nargs="+", choices=names, default=names, metavar="WORKLOAD", help=", ".join(names))
    add("--loaders", nargs="+", choices=LOADERS, default=LOADERS, metavar="NAME", help=", ".join(LOADERS))
    add("--repeats", type=int, default=3, help="the fewest timed epochs behind a median (default: 3)")
    add("--write", action="store_true", help="record the figures in benchmarks/figures/ and the headline tables")
    args = parser.parse_args()
    args.photos = args.photos or (args.data and args.data / "photos")
    if args.repeats < 1:
        parser.error(f"--repeats must be 1 or more; got {args.repeats}")
    if not args.photos:
        parser.error("there are no images: pass --data or --photos, or set FEEDHORN_TEST_DATA")
    if not args.data:
        note("Skipping CIFAR: it needs --data.")
        args.only = [name for name in args.only if not name.startswith("cifar")]
    kinds = {WORKLOADS[name].data for name in args.only if name in WORKLOADS}
    if "cifar" in kinds and not (cache := args.data / "cifar" / CIFAR_CACHE / "training.pt").exists():
        parser.error(f"{cache} is missing: CIFAR10DataModule({str(args.data / 'cifar')!r}).prepare_data() makes it")
    if kinds - {"cifar"} and not list_photos(args.photos):
        parser.error(f"there is no JPEG below {args.photos}: name another folder with --photos")
    if args.write and (page := publish.unmarked_page()):
        parser.error(f"{page} needs the lines {publish.START} and {publish.END}, between which --write writes")
    missing = {name for name in map(family, args.loaders) if not find_spec(LIBRARIES[name][0])}
    if missing:
        note(f"Skipping {' and '.join(sorted(missing))}: not installed (see benchmarks/README.md).")
    args.loaders = [name for name in args.loaders if family(name) not in missing]
    return args


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_workloads(args: argparse.Namespace, sources: Sources, failures: list[str]) -> Results:
    results: Results = defaultdict(dict)
    chosen = [workload for workload in WORKLOADS.values() if workload.name in args.only]
    for main in True, False:
        jobs = [(w, name) for w in chosen if w.main == main for name in w.loaders if name in args.loaders]
        folders = run("measure.stage", jobs, sources, new_interpreter=main) if jobs else []
        for (workload, name), folder in zip(jobs, folders, strict=True):
            note(f"{workload.name}: {name}")
            env = environment(workload, name, args, sources)
            try:
                result = run("measure.measure", workload, name, folder, args.repeats, new_interpreter=main, env=env)
            except Exception:  # One broken loader should not cost the whole run.
                traceback.print_exc()
                failures.append(f"{name} on {workload.name}")
            else:
                results[workload.name][name] = result
    return results


def environment(workload: Workload, name: str, args: argparse.Namespace, sources: Sources) -> dict[str, str]:
    if family(name) == "ffcv":
        # Numba prefers TBB, which comes with OpenCV's system packages, and FFCV is markedly slower on it.
        return {"NUMBA_THREADING_LAYER": "omp"}
    # The cold run starts on an empty kernel cache, and feedhorn's other runs of that workload on what it left.
    cold = family(name) == "feedhorn" and "feedhorn-cold" in workload.loaders and "feedhorn-cold" in args.loaders
    return {"NUMBA_CACHE_DIR": str(sources.scratch / f"kernels-{workload.name}")} if cold else {}


def run_scans(args: argparse.Namespace, scratch: Path) -> list[Scan]:
    loaders = [name for name in ("feedhorn", "torchvision") if name in map(family, args.loaders)]
    jobs = []
    if args.data and (real := args.data / "cifar-jpeg").exists():
        jobs.append(("CIFAR-10 as JPEGs", [real / "train", real / "test"], loaders))
    for count, names in (60_000, loaders), (600_000, [name for name in loaders if name == "feedhorn"]):
        if names:
            jobs.append((f"{count:,} empty files", [make_empty_files(scratch / f"empty-{count}", count)], names))
    note("scan")
    return [run("scan.scan", label, name, roots, args.repeats) for label, roots, names in jobs for name in names]


def main() -> None:
    args = parse()
    failures: list[str] = []
    with TemporaryDirectory(prefix="feedhorn-benchmark-") as scratch:
        results = run_workloads(args, Sources(args.data, args.photos, Path(scratch)), failures)
        scans = run_scans(args, Path(scratch)) if "scan" in args.only else []
    print(report.full(results, scans))
    if failures:
        sys.exit(f"Failed: {', '.join(failures)}. The errors are above, and no file was changed.")
    if args.write:
        publish.write(results, scans)


if __name__ == "__main__":
    main()
