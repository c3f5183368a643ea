"""KITTI's 200 road scenes with semantic masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from feedhorn.datasets.annotations import find_masks
from feedhorn.datasets.annotations.mask_coding import MaskCoding
from feedhorn.datasets.annotations.mask_layout import Pairs
from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.decode import load_image
from feedhorn.datasets.storage import StrPath

# Of Cityscapes' 34 label ids, those that its benchmark scores.
VALID_LABELS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
IGNORE_INDEX = 250
_FOLDERS = "training/image_2", "training/semantic"
_AS_STORED = MaskCoding([], IGNORE_INDEX, {value: value for value in range(256)})


def kitti_pairs(data_dir: StrPath, skip_orphans: bool = False) -> Pairs:
    return find_masks(data_dir, *_FOLDERS, skip_orphans)


def kitti_values(valid_labels: Sequence[int], ignore_index: int) -> dict[int, int]:
    return dict.fromkeys(range(256), ignore_index) | {value: label for label, value in enumerate(valid_labels)}


class KittiDataset(Dataset[tuple[Any, np.ndarray]]):
    """An item is an (H, W, 3) array after `transform`, and an (H, W) array of classes in which 250 is void.

    Args:
        data_dir: The unzipped `data_semantics.zip`.
        img_size: The (width, height) that both are stretched to.
        valid_labels: The label ids that become the classes 0, 1 and so on.
        transform: Takes the image alone, so it must not move pixels. `KittiDataModule` moves the masks too.
    """

    IMAGE_PATH, MASK_PATH = _FOLDERS

    def __init__(
        self,
        data_dir: StrPath,
        img_size: tuple[int, int] = (1242, 376),
        valid_labels: Sequence[int] = VALID_LABELS,
        transform: Transform | None = None,
    ) -> None:
        self.data_dir, self.img_size, self.valid_labels, self.transform = data_dir, img_size, valid_labels, transform
        self.img_list, self.mask_list = find_masks(data_dir, self.IMAGE_PATH, self.MASK_PATH, False)["train"]
        self.ignore_index, self.class_map = IGNORE_INDEX, {value: label for label, value in enumerate(valid_labels)}

    def encode_segmap(self, mask: np.ndarray) -> np.ndarray:
        """Stored label ids as classes."""
        return np.array([self.class_map.get(value, self.ignore_index) for value in range(256)], np.uint8)[mask]

    def __len__(self) -> int:
        return len(self.img_list)

    def __getitem__(self, index: int) -> tuple[Any, np.ndarray]:
        image = np.array(load_image(self.img_list[index]).resize(self.img_size))
        stored = Image.fromarray(_AS_STORED.read(self.mask_list[index]))
        mask = self.encode_segmap(np.array(stored.resize(self.img_size, Image.Resampling.NEAREST)))
        return image if self.transform is None else self.transform(image), mask
