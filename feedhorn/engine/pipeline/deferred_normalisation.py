"""Leaving a pipeline's normalisation to a `DataPreprocessor`, so that the model gets it exactly once."""

import copy
from collections.abc import Sequence

from torchvision.transforms import v2

from feedhorn.datasets.albumentations_calls import takes_keywords
from feedhorn.engine.pipeline.flattening import step_name, views_of
from feedhorn.engine.pipeline.readers.meaning import Levels, NotUnderstood, Role, Step
from feedhorn.engine.pipeline.recipe_text import recipe_text
from feedhorn.engine.pipeline.understanding import (
    SCALING,
    apparent_levels,
    joined,
    levels_after,
    reading,
    role_of,
    seen_through,
    several_views,
    takes_whole_sample,
)
from feedhorn.text import printable
from feedhorn.transforms import DataPreprocessor, inverse_normalization
from feedhorn.transforms.composing import CheckUnitRange, Steps

_UNIT = Levels().as_floats(divide=True)
# Set on what `for_preprocessor` returns, whichever library's container that is.
_MARK = "_left_to_preprocessor"
# Likewise on what `with_normalisation` returns.
_KEPT = "_stands_for_preprocessor"


def _unknown_places(steps: Sequence[Step]) -> list[int]:
    found, levels = [], Levels()
    for place, step in enumerate(steps):
        try:
            levels = levels_after(step, levels)
        except NotUnderstood:
            found.append(place)
    return found


def _normalisations(steps: Sequence[Step]) -> list[int]:
    return [place for place, step in enumerate(steps) if role_of(step) is Role.NORMALISATION]


def _unclear(why: str) -> ValueError:
    return ValueError(
        f"With preprocessor=, it must be clear how the transforms scale their values, and {why}. End them in "
        "ToTensor(), or give them one Normalize with the preprocessor's statistics."
    )


def _require_clear_scale(steps: Sequence[Step]) -> None:
    """Without a normalisation, only a known conversion after the user's last step says what the values are."""
    last = max(_unknown_places(steps), default=None)
    if last is None:
        return
    converts = [place for place, step in enumerate(steps) if role_of(step) in SCALING]
    if apparent_levels(steps[:last]).floats or not converts or converts[-1] <= last:
        raise _unclear(f"the step {printable(step_name(steps[last]))} leaves that open")


def normalizes(transform: Step) -> bool:
    """Whether a pipeline normalises. Raises a ValueError where that cannot be told."""
    if transform is None or getattr(transform, _MARK, False):
        return False
    steps = seen_through(transform)
    if steps and (views := views_of(steps[-1])):
        return any(normalizes(Steps([*steps[:-1], view])) for view in views.pipelines)
    if _normalisations(steps):
        return True
    _require_clear_scale(steps)
    return False


def for_preprocessor(transform: Step, preprocessor: DataPreprocessor, as_bytes: bool) -> Step:
    """`transform` less its normalisation, and ending in uint8 where that loses nothing and `as_bytes` allows it."""
    if getattr(transform, _MARK, False):
        return transform
    result = joined(transform, _deferred([], seen_through(transform), preprocessor, as_bytes))
    setattr(result, _MARK, True)
    return result


def with_normalisation(transform: Step, preprocessor: DataPreprocessor, as_bytes: bool) -> Step:
    """`transform` with the preprocessor's work done, for a dataset that anything may read. Our loaders undo this."""
    deferred, steps = for_preprocessor(transform, preprocessor, as_bytes), seen_through(transform)
    if getattr(transform, _MARK, False) or preprocessor.bgr_to_rgb:
        return deferred
    if normalizes(transform):
        result = copy.copy(transform)
    elif views_of(steps[-1]) or any(map(takes_keywords, steps)) or not apparent_levels(steps).floats:
        return deferred  # No step can follow these.
    else:
        step = v2.Normalize(preprocessor.mean.flatten().tolist(), preprocessor.std.flatten().tolist())
        result = joined(transform, [*seen_through(for_preprocessor(transform, preprocessor, False)), step])
    setattr(result, _KEPT, True)
    return result


def stands_for_preprocessor(transform: Step) -> bool:
    return getattr(transform, _KEPT, False)


def _deferred(shared: list[Step], own: list[Step], preprocessor: DataPreprocessor, as_bytes: bool) -> list[Step]:
    """The steps that take the place of `own`. The `shared` ones before them serve other views too, and stay."""
    steps = shared + own
    if own and (views := views_of(own[-1])):
        pipelines = [_deferred(steps[:-1], seen_through(view), preprocessor, as_bytes) for view in views.pipelines]
        return [*own[:-1], several_views(pipelines, views.container)]
    if places := _normalisations(steps):
        _require_same_statistics(steps, preprocessor)
        place = places[-1]
        rest = steps[:place] + steps[place + 1 :]
        if len(places) > 1 or place < len(shared) or not _can_leave_out(steps, place, as_bytes):
            return [*own, _inverse(preprocessor, steps)]
        steps = rest
    else:
        _require_clear_scale(steps)
        if Role.CONVERSION not in map(role_of, steps):
            raise _unclear("they have no step that converts the image")
        if apparent_levels(steps).floats and not apparent_levels(steps).spans(1):
            raise ValueError(
                "The preprocessor takes floats as 0 to 1, and the transforms give 0 to 255. Give ToDtype scale=True, "
                "or end them in ToTensor()."
            )
        if unknown := _unknown_places(steps):
            steps.insert(max(unknown[-1] + 1, len(shared)), CheckUnitRange())
    return (_ending_in_bytes(steps, len(shared)) if as_bytes else steps)[len(shared) :]


def _expected(preprocessor: DataPreprocessor) -> Levels:
    return _UNIT.normalise(preprocessor.mean, preprocessor.std)


def _require_same_statistics(steps: Sequence[Step], preprocessor: DataPreprocessor) -> None:
    if not apparent_levels(steps).matches(_expected(preprocessor)):
        given = " and ".join(recipe_text(steps[place]) for place in _normalisations(steps))
        raise ValueError(
            f"The transforms have {given}, but the preprocessor is {preprocessor}. "
            "Give both the same statistics, or leave the normalising to one of them."
        )


def _can_leave_out(steps: Sequence[Step], place: int, as_bytes: bool) -> bool:
    """Whether the preprocessor does to what this normalisation receives just what the normalisation would."""
    if any(role_of(step) is not Role.CONVERSION for step in steps[place + 1 :]):
        return False
    if levels_after(steps[place], _UNIT).matches(apparent_levels(steps)):
        return True
    # Albumentations' takes bytes.
    return as_bytes and not _unknown_places(steps) and not apparent_levels([*steps[:place], *steps[place + 1 :]]).floats


def _inverse(preprocessor: DataPreprocessor, steps: Sequence[Step]) -> Step:
    inverse = inverse_normalization(preprocessor)
    return v2.Normalize(inverse.mean, inverse.std) if takes_whole_sample(steps[-1]) else inverse


def _ending_in_bytes(steps: list[Step], start: int) -> list[Step]:
    """Leave out the conversion to floats, if nothing but other conversions follows it."""
    for place in range(len(steps) - 1, start - 1, -1):
        if role_of(steps[place]) is not Role.CONVERSION:
            break
        if apparent_levels(steps[: place + 1]).floats and not apparent_levels(steps[:place]).floats:
            with reading(steps[place]) as meaning:
                shorter = [*steps[:place], *meaning.in_bytes(steps[place]), *steps[place + 1 :]]
            return steps if apparent_levels(shorter).floats or not shorter else shorter
    return steps
