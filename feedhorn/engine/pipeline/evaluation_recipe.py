"""Deriving one pipeline from another, so that the model gets the same kind of input from both."""

from collections.abc import Sequence
from contextlib import suppress

from feedhorn.datasets.albumentations_calls import takes_keywords
from feedhorn.engine.pipeline.flattening import flatten, step_name
from feedhorn.engine.pipeline.readers.meaning import NotUnderstood, Role, Step
from feedhorn.engine.pipeline.readers.registry import meaning_of
from feedhorn.engine.pipeline.recipe_text import recipe_text
from feedhorn.engine.pipeline.understanding import (
    SCALING,
    apparent_levels,
    in_evaluation,
    joined,
    one_view,
    role_of,
    seen_through,
)
from feedhorn.text import printable
from feedhorn.transforms.composing import Steps

_USUAL = "Compose([Resize(size), CenterCrop(size), ToTensor(), Normalize(mean, std)])"


class UnknownRecipe(ValueError):
    """What evaluation should do with a pipeline would be a guess."""


def _unknown(transform: Step, cause: NotUnderstood) -> UnknownRecipe:
    found = []
    for step in one_view(seen_through(transform)):
        try:
            found += in_evaluation(step)
        except NotUnderstood:
            found.append(step)
    if any(map(meaning_of, found)):
        advice, line = "take out any step that only augments", recipe_text(Steps(found))
    else:
        advice, line = "put in training's size and statistics", _USUAL
    return UnknownRecipe(
        "The evaluation transforms cannot be derived from the training transforms, because of the step "
        f"{printable(step_name(cause.step))}: {cause.why}. Pass them yourself. Start from this line, and "
        f"{advice}:\n    val_transforms={line}"
    )


def without_augmentation(transform: Step) -> Step:
    """`transform` with its random crops centred, its other random steps left out, and one view of several."""
    try:
        steps = in_evaluation(transform)
    except NotUnderstood as cause:
        raise _unknown(transform, cause) from None
    # An Albumentations pipeline may stand for itself as a whole, with its settings for masks and boxes.
    whole = takes_keywords(transform) and len(steps) == 1 and type(steps[0]) is type(transform)
    return steps[0] if whole else joined(transform, steps)


def evaluation_recipe(default: Step, train: Step) -> Step:
    """What evaluation gets where `train` has taken the place of `default` in training.

    Training decides the size and the scale. Any other step of `default` that training lacks leaves it open which of
    the two evaluation should follow.
    """
    recipe = without_augmentation(train)
    kept = {recipe_text(step) for step in flatten(recipe)}
    for step in one_view(seen_through(default)):
        with suppress(NotUnderstood):
            if role_of(step) in {Role.SIZE, *SCALING} or kept.issuperset(map(recipe_text, in_evaluation(step))):
                continue
        raise UnknownRecipe(
            f"default_transforms() has the step {printable(step_name(step))}, and train_transforms has not, so it is "
            "not clear whether evaluation needs it. Pass the evaluation transforms yourself. These match training:\n"
            f"    val_transforms={recipe_text(recipe)}"
        )
    return recipe


def augmented(default: Step, augmentations: Sequence[Step]) -> Steps:
    """`default`, with `augmentations` in place of its own resizing and cropping unless they merely shift the image."""
    steps = flatten(default)
    meanings = [meaning_of(step) for step in one_view(seen_through(Steps(list(augmentations))))]
    if any(meaning and meaning.resizes for meaning in meanings):
        steps = [step for step in seen_through(default) if role_of(step) is not Role.SIZE]
    return Steps([*augmentations, *steps])


def shaping(steps: Sequence[Step]) -> list[Step]:
    """The known steps that shape the image which gets normalised, with the chance taken out. They work on bytes."""
    found, steps = [], one_view(steps)
    for place, step in enumerate(steps):
        with suppress(NotUnderstood):
            parts = [] if role_of(step) in {Role.VIEWS, *SCALING} else in_evaluation(step)
            if (levels := apparent_levels(steps[:place])).floats:
                # On bytes, a colour step does the same only if it worked on 0 to 1, and has no threshold on that scale.
                parts = [
                    part
                    for part in parts
                    if role_of(part) is not Role.COLOUR or (levels.spans(1) and not hasattr(part, "threshold"))
                ]
            found += parts
    return found
