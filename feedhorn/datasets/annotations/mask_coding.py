"""Which class each stored value of a set of masks stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from feedhorn.datasets.annotations.errors import AnnotationError, fault
from feedhorn.datasets.annotations.mask_files import COLOUR, Found, pack, read_runs, unpack
from feedhorn.datasets.image_files import class_names
from feedhorn.text import printable, some

MaskValues = Mapping[Any, int | str] | Sequence[Any]
_MOST = np.iinfo(np.int16).max
_EXAMPLE = "Say what each stands for, as in mask_values={0: 0, 128: 1, (255, 0, 0): 2}"


@dataclass(frozen=True)
class MaskCoding:
    classes: Sequence[str]
    ignore_index: int
    labels: dict[int, int]  # By stored value.
    by_colour: bool = False  # Whether a palette's colours count, and not its indices.

    @cached_property
    def limit(self) -> int:
        """Every value of a mask but `ignore_index` is below this."""
        return max(len(self.classes), *(label + 1 for label in self.labels.values() if label != self.ignore_index), 1)

    @property
    def dtype(self) -> type[np.integer]:
        if self.limit <= 256 and 0 <= self.ignore_index < 256:
            return np.uint8
        return np.int16 if self.limit <= _MOST else np.int32

    def decode(self, path: str, values: Sequence[int]) -> list[int]:
        try:
            return [self.labels[value] for value in values]
        except KeyError as error:
            known = some([unpack(value) for value in self.labels], 12)
            raise fault(
                path,
                f"it has the value {unpack(error.args[0])}, which is no class. The known values are {known}. "
                "Correct the mask, or cover the value with classes, mask_values or ignore_index.",
            ) from None

    def read(self, path: str) -> np.ndarray:
        """A mask's classes, as (H, W)."""
        runs = read_runs(path)
        stored = runs.palette[runs.values] if self.by_colour and runs.palette is not None else runs.values
        values, places = np.unique(stored, return_inverse=True)
        labels = np.array(self.decode(path, values.tolist()), self.dtype)
        return np.repeat(labels[places], runs.lengths).reshape(runs.size)


def stored_values(found: Found, by_colour: bool) -> Sequence[int]:
    return found.colours if by_colour and found.colours is not None else found.values


def choose_coding(
    masks: Mapping[str, Found], classes: Sequence[str] | None, ignore_index: int, mask_values: MaskValues | None
) -> MaskCoding:
    """One coding for all the masks of all the splits."""
    names = None if classes is None else class_names(classes)
    if mask_values is not None:
        pairs = mask_values if isinstance(mask_values, Mapping) else {_key(key): n for n, key in enumerate(mask_values)}
        names, labels = _given(pairs, names, ignore_index)
        coloured = any(not isinstance(key, Integral) for key in pairs)
        by_colour = coloured or _greys_count(masks)
    else:
        by_colour = _greys_count(masks)
        if not by_colour and (odd := _odd_palette(masks)):
            raise fault(odd, f"its palette differs from other masks', so indices or colours may be meant. {_EXAMPLE}.")
        names, labels = _inferred(
            {path: stored_values(one, by_colour) for path, one in masks.items()}, names, ignore_index
        )
    if len(names) > _MOST or (len(names) > 255 and ignore_index == 255):
        raise ValueError(f"With {len(names)} classes, pass ignore_index=-100. There may be up to {_MOST} classes.")
    return MaskCoding(names, ignore_index, labels, by_colour)


def _key(value: Any) -> Any:
    return value if isinstance(value, Integral | str) else tuple(value)


def _stored(key: Any) -> int:
    if isinstance(key, Integral):
        return int(key)
    try:
        red, green, blue = bytes.fromhex(key[1:]) if isinstance(key, str) and key[:1] == "#" else bytes(key)
    except (TypeError, ValueError):
        raise ValueError(f"mask_values takes numbers, (red, green, blue) or '#rrggbb'; got {key!r}.") from None
    return int(pack(np.array([red, green, blue])))


def _given(
    pairs: Mapping[Any, int | str], names: list[str] | None, ignore_index: int
) -> tuple[list[str], dict[int, int]]:
    numbers = [int(label) for label in pairs.values() if isinstance(label, Integral) and label != ignore_index]
    words = list(dict.fromkeys(label for label in pairs.values() if isinstance(label, str)))
    if names is None and words and numbers:
        raise ValueError("mask_values gives some classes by name and some by number: pass classes=[...] too.")
    names = names or words or [str(label) for label in range(min(max(numbers, default=0), _MOST) + 1)]
    labels: dict[int, int] = {}
    for key, given in pairs.items():
        label = names.index(given) if given in names else given
        if not isinstance(label, Integral) or not (label == ignore_index or 0 <= int(label) < len(names)):
            cause = (
                f"mask_values maps {key!r} to {given!r}, which is neither ignore_index nor one of {some(names, 20)}."
            )
            raise ValueError(printable(cause))
        labels[_stored(key)] = int(label)
    return names, labels


def _odd_palette(masks: Mapping[str, Found]) -> str | None:
    """A file in which an index has another colour than elsewhere, as tools that shrink PNGs leave them."""
    seen: dict[int, int] = {}
    for path, one in masks.items():
        if any(seen.setdefault(*pair) != pair[1] for pair in zip(one.values, one.colours or (), strict=False)):
            return path
    return None


def _greys_count(masks: Mapping[str, Found]) -> bool:
    """Whether the palettes are only a way to store grey levels."""
    colours = {colour for one in masks.values() for colour in one.colours or ()}
    mixed = any(one.colours is None and one.values for one in masks.values())
    return bool(colours) and max(colours) < COLOUR and bool(mixed or colours <= {0, 255} or _odd_palette(masks))


def _inferred(
    masks: Mapping[str, Sequence[int]], names: list[str] | None, ignore_index: int
) -> tuple[list[str], dict[int, int]]:
    where = {value: path for path, values in reversed(list(masks.items())) for value in values}
    values = sorted(where)
    real = [value for value in values if value != ignore_index]

    def unclear(value: int, why: str) -> AnnotationError:
        listed = some([unpack(one) for one in values], 12)
        return fault(where[value], f"{why}. The masks hold {listed}. {_EXAMPLE}.")

    if values and values[-1] >= COLOUR:
        raise unclear(values[-1], "it holds colours, which have no order")
    if values and values[-1] in (255, 65535) and set(values[:-1]) <= {0}:
        if names is not None and len(names) != 2:
            raise unclear(values[-1], f"black and white mean two classes, the background first, and not {len(names)}")
        return names or ["background", "foreground"], {0: 0, values[-1]: 1}
    if set(values) - {0} == {1, 255} and not any(1 in one and 255 in one for one in masks.values()):
        raise unclear(255, "255 may be its foreground, which is 1 in other masks, or it may be ignored")
    if names is None:
        top = max(real, default=0)
        # Grey levels that were chosen to be seen, and smoothed edges, would pass for hundreds of classes.
        if (top >= 32 and len(real) * 8 <= top) or 250 <= top <= 255:
            raise unclear(top, f"its value {top} does not look like a class's number (if it is one, pass classes)")
        names = [str(label) for label in range(top + 1)]
    return names, {label: label for label in [*range(len(names)), ignore_index]}
