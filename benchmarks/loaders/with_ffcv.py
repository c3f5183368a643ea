"""FFCV, from a file converted beforehand: raw pixels or JPEGs, at most 500 pixels a side."""

from collections.abc import Callable
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from ffcv import transforms as F
from ffcv.fields import IntField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

from benchmarks.loaders import WORKERS
from benchmarks.loaders.with_torchvision import dataset
from benchmarks.workloads import MEAN, STD, Workload


def beton(name: str, folder: Path) -> Path:
    return folder.with_name(f"{folder.name}-{name}.beton")


def convert(name: str, workload: Workload, folder: Path) -> None:
    if not beton(name, folder).exists():
        image = RGBImageField("jpg" if name == "ffcv-jpeg" else "raw", max_resolution=500, jpeg_quality=90)
        writer = DatasetWriter(str(beton(name, folder)), {"image": image, "label": IntField()}, num_workers=WORKERS)
        with redirect_stderr(StringIO()):  # Its progress bar has no switch.
            writer.from_indexed_dataset(dataset(workload, folder))


def prepare(name: str, workload: Workload, folder: Path) -> Callable[[], Any]:
    train = workload.recipe == "train"
    if workload.data == "cifar":
        steps = [decoders.SimpleRGBImageDecoder(), *([F.RandomTranslate(4)] if train else [])]
    elif train:
        steps = [decoders.RandomResizedCropRGBImageDecoder((224, 224))]
    else:
        steps = [decoders.CenterCropRGBImageDecoder((224, 224), 224 / 256)]
    steps += [F.RandomHorizontalFlip()] if train else []
    # ToTorchImage leaves NCHW batches with channels-last strides, which spares FFCV a copy.
    steps += [F.NormalizeImage(np.array(MEAN) * 255, np.array(STD) * 255, np.float32), F.ToTensor(), F.ToTorchImage()]
    return lambda: Loader(
        str(beton(name, folder)),
        workload.batch_size,
        num_workers=WORKERS,
        # FFCV allocates its buffers anew each epoch, so on photos it gains from having fewer than its default.
        batches_ahead=3 if workload.data == "cifar" else 1,
        order=OrderOption.RANDOM if train else OrderOption.SEQUENTIAL,
        os_cache=True,
        drop_last=False,
        pipelines={"image": steps, "label": [decoders.IntDecoder(), F.ToTensor()]},
    )
