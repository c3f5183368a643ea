"""Training crops from Hugging Face, WebDataset, Parquet, a zip and an object store: `sources --data DIR`.

`DIR/photos` holds JPEGs in class folders. Each figure is from a process of its own, as in a user's run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.data import list_photos
from benchmarks.report import table

BATCH, WORKERS, LATENCY, SHARDS = 64, 2, 0.03, 8
# Each row's source and peer, and the targets for the first epoch and for later ones.
ROWS = {
    "huggingface": ("Hugging Face Dataset", "torch-huggingface", 2, 20),
    "shards": ("WebDataset shards", "torch-shards", 2, 20),
    "s3": (f"S3, {LATENCY * 1000:.0f} ms of latency", "folder", 0.8, None),
    "parquet": ("Parquet", "folder", None, None),
    "zip": ("Zip", "folder", None, None),
}
PEERS = {
    "torch-huggingface": "torch, `with_transform`",
    "torch-shards": "webdataset",
    "folder": "feedhorn, local files",
}


def stage(photos: Path, folder: Path) -> None:
    """Write the photos in each format, with the libraries that users write them with."""
    import datasets
    import webdataset

    paths = list_photos(photos)
    classes = sorted({path.parent.name for path in paths})
    labels = [classes.index(path.parent.name) for path in paths]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=classes)})
    images = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    datasets.disable_progress_bars()
    dataset = datasets.Dataset.from_dict({"image": images, "label": labels}, features)
    dataset.save_to_disk(folder / "huggingface")
    dataset.to_parquet(folder / "photos.parquet", batch_size=100)
    with webdataset.ShardWriter(str(folder / "%d.tar"), maxcount=-(-len(paths) // SHARDS), verbose=0) as writer:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            writer.write({"__key__": f"{number:07}", "jpg": image["bytes"], "cls": label})
    with zipfile.ZipFile(folder / "photos.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.relative_to(photos))


@contextmanager
def slow_bucket(photos: Path) -> Iterator[dict[str, Any]]:
    command = [sys.executable, "-m", "benchmarks.slow_store", str(photos), str(LATENCY)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
            yield {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy", "client_kwargs": {"region_name": "x"}}
        finally:
            server.terminate()


def loader(name: str, photos: Path, folder: Path, options: dict[str, Any]) -> Any:
    from torch.utils.data import DataLoader
    from torchvision import transforms as T

    from feedhorn.datamodules import ImageFolderDataModule as Module

    normalize = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    crop = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor(), normalize])
    stock = {"batch_size": BATCH, "num_workers": WORKERS, "persistent_workers": True}
    ours = {"batch_size": BATCH, "val_split": 0, "train_transforms": crop}
    shards = sorted(map(str, folder.glob("*.tar")))
    if name.endswith("huggingface"):
        import datasets

        dataset = datasets.load_from_disk(folder / "huggingface")
        if name == "huggingface":
            return Module.from_huggingface(dataset, **ours).train_dataloader()
        dataset.set_transform(lambda rows: rows | {"image": [crop(image.convert("RGB")) for image in rows["image"]]})
        return DataLoader(dataset, shuffle=True, collate_fn=_images_first, **stock)
    if name == "torch-shards":
        import webdataset

        stream = webdataset.WebDataset(shards, shardshuffle=SHARDS).shuffle(1000).decode("pil").to_tuple("jpg", "cls")
        return DataLoader(stream.map_tuple(crop, int), **stock)
    modules = {
        "shards": lambda: Module.from_shards(shards, **ours),
        "parquet": lambda: Module.from_parquet(folder / "photos.parquet", **ours),
        "zip": lambda: Module(folder / "photos.zip", **ours),
        "s3": lambda: Module("s3://bucket", storage_options=options, **ours),
        "folder": lambda: Module(photos, **ours),
    }
    return modules[name]().train_dataloader()


def _images_first(rows: list[dict[str, Any]]) -> Any:
    from torch.utils.data import default_collate

    return default_collate([(row["image"], row["label"]) for row in rows])


def measure(name: str, photos: Path, folder: Path) -> list[float]:
    """Images a second in the first epoch and in later ones. Listing and indexing come before the first."""
    with slow_bucket(photos) if name == "s3" else nullcontext({}) as options:
        batches, speeds = loader(name, photos, folder, options), []
        for _ in range(2 if name.startswith("torch") else 4):
            start = time.perf_counter()
            speeds.append(sum(len(images) for images, _ in batches) / (time.perf_counter() - start))
    return [speeds[0], median(speeds[1:])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="*", choices=ROWS, default=list(ROWS))
    parser.add_argument("--staged", type=Path, help="a folder in which to keep the other formats between runs")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    photos = arguments.data / "photos"
    if arguments.measure:
        print(json.dumps(measure(arguments.measure, photos, arguments.staged)))
        return
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "HF_DATASETS_OFFLINE": "1", "no_proxy": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.staged or Path(scratch)
        if not (folder / "photos.zip").exists():
            stage(photos, folder)

        @cache
        def speeds(name: str) -> list[float]:
            command = ["-m", __spec__.name, "--data", arguments.data, "--staged", folder, "--measure", name]
            return json.loads(subprocess.check_output([sys.executable, *command]))

        rows = []
        for name in arguments.only:
            source, peer, *targets = ROWS[name]
            for epoch, ours, theirs, target in zip(
                ("first", "later"), speeds(name), speeds(peer), targets, strict=True
            ):
                ratio, wanted = f"{ours / theirs:.2f}x", f"{target}x" if target else ""
                rows.append([source, epoch, f"{ours:,.0f}", PEERS[peer], f"{theirs:,.0f}", ratio, wanted])
    print(table(["Source", "Epoch", "feedhorn", "Peer", "Peer's speed", "Ratio", "Target"], rows))


if __name__ == "__main__":
    main()
