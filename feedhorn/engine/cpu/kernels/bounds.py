"""The one place where kernels' arguments are checked against the memory behind them.

Python reaches a kernel only through `kernel`, which takes a declaration for each array. Images are passed as the
objects that keep their memory alive, and the kernel's body receives their tables.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, get_args

import numpy as np

from feedhorn.engine.cpu.kernels.jit import compiled
from feedhorn.engine.cpu.kernels.table import (
    ACCESS,
    ADDRESS,
    COLUMNS,
    HEIGHT,
    HIGH,
    LOW,
    PADDED,
    PLANE,
    READABLE,
    ROW,
    SPARE_BYTES,
    STEP,
    WIDTH,
    WRITABLE,
    Ints,
)

_IN_ANY_FILE = -(1 << 62)
_FAULTS = (
    "",
    "reach outside their memory",
    "lie in memory that the kernel may not write or overrun",
    "are not contiguous planes with at least one pixel",
    "differ in size from the images that they must match",
)


class KernelError(RuntimeError):
    """An operation gave a kernel something that it cannot work on safely. This is a bug in feedhorn."""


class Pixels(Protocol):
    channels: int
    holds: Any

    @property
    def table(self) -> Ints: ...


class _Images(NamedTuple):
    access: int
    planar: bool
    like: str | None = None
    type_of: str | None = None
    channels: int | None = None


class _Array(NamedTuple):
    first: str  # What its first axis counts: "images", "channels" or nothing; or "late".
    shape: tuple[int | None, ...]


def reads(
    planar: bool = True,
    overrun: int = 0,
    like: str | None = None,
    type_of: str | None = None,
    channels: int | None = None,
) -> _Images:
    """Images that a kernel reads.

    Args:
        planar: Whether they must be contiguous planes with at least one pixel, as `own` and `blank` give.
        overrun: The bytes that it touches past the end of each.
        like: The parameter whose images have the same sizes.
        type_of: The array parameter whose type the pixels have, if they are not bytes.
        channels: The count, where the kernel fixes it. Otherwise it is the parameter `channels`, or the length of the
            `per_channel` arrays.
    """
    if overrun > SPARE_BYTES:
        raise TypeError(f"A kernel may overrun an image by {SPARE_BYTES} bytes, got {overrun}.")
    return _Images(PADDED if overrun else READABLE, planar, like, type_of, channels)


def streams() -> _Images:
    """Images of bytes that may still be in files. The kernel may touch a row only after `reading.place_rows`."""
    return _Images(_IN_ANY_FILE, False)


def writes(
    planar: bool = True,
    overrun: int = 0,
    like: str | None = None,
    type_of: str | None = None,
    channels: int | None = None,
) -> _Images:
    """Images that a kernel writes, and may read. The arguments are those of `reads`."""
    return reads(planar, overrun, like, type_of, channels)._replace(access=PADDED if overrun else WRITABLE)


def each(*shape: int | None) -> _Array:
    """An array with a row of this shape for each image. None is any length."""
    return _Array("images", (None, *shape))


def per_channel(*shape: int | None) -> _Array:
    """An array with a row of this shape for each channel."""
    return _Array("channels", (None, *shape))


def array(*shape: int | None) -> _Array:
    """Any other array."""
    return _Array("", shape)


def late() -> _Array:
    """An array that is given after `bind`. The kernel's body must hold itself to that array's shape."""
    return _Array("late", ())


@functools.partial(compiled, nogil=False)
def _fault(table: Ints, like: Ints, channels: int, itemsize: int, access: int, planar: bool) -> int:
    """A place in `_FAULTS`."""
    for i in range(len(table)):
        height, width = table[i, HEIGHT], table[i, WIDTH]
        if height != like[i, HEIGHT] or width != like[i, WIDTH]:
            return 4
        if table[i, ACCESS] < access:
            return 2
        # Floats hold every real address exactly, and cannot wrap round.
        across, down = table[i, STEP] * (width - 1.0), table[i, ROW] * (height - 1.0)
        deep = table[i, PLANE] * (channels - 1.0)
        middle, reach = table[i, ADDRESS] + (across + down + deep) / 2, (abs(across) + abs(down) + abs(deep)) / 2
        outside = (middle - reach < table[i, LOW]) | (middle + reach + itemsize > table[i, HIGH])
        if ((height | width) < 0) | (outside & (height > 0) & (width > 0)):
            return 1
        apart = (table[i, STEP] != itemsize) | (table[i, ROW] != width * itemsize)
        if planar & (apart | (table[i, PLANE] != height * width * itemsize) | (height == 0) | (width == 0)):
            return 3
    return 0


def readable_table(images: Pixels) -> Ints:
    """The table of images of bytes, checked, for code other than a kernel that reads through its addresses."""
    table = images.table
    if fault := _fault(table, table, images.channels, 1, READABLE, False):
        raise KernelError(f"The images {_FAULTS[fault]}.")
    return table


def _dtype(annotation: Any) -> np.dtype[Any] | None:
    """The element type that an array's annotation names."""
    if isinstance(annotation, type) and issubclass(annotation, np.generic):
        return np.dtype(annotation)
    return next((found for found in map(_dtype, get_args(annotation)) if found is not None), None)


