import pytest

from tests.scenes.helpers import TRAIN, VAL, write_coco, write_masks


@pytest.fixture(scope="session")
def boxes_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("boxes")
    write_coco(root, "train", TRAIN)
    write_coco(root, "val", VAL)
    return root


@pytest.fixture(scope="session")
def masks_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("masks")
    write_masks(root / "images/train", root / "masks/train", TRAIN)
    write_masks(root / "images/val", root / "masks/val", VAL)
    return root
