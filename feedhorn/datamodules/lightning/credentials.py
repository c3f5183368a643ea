"""Keeping credentials out of the hyperparameters that a subclass saves."""

from collections.abc import Mapping
from typing import Any

from feedhorn.datasets.stores.urls import Private, PrivateURL, guarded


def drop_credentials(module: Any) -> None:
    """Remove `storage_options`, under any name, and every URL with a login or a query, from what Lightning captured."""
    options = vars(module).get("storage_options")
    for saved in (module.hparams, module._hparams_initial):
        for name in [name for name, value in saved.items() if _is_secret(name, value, options)]:
            del saved[name]


def _is_secret(name: object, value: object, options: Private | None) -> bool:
    if isinstance(value, Mapping):
        same = options is not None and value.keys() == options.keys()
        return bool(value) and (
            same or name == "storage_options" or any(_is_secret(*item, options) for item in value.items())
        )
    if isinstance(value, list | tuple):
        return any(_is_secret(name, item, options) for item in value)
    return isinstance(guarded(value), PrivateURL)
