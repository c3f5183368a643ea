"""Parts of ImageNet, with a limit on the classes and on the photos of each."""

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.image_files import ImageFiles, Loader
from feedhorn.datasets.image_folder import scan_folder
from feedhorn.datasets.imagenet_files import imagenet_folder, kaggle_val_labels
from feedhorn.datasets.paths import PathList
from feedhorn.datasets.storage import StrPath
from feedhorn.text import printable

Rows = NDArray[np.int64]
SEED = 1234  # With pl_bolts' seed and generator, the same photos are chosen.


def shuffled(count: int, seed: int = SEED) -> Rows:
    return np.random.RandomState(seed).permutation(count)


def among_first(labels: Rows, count: int) -> NDArray[np.bool_]:
    """Which samples are among the first `count` of their class. With -1, all are."""
    by_class = np.argsort(labels, kind="stable")
    chosen = np.empty(len(labels), bool)
    chosen[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class]) < count
    return chosen | (count == -1)


class UnlabeledImagenet(ImageFiles):
    """ImageNet's photos with their labels, in a fixed shuffled order.

    Args:
        root: Holds `train` and `val`.
        split: "train" or "val", which divide the `train` folder between them, or "test", which is the `val` folder.
        num_classes: Keep only the first classes, or all with -1.
        num_imgs_per_class: Keep at most this many photos of each class, or all with -1.
        num_imgs_per_class_val_split: How many photos of each class in the `train` folder go to "val".
        meta_dir: Not used, since no `meta.bin` is needed.
    """

    def __init__(
        self,
        root: StrPath,
        split: str = "train",
        num_classes: int = -1,
        num_imgs_per_class: int = -1,
        num_imgs_per_class_val_split: int = 50,
        meta_dir: StrPath | None = None,
        *,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Loader | None = None,
    ) -> None:
        if split not in ("train", "val", "test"):
            raise ValueError(f"split must be 'train', 'val' or 'test'; got {split!r}.")
        folder = imagenet_folder(root)
        layout = scan_folder(folder, val_labels=kaggle_val_labels(folder))
        files = layout.val if split == "test" else layout.train
        if files is None:
            raise FileNotFoundError(f"{printable(folder)} has no val folder, which is the test split.")
        labels, rows = files.item_labels, shuffled(len(files))
        if split != "test":
            rows = rows[among_first(labels[rows], max(num_imgs_per_class_val_split, 0)) == (split == "val")]
        classes = layout.classes if num_classes == -1 else layout.classes[: max(num_classes, 0)]
        rows = rows[among_first(labels[rows], num_imgs_per_class) & (labels[rows] < len(classes))]
        if not len(rows):
            raise ValueError(
                f"{num_classes=}, {num_imgs_per_class=} and {num_imgs_per_class_val_split=} leave {split!r} empty."
            )
        rows = rows[shuffled(len(rows))]
        super().__init__(PathList.of(files.paths.at(rows.tolist())), labels[rows], classes)
        self.transform, self.target_transform, self.loader = transform, target_transform, loader
        self.split, self.store = split, files.store
