import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from feedhorn.datamodules import SegmentationDataModule
from feedhorn.datasets import UnreadableImageError
from feedhorn.datasets.annotations import AnnotationError, find_masks, mask_files, mask_layout
from tests.scenes.helpers import COLOURS, NAMES, assert_masks, save, scenes, write_images, write_masks

TRAIN, VAL = scenes(6), scenes(3, 1, "v")


def scan(root, **options):
    return mask_layout(find_masks(root), **options)


def flat(root, code):
    write_masks(root / "images", root / "masks", TRAIN, code=code)
    return root


def paletted(mask, colours=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(colours.tobytes())
    return image


def shrunk(mask):
    """As an optimiser stores grey levels: a palette of those that the file uses."""
    levels, places = np.unique(mask, return_inverse=True)
    return paletted(places.astype(np.uint8), np.repeat(levels, 3))


@pytest.mark.parametrize(
    ("images", "masks", "suffix", "options"),
    [
        ("images/{}", "masks/{}", "", {}),
        ("data/{}/images", "data/{}/masks", "_mask", {}),
        ("{}", "{}annot", "", {}),
        ("{}", "{}_labels", "_L", {}),
        ("{}_images", "{}_masks", "", {}),
        ("{}", "{}", "_mask", {}),
        ("{}/a", "{}/b", ".png", {"image_dir": "a", "mask_dir": "b"}),
        ("a/x/{}", "b/y/{}", "", {"image_dir": "a/x", "mask_dir": "b/y"}),
    ],
)
def test_layouts(tmp_path, images, masks, suffix, options):
    for split, found in (("train", TRAIN), ("val", VAL)):
        write_masks(tmp_path / images.format(split), tmp_path / masks.format(split), found, suffix)
    write_images(tmp_path / images.format("test"), VAL)
    layout = mask_layout(find_masks(tmp_path, **options))
    assert layout.classes == ["0", "1", "2", "3"]
    assert_masks(layout.train, TRAIN)
    assert_masks(layout.val, VAL)
    assert_masks(layout.predict, VAL, lambda mask: np.full_like(mask, 255))


@pytest.mark.parametrize(
    ("code", "options"),
    [
        (paletted, {}),
        (shrunk, {}),
        (lambda mask: mask.astype(np.uint16), {}),
        (lambda mask: np.dstack([mask] * 3), {}),
        (lambda mask: mask * 60, {"mask_values": [0, 60, 120, 180]}),
        (lambda mask: mask.astype(np.uint16) * 1000, {"mask_values": {0: 0, 1000: 1, 2000: 2, 3000: 3}}),
        (lambda mask: COLOURS[mask], {"mask_values": COLOURS.tolist()}),
        (lambda mask: paletted(3 - mask, COLOURS[::-1]), {"mask_values": COLOURS.tolist()}),
        (
            lambda mask: Image.fromarray(COLOURS[mask]).convert("RGBA"),
            {"mask_values": dict(zip([0, "#fa0000", (0, 250, 0), (0, 0, 250)], ["none", *NAMES], strict=True))},
        ),
    ],
)
def test_ways_of_storing_classes(tmp_path, code, options):
    layout = scan(flat(tmp_path, code), **options)
    assert len(layout.classes) == 4
    assert_masks(layout.train, TRAIN)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".gif", ".bmp"])
def test_black_and_white_is_binary(tmp_path, suffix):
    write_images(tmp_path / "images", TRAIN)
    for scene in TRAIN:
        save(tmp_path / f"masks/{scene.name}{suffix}", scene.mask > 0)
    assert_masks(scan(tmp_path).train, TRAIN, lambda mask: mask > 0)


