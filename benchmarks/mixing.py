"""MixUp and CutMix as a `batch_transform`, beside the same loader without one."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from timm.data import Mixup
from torchvision import transforms as T
from torchvision.transforms import v2

from benchmarks.data import Sources
from benchmarks.epochs import in_turns, rate
from benchmarks.report import table
from benchmarks.workloads import WORKLOADS
from feedhorn.datamodules import ImageFolderDataModule

TARGET = 0.7
PHOTOS, ROUNDS = 1536, 9


def _mixers() -> dict[str, Any]:
    mixup, cutmix = v2.MixUp(num_classes=1000), v2.CutMix(num_classes=1000)
    return {
        "mixup": mixup,
        "cutmix": cutmix,
        "either": v2.RandomChoice([mixup, cutmix]),
        "timm": Mixup(0.8, 1.0),
        "timm-mixup": Mixup(0.8),
        "timm-elem": Mixup(0.8, 1.0, mode="elem"),
        "mixup-in-a-lambda": lambda batch: mixup(*batch),
    }


def main() -> None:
    mixers = _mixers()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEEDHORN_TEST_DATA"))
    parser.add_argument("--only", nargs="+", choices=list(mixers), default=list(mixers))
    args = parser.parse_args()
    crop, rows = WORKLOADS["photos-train"].transform(T, T.ToTensor()), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Sources(args.data, args.data / "photos", Path(scratch)).stage("photos", PHOTOS)
        module = ImageFolderDataModule(folder, train_transforms=crop, batch_size=64, drop_last=True)
        plain = module.train_dataloader()
        for name in args.only:
            module.batch_transform = mixers[name]
            mixed = module.train_dataloader()
            rate(mixed), rate(plain)  # These fill the cache.
            ours, peer, ratio = in_turns(partial(rate, mixed), partial(rate, plain), ROUNDS)
            target = "" if "lambda" in name else f"{TARGET}x"
            rows.append([name, f"{ours:,.0f}", f"{peer:,.0f}", f"{ratio:.2f}x", target])
    print(table(["Crop, with", "Images a second", "Without it", "Ratio", "Target"], rows))


if __name__ == "__main__":
    main()
