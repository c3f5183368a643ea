"""Keeping credentials out of the hyperparameters that a subclass saves, and out of LightningCLI's saved config."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from feedhorn.datasets.stores.urls import HIDDEN, Private, PrivateURL, guarded

_HARMLESS = ("endpoint_url", "region_name", "profile", "signature_version", "addressing_style", "mode")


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


def hide_in_saved_config(trainer: Any) -> None:
    """Give LightningCLI's callback a config with no credentials, before it writes that to the log folder."""
    for callback in trainer.callbacks:
        if any(kind.__name__ == "SaveConfigCallback" for kind in type(callback).__mro__):
            callback.config = _hidden(callback.config, private=False)


def _hidden(value: Any, private: bool) -> Any:
    if isinstance(value, Namespace):
        copy = type(value)()
        vars(copy).update(_hidden(vars(value), private))
        return copy
    if isinstance(value, dict):
        return {
            name: _hidden(item, name == "storage_options" or (private and name not in _HARMLESS))
            for name, item in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)(_hidden(item, private) for item in value)
    return HIDDEN if isinstance(guarded(value), PrivateURL) or (private and isinstance(value, str)) else value
