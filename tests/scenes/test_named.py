import hashlib
import tarfile

import numpy as np
import pytest
from torchvision import datasets
from torchvision.datasets.voc import DATASET_YEAR_DICT

from feedhorn.datamodules import CityscapesDataModule, KittiDataModule, VOCDetectionDataModule
from feedhorn.datasets import KittiDataset
from tests.scenes.helpers import TRAIN, VAL, samples, save, write_masks, write_voc_year

LABEL_IDS = np.array([0, 7, 24, 26], np.uint8)  # Unlabelled, road, person and car.


def test_voc_is_fetched_to_where_torchvision_reads_it(tmp_path, monkeypatch):
    write_voc_year(home := tmp_path / "made/VOCdevkit/VOC2007")
    with tarfile.open(archive := tmp_path / "made/VOCtrainval_06-Nov-2007.tar", "w") as tar:
        tar.add(home.parent, "VOCdevkit")
    monkeypatch.setenv("FEEDHORN_MIRROR", str(archive.parent))
    monkeypatch.setitem(DATASET_YEAR_DICT["2007"], "md5", hashlib.md5(archive.read_bytes()).hexdigest())
    dm = VOCDetectionDataModule(tmp_path / "data", "2007")
    assert dm.num_classes == 21
    dm.prepare_data()
    theirs = datasets.VOCDetection(tmp_path / "data", "2007", "val")
    for (image, target), (photo, _), scene in zip(samples(dm.val_dataloader()), theirs, VAL, strict=True):
        assert np.array_equal((image * 255).round().permute(1, 2, 0), photo)
        assert target["boxes"].tolist() == [list(box[:4]) for box in scene.boxes]
        assert target["labels"].tolist() == [(8, 12, 18)[box[4] - 1] for box in scene.boxes]
        assert target["iscrowd"].tolist() == [box[4] == 3 for box in scene.boxes]


@pytest.mark.parametrize("target_type", ["semantic", "instance"])
def test_cityscapes_equals_torchvisions_reader(tmp_path, target_type):
    for split in ("train", "val"):
        for scene in VAL:
            save(tmp_path / f"leftImg8bit/{split}/ulm/ulm_{scene.name}_leftImg8bit.png", scene.pixels[:32, :36])
            mask, stem = scene.mask[:32, :36], f"gtFine/{split}/ulm/ulm_{scene.name}_gtFine"
            save(tmp_path / f"{stem}_labelIds.png", LABEL_IDS[mask])
            save(tmp_path / f"{stem}_instanceIds.png", np.array([0, 7, 24001, 33012], np.uint16)[mask])
    dm = CityscapesDataModule(tmp_path, "fine", target_type, image_size=(32, 36))
    theirs = datasets.Cityscapes(tmp_path, "val", target_type=target_type)
    assert dm.num_classes == 34
    for (image, mask), row in zip(samples(dm.val_dataloader()), np.argsort(theirs.images), strict=True):
        photo, their_mask = theirs[row]
        assert np.array_equal(mask, their_mask)
        np.testing.assert_allclose(image[0] * 0.18696375 + 0.28689554, np.array(photo)[..., 0] / 255, atol=1e-5)
    dm.target_type, dm.train_ids = "semantic", True
    assert dm.num_classes == 19
    assert np.array_equal(samples(dm.val_dataloader())[2][1], np.array([255, 0, 11, 13])[VAL[2].mask[:32, :36]])


def test_kitti(tmp_path):
    write_masks(tmp_path / "training/image_2", tmp_path / "training/semantic", TRAIN, code=LABEL_IDS.__getitem__)
    classes = np.array([250, 0, 11, 13])
    image, mask = KittiDataset(tmp_path, TRAIN[2].size[::-1])[2]
    assert np.array_equal(image, TRAIN[2].pixels) and np.array_equal(mask, classes[TRAIN[2].mask])
    assert set(np.unique(KittiDataset(tmp_path)[2][1])) == set(classes)
    dm = KittiDataModule(tmp_path)
    [(images, masks)] = dm.val_dataloader()
    assert (images.shape, dm.num_classes, len(dm.test_dataloader().dataset)) == ((3, 3, 376, 1242), 19, 1)
    for mask, row in zip(masks, dm.dataset_val.indices, strict=True):
        assert set(mask.unique().tolist()) == set(classes[TRAIN[row].mask].ravel())
