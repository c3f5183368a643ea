"""DALI on the CPU."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types

from benchmarks.data import list_photos
from benchmarks.loaders import WORKERS
from benchmarks.workloads import MEAN, STD, Workload


class Loader:
    def __init__(self, workload: Workload, folder: Path) -> None:
        files = [str(path) for path in list_photos(folder / "train")]
        self.count, self.batch_size = len(files), workload.batch_size
        train = workload.recipe == "train"
        self.pipeline = Pipeline(workload.batch_size, WORKERS, device_id=None)
        with self.pipeline:
            jpegs, labels = fn.readers.file(files=files, shuffle_after_epoch=train, pad_last_batch=True)
            # resize_crop_mirror computes only the pixels that are kept, which beats a resize and then a crop.
            if train:
                images = fn.decoders.image_random_crop(jpegs, random_area=(0.08, 1), random_aspect_ratio=(3 / 4, 4 / 3))
                images = fn.resize_crop_mirror(images, size=(224, 224), mirror=fn.random.coin_flip())
            else:
                images = fn.resize_crop_mirror(fn.decoders.image(jpegs), resize_shorter=256, crop=(224, 224))
            images = fn.crop_mirror_normalize(
                images,
                mean=[255 * value for value in MEAN],
                std=[255 * value for value in STD],
                dtype=types.FLOAT,
                output_layout="CHW",
            )
            self.pipeline.set_outputs(images, labels)
        self.pipeline.build()

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for start in range(0, self.count, self.batch_size):
            # DLPack hands the batch over without the copy that DALI's own torch iterator makes.
            yield [torch.from_dlpack(output.as_tensor())[: self.count - start] for output in self.pipeline.run()]


def prepare(name: str, workload: Workload, folder: Path) -> Callable[[], Any]:
    return lambda: Loader(workload, folder)
