"""Training crops from Hugging Face, WebDataset, Parquet, a zip and an object store: `sources --data DIR`.

`DIR/photos` holds JPEGs in class folders. No loader's start-up counts. Each first epoch is that of a new datamodule,
and a figure is the median of several. The sources take turns, and each turn gives one ratio.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.data import list_photos
from benchmarks.epochs import rate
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


def measure(names: Iterable[str], make: Callable[[str], Any], repeats: int) -> dict[str, list[tuple[float, float]]]:
    """Each loader's images a second in the first epoch and in later ones, for each turn."""
    found: dict[str, list[tuple[float, float]]] = {}
    for name in names:
        next(iter(batches := make(name)))
        # torch keeps no pixels, so all its epochs are alike.
        found[name] = [(rate(batches),) * 2] * repeats if name.startswith("torch") else []
    for name in [name for name in found if not found[name]] * repeats:
        batches = make(name)
        gc.collect()
        found[name].append((rate(batches), median(rate(batches) for _ in range(3))))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="*", choices=ROWS, default=list(ROWS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--staged", type=Path, help="a folder in which to keep the other formats between runs")
    arguments = parser.parse_args()
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "HF_DATASETS_OFFLINE": "1", "no_proxy": "127.0.0.1"}
    photos, rows = arguments.data / "photos", []
    with tempfile.TemporaryDirectory() as scratch, slow_bucket(photos) as options:
        folder = arguments.staged or Path(scratch)
        if not (folder / "photos.zip").exists():
            stage(photos, folder)
        names = dict.fromkeys(which for name in arguments.only for which in (name, ROWS[name][1]))
        found = measure(names, partial(loader, photos=photos, folder=folder, options=options), arguments.repeats)
    for name in arguments.only:
        source, peer, *targets = ROWS[name]
        for number, (epoch, target) in enumerate(zip(("first", "later"), targets, strict=True)):
            ours, theirs = ([turn[number] for turn in found[which]] for which in (name, peer))
            ratio, wanted = f"{median(map(truediv, ours, theirs)):.2f}x", f"{target}x" if target else ""
            rows.append([source, epoch, f"{median(ours):,.0f}", PEERS[peer], f"{median(theirs):,.0f}", ratio, wanted])
    print(table(["Source", "Epoch", "feedhorn", "Peer", "Peer's speed", "Ratio", "Target"], rows))


if __name__ == "__main__":
    main()
