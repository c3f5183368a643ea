"""Skipping unreadable files in evaluation on several ranks, where a missing step would hang the others."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np

from feedhorn.datasets import UnreadableImageError
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.bad_samples import nothing_readable
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.progress import Progress
from feedhorn.engine.loader.sharding import Shard, refuse_padding, spread
from feedhorn.engine.machine import cores
from feedhorn.engine.sources.files import Files
from feedhorn.engine.sources.known_datasets import path_of, source_of
from feedhorn.engine.sources.wrappers import unwrap


def readable_shard(
    shard: Shard, dataset: Any, options: Options, progress: Progress, batch_size: int, pads: bool
) -> Shard:
    """Try each of this rank's samples, files once in a run, and spread the readable ones over as many batches."""
    base, rows = unwrap(dataset)
    source = source_of(base)

    def check(index: int) -> bool:
        path = path_of(base, row := int(rows[index]))
        if path in progress.good_files or path in progress.bad_files:
            return path in progress.good_files
        try:
            source.decode(path, None) if isinstance(source, Files) and path else base[row]
        except UnreadableImageError as error:
            if path and error.path != path:
                raise
            progress.report({error.path: error.cause})
            return False
        progress.good_files.update(filter(None, [path]))
        return True

    if isinstance(source, Files):
        with ThreadPoolExecutor(options.num_threads or cores(options.local_ranks), "feedhorn") as pool:
            kept = np.flatnonzero(list(pool.map(check, shard.indices.tolist())))
    elif source is None:
        with user_code(0):
            kept = np.flatnonzero([check(index) for index in shard.indices.tolist()])
    else:
        return shard
    indices, keys = shard.indices[kept], shard.keys[kept]
    if len(kept) < shard.batches:
        if (filler := next(chain(indices.tolist(), filter(check, range(len(rows)))), None)) is None:
            raise nothing_readable(progress.bad_files)
        if not pads:
            why = f"rank {progress.place.rank} has fewer readable files than steps. Repair or remove the bad files"
            refuse_padding(options.split, why)
        indices, keys = (np.append(values, [filler] * (shard.batches - len(kept))) for values in (indices, keys))
    return Shard(indices, keys, spread(len(indices), shard.batches, batch_size))