def test_many_classes_and_a_negative_ignore_index(tmp_path):
    flat(tmp_path, lambda mask: mask.astype(np.uint16) * 100)
    classes = list(range(301))
    with pytest.raises(ValueError, match="ignore_index=-100"):
        scan(tmp_path, classes=classes)
    assert_masks(scan(tmp_path, classes=classes, ignore_index=-100).train, TRAIN, lambda mask: mask.astype(int) * 100)


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        (lambda mask: mask, {"classes": NAMES}, "s01.png: it has the value 3"),
        (lambda mask: mask, {"mask_values": [0, 1, 2]}, "s01.png: it has the value 3"),
        (lambda mask: mask * 85, {}, "does not look like a class"),
        (lambda mask: COLOURS[mask], {}, "holds colours"),
        (lambda mask: mask > 0, {"classes": NAMES}, "two classes"),
        (lambda mask: (mask > 0) * np.uint8(255 if mask.max() == 3 else 1), {}, "255 may be its foreground"),
        (lambda mask: paletted(mask, np.roll(COLOURS, int(mask.max()), 0)), {}, "palette differs"),
        (lambda mask: np.dstack([mask * 0, (mask > 0) * np.uint8(255)]), {}, "transparency"),
        (lambda mask: mask[1:], {}, r"masks/s00.png: its size .*images/s00.png"),
    ],
)
def test_masks_that_would_need_a_guess(tmp_path, code, options, message):
    with pytest.raises(AnnotationError, match=message):
        scan(flat(tmp_path, code), **options)


@pytest.mark.parametrize("scale", [1, 85])
def test_classes_in_jpeg_are_refused(tmp_path, scale):
    write_images(tmp_path / "images", TRAIN[2:3])
    save(tmp_path / "masks/s02.jpg", TRAIN[2].mask * scale)
    with pytest.raises(AnnotationError, match=r"s02\.jpg: JPEG"):
        scan(tmp_path)


def test_a_missing_mask_is_an_error_and_a_damaged_one_is_a_bad_file(tmp_path):
    save(flat(tmp_path, paletted) / "masks/s03.png", "not an image")
    with pytest.raises(UnreadableImageError, match=r"masks/s03\.png cannot be read"):
        scan(tmp_path).train[3]
    (tmp_path / "masks/s03.png").unlink()
    with pytest.raises(AnnotationError, match=r"images/s03\.png: there is no mask"):
        scan(tmp_path)


def test_the_survey_is_kept_until_a_mask_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(mask_files, "_WORTH_KEEPING", 0)
    assert len(scan(flat(tmp_path, paletted)).classes) == 4
    with monkeypatch.context() as patch:
        patch.delattr(mask_files, "read_runs")
        assert len(scan(tmp_path).classes) == 4
    save(tmp_path / "masks/s00.png", TRAIN[0].mask * 5)
    assert len(scan(tmp_path).classes) == 6


def test_real_masks(real_data, tmp_path):
    (home := tmp_path / "VOCdevkit/VOC2012").mkdir(parents=True)
    for name in ("JPEGImages", "SegmentationClass"):
        (home / name).symlink_to(real_data / "scenes/labelme" / name)
    save(home / "ImageSets/Segmentation/train.txt", "2011_000025\n2011_000003\n")
    for ours, theirs in zip(scan(tmp_path).train, datasets.VOCSegmentation(tmp_path), strict=True):
        assert np.array_equal(ours[0], theirs[0]) and np.array_equal(ours[1], theirs[1])
    camvid = scan(real_data / "scenes/camvid", ignore_index=11)
    assert (len(camvid.train), len(camvid.val), len(camvid.classes)) == (32, 8, 11)


def test_a_mask_with_no_image_is_an_error_until_it_is_skipped(tmp_path):
    write_masks(tmp_path / "images", tmp_path / "masks", scenes(3))
    (tmp_path / "images/s01.png").unlink()
    with pytest.raises(AnnotationError, match=r's01\.png: no image .*on_error="skip"'):
        SegmentationDataModule(tmp_path).setup()
    kept = SegmentationDataModule(tmp_path, val_split=0, on_error="skip").paths("train")
    assert kept == [str(tmp_path / "images" / name) for name in ("s00.png", "s02.png")]


def test_lists_that_sort_differently_are_refused(tmp_path):
    images = [save(tmp_path / f"photo_{number}.png", TRAIN[0].pixels) for number in (1, 2, 10)]
    masks = [save(tmp_path / f"truth_{number}_mask.png", TRAIN[0].mask) for number in (1, 2, 10)]
    assert SegmentationDataModule.from_files(images, masks, val_split=0).paths("train") == list(map(str, images))
    with pytest.raises(AnnotationError, match=r"truth_10_mask\.png: it is given for .*photo_1\.png"):
        SegmentationDataModule.from_files(sorted(images), sorted(masks))
