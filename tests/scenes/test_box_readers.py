import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from torchvision import datasets

from feedhorn.datamodules import DetectionDataModule
from feedhorn.datasets.annotations import AnnotationError, scan_boxes
from tests.scenes.helpers import (
    NAMES,
    Scene,
    assert_boxes,
    coco_document,
    save,
    scenes,
    voc_text,
    write_coco,
    write_images,
    write_voc,
    write_yolo,
)

TRAIN, VAL, TEST = scenes(6), scenes(3, 1, "v"), scenes(2, 2, "t")


def official_coco(root):
    write_coco(root, "train", TRAIN)
    write_coco(root, "val", VAL)
    save(root / "annotations/captions_train2017.json", '{"images": []}')
    write_images(root / "test2017", TEST)


def roboflow_coco(root):
    for folder, found in (("train", TRAIN), ("valid", VAL)):
        write_images(root / "export" / folder, found)
        document = coco_document(found, [1, 2, 3])
        categories = [{**one, "supercategory": "dog"} for one in document["categories"]]
        document["categories"] = [{"id": 0, "name": "dog", "supercategory": "none"}, *categories]
        save(root / "export" / folder / "_annotations.coco.json", "\ufeff" + json.dumps(document, indent=1))
    write_images(root / "export/test", TEST)


def devkit_voc(root):
    home = root / "VOCdevkit/VOC2012"
    write_voc(home / "JPEGImages", home / "Annotations", TRAIN + VAL)
    write_images(home / "JPEGImages", TEST)
    for name, found in (("trainval", TRAIN + VAL), ("val", VAL), ("test", TEST)):
        save(home / f"ImageSets/Main/{name}.txt", "".join(f"{scene.name}\r\n" for scene in found))


def roboflow_voc(root):
    write_voc(root / "train", root / "train", TRAIN)
    write_voc(root / "valid", root / "valid", VAL)
    write_images(root / "test", TEST)


def roboflow_yolo(root):
    for folder, found in (("train", TRAIN), ("valid", VAL)):
        write_yolo(root / folder / "images", root / folder / "labels", found)
    write_images(root / "test/images", TEST)
    save(root / "data.yaml", f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: {NAMES}")


def listed_yolo(root):
    write_yolo(root / "set/images", root / "set/labels", TRAIN + VAL)
    write_images(root / "set/images", TEST)
    for name, found in (("a", TRAIN), ("b", VAL), ("c", TEST)):
        save(root / f"set/{name}.txt", "\n".join(f"./images/{scene.name}.png" for scene in found))
    save(root / "d.yml", "path: set\ntrain: [a.txt]\nval: b.txt\ntest: c.txt\nnames: {2: fox, 0: cat, 1: dog}")


def bare_yolo(root):
    write_yolo(root / "images/train", root / "labels/train", TRAIN)
    write_yolo(root / "images/val", root / "labels/val", VAL)
    write_images(root / "images/test", TEST)
    save(root / "classes.txt", "\n".join(NAMES))


@pytest.mark.parametrize(
    "write", [official_coco, roboflow_coco, devkit_voc, roboflow_voc, roboflow_yolo, listed_yolo, bare_yolo]
)
def test_every_layout_gives_the_same_boxes(tmp_path, write, caplog):
    write(tmp_path)
    layout = scan_boxes(tmp_path)
    assert layout.classes == ["__background__", *NAMES]
    assert_boxes(layout.train, TRAIN)
    assert_boxes(layout.val, VAL)
    assert [np.asarray(image).tobytes() for image, _ in layout.predict] == [one.pixels.tobytes() for one in TEST]
    assert layout.test is None and not caplog.records


@pytest.mark.parametrize("places", ["path: {}\ntrain: images/train", "train: {}/images/train", "train: list.txt"])
def test_a_copied_yolo_folder_never_reads_the_original(tmp_path, places):
    bare_yolo(original := tmp_path / "original")
    save(original / "list.txt", "\n".join(f"{original}/images/train/{scene.name}.png" for scene in TRAIN))
    save(original / "data.yaml", f"names: {NAMES}\n" + places.format(original))
    with pytest.raises(AnnotationError, match=r"original.*copy.* is beside it.*path: \."):
        scan_boxes(shutil.copytree(original, tmp_path / "copy"))
    shutil.copytree(original, tmp_path / "alone", ignore=shutil.ignore_patterns("images", "labels"))
    (tmp_path / "link").symlink_to(original)
    for root in ("original", "alone", "link"):
        assert_boxes(scan_boxes(tmp_path / root).train, TRAIN)


def test_real_coco_equals_pycocotools(real_data):
    root = real_data / "scenes/coco"
    layout = scan_boxes(root)
    assert len(layout.classes) == 81
    for files, name in ((layout.train, "train2017"), (layout.val, "val2017")):
        coco = COCO(root / f"annotations/instances_{name}.json")
        assert files.image_ids.tolist() == list(coco.imgs)
        for row, (image_id, image) in enumerate(coco.imgs.items()):
            target, notes = files.target(row), coco.imgToAnns[image_id]
            boxes = np.array([note["bbox"] for note in notes]).reshape(-1, 4)
            assert files.paths[row] == str(root / name / image["file_name"])
            np.testing.assert_allclose(
                target["boxes"], np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), atol=0.01
            )
            np.testing.assert_allclose(target["area"], [note["area"] for note in notes], rtol=1e-6)
            assert [files.category_ids[label] for label in target["labels"]] == [one["category_id"] for one in notes]
            assert target["iscrowd"].tolist() == [note["iscrowd"] for note in notes]


