"""Looking inside a pipeline."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from feedhorn.engine.pipeline.readers.meaning import Role, Step
from feedhorn.engine.pipeline.readers.registry import MISREAD, READERS, meaning_of, package_of, registration


class Views(NamedTuple):
    """`container([pipeline(image) for pipeline in pipelines])` is what a step with several views returns."""

    pipelines: list[Step]
    container: Callable[[list[Any]], Any]


def flatten(transform: Step) -> list[Step]:
    """The steps of a pipeline, with every container opened that merely runs its steps in order."""
    meaning = meaning_of(transform)
    with suppress(*MISREAD):
        if meaning and meaning.opens(transform):
            return [inner for step in meaning.parts(transform) for inner in flatten(step)]
    return [transform]


def views_of(step: Step) -> Views | None:
    meaning = meaning_of(step)
    with suppress(*MISREAD):
        if meaning and meaning.role is Role.VIEWS and (pipelines := list(meaning.parts(step))):
            return Views(pipelines, meaning.container(step))
    return None


def library_of(step: Step) -> str | None:
    """The package that a step comes from, such as "timm", or None for the user's own code."""
    found, package = registration(step), package_of(type(step).__module__)
    if found is not None:
        return found.meaning.library or package_of(found.name)
    return package if package in READERS and "Lambda" not in type(step).__name__ else None


def step_name(step: Step) -> str:
    return str(getattr(step, "__name__", type(step).__name__))
