"""Making the results of the calls that were put off: all those of a batch in one fused pass."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.draws import Draws, mix
from feedhorn.engine.cpu.image_table import GeometryError, Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.cpu.output import Memory
from feedhorn.engine.loader.collation import unequal_shapes
from feedhorn.engine.loader.threads import Task, Threads, results_of
from feedhorn.engine.pipeline.chains import Pixels, images_of
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops.base import run
from feedhorn.engine.pipeline.rendering import SHARE_BYTES, finished
from feedhorn.engine.stand_ins.deferred_files import File
from feedhorn.engine.stand_ins.strips import Strip
from feedhorn.text import printable

# Pixels that have been handed over wait until there are this many, and are then made small on another thread.
_HELD_BYTES = 8 << 20


@dataclass(eq=False, slots=True)
class Call:
    program: Program
    given: File | Pixels | None  # None once work on it has begun.
    key: int
    name: Any  # The file or the index to blame.
    packed: bytes | None = None  # The steps, from which another process can make the program again.
    number: int = -1

    def __str__(self) -> str:
        return printable(self.name if isinstance(self.name, str) else f"sample {self.name}")


class Filling:
    """The calls of one batch. Each draws by its own key, so its result is the same whenever and wherever it is made."""

    def __init__(self, seed: int, buffers: Buffers, threads: Threads) -> None:
        self._seed, self._buffers, self._threads = seed, buffers, threads
        self.calls: list[Call] = []
        self._tasks: list[Task[list[tuple[Program, Images]]]] = []
        self._made: dict[int, Images] = {}
        self._held = 0
        self._strip: Strip | None = None
        self._in_strip: list[Call] = []

    def add(self, call: Call, small: Image.Image | None = None, like: Any = None) -> None:
        """A call's pixels are either in `given`, or those that the image `small` has now, with its mode and size."""
        call.number = len(self.calls)
        self.calls.append(call)
        if small is not None:
            if self._strip is None or self._strip.like != like:
                self._cut_strip()
                self._strip = Strip(like)
            self._in_strip.append(call)
            if self._strip.add(small):
                self._cut_strip()
        elif type(call.given) is tuple:
            self._held += len(call.given[0])
            if self._held > _HELD_BYTES:
                self._held = 0
                self.begin([call for call in self.calls if type(call.given) is tuple], meanwhile=True)

    def _cut_strip(self) -> None:
        if self._strip and self._in_strip:
            for call, pixels in zip(self._in_strip, self._strip.take(), strict=True):
                call.given = pixels
            self._in_strip = []

    def begin(self, calls: Iterable[Call], meanwhile: bool = False) -> None:
        """Start on those of these calls that still wait. `meanwhile` says that the caller has other work."""
        self._cut_strip()
        waiting = [(call, call.given) for call in calls if call.given is not None]
        if not waiting:
            return
        size = sum(SHARE_BYTES // 4 if isinstance(given, File) else len(given[0]) for _, given in waiting)
        ways = 1 if meanwhile else max(1, min(self._threads.number, size // SHARE_BYTES))
        for call, _ in waiting:
            call.given = None
        step = -(-len(waiting) // ways)
        works = [partial(self._run, waiting[start : start + step]) for start in range(0, len(waiting), step)]
        self._tasks += [self._threads.start(work) for work in works[0 if meanwhile else 1 :]]
        self._tasks += [] if meanwhile else [Task(works[0], None)]

    def _run(self, waiting: list[tuple[Call, Any]]) -> list[tuple[Program, Images]]:
        sources: dict[object, list[tuple[Call, Any]]] = defaultdict(list)
        for call, given in waiting:
            sources[given.reading if isinstance(given, File) else given[3]].append((call, given))
        waiting.clear()
        try:
            return [made for group in sources.values() for made in self._run_group(group)]
        except GeometryError as error:
            raise ValueError(f"{self.calls[error.slot]}: {error}.") from None

    def _run_group(self, group: list[tuple[Call, Any]]) -> Iterator[tuple[Program, Images]]:
        """A file that several calls were given is read once."""
        inputs, places = [given for _, given in group], range(len(group))
        if isinstance(inputs[0], File):
            numbered = {file: place for place, file in enumerate(dict.fromkeys(inputs))}
            inputs, places = list(numbered), [numbered[file] for file in inputs]  # type: ignore[assignment]
        programs = np.array([id(call.program) for call, _ in group])
        whole = np.array([places, [call.number for call, _ in group], [call.key for call, _ in group]])
        tables = [whole[:, programs == program] for program in set(programs.tolist())]
        if isinstance(inputs[0], File):
            tiles = inputs[0].shelf.tiles(inputs)
        else:
            tiles = iter([images_of(inputs, np.arange(len(inputs)), self._buffers)])
        for tile in tiles:
            first, count = int(tile.slots[0]), len(tile)
            for table in tables:
                slots, numbers, keys = table[:, (table[0] >= first) & (table[0] < first + count)]
                if len(slots):
                    # Left as it is, a tile from the disk reads only the rows that a crop needs.
                    images = tile if len(inputs) == len(group) and len(tables) == 1 else tile.select(slots - first)
                    images.slots[:] = numbers
                    program = self.calls[numbers[0]].program
                    run(images, program.ops, Draws(np.ascontiguousarray(keys), self._seed))
                    yield program, images.own()

    def _images(self, calls: Sequence[Call]) -> tuple[Images, Draws]:
        """The images of calls with one program, before their conversion."""
        self.begin(calls)
        for program, images in [made for results in results_of(self._tasks) for made in results]:
            earlier = self._made.get(id(program))
            self._made[id(program)] = images if earlier is None else Images.join([earlier, images])
        self._tasks = []
        images = self._made[id(calls[0].program)]
        rows: Ints = np.empty(len(self.calls), np.int64)
        rows[images.slots] = np.arange(len(images))
        rng = Draws(np.array([call.key for call in calls]), mix(self._seed, "erase"))
        return images.select(rows[[call.number for call in calls]]), rng

    def values(self, calls: Sequence[Call]) -> list[Any]:
        """Each call's result, in memory that no batch shares."""
        self.begin(calls)
        programs: dict[int, list[Call]] = defaultdict(list)
        for call in calls:
            programs[id(call.program)].append(call)
        found: dict[Call, Any] = {}
        for group in programs.values():
            found.update(zip(group, group[0].program.samples(*self._images(group)), strict=True))
        return [found[call] for call in calls]

    def stacked(self, calls: Sequence[Call], memory: Memory | None) -> Tensor:
        """The results of calls with one program, as a batch."""
        images, rng = self._images(calls)
        sizes = images.sizes
        if odd := int((sizes != sizes[0]).any(axis=1).argmax()):
            first, other = ((images.channels, *size) for size in sizes[[0, odd]].tolist())
            raise unequal_shapes(str(calls[0]), first, str(calls[odd]), other)
        stack = finished(images, calls[0].program, rng, memory, self._threads, self._threads.number)
        return stack[0 : len(calls)]

    def finish(self) -> None:
        """Raise what has gone wrong in any call, whether or not its result was wanted."""
        results_of(self._tasks)
