"""Time segmentation and detection against stock DataLoaders, and a COCO file of full size against pycocotools."""

import argparse
import gc
import io
import json
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image
from pycocotools.coco import COCO
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

from benchmarks.epochs import later_rate, rate
from benchmarks.loaders import WORKERS
from benchmarks.report import machine, table
from feedhorn.datamodules import DetectionDataModule, SegmentationDataModule

BATCH_SIZE = 16
# The peers take as long for each image in any epoch, so they get fewer.
PEER_IMAGES = 256
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FLOATS = v2.ToDtype(torch.float32, scale=True)
# COCO's training file.
IMAGES, ANNOTATIONS = 118_287, 860_001


class Masked:
    """The Dataset that people write."""

    def __init__(self, images: list[Path], masks: list[Path], pipeline: Any) -> None:
        self.pairs, self.pipeline = list(zip(images, masks, strict=True)), pipeline

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, mask = map(Image.open, self.pairs[index])
        if isinstance(self.pipeline, v2.Transform):
            image, mask = self.pipeline(image.convert("RGB"), tv_tensors.Mask(mask))
            return image, mask[0].long()
        result = self.pipeline(image=np.array(image.convert("RGB")), mask=np.array(mask))
        return result["image"], result["mask"].long()


def columns(samples: list[Any]) -> list[Any]:
    return list(zip(*samples, strict=True))


def _stock(dataset: Any, **options: Any) -> float:
    few = Subset(dataset, range(PEER_IMAGES))
    loader = DataLoader(few, BATCH_SIZE, shuffle=True, num_workers=WORKERS, persistent_workers=True, **options)
    return later_rate(loader, len(few), 3)


def _ours(kind: Any, folder: Path, pipeline: Any) -> tuple[float, float, float]:
    """Also the first epoch counted from the module's making, with the reading of every annotation."""
    options = {"train_transforms": pipeline, "batch_size": BATCH_SIZE, "val_split": 0}
    next(iter(kind(folder, cache=None, **options).train_dataloader()))  # Loads the kernels.
    with TemporaryDirectory() as os.environ["FEEDHORN_CACHE"]:
        start = time.perf_counter()
        loader = kind(folder, **options).train_dataloader()
        listing, count = time.perf_counter() - start, len(loader.dataset)
        first, *later = (rate(loader) for _ in range(6))
    return first, median(later), count / (listing + count / first)


def _row(name: str, ours: float, peer: str, theirs: float, target: float | None, less: bool = False) -> list[str]:
    ratio = theirs / ours if less else ours / theirs
    verdict = ["", ""] if target is None else [f"{target:g}x", "met" if ratio >= target else "**missed**"]
    return [name, f"{ours:,.{int(ours < 50)}f}", peer, f"{theirs:,.{int(theirs < 50)}f}", f"{ratio:.1f}x", *verdict]


def segmentation(data: Path, scratch: Path) -> list[list[str]]:
    import albumentations as A
    import cv2

    cv2.setNumThreads(1)
    crop, finish = ((384, 384), (0.4, 1)), [v2.ToImage(), FLOATS, v2.Normalize(MEAN, STD)]
    colour, last = A.RandomBrightnessContrast(p=1), [A.Normalize(MEAN, STD), A.ToTensorV2()]
    pipelines = {
        "Albumentations": A.Compose([A.RandomResizedCrop(*crop), A.HorizontalFlip(), colour, *last]),
        "v2": v2.Compose([v2.RandomResizedCrop(*crop), v2.RandomHorizontalFlip(), v2.ColorJitter(0.2, 0.2), *finish]),
    }
    files = [sorted((data / "masked" / name).iterdir()) for name in ("images", "masks")]
    theirs, peer = max((_stock(Masked(*files, pipeline)), name) for name, pipeline in pipelines.items())
    rows = []
    for name, pipeline in pipelines.items():
        first, later, whole = _ours(SegmentationDataModule, data / "masked", pipeline)
        rows += [
            _row(f"Segmentation, {name}, images/s", later, peer, theirs, 8),
            _row("The same, first epoch", first, peer, theirs, 1.3),
            _row("The same, with the first reading of all masks", whole, peer, theirs, None),
        ]
    return rows


