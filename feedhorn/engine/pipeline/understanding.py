"""Questions about a step that only its registered meaning can answer. Each raises `NotUnderstood` where it has none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from feedhorn.engine.pipeline.flattening import library_of
from feedhorn.engine.pipeline.readers.meaning import Meaning, NotUnderstood, Role, Step
from feedhorn.engine.pipeline.readers.registry import MISREAD, meaning_of


@contextmanager
def reading(step: Step) -> Iterator[Meaning]:
    meaning = meaning_of(step)
    if meaning is None:
        raise NotUnderstood(step, "feedhorn does not know what it does" if library_of(step) else "it is your own code")
    try:
        yield meaning
    except MISREAD as error:
        raise NotUnderstood(step, f"its arguments cannot be read ({error})") from error


def roles(step: Step) -> set[Role]:
    """The role of a step, and of every step inside it."""
    with reading(step) as meaning:
        return {meaning.role}.union(*map(roles, meaning.parts(step)))


def in_evaluation(*steps: Step) -> list[Step]:
    """The steps that stand for `steps` in evaluation."""
    found: list[Step] = []
    for step in steps:
        with reading(step) as meaning:
            if meaning.evaluation is not None:
                found += meaning.evaluation(step)
            elif meaning.role is Role.VIEWS:
                found += in_evaluation(meaning.parts(step)[0])
            elif meaning.opens(step):
                found += in_evaluation(*meaning.parts(step))
            else:
                raise NotUnderstood(step, "no fixed step can stand for it")
    return found


def choice_in_evaluation(step: Step, pipelines: Sequence[Step], weights: Sequence[float]) -> list[Step]:
    """What stands for a step that runs one of `pipelines`. None among them is the choice to do nothing."""
    possible = [pipeline for pipeline, weight in zip(pipelines, weights, strict=True) if weight > 0]
    recipes = [[] if pipeline is None else in_evaluation(pipeline) for pipeline in possible]
    if len(set(map(repr, recipes))) == 1:
        return recipes[0]
    effects = [set().union(*map(roles, recipe)) for recipe in recipes]
    rescales = any(effect & {Role.CONVERSION, Role.NORMALISATION, Role.VIEWS} for effect in effects)
    if rescales or all(Role.SIZE in effect for effect in effects):
        raise NotUnderstood(step, "the size or the scale of its result depends on its choice")
    return []
