"""What a step means, whether or not a kernel can run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

# Any library's transform. Its attributes are that library's business, and are checked as they are read.
Step = Any


class NotUnderstood(Exception):
    """What a step does cannot be told. `why` is a clause about it, such as "it is your own code"."""

    def __init__(self, step: Step, why: str) -> None:
        super().__init__(step, why)
        self.step, self.why = step, why


class Role(Enum):
    SIZE = "resizes, crops or pads"
    GEOMETRY = "moves pixels, as a flip or a warp does"
    COLOUR = "changes values and leaves pixels where they are"
    CONVERSION = "changes the type"
    NORMALISATION = "subtracts a mean and divides by a deviation"
    CONTAINER = "runs other steps, or chooses among them"
    VIEWS = "makes several images of one"


@dataclass(frozen=True)
class Levels:
    """Values at some point of a pipeline: `bytes * scale + offset`, for each channel or for all."""

    floats: bool = False
    scale: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)

    def as_floats(self, divide: bool) -> "Levels":
        """After a conversion that leaves floats alone, and may divide bytes by 255."""
        return self if self.floats else Levels(True, (1 / 255 if divide else 1.0,))

    def as_bytes(self, multiply: bool) -> "Levels":
        """After a conversion that leaves bytes alone, and may multiply floats by 255."""
        if self.floats and not self.spans(1 if multiply else 255):
            raise ValueError("its input does not fit in bytes")
        return Levels()

    def normalise(self, mean: Any, std: Any) -> "Levels":
        """After `(values - mean) / std`."""
        mean, std = (np.array(x.tolist() if hasattr(x, "tolist") else x, float).ravel() for x in (mean, std))
        if not std.all():
            raise ValueError("a deviation is zero")
        scale, offset = (tuple(values.tolist()) for values in (self.scale / std, (self.offset - mean) / std))
        return Levels(True, scale, offset)

    def matches(self, other: "Levels") -> bool:
        fits = len({len(self.scale), len(other.scale)} - {1}) <= 1
        pairs = (self.scale, other.scale), (self.offset, other.offset)
        return fits and all(np.allclose(*pair, rtol=1e-5, atol=1e-7) for pair in pairs)

    def spans(self, white: float) -> bool:
        """Whether black is 0 and white is `white`."""
        return not any(self.offset) and bool(np.allclose(self.scale, white / 255))


def keep(step: Step) -> list[Step]:
    return [step]


def drop(step: Step) -> list[Step]:
    return []


def keep_if(certain: Callable[[Step], object]) -> Callable[[Step], list[Step]]:
    """For a step that some arguments leave with nothing to draw."""
    return lambda step: [step] if certain(step) else []


keep_if_p_is_1 = keep_if(lambda step: step.p >= 1)


@dataclass(frozen=True)
class Meaning:
    """Each function takes the step. One that meets a missing attribute makes the step unknown, and crashes nothing.

    Args:
        role: What kind of step it is.
        evaluation: The steps that stand for it in evaluation, each callable on an image. None suits a container
            that opens, whose parts stand for it, and several views, for which the first stands.
        levels: How a conversion or a normalisation changes the values.
        parts: A container's steps, or the pipeline of each view.
        opens: Whether a container is no more than its parts in order, so that they may be called in its place.
        container: What gathers the views.
        arguments: The keywords that build it again, where they are not attributes of the same names.
        join: A container like this one, with other steps in it.
        in_bytes: The steps that do what a conversion to floats does, except that they leave bytes as they are.
        resizes: Whether it scales the image to a size of its own, where a crop or a pad would not.
        takes_arrays: Whether its reader allows for NumPy arrays, as those of Albumentations' steps all do.
        subclasses: Whether this also holds for a subclass that leaves `__call__` alone.
        library: Whose step it is, where its class's module does not say.
    """

    role: Role
    evaluation: Callable[[Step], Sequence[Step]] | None = None
    levels: Callable[[Step, Levels], Levels] = lambda step, levels: levels
    parts: Callable[[Step], Sequence[Step]] = lambda step: ()
    opens: Callable[[Step], bool] = lambda step: False
    container: Callable[[Step], Callable[[list[Any]], Any]] = lambda step: list
    arguments: Callable[[Step], Mapping[str, Any]] | None = None
    join: Callable[[Step, list[Step]], Step] | None = None
    in_bytes: Callable[[Step], Sequence[Step]] = keep
    resizes: bool = False
    takes_arrays: bool = False
    subclasses: bool = False
    library: str | None = None
