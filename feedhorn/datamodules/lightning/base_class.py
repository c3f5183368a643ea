"""The classes that Lightning expects, under both of its package names."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pytorch_lightning

from feedhorn.transforms.preprocessor import DataPreprocessor, map_images

_PACKAGES: list[Any] = [pytorch_lightning]
if find_spec("lightning"):
    import lightning.pytorch

    _PACKAGES.append(lightning.pytorch)

if TYPE_CHECKING:
    from pytorch_lightning import Callback as Callback
    from pytorch_lightning import LightningDataModule as _DataModule
else:
    # Each package's Trainer accepts only its own classes.
    _DataModule = type("_DataModule", tuple(package.LightningDataModule for package in _PACKAGES), {})
    Callback = type("Callback", tuple(package.Callback for package in _PACKAGES), {})


def package_of(trainer: Any) -> Any:
    return next((package for package in _PACKAGES if isinstance(trainer, package.Trainer)), _PACKAGES[0])


class _DefaultHook:
    """The attached Trainer's own default for a hook. The other package's would look like an override to it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: type) -> Any:
        if module is not None and self.name == "transfer_batch_to_device" and module._preprocessor is not None:
            return module._transfer_and_preprocess
        return getattr(package_of(getattr(module, "trainer", None)).LightningDataModule, self.name).__get__(
            module, owner
        )


class DataModule(_DataModule):
    """A LightningDataModule that either package's Trainer accepts."""

    if not TYPE_CHECKING:
        on_before_batch_transfer = _DefaultHook()
        transfer_batch_to_device = _DefaultHook()
        on_after_batch_transfer = _DefaultHook()

    @property
    def _preprocessor(self) -> DataPreprocessor | None:
        found = getattr(self, "preprocessor", None)  # A subclass may keep something else under that name.
        return found if isinstance(found, DataPreprocessor) else None

    @property
    def _task(self) -> str | None:
        """What a Trainer is doing with this module now: fit, validate, test, predict or nothing."""
        trainer = self.trainer
        running = trainer is not None and trainer.state.status == "running" and trainer.datamodule is self  # type: ignore[attr-defined]
        return trainer.state.fn.value if running and trainer and trainer.state.fn else None

    def _transfer_and_preprocess(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        # Here and not in `on_after_batch_transfer`, which so stays the model's, and sees what it always sees.
        transfer: Any = self.trainer.lightning_module if self.trainer else super()
        batch = transfer.transfer_batch_to_device(batch, device, dataloader_idx)
        if self._preprocessor is not None:
            batch = map_images(batch, self._preprocessor.scale)
        return self.trainer.precision_plugin.convert_input(batch) if self.trainer else batch
