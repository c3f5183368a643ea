"""What is known of one pipeline that a user's code holds."""

import pickle
from contextlib import suppress
from typing import Any

from feedhorn.datasets.albumentations_calls import returns_only_the_image, takes_keywords
from feedhorn.engine.pipeline.chains import Chain, Kind, Run, longest_run
from feedhorn.engine.pipeline.flattening import flatten
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops import geometry
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.stand_ins.chance_failures import ROOMY, may_fail_by_chance
from feedhorn.engine.stand_ins.snapshots import Snapshot


class Held:
    def __init__(self, pipeline: Step) -> None:
        self.pipeline = pipeline
        # Whether a real result has been seen to come out of the user's code as the same object, untouched.
        self.trusted = False
        self.returns_only_the_image = True
        self.has_slipped = False  # Whether a placeholder has gone where it could not be watched.
        self._snapshot: Snapshot | None = None
        self.chain = Chain([])
        self._fitted: set[tuple[int, object]] = set()
        self._packed: dict[int, bytes | None] = {}

    def is_current(self) -> bool:
        return self._snapshot is not None and self._snapshot.holds()

    def read(self) -> None:
        self._snapshot, self.chain = Snapshot(self.pipeline), Chain(flatten(self.pipeline))
        self._fitted, self._packed = set(), {}
        self.returns_only_the_image = not takes_keywords(self.pipeline) or returns_only_the_image(self.pipeline)

    def has_fitted(self, run: Run, size: tuple[int, int]) -> bool:
        """Whether these steps have worked on an image that is, for them, just like one of this size."""
        return (id(run), size) in self._fitted or (id(run), _size_class(run.program, size)) in self._fitted

    def note_fit(self, run: Run, size: tuple[int, int]) -> None:
        if not may_fail_by_chance(run.program.ops, min(size)):
            self._fitted.add((id(run), _size_class(run.program, size)))

    def packed(self, run: Run, start: int, kind: Kind) -> bytes | None:
        """These steps as they are now, for another process. None if they cannot be sent."""
        if id(run) not in self._packed:
            self._packed[id(run)] = None
            with suppress(Exception):  # Pickling raises whatever an object's own methods do.
                self._packed[id(run)] = pickle.dumps((self.chain.steps[start : run.stop], kind))
        return self._packed[id(run)]


def unpacked(packed: bytes) -> Program:
    steps, kind = pickle.loads(packed)
    run = longest_run(steps, 0, Program(*kind))
    if run.stop < len(steps):
        raise RuntimeError(f"Steps that were fused in a worker cannot be fused in the main process: {run.why}.")
    return run.program


def _size_class(program: Program, size: tuple[int, int]) -> Any:
    """The size, or None where the first steps give every image the same one."""
    for op in program.ops if min(size) >= ROOMY else ():
        resize = isinstance(op, geometry.Resize) and op.max_size is None
        if isinstance(op, geometry.RandomResizedCrop | geometry.CenterCrop) or (resize and len(op.size) == 2):  # type: ignore[attr-defined]
            return None
        if not (resize or isinstance(op, geometry.Flip)):
            break
    return size
