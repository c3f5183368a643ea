"""Skipping unreadable files in evaluation on several ranks, where a missing step would hang the others."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import numpy as np

from feedhorn.datasets import UnreadableImageError
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.bad_samples import nothing_readable
from feedhorn.engine.loader.batch_maker import BatchMaker
from feedhorn.engine.loader.order import Shard, spread, warn_of_padding
from feedhorn.engine.loader.progress import Run
from feedhorn.engine.sources.files import Files


def readable_shard(shard: Shard, maker: BatchMaker, run: Run, batch_size: int) -> Shard:
    """Try each of this rank's files, once in a run, and spread the readable ones over as many batches as before."""
    if maker.path(0) is None:
        return shard
    check = partial(_is_readable, maker, run)
    if isinstance(maker.source, Files) and maker.workers.threads > 1:
        with ThreadPoolExecutor(maker.workers.threads, "feedhorn") as pool:
            kept = np.flatnonzero(list(pool.map(check, shard.indices.tolist())))
    else:
        with user_code(maker.seed):
            kept = np.flatnonzero([check(index) for index in shard.indices.tolist()])
    indices, keys, batches = shard.indices[kept], shard.keys[kept], len(shard.bounds) - 1
    if len(kept) < batches:
        spare: Iterator[int] = chain(indices.tolist(), filter(check, range(len(maker.rows))))
        if (filler := next(spare, None)) is None:
            raise nothing_readable(run.bad_files)
        warn_of_padding(maker.options.split, f"rank {run.place.rank} has fewer readable files than steps")
        indices, keys = (np.append(values, [filler] * (batches - len(kept))) for values in (indices, keys))
    return Shard(indices, keys, spread(len(indices), batches, batch_size))


def _is_readable(maker: BatchMaker, run: Run, index: int) -> bool:
    path = maker.path(index) or ""
    if path not in run.good_files and path not in run.bad_files:
        try:
            if isinstance(maker.source, Files):
                maker.source.decode(path, None)
            else:
                maker.dataset[index]
            run.good_files.add(path)
        except UnreadableImageError as error:
            if error.path != path:
                raise
            run.report({path: error.cause})
    return path in run.good_files
