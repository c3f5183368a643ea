"""What random pipelines are made of. Each module here is one library's, and has a list `MAKERS`.

A maker takes a `random.Random` and the program so far, and returns a `Case`. A step that does not fuse there, or does
not fit the images, is passed over, so a maker need not check.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Drawn(list):
    """What one step drew for one image: `(operation, parameters)` in order, each as for a batch of one."""

    def of(self, kind):
        """The parameters of the first operation of this class, or None if none ran."""
        return next((parameters for op, parameters in self if isinstance(op, kind)), None)


class Case(NamedTuple):
    """A step, and how its library judges it. Bounds are in grey levels.

    `replay(image, drawn)` gives the library's result for our parameters, or None where the library refuses the image.
    Without it, the step itself is called. A share `outliers` of the pixels, or three, is exempt from both bounds.
    """

    step: Any
    replay: Callable[[Any, Drawn], Any] | None = None
    largest: float = 0
    mean: float = 255
    outliers: float = 0