def _repeated_coco(data: Path, root: Path, images: int, annotations: int | None = None) -> Path:
    """The real training file, with its images linked again and again under new names and ids."""
    real = json.loads((data / "scenes/coco/annotations/instances_train2017.json").read_bytes())
    (root / "annotations").mkdir(parents=True)
    (root / "train2017").mkdir()
    notes = {
        image["id"]: [one for one in real["annotations"] if one["image_id"] == image["id"]] for image in real["images"]
    }
    document = {**real, "images": [], "annotations": []}
    for number in range(images):
        image = real["images"][number % len(real["images"])]
        (root / f"train2017/{number:012}.jpg").symlink_to(
            (data / "scenes/coco/train2017" / image["file_name"]).absolute()
        )
        document["images"].append({**image, "id": number, "file_name": f"{number:012}.jpg"})
        for one in notes[image["id"]]:
            document["annotations"].append({**one, "image_id": number, "id": len(document["annotations"]) + 1})
    document["annotations"] = document["annotations"][:annotations]
    (path := root / "annotations/instances_train2017.json").write_text(json.dumps(document, separators=(",", ": ")))
    return path


def detection(data: Path, scratch: Path) -> list[list[str]]:
    moves = [v2.RandomZoomOut(side_range=(1, 2)), v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.Resize((320, 320))]
    pipeline = v2.Compose([v2.ToImage(), v2.RandomPhotometricDistort(), *moves, v2.SanitizeBoundingBoxes(), FLOATS])
    path = _repeated_coco(data, scratch, 1000)
    with redirect_stdout(io.StringIO()):
        dataset = datasets.CocoDetection(scratch / "train2017", path, transforms=pipeline)
    # torchvision's wrapper gives an image with no object no boxes at all, which its own crop refuses.
    dataset.ids = [number for number in dataset.ids if dataset.coco.imgToAnns[number]]
    theirs = _stock(datasets.wrap_dataset_for_transforms_v2(dataset, ["boxes", "labels"]), collate_fn=columns)
    first, later, _ = _ours(DetectionDataModule, scratch, pipeline)
    return [
        _row("Detection, images/s", later, "v2", theirs, 10),
        _row("The same, first epoch", first, "v2", theirs, None),
    ]


def _listed(path: Path) -> Any:
    module = DetectionDataModule(path.parents[1], val_split=0)
    module.setup("fit")
    return module


def _measured(load: Callable[[Path], Any], path: Path) -> tuple[float, float]:
    """Seconds, and the megabytes that are then held."""
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    with redirect_stdout(io.StringIO()):
        _kept = load(path)
    seconds = time.perf_counter() - start
    gc.collect()
    return seconds, (psutil.Process().memory_info().rss - before) / 1e6


def _apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, so that no freed memory is there to be used again."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def coco_file(data: Path, scratch: Path) -> list[list[str]]:
    if not (path := scratch / "annotations/instances_train2017.json").exists():
        _apart(_repeated_coco, data, scratch, IMAGES, ANNOTATIONS)
    ours, theirs = (_apart(_measured, load, path) for load in (_listed, COCO))
    name = f"A COCO file of {path.stat().st_size / 1e6:.0f} MB"
    return [
        _row(f"{name}, seconds (ours with every image's header)", ours[0], "pycocotools", theirs[0], 1, less=True),
        _row("The same, MB held", ours[1], "pycocotools", theirs[1], 4, less=True),
    ]


ROWS = {"coco-file": coco_file, "segmentation": segmentation, "detection": detection}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scenes", description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("FEEDHORN_TEST_DATA"), help="holds masked/, scenes/"
    )
    parser.add_argument("--only", nargs="+", choices=ROWS)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the large COCO file between runs")
    given = parser.parse_args()
    if not given.data or not (given.data / "masked").is_dir():
        parser.error(f"--data must name a folder that holds masked/ and scenes/; got {given.data}")
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    rows = []
    for name in given.only or ROWS:
        with TemporaryDirectory() as scratch:
            rows += ROWS[name](given.data, given.keep if given.keep and name == "coco-file" else Path(scratch))
    print(table(["Workload", "feedhorn", "Peer", "Peer's figure", "Ratio", "Target", "Verdict"], rows))
    print(f"\n{machine()}")


if __name__ == "__main__":
    main()
