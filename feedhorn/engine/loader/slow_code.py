"""Telling a user, once, that their own code is what the loader is waiting for."""

import logging
import time

from feedhorn.engine.loader.batch_maker import BatchMaker
from feedhorn.engine.machine import cores

log = logging.getLogger("feedhorn")

# Nothing is said before this much time has been lost, nor if it is a smaller share of the loop than this.
_SECONDS, _SHARE = 10.0, 1 / 3


class SlowCodeWatch:
    """Compares the time spent on the user's code, or waiting for it, with that of the whole loop."""

    def __init__(self) -> None:
        self._waited = self._elapsed = self._last = 0.0
        self._said = False

    def begin(self) -> None:
        self._last = time.perf_counter()

    def note(self, maker: BatchMaker) -> None:
        """Call after each batch for which the user's code has run."""
        now = time.perf_counter()
        self._waited, maker.code.seconds = self._waited + maker.code.seconds, 0.0
        self._elapsed, self._last = self._elapsed + now - self._last, now
        if self._said or self._waited < max(_SECONDS, _SHARE * self._elapsed):
            return
        self._said = True
        if remedies := _remedies(maker):
            share = min(self._waited / self._elapsed, 1)
            log.warning(
                f"{share:.0%} of the time of the {maker.options.split} loop goes to {_culprit(maker)}. {remedies}"
            )


def _culprit(maker: BatchMaker) -> str:
    if maker.route.plan is None:
        return f"your own code in {type(maker.route.base).__name__}"
    return "the steps of your transforms that run per sample, which explain() lists"


def _remedies(maker: BatchMaker) -> str:
    available, remedies = cores(maker.options.local_ranks), []
    if available > max(maker.workers.processes, 1):
        remedies.append(f"Pass num_workers={available} to run it in that many processes.")
    if maker.items is not None and maker.items.code.opens_images:
        remedies.append("Call feedhorn.datasets.load_image in place of Image.open, to decode on threads and to cache.")
    return " ".join(remedies)
