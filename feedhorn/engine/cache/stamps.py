"""What tells one version of a file from another."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b

import numpy as np

from feedhorn.datasets.paths import paths_at
from feedhorn.datasets.stores.protocol import ByteStore
from feedhorn.engine.cache.names import names_at
from feedhorn.engine.cpu.kernels.system_calls import file_status
from feedhorn.engine.cpu.kernels.table import Ints

NO_FILE = -1


def stamps_of(paths: Sequence[str], rows: Ints, store: ByteStore | None = None) -> Ints:
    """(N, 3): each file's size, modification time and change time, or `NO_FILE`. A store's own stamps are hashed."""
    if store is not None:
        texts = (store.stamp(path).encode(errors="surrogatepass") for path in paths_at(paths, rows.tolist()))
        digests = b"".join(blake2b(text, digest_size=24).digest() for text in texts)
        return np.frombuffer(digests, "<i8").reshape(-1, 3)
    linux = sys.platform == "linux"
    stamps = file_status(*names_at(paths, rows)) if linux else np.full((len(rows), 3), NO_FILE, np.int64)
    for number in np.flatnonzero(stamps[:, 0] == NO_FILE).tolist():
        with suppress(OSError, ValueError):  # The decoder will say what is wrong.
            status = os.stat(paths[rows.item(number)])
            stamps[number] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamps
