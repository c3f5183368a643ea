"""Which transform each split gets, and keeping it in step with the pipelines that it was derived from."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import torch
from torch.utils.data import IterableDataset
from torchvision.transforms import Compose

from feedhorn.datamodules.attributes import SPLITS, Transform
from feedhorn.engine.generators import draws_at_random
from feedhorn.engine.pipeline.deferred_normalisation import (
    for_preprocessor,
    normalizes,
    stands_for_preprocessor,
    with_normalisation,
)
from feedhorn.engine.pipeline.evaluation_recipe import UnknownRecipe, without_augmentation
from feedhorn.engine.pipeline.flattening import flatten
from feedhorn.engine.pipeline.held_pipelines import CannotReplace, held_pipelines, with_pipelines
from feedhorn.engine.pipeline.recipe_text import recipe_text
from feedhorn.engine.sources.known_datasets import is_known
from feedhorn.engine.sources.wrappers import parts, rebuilt, unwrap, with_transform
from feedhorn.transforms import DataPreprocessor
from feedhorn.transforms.composing import Steps


def _refuse(error: str, *_: Any, **__: Any) -> NoReturn:
    raise UnknownRecipe(error)


@dataclass
class Recipes:
    """A split's transform, and every pipeline that was derived for it from one of the user's."""

    transform: Transform | None = None
    _derived: list[tuple[Transform, Callable[[], Transform]]] = field(default_factory=list)

    def settle(self, make: "partial[Transform]", deferral: "Deferral | None") -> Transform:
        """The split's one transform. The user's own object is used as it is, where nothing is taken out of it."""
        if self.transform is None:
            plain = make.func is unchanged and not deferral
            self.transform = make() if plain else self.derive(partial(deferral, make) if deferral else make)
        return self.transform

    def derive(self, make: Callable[[], Transform]) -> Transform:
        """What `make` gives. Where that would be a guess, the error waits until the split is really used."""
        try:
            transform = copy.copy(make())
        except UnknownRecipe as error:
            transform = Steps([partial(_refuse, str(error))])
        self._derived.append((transform, make))
        return transform

    def from_training(self) -> list[Transform]:
        """An evaluation split's pipelines that were derived from training's, each with its normalisation."""
        makers: list[Any] = [make for _, make in self._derived]
        makers = [make.args[0] if isinstance(make.func, Deferral) else make for make in makers]
        return [make() for make in makers if make.func not in (unchanged, _refuse)]

    def refuse(self, error: UnknownRecipe) -> None:
        self.derive(partial(_refuse, str(error)))

    def refresh(self) -> None:
        """Follow pipelines that have been edited in place. The objects stay, since a dataset may hold them anywhere."""
        for transform, make in self._derived:
            fresh = make()
            if type(fresh) is type(transform):
                vars(transform).update(vars(fresh))
            elif isinstance(transform, Compose):
                transform.transforms = [fresh]
            else:
                raise UnknownRecipe("The training transforms have been edited past recognition: assign them again.")


@dataclass(frozen=True)
class Deferral:
    """Leaving a pipeline's normalisation to a preprocessor."""

    preprocessor: DataPreprocessor
    as_bytes: bool
    later: bool = False  # Whether the pipeline goes on normalising, until a loader of ours takes that out.

    def __call__(self, make: Callable[[], Transform]) -> Transform:
        return (with_normalisation if self.later else for_preprocessor)(make(), self.preprocessor, self.as_bytes)


def deferral_of(module: Any, in_dataset: bool = False) -> Deferral | None:
    if module._preprocessor is None:
        return None
    if module.transfer_batch_to_device.__name__ != module._transfer_and_preprocess.__name__:
        raise ValueError("preprocessor= runs in transfer_batch_to_device, which this datamodule overrides.")
    # A subclass's own loader hands a dataset's items to the preprocessor as they are.
    loaders = (getattr(module, name) for name in ("_data_loader", *(f"{split}_dataloader" for split in SPLITS)))
    later = in_dataset and all(getattr(one, "__module__", "").startswith("feedhorn.") for one in loaders)
    # A function of the batch, such as MixUp, may need floats.
    return Deferral(module._preprocessor, module.collate_fn is None and module.batch_transform is None, later)


def unchanged(transform: Transform) -> Transform:
    return transform


