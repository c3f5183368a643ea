"""Questions about a pipeline that the registered meanings of its steps answer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from torchvision.transforms import Grayscale, v2

from feedhorn.engine.pipeline.flattening import flatten, library_of, views_of
from feedhorn.engine.pipeline.readers.meaning import Levels, Meaning, NotUnderstood, Role, Step
from feedhorn.engine.pipeline.readers.registry import MISREAD, meaning_of
from feedhorn.engine.pipeline.wrapper_probe import look_through
from feedhorn.transforms import MultiView
from feedhorn.transforms.composing import Steps

SCALING = {Role.CONVERSION, Role.NORMALISATION}


@contextmanager
def reading(step: Step) -> Iterator[Meaning]:
    """A step's meaning. `NotUnderstood` is raised if it has none, or if the step cannot be read by it."""
    meaning = meaning_of(step)
    if meaning is None:
        raise NotUnderstood(step, "feedhorn does not know what it does" if library_of(step) else "it is your own code")
    try:
        yield meaning
    except MISREAD as error:
        raise NotUnderstood(step, f"its arguments cannot be read ({error})") from error


def roles(step: Step) -> set[Role]:
    """The role of a step, and of every step inside it."""
    found = set()
    for inner in seen_through(step):
        with reading(inner) as meaning:
            found |= {meaning.role}.union(*map(roles, meaning.parts(inner)))
    return found


def in_evaluation(*steps: Step) -> list[Step]:
    """The steps that stand for `steps` in evaluation."""
    found: list[Step] = []
    for step in (inner for outer in steps for inner in ([outer] if meaning_of(outer) else seen_through(outer))):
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
    rescales = any(effect & {Role.VIEWS, *SCALING} for effect in effects)
    if rescales or all(Role.SIZE in effect for effect in effects):
        raise NotUnderstood(step, "the size or the scale of its result depends on its choice")
    return []


def seen_through(transform: Step) -> list[Step]:
    """The steps of a pipeline, with each wrapper that only passes the image on replaced by what it stands for."""
    found = []
    for step in flatten(transform):
        inside = _stands_for(step)
        found += [step] if inside is None else seen_through(inside)
    return found


def _stands_for(wrapper: Step) -> Step | None:
    """A pipeline that does what `wrapper` does, to a grey image and to a colour one."""
    on_colour = look_through(wrapper, channels=3)
    on_grey = on_colour and look_through(wrapper, channels=1)
    if not (on_colour and on_grey and len(on_colour.views) == len(on_grey.views)):
        return None
    views = []
    for colour, grey in zip(on_colour.views, on_grey.views, strict=True):
        colour, grey = colour.transforms, grey.transforms
        # The two differ by the Grayscale steps that stand for a `convert` which changes the mode.
        for_colour, for_grey = [s for s in colour if s not in grey], [s for s in grey if s not in colour]
        if any(type(step) is not Grayscale for step in for_colour + for_grey):
            return None
        views.append(Steps(colour if for_colour else [v2.RGB() if step in for_grey else step for step in grey]))
    return views[0] if on_colour.container is None else several_views(views, on_colour.container)


def several_views(pipelines: Sequence[Step], container: Callable[[list[Any]], Any]) -> MultiView:
    step = MultiView(pipelines)
    step.container = container
    return step


def role_of(step: Step) -> Role | None:
    meaning = meaning_of(step)
    return None if meaning is None else meaning.role


def levels_after(step: Step, levels: Levels) -> Levels:
    """What a step that `seen_through` gave does to the scale of the values."""
    with reading(step) as meaning:
        if set().union(*map(roles, meaning.parts(step))) & SCALING:
            raise NotUnderstood(step, "the scale of its result depends on its choice")
        return meaning.levels(step, levels)


def apparent_levels(steps: Iterable[Step]) -> Levels:
    """The scale of the values after `steps`, if those that are not understood leave it alone."""
    levels = Levels()
    for step in steps:
        with suppress(NotUnderstood):
            levels = levels_after(step, levels)
    return levels


def one_view(steps: Sequence[Step], number: int = 0) -> list[Step]:
    """The steps that make one view, where `steps` end in several."""
    views = views_of(steps[-1]) if steps else None
    if views is None:
        return list(steps)
    return [*steps[:-1], *one_view(seen_through(views.pipelines[number % len(views.pipelines)]))]


def moves_pixels(transform: Step) -> bool | None:
    """Whether a mask or a box would have to follow the image through `transform`. None if that cannot be told."""
    answer: bool | None = False
    for step in [] if transform is None else seen_through(transform):
        try:
            if roles(step) & {Role.SIZE, Role.GEOMETRY}:
                return True
        except NotUnderstood:
            answer = None
    return answer


def takes_whole_sample(transform: Step) -> bool:
    """Whether `transform(sample)` moves the masks and boxes of a sample with its image, as torchvision's v2 does."""
    steps = flatten(transform)
    return isinstance(transform, v2.Transform) or (bool(steps) and all(isinstance(s, v2.Transform) for s in steps))


def joined(like: Step, steps: Sequence[Step]) -> Step:
    """`steps` as one pipeline, which can be called in the ways that `like` can."""
    meaning = meaning_of(like)
    if meaning and meaning.join:
        with suppress(*MISREAD):
            return meaning.join(like, list(steps))
    return v2.Compose(list(steps) or [v2.Identity()]) if isinstance(like, v2.Transform) else Steps(list(steps))
