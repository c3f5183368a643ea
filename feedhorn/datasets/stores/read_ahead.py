"""Keeping many requests in flight, for stores that answer slowly."""

import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress

from feedhorn.datasets.stores.per_process import PerProcess
from feedhorn.datasets.stores.protocol import ByteStore, StoreError
from feedhorn.datasets.stores.remote import IN_FLIGHT

# What one call of `expect` may have fetched and not yet read.
WINDOW_BYTES = 64 << 20
# What may wait between `preview` and a loader's own read.
PREVIEW_BYTES = 256 << 20


class ReadAhead(ByteStore):
    """A store whose `expect` runs `fetch` on threads, for the paths to which `remote_size` gives a size."""

    def __init__(self, local: bool = False) -> None:
        self._local, self._requests = local, PerProcess[_Requests]()
        self._previewed = _Previewed()

    def fetch(self, path: str) -> bytes:
        raise NotImplementedError

    def remote_size(self, path: str) -> int | None:
        """Return about how many bytes `fetch` brings over the network, or None if it has no need to."""
        raise NotImplementedError

    def expect(self, paths: Sequence[str]) -> object:
        return self._start(self._fetch_once, paths)

    def preview(self, paths: Sequence[str]) -> object:
        return self._start(self._fetch_and_keep, paths)

    def _start(self, fetch: Callable[[str], bytes], paths: Sequence[str]) -> object:
        if self._local:
            return None
        requests = self._requests.get(_Requests)
        sizes = {path: size for path in requests.lacking(paths) if (size := self.remote_size(path)) is not None}
        return requests.add(fetch, sizes, Counter(paths)) if sizes else None

    def _fetch_once(self, path: str) -> bytes:
        return self._previewed.pop(path, None) or self.fetch(path)

    def _fetch_and_keep(self, path: str) -> bytes:
        content = self._fetch_once(path)
        if sum(map(len, list(self._previewed.values()))) + len(content) <= PREVIEW_BYTES:
            self._previewed[path] = content
        return content

    def read(self, path: str) -> bytes:
        if self._local:
            return self.fetch(path)
        requests = self._requests.get(_Requests)
        try:
            if future := requests.take(path):
                with suppress(CancelledError):
                    return future.result()
            return self._fetch_once(path)
        except StoreError:
            requests.cancel()  # Or the program could not end until each of them had failed too.
            raise


class _Previewed(dict[str, bytes]):
    """Forked workers inherit these bytes, and a pickle leaves them out."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Previewed, ()


class _Ticket:
    """The paths of one call of `expect`. Its requests are cancelled when it is dropped."""

    def __init__(self, fetch: Callable[[str], bytes], sizes: dict[str, int], reads: Counter[str]) -> None:
        self.fetch, self.sizes, self.reads = fetch, sizes, reads
        self.waiting, self.room = deque(sizes), WINDOW_BYTES
        self.futures: dict[str, Future[bytes]] = {}
        weakref.finalize(self, _cancel, self.futures)

    def advance(self, pool: ThreadPoolExecutor) -> None:
        while self.waiting and self.room > 0:
            if self.reads[path := self.waiting.popleft()]:
                self.room -= self.sizes[path]
                self.futures[path] = pool.submit(self.fetch, path)


class _Requests:
    def __init__(self) -> None:
        self._pool, self._lock = ThreadPoolExecutor(IN_FLIGHT, "store-reader"), threading.Lock()
        self._tickets = weakref.WeakValueDictionary[str, _Ticket]()

    def lacking(self, paths: Sequence[str]) -> list[str]:
        with self._lock:
            return [path for path in paths if path not in self._tickets]

    def add(self, fetch: Callable[[str], bytes], sizes: dict[str, int], reads: Counter[str]) -> _Ticket:
        with self._lock:
            ticket = _Ticket(fetch, {path: size for path, size in sizes.items() if path not in self._tickets}, reads)
            self._tickets.update(dict.fromkeys(ticket.sizes, ticket))
            ticket.advance(self._pool)
            return ticket

    def take(self, path: str) -> Future[bytes] | None:
        with self._lock:
            if (ticket := self._tickets.get(path)) is None:
                return None
            ticket.reads[path] -= 1
            if ticket.reads[path]:  # A sampler has drawn it again.
                return ticket.futures.get(path)
            del self._tickets[path]
            if future := ticket.futures.pop(path, None):
                ticket.room += ticket.sizes[path]
                ticket.advance(self._pool)
            return future

    def cancel(self) -> None:
        with self._lock:
            for ticket in set(self._tickets.values()):
                ticket.waiting.clear()
                _cancel(ticket.futures)


def _cancel(futures: dict[str, Future[bytes]]) -> None:
    for future in list(futures.values()):
        future.cancel()
