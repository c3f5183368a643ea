"""Routes for batches that are asked for one at a time, as by Accelerate. Listing all samples for each is too slow."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Subset
from torchvision.datasets import DatasetFolder

from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.route import Route
from feedhorn.engine.sources.files import Files


def route_again(earlier: Route, dataset: Any, indices: Ints) -> Route | None:
    """A new plan with `earlier`'s lists of samples, or None if the dataset no longer has the same at these indices."""
    if earlier.rows is None or len(earlier.rows) != len(dataset) or (indices >= len(dataset)).any():
        return None
    base: Any = dataset
    rows = indices.tolist()
    while type(base) is Subset:
        rows = [int(base.indices[row]) for row in rows]
        base = base.dataset
    if base is not earlier.base or rows != earlier.rows[indices].tolist():
        return None
    if not isinstance(base, DatasetFolder):
        return replace(Route.of(base), rows=earlier.rows)
    few, old = copy.copy(base), earlier.source
    few.samples = [base.samples[row] for row in rows]
    route = Route.of(few)
    if not (isinstance(old, Files) and isinstance(route.source, Files) and len(old) == len(base)):
        return None
    same_files = [old.paths[row] for row in rows] == list(route.source.paths)
    if not same_files or not np.array_equal(old.targets.labels[rows], route.source.targets.labels):
        return None
    return replace(route, base=base, rows=earlier.rows, source=old)