def unnormalized(dataset: Any, deferral: Deferral, recipes: Recipes) -> Any:
    """A dataset that may have been made elsewhere, with its normalisation left to the preprocessor."""

    def deferred(pipeline: Transform) -> Transform:
        return recipes.derive(partial(deferral, partial(unchanged, pipeline)))

    def change(part: Any) -> Any:
        return with_pipelines(part, lambda one: deferred(one) if stands_for_preprocessor(one) else one)

    base: Any = dataset if isinstance(dataset, IterableDataset) else unwrap(dataset)[0]
    if is_known(base) and base.transform is not None:
        return with_transform(dataset, deferred(base.transform))
    if any(map(normalizes, held_pipelines(dataset := rebuilt(dataset, change)))):
        raise ValueError(
            "The dataset's own transform has a Normalize, and the preprocessor would normalise again. Remove one."
        )
    return dataset


def retransformed(dataset: Any, old: list[Transform | None], new: Transform, insist: bool) -> Any:
    """A user's dataset with `new` where it had one of `old`. With `insist`, `new` replaces any other transform too."""

    def is_old(transform: Transform | None) -> bool:
        return transform is not None and any(transform is one for one in old)

    def change(part: Any) -> Any:
        own = getattr(part, "transform", None)
        if own is not None and type(own) is Steps and own.transforms and is_old(own.transforms[-1]):
            return with_transform(part, Steps([*own.transforms[:-1], new]))
        return with_transform(part, new) if is_old(own) or (insist and is_known(part)) else part

    result = rebuilt(dataset, change)
    found = (getattr(part, "transform", None) for part in parts(result))
    if insist and not any(own is new or (type(own) is Steps and own.transforms[-1:] == [new]) for own in found):
        raise ValueError(
            "A dataset that you assigned does not take the datamodule's transforms, so setting them would have no "
            "effect on it. Set the transform on the dataset itself, or give the dataset to from_datasets."
        )
    return result


def unaugmented(dataset: Any, recipes: Recipes, given: Transform | None = None, strict: bool = True) -> Any:
    """A training dataset as validation needs it: each pipeline that it holds, but `given`, loses its random steps.

    Raises:
        UnknownRecipe: It would still draw at random. Unless `strict`, its own code may.
    """
    ours, unknown = {id(step) for step in (given, *flatten(given))}, list[Exception]()

    def change(pipeline: Transform) -> Transform:
        try:
            if id(pipeline) in ours or _steps(without_augmentation(pipeline)) == _steps(pipeline):
                return pipeline
        except UnknownRecipe as error:
            unknown.append(error)
            return pipeline
        return recipes.derive(partial(without_augmentation, pipeline))

    def change_part(part: Any) -> Any:
        if is_known(part):
            return part if part.transform is None else with_transform(part, change(part.transform))
        try:
            return with_pipelines(part, change)
        except CannotReplace as error:
            unknown.append(error)
            return part

    result = rebuilt(dataset, change_part)
    own_code = strict and not all(is_known(part) or _is_torchs(part) for part in parts(result))
    if (unknown or own_code) and _is_random(result):
        cause = unknown[0] if unknown else "Its own code draws random numbers."
        raise UnknownRecipe(
            "Validation is held out of a dataset that augments its samples, and that cannot be switched off. Give "
            f"validation a dataset of its own, as in from_datasets(train, val). {cause}"
        )
    return result


def unaugmented_or_refused(dataset: Any, recipes: Recipes) -> Any:
    """For a subclass's `dataset_cls`, which has been given the split's transform and may hold others."""
    try:
        return unaugmented(dataset, recipes, recipes.transform, strict=False)
    except UnknownRecipe as error:
        recipes.refuse(error)
        return dataset


def _steps(pipeline: Transform) -> list[str]:
    return list(map(recipe_text, flatten(pipeline)))


def _is_torchs(part: Any) -> bool:
    return type(part).__module__.startswith("torch.") or type(part) in (list, tuple)


def _is_random(dataset: Any) -> bool:
    """Whether reading a few samples draws from a global generator, or gives other values the second time."""
    probe = rebuilt(dataset, copy.copy)
    rows = sorted({row * len(probe) // 16 for row in range(16)})
    return draws_at_random(lambda: [_values(probe[row]) for row in rows])


def _values(item: Any) -> Any:
    parts = item.values() if isinstance(item, dict) else item if isinstance(item, tuple | list) else None
    if parts is not None:
        return list(map(_values, parts))
    if isinstance(item, torch.Tensor):
        return item.detach().double().cpu().numpy().tobytes()
    return item.tobytes() if hasattr(item, "tobytes") else None
