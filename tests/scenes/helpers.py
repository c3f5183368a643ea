"""Small scenes of coloured rectangles, written in each format."""

import json
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

NAMES = ["cat", "dog", "fox"]
COLOURS = np.array([(0, 0, 0), (250, 0, 0), (0, 250, 0), (0, 0, 250)], np.uint8)
CATEGORY_IDS = [3, 7, 90]


@dataclass
class Scene:
    name: str
    size: tuple[int, int]
    boxes: list  # Left, top, right, bottom, and a label from 1.

    @property
    def mask(self):
        mask = np.zeros(self.size, np.uint8)
        for left, top, right, bottom, label in self.boxes:
            mask[top:bottom, left:right] = label
        return mask

    @property
    def pixels(self):
        return COLOURS[self.mask]


def scenes(count, seed=0, prefix="s"):
    """Up to three rectangles that do not overlap. Every fifth scene is empty."""
    rng, found = np.random.default_rng(seed), []
    for number in range(count):
        height, width = rng.integers(36, 72, 2).tolist()
        boxes = []
        for third in range(0 if number % 5 == 4 else 1 + number % 3):
            left, top = third * (width // 3) + int(rng.integers(3)), int(rng.integers(height // 2))
            right, bottom = left + int(rng.integers(7, width // 3 - 2)), top + int(rng.integers(8, height // 2))
            boxes.append((left, top, right, bottom, 1 + (number + third) % 3))
        found.append(Scene(f"{prefix}{number:02}", (height, width), boxes))
    return found


TRAIN, VAL = scenes(15), scenes(7, 1, "v")


def save(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path, **options)
    return path


def write_images(folder, found):
    for scene in found:
        save(folder / f"{scene.name}.png", scene.pixels)


def write_masks(images, masks, found, suffix="", code=lambda mask: mask):
    write_images(images, found)
    for scene in found:
        save(masks / f"{scene.name}{suffix}.png", code(scene.mask))


def coco_document(found, ids=CATEGORY_IDS, first_image=100):
    notes = [
        {
            "segmentation": [[left, top, right, top, right, bottom]],
            "image_id": first_image + 2 * number,
            "category_id": ids[label - 1],
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top) / 2,
            "iscrowd": int(label == 3),
        }
        for number, scene in reversed(list(enumerate(found)))
        for left, top, right, bottom, label in scene.boxes
    ]
    return {
        "images": [
            {"id": first_image + 2 * n, "file_name": f"{one.name}.png", "height": one.size[0], "width": one.size[1]}
            for n, one in enumerate(found)
        ],
        "annotations": [{"id": number, **note} for number, note in enumerate(notes, 1)],
        "categories": [{"id": number, "name": name} for number, name in zip(ids, NAMES, strict=True)],
    }


def write_coco(root, split, found, edit=lambda document: None):
    write_images(root / f"{split}2017", found)
    edit(document := coco_document(found))
    return save(root / "annotations" / f"instances_{split}2017.json", json.dumps(document))


def voc_text(scene, size=None):
    def box(*corners):
        tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        return "<bndbox>" + "".join(f"<{tag}>{value + 1.0}</{tag}>" for tag, value in tags) + "</bndbox>"

    height, width = size or scene.size
    objects = [
        f"<object><part><name>ear</name>{box(0, 0, 2, 2)}</part><name>{NAMES[label - 1]}</name>"
        f"<difficult>{int(label == 3)}</difficult>{box(*corners)}</object>"
        for *corners, label in scene.boxes
    ]
    head = f"<filename>wrong.jpg</filename><size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>{head}{''.join(objects)}</annotation>"


def write_voc(images, notes, found):
    write_images(images, found)
    for scene in found:
        save(notes / f"{scene.name}.xml", voc_text(scene))


def write_voc_year(home):
    """As the official archive has it, with one of its class names."""
    for split, found in (("train", TRAIN), ("val", VAL)):
        save(home / f"ImageSets/Main/{split}.txt", "\n".join(scene.name for scene in found))
        for scene in found:
            save(home / f"JPEGImages/{scene.name}.jpg", scene.pixels)
            save(home / f"Annotations/{scene.name}.xml", voc_text(scene).replace("fox", "sofa"))


def write_yolo(images, labels, found):
    write_images(images, found)
    for scene in found:
        height, width = scene.size
        rows = [
            f"{label - 1} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} {(x1 - x0) / width} {(y1 - y0) / height}"
            for x0, y0, x1, y1, label in scene.boxes
        ]
        if rows:
            save(labels / f"{scene.name}.txt", "\n".join(rows))


def assert_boxes(files, found):
    assert len(files) == len(found)
    for (image, target), scene in zip(files, found, strict=True):
        expected = np.array(scene.boxes).reshape(-1, 5)
        assert np.array_equal(image, scene.pixels)
        np.testing.assert_allclose(target["boxes"], expected[:, :4], atol=1e-3)
        assert target["labels"].tolist() == expected[:, 4].tolist()


def assert_masks(files, found, code=lambda mask: mask):
    assert len(files) == len(found)
    for (image, mask), scene in zip(files, found, strict=True):
        assert np.array_equal(image, scene.pixels)
        assert np.array_equal(mask, code(scene.mask))


def compose(*steps):
    return v2.Compose([*steps, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def samples(loader):
    return [sample for images, targets in loader for sample in zip(images, targets, strict=True)]


def classes_seen(image):
    """The class that each pixel's colour stands for, or -1 where colours are blended."""
    levels = image if image.is_floating_point() else image / 255
    brightest, channel = levels.max(dim=0)
    pure = (brightest > 0.9) & (levels.sum(dim=0) < 1)
    return torch.where(pure, channel + 1, torch.where(brightest < 0.02, 0, -1))


def assert_same(first, second):
    assert len(first) == len(second)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
