"""What cannot be checked on a small machine: the GPU tests, ResNet-50 fed by feedhorn, and loading on many cores.

It draws its own photos, and takes under ten minutes. Without a GPU, the rows that need one say that they did not run.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch
from PIL import Image
from torchvision.models import resnet50

from benchmarks.large_jobs import datamodule, rate, warm_up
from benchmarks.report import table
from feedhorn.engine.machine import cores

TESTS = Path(__file__).parents[1] / "tests"
DISTINCT = 64


def draw_photos(folder: Path, count: int) -> None:
    """JPEGs of ImageNet's usual size and about its bytes. A few are drawn, and the rest are copies."""
    rng, contents = np.random.default_rng(0), []
    for number in range(count):
        path = folder / str(number % 10) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < DISTINCT:
            coarse = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)).resize((500, 375))
            pixels = np.asarray(coarse) + rng.normal(0, 12, (375, 500, 1))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=92)
            contents.append(path.read_bytes())
        else:
            path.write_bytes(contents[number % DISTINCT])


def gpu_tests() -> bool:
    """Run the test files that have cases for a GPU."""
    files = [str(path) for path in sorted(TESTS.rglob("test_*.py")) if "cuda.is_available" in path.read_text()]
    return subprocess.run([sys.executable, "-m", "pytest", "-q", *files], stdout=sys.stderr).returncode == 0


def training_rate(batches: Iterable, device: torch.device, steps: int) -> float:
    """Images a second through ResNet-50's forward pass, backward pass and update, after a warm-up."""
    model = resnet50(num_classes=10).to(device, memory_format=torch.channels_last)
    optimizer, gpu = torch.optim.SGD(model.parameters(), 1e-3, 0.9), device.type == "cuda"
    half = torch.bfloat16 if not gpu or torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16

    def train(some: Iterable) -> int:
        seen = 0
        for images, labels in some:
            images = images.to(device, non_blocking=True).contiguous(memory_format=torch.channels_last)
            with torch.autocast(device.type, half, enabled=gpu):
                loss = torch.nn.functional.cross_entropy(model(images), labels.to(device, non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen += len(labels)
        if gpu:
            torch.cuda.synchronize()
        return seen

    batches = iter(batches)
    train(islice(batches, steps // 8 + 1))
    start = perf_counter()
    return train(islice(batches, steps)) / (perf_counter() - start)


def training(folder: Path, device: torch.device) -> Iterator[list[str]]:
    gpu = device.type == "cuda"
    batch_size, steps = (128, 192) if gpu else (2, 2)
    torch.backends.cudnn.benchmark = True
    options = {"batch_size": batch_size, "drop_last": True, "pin_memory": gpu}
    cached, plain = (datamodule(folder, cache=cache, **options).train_dataloader() for cache in ("auto", None))
    rate(cached)
    alone = training_rate(repeat([part.to(device) for part in next(iter(cached))]), device, steps)
    for name, loader, goal in ("from the cache", cached, 0.95), ("decoding every photo", plain, None):
        speed = training_rate(chain.from_iterable(repeat(loader)), device, steps)
        verdict = "" if goal is None else "met" if speed >= goal * alone else "**missed**"
        figures = f"{speed:,.0f} images a second, {speed / alone:.2f}x its {alone:,.0f} with no loading"
        if not gpu:
            figures, verdict = "the loop ran on the CPU, which says nothing about a GPU", "not run"
        yield [f"ResNet-50, {name}", figures, f"{goal}x" if goal else "", verdict]


def scaling(folder: Path) -> Iterator[list[str]]:
    single: list[float] = []
    for threads in sorted({*(1 << power for power in range(cores().bit_length())), cores()}):
        speeds = [rate(datamodule(folder, cache=None, num_threads=threads).train_dataloader(), 4)]
        loader = datamodule(folder, num_threads=threads).train_dataloader()
        rate(loader)
        speeds.append(rate(chain.from_iterable(repeat(loader)), 2))
        single = single or speeds
        yield [f"{threads}", *(f"{speed:,.0f} ({speed / one:.1f}x)" for speed, one in zip(speeds, single, strict=True))]


def main() -> int:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=8192 if gpu or cores() > 4 else 1024)
    count = parser.parse_args().photos
    passed = gpu_tests() if gpu else None
    rows = [["The GPU tests", "", "pass", {True: "met", False: "**missed**", None: "not run"}[passed]]]
    with TemporaryDirectory(prefix="feedhorn-") as scratch:
        draw_photos(folder := Path(scratch), count)
        warm_up(folder)
        rows += training(folder, torch.device("cuda" if gpu else "cpu"))
        threads = list(scaling(folder))
    print(f"{torch.cuda.get_device_name() if gpu else 'No GPU'}, {cores()} cores, torch {torch.__version__}\n")
    print(table(["Check", "Result", "Goal", "Verdict"], rows), end="\n\n")
    print(table(["Threads", "Decoding, images a second", "From the cache"], threads))
    return int(any(row[-1] == "**missed**" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
