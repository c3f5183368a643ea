"""Configuring a loader from a datamodule's present arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import torch
from torch.utils.data import DataLoader, IterableDataset

from feedhorn.datamodules.attributes import SPLITS
from feedhorn.datamodules.lightning import private_state
from feedhorn.datamodules.lightning.trainer_link import TrainerLink
from feedhorn.datamodules.sampling import make_sampler
from feedhorn.datamodules.split_transforms import Recipes, deferral_of, unnormalized
from feedhorn.engine.cache.pixel_cache import CacheSettings, PixelCache
from feedhorn.engine.loader.explanation import explain
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.order import EpochOrder
from feedhorn.engine.loader.progress import Progress
from feedhorn.engine.loader.split_loader import Role, SplitLoader
from feedhorn.engine.loader.work_units import OnError
from feedhorn.engine.pipeline.held_pipelines import held_pipelines
from feedhorn.transforms.preprocessor import DataPreprocessor, check_floats, map_images

if TYPE_CHECKING:
    from feedhorn.datamodules.vision_datamodule import VisionDataModule


def new_progress() -> dict[str, Progress]:
    bad_files: dict[str, str] = {}
    return {split: Progress(0, split, bad_files=bad_files) for split in SPLITS}


def _for_split(value: Any, split: str) -> Any:
    return value.get(split) if isinstance(value, Mapping) else value


def _options(module: "VisionDataModule", split: str) -> Options:
    wanted = module.cache, module.cache_memory, module.cache_disk
    if module._pixels.settings != CacheSettings.of(*wanted):
        module._pixels = PixelCache(*wanted)
    return Options(
        split,
        num_workers=module.num_workers or 0,
        num_threads=module.num_threads,
        collate_fn=_for_split(module.collate_fn, split),
        batch_transform=_for_split(module.batch_transform, split),
        batch_format=module.batch_format,
        on_error=cast(OnError, module.on_error),
        cache=module._pixels or None,
    )


@dataclass
class _Normalizing:
    """Without the datamodule's hook, only uint8 for a loop of the user's own is left to the preprocessor.

    Nothing would show that floats, or what a Trainer hands the model, had not been normalised.
    """

    preprocessor: DataPreprocessor
    progress: Progress
    in_doubt: bool  # Whether the dataset has no pipeline to show that its images are not normalised.

    def __call__(self, batch: Any) -> Any:
        if self.in_doubt:
            advice = "The preprocessor would normalise this dataset's images again. Pass preprocessor=None."
            map_images(batch, partial(check_floats, advice=advice))
            self.in_doubt = False
        if isinstance(link := self.progress.driver, TrainerLink) and link.will_preprocess():
            return batch
        types: list[torch.dtype] = []
        map_images(batch, lambda images: types.append(images.dtype) or images)  # type: ignore[func-returns-value]
        leave = set(types) == {torch.uint8} and not private_state.trainer_is_reading()
        return batch if leave else map_images(batch, self.preprocessor.scale)


def make_loader(module: "VisionDataModule", dataset: Any, split: str, shuffle: bool) -> DataLoader[Any]:
    progress, training = module._progress[split], split == "train"
    progress.seed = int(module.seed)
    link = progress.driver if isinstance(progress.driver, TrainerLink) else None
    role = Role(progress, _options(module, split), pad_eval=module.pad_eval, pin_memory=module.pin_memory)
    module._pixels.recheck()
    recipes = module._datasets.recipes_behind(dataset)
    if deferral := deferral_of(module):
        recipes.append(Recipes())
        dataset = unnormalized(dataset, deferral, recipes[-1])
        role.finish = _Normalizing(deferral.preprocessor, progress, in_doubt=not any(held_pipelines(dataset)))
    role.before_pass = [found.refresh for found in recipes]
    if link:
        link.quieten_advice()
        role.pin_memory = link.on_cuda if role.pin_memory is None else role.pin_memory
    if not isinstance(dataset, IterableDataset):
        source = make_sampler(module.sampler, dataset, lambda: module.classes, progress.seed) if training else None
        role.order = EpochOrder(len(dataset), shuffle, source, progress.seed, alone=bool(link and not link.shards))
        if link and module._task == "predict":
            role.order.padded_for = link.predicting_ranks(len(dataset), module.pad_eval)
    elif training and module.sampler is not None:
        raise ValueError("An iterable dataset has no indices, so it cannot take a sampler: pass sampler=None.")
    size = int(module.batch_size if training else module.eval_batch_size or module.batch_size)
    workers = role.options.num_workers
    loader = SplitLoader(
        dataset,
        role=role,
        batch_size=size,
        sampler=role.order,
        num_workers=workers,
        collate_fn=role.options.collate_fn,
        pin_memory=bool(role.pin_memory) and torch.cuda.is_available(),
        drop_last=bool(module.drop_last and training),
        timeout=module.timeout if workers else 0,
        worker_init_fn=module.worker_init_fn,
        prefetch_factor=module.prefetch_factor if workers else None,
        persistent_workers=bool(module.persistent_workers and workers),
    )
    if loader.drop_last and role.order is not None and not len(loader):
        raise ValueError(f"drop_last=True leaves nothing of {len(dataset)} training samples: lower batch_size={size}.")
    return loader


def explained(module: "VisionDataModule", split: str, forecast: bool = True) -> list[str]:
    """A line on the split's source and workers, and then a line for each step."""
    dataset = module._needed(split)
    if deferral := deferral_of(module):
        dataset = unnormalized(dataset, deferral, Recipes())
    driver = module._progress[split].driver
    return explain(dataset, replace(_options(module, split), local_ranks=driver.local_ranks if driver else 1), forecast)
