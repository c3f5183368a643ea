"""EMNIST: handwritten digits and letters, in six splits."""

from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from torch import Tensor

from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.base_dataset import LightDataset
from feedhorn.datasets.mnist_dataset import Binary, read_idx_pair
from feedhorn.datasets.storage import StrPath

# The small letters that do not look like their capitals keep a class of their own.
_MERGED = tuple(digits + ascii_uppercase + "abdefghnqrt")


class EMNIST(LightDataset):
    """One of the splits in `CLASSES`. The images stay transposed, as they are stored and as torchvision gives them."""

    DATASET_NAME = "EMNIST"
    BASE_URL = "https://biometrics.nist.gov/cs_links/EMNIST/"
    FILES = {"gzip.zip": "fb9bb67e33772a9cc0b895e4ecf36d2cf35be8b709693c3564cea2a019fcda8e"}
    ADOPT_FROM = ("EMNIST/raw", "BinaryEMNIST/raw")
    CLASSES: dict[str, tuple[str, ...]] = {
        "byclass": tuple(digits + ascii_uppercase + ascii_lowercase),
        "bymerge": _MERGED,
        "balanced": _MERGED,
        "letters": ("N/A", *ascii_lowercase),  # its labels start at 1
        "digits": tuple(digits),
        "mnist": tuple(digits),
    }

    def __init__(
        self,
        data_dir: StrPath = ".",
        split: str = "mnist",
        train: bool = True,
        transform: Transform | None = None,
        download: bool = True,
        **kwargs: Any,
    ) -> None:
        if split not in self.CLASSES:
            raise ValueError(f"split must be one of {list(self.CLASSES)}, got {split!r}.")
        self.split, self.classes = split, self.CLASSES[split]
        super().__init__(data_dir, train, transform, download, **kwargs)

    def parse(self, folder: Path, train: bool) -> tuple[Tensor, Tensor]:
        prefix = f"emnist-{self.split}-{'train' if train else 'test'}"
        # torchvision unpacks the archive's inner files and removes their folder.
        packed = folder / "gzip"
        return read_idx_pair(packed / prefix, ".gz") if packed.is_dir() else read_idx_pair(folder / prefix)

    def _cache_names(self) -> dict[Any, str]:
        return {True: f"training_{self.split}.pt", False: f"test_{self.split}.pt"}


class BinaryEMNIST(Binary, EMNIST):
    """EMNIST in black and white."""
