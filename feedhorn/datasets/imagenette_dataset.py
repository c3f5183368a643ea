"""Imagenette: ten ImageNet classes, as an image folder."""

from pathlib import Path

from feedhorn.datasets.download import fetch_folder
from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.text import printable

IMAGENETTE_CLASSES = (
    "n01440764", "n02102040", "n02979186", "n03000684", "n03028079",
    "n03394916", "n03417042", "n03425413", "n03445777", "n03888257",
)  # fmt: skip
BASE_URL = "https://s3.amazonaws.com/fast-ai-imageclas/"
SHA256 = {
    "160px": "64d0c4859f35a461889e0147755a999a48b49bf38a7e0f9bd27003f10db02fe5",
    "320px": "569b4497c98db6dd29f335d1f109cf315fe127053cedf69010d047f0188e158c",
}


def imagenette_folder(data_dir: StrPath, size: str) -> Path:
    """Return the folder that holds, or will hold, `train/` and `val/`. torchvision uses the same one."""
    if size not in SHA256:
        raise ValueError(f"size must be one of {list(SHA256)}, got {size!r}.")
    return absolute(data_dir) / f"imagenette2-{size.removesuffix('px')}"


def download_imagenette(data_dir: StrPath, size: str) -> Path:
    """Download and unpack Imagenette unless it is there, and return its folder."""
    folder = imagenette_folder(data_dir, size)
    if not folder.exists():
        fetch_folder(folder, "Imagenette", BASE_URL, f"{folder.name}.tgz", SHA256[size])
    for place in (folder / split / name for split in ("train", "val") for name in IMAGENETTE_CLASSES):
        if not place.is_dir():
            raise FileNotFoundError(
                printable(f"{folder} is incomplete: {place} is missing. Remove it to download it again.")
            )
    return folder
