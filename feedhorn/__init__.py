"""Fast, exact PyTorch Lightning DataModules for images."""

__version__ = "0.1.0"