def test_real_voc_equals_torchvision_and_reports_empty_boxes_once(real_data, tmp_path, caplog):
    (tmp_path / "VOCdevkit").mkdir()
    (tmp_path / "VOCdevkit/VOC2012").symlink_to(real_data / "scenes/bccd")
    layout = scan_boxes(tmp_path)
    assert [len(layout.train), len(layout.val), len(layout.test)] == [205, 87, 72]
    theirs = datasets.VOCDetection(tmp_path, image_set="val")
    for row, (_, notes) in enumerate(theirs):
        objects, target = notes["annotation"]["object"], layout.val.target(row)
        boxes = [[int(one["bndbox"][name]) - 1 for name in ("xmin", "ymin", "xmax", "ymax")] for one in objects]
        kept = [(box, one["name"]) for box, one in zip(boxes, objects, strict=True) if box[0] < box[2]]
        assert (
            list(zip(target["boxes"].tolist(), np.array(layout.classes)[target["labels"].numpy()], strict=True)) == kept
        )
    total = sum(len(files.table.labels) for files in (layout.train, layout.val, layout.test))
    assert total == 4888 - 2 and "BloodImage_00338" in "".join(layout.account.notes)
    assert caplog.text.count("BloodImage_00338.xml") == caplog.text.count("BloodImage_00343.xml") == 1


def test_real_yolo(real_data):
    layout = scan_boxes(real_data / "scenes/yolo")
    assert (len(layout.train), len(layout.val), layout.classes[46]) == (40, 12, "bowl")
    target = layout.train.target(0)
    np.testing.assert_allclose(target["boxes"][0], [1.08, 187.69, 612.67, 473.53], atol=0.01)
    assert layout.train.category_ids[target["labels"][0]] == 45


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["annotations"][0].update(category_id=4), "category_id 4"),
        (lambda d: d["annotations"][0].update(image_id=1), "image_id 1"),
        (lambda d: d["annotations"][1].update(bbox=[1, 2, 3]), "annotation 2 has the bbox"),
        (lambda d: d["annotations"][1].update(bbox=[9, 2, -3, 4]), "negative size"),
        (lambda d: d["annotations"][1].update(bbox=[None, 2, 3, 4]), "no number"),
        (lambda d: d["images"][1].update(id=100), "defined twice"),
        (lambda d: d["images"].append({**d["images"][1], "id": 9}), "v01.png is listed twice"),
        (lambda d: d["images"][1].update(width=999), "999x.*v01.png"),
        (lambda d: d["categories"][0].update(name="cow"), "class 'cow'"),
        (lambda d: d.pop("categories"), "'categories' is missing"),
    ],
)
def test_a_faulty_coco_file_is_named(tmp_path, edit, message):
    write_coco(tmp_path, "train", TRAIN)
    write_coco(tmp_path, "val", VAL, edit)
    with pytest.raises(AnnotationError, match=f"instances_val2017.json: .*{message}"):
        scan_boxes(tmp_path)


