"""Fast, exact loaders and PyTorch Lightning DataModules for images."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedhorn.engine.loader.data_loader import DataLoader

__all__ = ["DataLoader"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Imported late, so that `feedhorn --help` and `feedhorn.datasets` stay quick.
    if name == "DataLoader":
        from feedhorn.engine.loader.data_loader import DataLoader

        return DataLoader
    raise AttributeError(f"module 'feedhorn' has no attribute {name!r}")
