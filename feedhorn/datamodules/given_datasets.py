"""The splits of `from_datasets`."""

from functools import partial
from typing import TYPE_CHECKING, Any

from torch.utils.data import Dataset, IterableDataset, Subset

from feedhorn.datamodules.attributes import SPLITS
from feedhorn.datamodules.class_maps import check_splits_agree
from feedhorn.datamodules.split_transforms import deferral_of, unaugmented, unchanged
from feedhorn.datasets.stores.huggingface import as_images, is_dataset_dict
from feedhorn.datasets.stores.layouts import by_split
from feedhorn.engine.pipeline.evaluation_recipe import UnknownRecipe
from feedhorn.engine.sources.known_datasets import is_known
from feedhorn.engine.sources.wrappers import Stream, Transformed, unwrap, with_transform
from feedhorn.transforms.composing import Steps

if TYPE_CHECKING:
    from feedhorn.datamodules.vision_datamodule import DatasetsDataModule


def checked(datasets: dict[str, Any], as_rows: bool) -> dict[str, Any]:
    """Each split's dataset, or None. With `as_rows`, a Hugging Face Dataset goes on giving its rows as dicts."""
    if is_dataset_dict(datasets["train"]):
        own = {split: dataset for split, dataset in datasets.items() if split != "train" and dataset is not None}
        datasets = dict.fromkeys(SPLITS) | by_split(datasets["train"]) | own
    datasets = datasets if as_rows else as_images(datasets)
    for split, dataset in datasets.items():
        indexable = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if not (dataset is None or indexable or isinstance(dataset, IterableDataset)):
            raise TypeError(f"{split} must be a map-style or an iterable torch dataset; got {type(dataset).__name__}.")
        if isinstance(dataset, list | tuple) and dataset and isinstance(dataset[0], Dataset):
            raise TypeError(f"{split} must be one dataset; got a list of them. Join them with ConcatDataset.")
    if all(dataset is None for dataset in datasets.values()):
        raise ValueError("Pass at least one of train, val, test and predict.")
    check_splits_agree({split: datasets[split] for split in SPLITS[:3]})
    return datasets | {"predict": datasets["test" if datasets["predict"] is None else "predict"]}


def divides(module: "DatasetsDataModule") -> bool:
    """Whether validation is a part of `train`."""
    train, wanted = module._given["train"], module._given["val"] is None or bool(module.num_folds)
    if isinstance(train, IterableDataset) and wanted and (module.val_split or module.num_folds):
        raise ValueError(
            "An iterable dataset has no indices to hold out, so it takes neither val_split nor num_folds. Pass a "
            "second one as val=, or leave them out."
        )
    return wanted and train is not None and not isinstance(train, IterableDataset)


def make(module: "DatasetsDataModule", split: str) -> Any:
    dataset = module._given[split]
    if split not in SPLITS[:2] or not divides(module):
        return None if dataset is None else _transformed(module, dataset, split)
    train = module._given["train"]
    if split == "val" and module._holds_out():
        train = _for_validation(module, train)
    return module._split_dataset(_transformed(module, train, split), train=split == "train")


def _for_validation(module: "DatasetsDataModule", train: Any) -> Any:
    recipes = module._datasets.recipes("val")
    try:
        return unaugmented(train, recipes)
    except UnknownRecipe as error:
        # After a random pipeline `val_transforms` would be of no use, so it can only be meant to take its place.
        if module.val_transforms is not None and module.train_transforms is None and is_known(unwrap(train)[0]):
            return with_transform(train, None)
        recipes.refuse(error)
        return train


def _transformed(module: "DatasetsDataModule", dataset: Any, split: str) -> Any:
    stream = isinstance(dataset, IterableDataset)
    base: Any = None if stream else unwrap(dataset)[0]
    if is_known(base) and base.transform is None:
        return with_transform(dataset, module._transform(split))
    # Held-out samples are training's own kind, so what is derived from its transforms fits them.
    derived = (
        split == "val" and divides(module) and module.val_transforms is None and module.train_transforms is not None
    )
    given = derived or module._given_transform(split) is not None
    if not given and (module.normalize or module._augments or module.train_transforms is not None):
        raise ValueError(
            f"What the {split} dataset's items are is not known, so normalize, augment and train_transforms "
            f"cannot stand in for its own transforms: pass {split}_transforms."
        )
    if is_known(base) and given:
        recipes, make = module._datasets.recipes(split), module._recipe(split)
        both = Steps([base.transform, recipes.derive(make) if derived else make()])
        recipes.transform, deferral = both.transforms[1], deferral_of(module, in_dataset=True)
        return with_transform(
            dataset, recipes.derive(partial(deferral, partial(unchanged, both))) if deferral else both
        )
    transform = module._transform(split) if given else None
    if stream:
        return Stream(dataset, transform, module.sharded_streams)
    # A Subset of all: one dataset may serve two splits, and each needs an identity of its own.
    return Subset(dataset, range(len(dataset))) if transform is None else Transformed(dataset, transform)