def test_coco_splits_are_matched_by_name_and_classes_choose_among_them(tmp_path):
    write_coco(tmp_path, "train", TRAIN)
    write_coco(tmp_path, "val", VAL, lambda document: document.update(coco_document(VAL, [2, 0, 1])))
    layout = scan_boxes(tmp_path)
    assert_boxes(layout.val, VAL)
    assert layout.val.category_ids[1:] == [2, 0, 1]
    layout = scan_boxes(tmp_path, ["fox", "cat"])
    assert layout.train.target(2)["labels"].tolist() == [1, 2] and len(layout.train) == len(TRAIN)
    with pytest.raises(ValueError, match="cow"):
        scan_boxes(tmp_path, ["cow"])


@pytest.mark.parametrize(
    ("write", "file", "text", "message"),
    [
        (roboflow_voc, "valid/v01.xml", "<annotation><object>", "v01.xml: this is not"),
        (roboflow_voc, "valid/v01.xml", voc_text(VAL[1]).replace("xmin", "x"), "v01.xml: .*xmin"),
        (roboflow_voc, "valid/v01.xml", voc_text(VAL[1]).replace("dog", "dgo"), "v01.xml: .*'dgo'"),
        (roboflow_voc, "valid/v01.xml", voc_text(VAL[1], (500, 400)), "v01.xml: .*check_sizes=False"),
        (roboflow_voc, "valid/v01.xml", None, "v01.png: there is no v01.xml"),
        (devkit_voc, "VOCdevkit/VOC2012/ImageSets/Main/train.txt", "s00\nv00", "v00.png: .*both"),
        (bare_yolo, "labels/val/v01.txt", "0 .5 .5 .1 .1\n3 .5 .5 .1 .1", "v01.txt: line 2 has the class 3"),
        (bare_yolo, "labels/val/v01.txt", "0 20 20 5 5", "v01.txt, line 1: .*fractions"),
        (bare_yolo, "labels/val/v01.txt", "0 .5 .5 .1 .1 .9", "v01.txt, line 1: .*6 numbers"),
        (bare_yolo, "labels/val/v01.txt", "0 nan .5 .1 .1", "v01.txt, line 1"),
        (roboflow_yolo, "data.yaml", "train: gone\nnames: [a]", "data.yaml: train is 'gone'"),
    ],
)
def test_a_faulty_voc_or_yolo_file_is_named(tmp_path, write, file, text, message):
    write(tmp_path)
    (tmp_path / file).unlink() if text is None else save(tmp_path / file, text)
    with pytest.raises(AnnotationError, match=message):
        scan_boxes(tmp_path)


def test_wrong_voc_sizes_can_be_set_aside(tmp_path):
    roboflow_voc(tmp_path)
    save(tmp_path / "valid/v00.xml", voc_text(VAL[0], (0, 0)))
    assert_boxes(scan_boxes(tmp_path).val, VAL)
    save(tmp_path / "valid/v01.xml", voc_text(VAL[1], (500, 400)))
    assert_boxes(scan_boxes(tmp_path, check_sizes=False).val, VAL)


def test_a_yolo_polygon_becomes_its_box(tmp_path):
    bare_yolo(tmp_path)
    save(tmp_path / "labels/val/v00.txt", "1 .5 .25 1 .5 .25 .75\n")
    height, width = VAL[0].size
    assert scan_boxes(tmp_path).val.target(0)["boxes"].tolist() == [[width / 4, height / 4, width, height * 0.75]]


def test_two_formats_need_a_choice(tmp_path):
    write_voc(tmp_path / "images", tmp_path / "Annotations", TRAIN)
    write_yolo(tmp_path / "images", tmp_path / "labels", TRAIN)
    with pytest.raises(AnnotationError, match="format="):
        scan_boxes(tmp_path)
    assert_boxes(scan_boxes(tmp_path, NAMES, "yolo").train, TRAIN)


def _turned(root, orientation, upright, suffix):
    """One photo with an orientation, and the pixels that its annotator saw."""
    stored, exif = Image.fromarray(Scene("a", (20, 30), [(2, 3, 9, 7, 1)]).pixels), Image.Exif()
    exif[0x0112] = orientation
    path = save(root / f"a{orientation}{suffix}", stored, exif=exif)
    with Image.open(path) as image:
        seen = np.array(ImageOps.exif_transpose(image) if upright else stored if suffix == ".tif" else image)
    save(path.with_suffix(".xml"), voc_text(Scene("a", seen.shape[:2], [(1, 1, 5, 5, 1)])))
    return seen


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("upright", [True, False])
def test_sizes_tell_how_photos_were_annotated(tmp_path, upright, suffix):
    seen = [_turned(tmp_path, orientation, upright, suffix) for orientation in range(1, 9)]
    for (image, _), expected in zip(scan_boxes(tmp_path).train, seen, strict=True):
        assert np.array_equal(image, expected)


