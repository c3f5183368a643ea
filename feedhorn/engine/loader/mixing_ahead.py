"""Drawing each batch's MixUp or CutMix in the caller, a few batches early, so that the threads can write its pixels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from feedhorn.engine.cpu.unwritten import Unwritten
from feedhorn.engine.loader.batch_mixing import mix_unwritten
from feedhorn.engine.loader.seeded_code import SeededCode
from feedhorn.engine.loader.threads import Threads
from feedhorn.engine.loader.work_units import Collated
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.stand_ins.snapshots import Snapshot


@dataclass(slots=True)
class _Drawn:
    given: Collated
    settings: Snapshot  # The mixer, as it was for this draw.
    result: Collated
    pending: Callable[[], object] | None = None

    def write(self) -> "_Drawn":
        if self.pending:
            self.pending()
            self.pending = None  # It holds any pixels that were read from the disk.
        return self


def mixed_ahead(
    step: Step, batches: Iterator[Collated], code: SeededCode, threads: Threads, depth: Callable[[], int]
) -> Iterator[Collated]:
    """A batch that was drawn before the mixer was edited is drawn again, so an edit takes effect at the next one."""
    settings = Snapshot(vars(step))

    def draw(given: Collated) -> _Drawn:
        nonlocal settings
        if not (given.batch and isinstance(given.batch[0], Unwritten)):
            return _Drawn(given, settings, given)
        if not settings.holds():
            settings = Snapshot(vars(step))
        images, *rest = given.batch
        with code.running(given.key, "batch"):
            batch, pending = mix_unwritten(step, [images[:], *rest])
        return _Drawn(given, settings, replace(given, batch=batch, mixed=True), pending)

    def current(drawn: _Drawn) -> Collated:
        return (drawn if drawn.settings.holds() else draw(drawn.given).write()).result

    return map(current, threads.ahead(_Drawn.write, map(draw, batches), depth))
