"""Building a datamodule's loaders, and putting their predictions back in order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader, IterableDataset

from feedhorn.datamodules.sampling import make_sampler
from feedhorn.engine.loader.data_loader import Loader
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.order import EpochSampler
from feedhorn.engine.loader.route import start_method
from feedhorn.engine.loader.streams import StreamLoader
from feedhorn.engine.machine import cores


def make_loader(module: Any, dataset: Any, split: str, shuffle: bool) -> DataLoader[Any]:
    """A fresh loader with the module's present arguments."""
    run, training = module._run, split == "train"
    module._take_place()
    run.seed = int(module.seed)
    batch_size = int(module.batch_size if training else module.eval_batch_size or module.batch_size)
    drop_last = bool(module.drop_last and training)
    wanted = module.pin_memory
    if wanted is None:
        wanted = not module._task or module.trainer.strategy.root_device.type == "cuda"
    pin = bool(wanted) and torch.cuda.is_available()
    collate = module.collate_fn.get(split) if isinstance(module.collate_fn, Mapping) else module.collate_fn
    options = Options(
        split,
        module.num_workers,
        pin_memory=pin,
        collate_fn=collate,
        batch_format=module.batch_format,
        **module._file_options(),
    )
    # What Lightning reads to give its advice on workers. The loaders go by `options`.
    shown = max(2, cores(run.place.local_ranks)) if module.num_workers is None else module.num_workers
    arguments = {
        "options": options,
        "run": run,
        "batch_size": batch_size,
        "drop_last": drop_last,
        "num_workers": shown,
        "persistent_workers": shown > 0 and start_method() == "spawn",
    }
    if isinstance(dataset, IterableDataset):
        if training and module.sampler is not None:
            raise ValueError("An iterable dataset has no indices, so it cannot take a sampler: pass sampler=None.")
        return StreamLoader(dataset, pad=module.pad_eval, **arguments)
    source = make_sampler(module.sampler, dataset, lambda: module.classes, run.seed) if training else None
    sampler = EpochSampler(len(dataset), run, split, batch_size, shuffle, drop_last, module.pad_eval, source)
    loader = Loader(dataset, sampler=sampler, **arguments)
    if drop_last and not len(loader):
        raise ValueError(
            f"drop_last=True leaves nothing of {len(dataset)} training samples: lower batch_size={batch_size}."
        )
    return loader


def in_order(batches: Sequence[Any], total: int | None, ranks: int) -> Any:
    """Join `Trainer.predict`'s batches from all ranks. Rank r has had the samples r, r + ranks, and so on."""
    if not batches:
        raise ValueError("There are no predictions. Under ddp_spawn and ddp_fork, call this in on_predict_epoch_end.")
    shares: list[Any] = [tree_map(_joined, *batches, is_leaf=_is_column)]
    if ranks > 1:
        own, shares = shares[0], [None] * ranks
        distributed.all_gather_object(shares, own)

    def interleave(*columns: Any) -> Any:
        joined = _joined(*columns)
        positions = np.concatenate([rank + ranks * np.arange(len(column)) for rank, column in enumerate(columns)])
        if total is not None and not total <= len(positions) < total + ranks:
            raise ValueError(f"There are {len(positions)} predictions for {total} samples: predict one row for each.")
        order = np.argsort(positions)[:total]
        return [joined[place] for place in order] if isinstance(joined, list) else joined[order]

    return tree_map(interleave, *shares, is_leaf=_is_column)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str | int | float) for item in value)


def _joined(*parts: Any) -> Any:
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return torch.cat([part.cpu() for part in parts]) if isinstance(parts[0], Tensor) else np.concatenate(parts)