def test_a_half_turn_alone_needs_telling(tmp_path):
    seen = _turned(tmp_path, 3, False, ".jpg")
    with pytest.raises(AnnotationError, match=r"a3\.jpg: .*orientation="):
        scan_boxes(tmp_path)
    assert np.array_equal(scan_boxes(tmp_path, orientation="stored").train[0][0], seen)
    assert np.array_equal(scan_boxes(tmp_path, orientation="upright").train[0][0], seen[::-1, ::-1])


@pytest.mark.parametrize(
    ("write", "image"),
    [(roboflow_voc, "valid/v01.png"), (bare_yolo, "images/val/v01.png"), (roboflow_yolo, "valid/images/v01.png")],
)
def test_an_annotation_with_no_image_is_an_error_until_it_is_skipped(tmp_path, write, image):
    write(tmp_path)
    (tmp_path / image).unlink()
    save((tmp_path / image).with_name("README.txt"), "2 people drew these.")
    dm = DetectionDataModule(tmp_path)
    with pytest.raises(AnnotationError, match=r'v01\.(xml|txt): no image .*\(1 file.*on_error="skip"'):
        dm.setup()
    dm.on_error = "skip"
    assert dm.paths("val") == [str((tmp_path / image).with_name(name)) for name in ("v00.png", "v02.png")]


def test_a_voc_list_need_not_name_every_file(tmp_path, caplog):
    write_voc(tmp_path / "JPEGImages", tmp_path / "Annotations", TRAIN)
    save(tmp_path / "ImageSets/Main/train.txt", "s00\ns01")
    assert_boxes(scan_boxes(tmp_path).train, TRAIN[:2])
    assert not caplog.records


@pytest.mark.parametrize(("shape", "points"), [([2, 2], " .9 .9 .1 .1"), ([2, 3], " .9 .9 2 0 0 0")])
def test_yolo_keypoints_are_not_taken_for_a_polygon(tmp_path, shape, points):
    write_yolo(tmp_path / "images", tmp_path / "labels", TRAIN)
    for path in (tmp_path / "labels").iterdir():
        save(path, path.read_text().replace("\n", points + "\n") + points)
    save(tmp_path / "data.yaml", f"train: images\nkpt_shape: {shape}\nnames: {NAMES}")
    assert_boxes(scan_boxes(tmp_path).train, TRAIN)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y, w, h: [x / 72, y / 72, w / 72, h / 72], "fractions"),
        (lambda x, y, w, h: [x, y, x + w, y + h], "right and bottom"),
    ],
)
def test_coco_boxes_in_another_formats_terms_are_refused(tmp_path, change, message):
    write_coco(tmp_path, "train", TRAIN, lambda d: [one.update(bbox=change(*one["bbox"])) for one in d["annotations"]])
    with pytest.raises(AnnotationError, match=f"instances_train2017.json: .*{message}"):
        scan_boxes(tmp_path)
    assert len(scan_boxes(tmp_path, check_sizes=False).train) == len(TRAIN)


def test_coco_as_cvat_exports_it(tmp_path):
    write_images(tmp_path / "images/default", TRAIN)
    save(tmp_path / "annotations/instances_default.json", json.dumps(coco_document(TRAIN)))
    assert_boxes(scan_boxes(tmp_path).train, TRAIN)


def test_a_blank_line_does_not_shift_yolos_class_names(tmp_path):
    bare_yolo(tmp_path)
    save(tmp_path / "classes.txt", "\n".join(NAMES) + "\n\n")
    assert scan_boxes(tmp_path).classes[-len(NAMES) :] == list(NAMES)
    save(tmp_path / "classes.txt", "\n\n".join(NAMES))
    with pytest.raises(AnnotationError, match="line 2 is blank"):
        scan_boxes(tmp_path)


def test_a_moved_yolo_list_is_blamed_for_its_paths(tmp_path):
    (tmp_path / "data.yaml").write_text("train: train.txt\nval: val.txt\nnames: [a]")
    for split in ("train", "val"):
        (tmp_path / f"{split}.txt").write_text(str(tmp_path / f"gone/images/{split}.jpg"))
    with pytest.raises(AnnotationError, match=r"val\.jpg.*not there"):
        scan_boxes(tmp_path)
