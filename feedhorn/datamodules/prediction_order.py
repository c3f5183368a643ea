"""Putting the ranks' predictions back in the order of the samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils._pytree import tree_map

from feedhorn.engine.loader.progress import Place


def in_order(batches: Sequence[Any], total: int | None, place: Place) -> Any:
    """Join `Trainer.predict`'s batches from all ranks. Rank r has had the samples r, r + ranks, and so on."""
    if not batches:
        raise ValueError("There are no predictions. Under ddp_spawn and ddp_fork, call this in on_predict_epoch_end.")
    ranks = place.ranks
    shares: list[Any] = [tree_map(_joined, *batches, is_leaf=_is_column)]
    if ranks > 1:
        gathered: list[Any] = [None] * distributed.get_world_size()
        distributed.all_gather_object(gathered, (place.rank, shares[0]))
        by_rank = dict(gathered)  # Tensor-parallel peers have had the same samples.
        shares = [by_rank[rank] for rank in range(ranks)]

    def interleave(*columns: Any) -> Any:
        joined = _joined(*columns)
        positions = np.concatenate([rank + ranks * np.arange(len(column)) for rank, column in enumerate(columns)])
        if total is not None and not total <= len(positions) < total + ranks:
            raise ValueError(f"There are {len(positions)} predictions for {total} samples: predict one row for each.")
        order = np.argsort(positions)[:total]
        return [joined[row] for row in order] if isinstance(joined, list) else joined[order]

    return tree_map(interleave, *shares, is_leaf=_is_column)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str | int | float) for item in value)


def _joined(*parts: Any) -> Any:
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return torch.cat([part.cpu() for part in parts]) if isinstance(parts[0], Tensor) else np.concatenate(parts)