class _Checked:
    """A compiled function behind its declarations."""

    def __init__(
        self,
        function: Callable[..., Any],
        declared: dict[str, _Images | _Array],
        needs: Callable[..., Any] | None,
        nogil: bool,
    ) -> None:
        parameters = inspect.signature(function, eval_str=True).parameters
        self._names = names = list(parameters)
        arrays = {name for name in names if parameters[name].annotation not in (int, float, bool)}
        if arrays != set(declared):
            raise TypeError(f"{function.__name__} must declare exactly its arrays, which are {sorted(arrays)}.")
        self._place = place = {name: number for number, name in enumerate(names)}
        self._images = [(place[name], kind) for name, kind in declared.items() if isinstance(kind, _Images)]
        self._arrays = [
            (place[name], kind, _fixed_lengths(kind), _dtype(parameters[name].annotation))
            for name, kind in declared.items()
            if isinstance(kind, _Array) and kind != late()
        ]
        counted = "channels" in place or any(kind.first == "channels" for _, kind, _, _ in self._arrays)
        if not (counted or all(kind.channels for _, kind in self._images)):
            raise TypeError(f"{function.__name__} must say how many channels it works on.")
        self._needs, self.compiled, self.__doc__ = needs, compiled(function, nogil), function.__doc__

    def _refuse(self, place: int, problem: str) -> KernelError:
        return KernelError(f"{self.compiled.__name__} was stopped: its {self._names[place]} {problem}.")

    def __call__(self, *given: Any) -> Any:
        # `given` keeps the images' memory alive until the kernel returns.
        return self.compiled(*self._checked(given))

    def bind(self, *given: Any) -> Callable[..., Any]:
        """Check the leading arguments once, for many short calls that add only numbers and `late` arrays."""
        values = self._checked(given)
        for place, _ in self._images:
            values[place].flags.writeable = False  # A table may be too long to copy. No later step can rewrite it.
        for place, *_ in self._arrays:
            values[place] = values[place].copy()
        call = functools.partial(self.compiled, *values)
        vars(call)["holds"] = [given[place].holds for place, _ in self._images]
        return call

    def _checked(self, given: tuple[Any, ...]) -> list[Any]:
        values, named = list(given), self._place
        lengths = {"channels": values[named["channels"]]} if "channels" in named else {}
        for place, _ in self._images:
            if isinstance(given[place], np.ndarray):
                raise self._refuse(place, "must be images, not a bare table")
            values[place] = table = given[place].table
            if table.shape != (lengths.setdefault("images", len(table)), COLUMNS):
                raise self._refuse(place, f"must be {lengths['images']} images, got {len(table)}")
        for place, (first, shape), known, dtype in self._arrays:
            values[place] = value = np.ascontiguousarray(given[place])
            found = value.shape
            fits = len(found) == len(shape) and not (first and found[0] != lengths.setdefault(first, found[0]))
            for axis, length in known:
                fits = fits and found[axis] == length
            if not fits:
                wanted = (lengths.get(first, shape[0]), *shape[1:])
                raise self._refuse(place, f"must have the shape {wanted}, got {found}")
            if dtype is not None and value.dtype is not dtype and value.dtype != dtype:
                raise self._refuse(place, f"must be {dtype}, got {value.dtype}")
        for place, (access, planar, like, type_of, fixed) in self._images:
            table, channels = values[place], fixed or lengths["channels"]
            if not 0 < channels == given[place].channels:
                raise self._refuse(place, f"must have {channels} channel(s), got {given[place].channels}")
            itemsize = values[named[type_of]].itemsize if type_of else 1
            if fault := _fault(table, values[named[like]] if like else table, channels, itemsize, access, planar):
                raise self._refuse(place, _FAULTS[fault])
        if self._needs and not self._needs(*values):
            raise KernelError(f"{self.compiled.__name__} was stopped: its arguments fail {self._needs.__name__}.")
        return values


def _fixed_lengths(declared: _Array) -> list[tuple[int, int]]:
    return [(axis, length) for axis, length in enumerate(declared.shape) if length is not None]


def kernel(
    *, needs: Callable[..., Any] | None = None, nogil: bool = True, **declared: _Images | _Array
) -> Callable[[Callable[..., Any]], _Checked]:
    """Compile a function that Python calls, and check its arguments before each call.

    Args:
        needs: Gets the kernel's arguments, and says whether what it assumes of their values holds.
        nogil: False for work that takes less time than getting the GIL back from another thread.
        declared: `reads`, `writes`, `each`, `per_channel`, `array` or `late`, for every parameter that is not a number.
    """
    return lambda function: _Checked(function, declared, needs, nogil)
