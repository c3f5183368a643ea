"""Looking at a datamodule's data."""

from feedhorn.datamodules.settings import Settings


class Exploring(Settings):
    pass
