"""`feedhorn demo`, `inspect` and `cache`. Heavy imports come late, so that `--help` is quick."""

import argparse
import io
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from feedhorn import __version__
from feedhorn.text import printable

if TYPE_CHECKING:
    from feedhorn.datasets import Layout

_PATH = "class folders or a Dogs vs. Cats layout, in a folder or an archive"
_TABLES = (".csv", ".tsv", ".txt", ".jsonl")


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
    inspect.add_argument("path", metavar="PATH", help=f"{_PATH}; or a table of labels")
    inspect.add_argument("--json", action="store_true", help="print the whole report as JSON")
    inspect.add_argument("--classes", nargs="+", metavar="NAME", help="the classes, or a subset of them")
    labels = inspect.add_mutually_exclusive_group()
    labels.add_argument("--label-from", default="folder", metavar="PATTERN", help="its first group is a file's label")
    labels.add_argument("--unlabelled", dest="label_from", action="store_const", const=None, help="read no labels")
    inspect.add_argument("--value-range", type=_range, metavar="LOW,HIGH | image", help="for deep images")
    inspect.add_argument(
        "--encoding", default="utf-8", type=_encoding, help="of a table, or of the names in an archive"
    )
    table = inspect.add_argument_group("for a table")
    table.add_argument("--image-dir", metavar="DIR", help="where its images are; by default, its own folder")
    table.add_argument("--path-column", metavar="NAME")
    table.add_argument("--label-column", nargs="+", metavar="NAME")
    table.add_argument("--split-column", metavar="NAME")
    table.add_argument("--task", choices=("multiclass", "multilabel", "regression"))
    table.add_argument("--label-separator", metavar="TEXT", help="what is between the classes in one cell")
    inspect.set_defaults(run=_inspect)

    about = "Show the pixel cache on disk, or free its space."
    cache = commands.add_parser("cache", help=about, description=about)
    cache.add_argument("folder", nargs="?", metavar="FOLDER", help='what cache= was given; by default, that of "disk"')
    freeing = cache.add_mutually_exclusive_group()
    freeing.add_argument("--prune", action="store_true", help="delete the pixels of edited and removed files")
    freeing.add_argument("--clear", action="store_true", help="delete all cached pixels")
    cache.set_defaults(run=_cache)
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up; got {text!r}")
    return int(text)


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError as error:
        raise argparse.ArgumentTypeError(printable(error)) from None
    return text


def _range(text: str) -> Any:
    try:
        return text if text == "image" else tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be LOW,HIGH or image; got {text!r}") from None


def _scan(path: str, classes: list[str] | None = None, **options: Any) -> tuple["Layout", bool]:
    """A folder's splits, and whether its labels are Dogs vs. Cats' and not the names of class folders."""
    from feedhorn.datasets import scan_dogcat, scan_folder
    from feedhorn.datasets.account import NoLabelsError

    try:
        return scan_folder(path, classes, **options), False
    except NoLabelsError as error:  # The files' names may tell the animals apart.
        try:
            layout = scan_dogcat(path, classes)
        except (FileNotFoundError, ValueError):
            raise error from None
        if len(set(layout.train.item_labels.tolist())) < 2:
            raise
        return layout, True


def _read_table(arguments: argparse.Namespace) -> "Layout":
    from feedhorn.datasets.file_lists import layout_of
    from feedhorn.datasets.tables.file_finder import FileFinder
    from feedhorn.datasets.tables.table_reading import Columns, image_folder, read_listing
    from feedhorn.datasets.tables.table_text import TextTable

    labels = arguments.label_column
    labels = labels[0] if labels and len(labels) == 1 else labels
    columns = Columns(arguments.path_column, labels, arguments.split_column, arguments.task, arguments.label_separator)
    table = TextTable(arguments.path, columns.named, arguments.encoding)
    images = image_folder(arguments.image_dir or os.path.dirname(arguments.path), arguments.encoding)
    return layout_of(read_listing(table, FileFinder(images), columns), arguments.classes)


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


def _cache(arguments: argparse.Namespace) -> int:
    from feedhorn.engine.cache.housekeeping import tidy

    print(tidy(arguments.folder, prune=arguments.prune, clear=arguments.clear))
    return 0


def _inspect(arguments: argparse.Namespace) -> int:
    from feedhorn.datasets.account import LayoutInDoubt
    from feedhorn.explore.report import Audit

    try:
        layout = _read(arguments)
    except LayoutInDoubt as doubt:
        report = Audit.in_doubt(doubt)
    else:
        from feedhorn.explore.audit import audit

        for files in layout.splits.values():
            files.value_range = arguments.value_range
        report = audit(layout.splits, layout.classes)
    print(report.to_json() if arguments.json else report)
    return 0 if report.ok else 1


def _read(arguments: argparse.Namespace) -> "Layout":
    if arguments.path.lower().endswith(_TABLES) and os.path.isfile(arguments.path):
        return _read_table(arguments)
    if any(getattr(arguments, name) for name in ("image_dir", "path_column", "label_column", "split_column", "task")):
        raise ValueError(f"--image-dir and the columns go with a table, and {arguments.path} is none.")
    return _scan(arguments.path, arguments.classes, label_from=arguments.label_from, encoding=arguments.encoding)[0]
