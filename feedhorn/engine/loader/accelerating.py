"""Staying fused under Accelerate, which builds a plain loader from a loader's dataset, sampler and `collate_fn`.

While an Accelerator exists, a loader shows a dataset that only notes which samples a batch asks for, and a
`collate_fn` that makes the whole batch from that note.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from torch.utils.data import IterableDataset

_unseen = ContextVar("unseen", default=False)


def is_active() -> bool:
    state = sys.modules.get("accelerate.state")
    return state is not None and state.is_initialized() and not _unseen.get()


@contextmanager
def unseen() -> Iterator[None]:
    """Show loaders' attributes as they were given."""
    token = _unseen.set(True)
    try:
        yield
    finally:
        _unseen.reset(token)


class Shown:
    """An attribute that is kept as it was given, and shown to Accelerate as `show(loader, value)`."""

    def __init__(self, show: Callable[[Any, Any], Any]) -> None:
        self._show = show

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, loader: Any, value: Any) -> None:
        vars(loader)[self._name] = _as_given(value)

    def __get__(self, loader: Any, owner: type) -> Any:
        if loader is None:
            return self
        value = vars(loader)[self._name]
        return self._show(loader, value) if is_active() else value


class Request(Sequence[Any]):
    """The samples of one batch. They are read only if some other `collate_fn` looks at them."""

    def __init__(self, dataset: Any, indices: Sequence[Any]) -> None:
        self._dataset, self.indices = dataset, list(indices)

    @cached_property
    def _samples(self) -> list[Any]:
        return [self._dataset[index] for index in self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, place: Any) -> Any:
        return self._samples[place]


class _Noting:
    """A dataset in every respect, except that a batch of it is a `Request`."""

    _dataset: Any

    def __init__(self, dataset: Any) -> None:
        vars(self)["_dataset"] = dataset

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._dataset)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _Noting, (self._dataset,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __getitems__(self, indices: Sequence[Any]) -> Request:
        return Request(self._dataset, indices)


def dataset_for(loader: Any, dataset: Any) -> Any:
    return dataset if isinstance(dataset, IterableDataset) else _Noting(dataset)


def collate_for(loader: Any, collate: Any) -> Any:
    return _Collating(loader, collate)


class _Collating:
    def __init__(self, loader: Any, collate: Callable[[Any], Any]) -> None:
        self._loader, self.collate = loader, collate

    def __call__(self, samples: Any) -> Any:
        return self._loader._batch_for_others(samples)


def _as_given(value: Any) -> Any:
    """A loader's dataset or `collate_fn`, for a new loader that is built from it."""
    return value._dataset if type(value) is _Noting else value.collate if type(value) is _Collating else value
