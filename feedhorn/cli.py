"""`feedhorn demo` and `feedhorn inspect`. Heavy imports come late, so that `--help` is quick."""

import argparse
import io
import logging
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from feedhorn import __version__
from feedhorn.text import printable

if TYPE_CHECKING:
    from feedhorn.datasets import Layout

_PATH = "class folders or a Dogs vs. Cats layout, in a folder or an archive"


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0, or 1 where `inspect` finds a fault, or 2 for bad input."""
    arguments = _parser().parse_args(argv)
    from PIL.Image import DecompressionBombError

    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot encode most names.
        sys.stdout.reconfigure(errors="backslashreplace")
    log, notes = logging.getLogger("feedhorn"), _Notes()
    log.addHandler(notes)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
            return arguments.run(arguments)
    except (OSError, ValueError, ImportError, DecompressionBombError) as error:
        print(f"feedhorn: error: {printable(' '.join(map(str.strip, str(error).splitlines())))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(notes)


class _Notes(logging.Handler):
    """Shows each warning once, as plain text: they name files."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := printable(record.getMessage())) not in self._shown:
            self._shown.add(message)
            print(f"feedhorn: warning: {message}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="feedhorn", description="Fast, exact Lightning DataModules for images.")
    parser.add_argument("--version", action="version", version=f"feedhorn {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    about = "Train a small CNN, and print its accuracy and the loader's speed."
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument("path", nargs="?", metavar="PATH | cifar10", help=f"{_PATH}; by default, drawn shapes")
    demo.add_argument("--epochs", type=_positive, help="by default from 2 to 12, fewer for more images")
    demo.add_argument("--data-dir", help="where cifar10 is kept, or downloaded to; by default feedhorn's cache")
    demo.set_defaults(run=_demo)

    about = "Read every image, and report counts, sizes, unreadable files and duplicates."
    inspect = commands.add_parser("inspect", help=about, description=f"{about} The exit status is 1 for a fault.")
    inspect.add_argument("path", metavar="PATH", help=_PATH)
    inspect.add_argument("--json", action="store_true", help="print the whole report as JSON")
    inspect.set_defaults(run=_inspect)
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up; got {text!r}")
    return int(text)


def _scan(path: str) -> tuple["Layout", bool]:
    """A folder's splits, and whether its labels are Dogs vs. Cats' and not the names of class folders."""
    from feedhorn.datasets import scan_dogcat, scan_folder

    found: Any
    try:
        found = scan_folder(path)
    except (FileNotFoundError, ValueError) as error:
        found = error
    # One "class" may be a folder that holds both animals.
    if isinstance(found, Exception) or len(found.classes) == 1:
        with suppress(FileNotFoundError, ValueError):
            return scan_dogcat(path), True
    if isinstance(found, Exception):
        raise found
    return found, False


def _demo(arguments: argparse.Namespace) -> int:
    if arguments.data_dir and arguments.path != "cifar10":
        raise ValueError("--data-dir goes with cifar10. Give a folder of your own as PATH.")
    dogcat = arguments.path not in (None, "cifar10") and _scan(arguments.path)[1]
    from feedhorn.datasets import cache_home
    from feedhorn.demo import draw_shapes, training

    if arguments.path is None:
        with tempfile.TemporaryDirectory(prefix="feedhorn-") as folder:
            training.train(training.folder(draw_shapes(folder, per_class=300)), arguments.epochs)
    elif arguments.path == "cifar10":
        training.train(training.cifar10(arguments.data_dir or cache_home()), arguments.epochs)
    else:
        training.train(training.folder(arguments.path, dogcat), arguments.epochs)
    return 0


def _inspect(arguments: argparse.Namespace) -> int:
    layout, _ = _scan(arguments.path)
    from feedhorn.explore.audit import audit

    splits = {name: files for name, files in vars(layout).items() if name != "classes" and files}
    report = audit(splits, layout.classes)
    print(report.to_json() if arguments.json else report)
    return 0 if report.ok else 1
