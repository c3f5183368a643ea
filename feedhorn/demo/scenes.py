"""Pictures of several shapes, with masks and boxes, for examples that need no download."""

import json
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("background", "disc", "slab", "wedge")
_TINTS = np.array([(200, 70, 60), (70, 180, 80), (70, 90, 210)])


def draw_scenes(folder: str | os.PathLike, count: int = 64, seed: int = 0) -> Path:
    """Write `count` training scenes and a quarter as many for validation, and return the folder.

    Each split has `images/<split>/`, `masks/<split>/`, and COCO's `annotations/instances_<split>.json`.
    """
    root, rng = Path(folder), np.random.default_rng(seed)
    categories = [{"id": label, "name": name} for label, name in enumerate(CLASSES) if label]
    for split, ids in (("train", range(count)), ("val", range(count, count + max(count // 4, 1)))):
        for name in (f"images/{split}", f"masks/{split}", "annotations"):
            (root / name).mkdir(parents=True, exist_ok=True)
        images, notes = [], list[dict[str, object]]()
        for number in ids:
            pixels, mask, objects = _scene(rng)
            Image.fromarray(pixels).save(root / f"images/{split}/{number:04}.jpg", quality=90)
            Image.fromarray(mask).save(root / f"masks/{split}/{number:04}.png")
            images.append({"id": number, "file_name": f"{number:04}.jpg", "height": len(mask), "width": len(mask[0])})
            notes += [{"id": len(notes) + place, "image_id": number, **one} for place, one in enumerate(objects, 1)]
        document = {"info": {}, "images": images, "annotations": notes, "categories": categories}
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(document))
    return root


def _scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[dict[str, object]]]:
    """Up to three shapes, each in its own quarter of the picture."""
    height, width = int(rng.integers(80, 113)), int(rng.integers(96, 145))
    pixels, mask = np.full((height, width, 3), rng.uniform(30, 110)), np.zeros((height, width), np.uint8)
    objects: list[dict[str, object]] = []
    for quarter in rng.permutation(4)[: rng.integers(1, 4)].tolist():
        label, room = int(rng.integers(1, 4)), np.array([width, height]) // 2
        sides = rng.integers(18, room)
        corner = room * divmod(quarter, 2) + rng.integers(room - sides + 1)
        (left, top), (right, bottom) = corner.tolist(), (corner + sides - 1).tolist()
        pen = ImageDraw.Draw(layer := Image.new("1", (width, height)))
        if CLASSES[label] == "wedge":
            pen.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], 1)
        else:
            (pen.ellipse if CLASSES[label] == "disc" else pen.rectangle)((left, top, right, bottom), 1)
        inside = np.asarray(layer)
        pixels[inside], mask[inside] = _TINTS[label - 1] + rng.normal(0, 20, 3), label
        objects.append(
            {"category_id": label, "bbox": [left, top, *sides.tolist()], "area": int(inside.sum()), "iscrowd": 0}
        )
    return (pixels + rng.normal(0, 8, pixels.shape)).clip(0, 255).astype(np.uint8), mask, objects
