"""Crops that are drawn for many batches at once, and resized straight into them, give the batches of the plain way."""

import random
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from timm.data import Mixup
from torchvision.transforms import v2

from feedhorn import DataLoader
from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets import ImageFolder
from feedhorn.engine.cache import scratch
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.loader import batch_maker, production
from tests.engine.cache_helpers import edit
from tests.engine.helpers import write_folder


def _steps(rng):
    def flips():
        return [kind() for kind in (v2.RandomHorizontalFlip, v2.RandomVerticalFlip) if rng.random() < 0.5]

    size, method = (rng.randint(9, 70), rng.randint(9, 70)), rng.choice([2, 2, 2, 3, 0])
    crop = v2.RandomCrop((rng.randint(1, size[0]), rng.randint(1, size[1])))
    middle = rng.choice([
        [v2.RandomResizedCrop(size, interpolation=method)],
        [v2.RandomResizedCrop(size, interpolation=method), *flips(), crop],
        [v2.RandomCrop(20), v2.Resize(size, method)],
        [v2.RandomCrop(20), v2.Resize(20)],
        [v2.RandomCrop(18)],
    ])  # fmt: skip
    floats = [v2.ToDtype(torch.float32, True), v2.Normalize([0.4], [0.3])] if rng.random() < 0.8 else []
    return [*flips(), *middle, *flips(), v2.ToImage(), *floats], bool(floats)


def check(seed):
    """Return the share of the batches that came from drafts."""
    rng = random.Random(seed)
    steps, floats = _steps(rng)
    mixers = [v2.MixUp(num_classes=24), v2.CutMix(num_classes=24), Mixup(0.8, 1, mode="elem", num_classes=24)]
    mixer, sizes = rng.choice([None, rng.choice(mixers)]) if floats else None, rng.choices(range(20, 90), k=48)
    shared = {"batch_size": rng.choice([2, 4, 10] if mixer else [1, 3, 24]), "channels": rng.choice([1, 3])}
    drafted, prepare = [], batch_maker.BatchMaker.prepare

    def run(folder, **options):
        torch.manual_seed(seed)
        module = ImageFolderDataModule(folder, val_split=0, train_transforms=v2.Compose(steps), **shared, **options)
        loader = module.train_dataloader()
        return [list(batch) for _ in range(3) for batch in loader]

    def counting(maker, job, ways=1):
        drafted.append((len(job.bounds) - 1) * (job.draft is not None))
        return prepare(maker, job, ways)

    with tempfile.TemporaryDirectory() as folder, patch.dict("os.environ", FEEDHORN_SCRATCH=folder):
        write_folder(
            root := Path(folder, "photos"), size=lambda n: sizes[2 * n : 2 * n + 2], suffix=rng.choice(["png", "jpg"])
        )
        with patch.object(Images, "waits_for_bilinear", False):
            expected = run(root, cache=None, batch_transform=mixer and (lambda batch: mixer(*batch)))
        with (
            patch.object(batch_maker.BatchMaker, "prepare", counting),
            patch.object(production, "_DRAFT_SAMPLES", rng.choice([1, 7, 1024])),
            patch.object(production, "_JOB_BYTES", rng.choice([1, 100_000, 1 << 25])),
            patch.object(scratch, "_MOST_WRITES", 24),
        ):
            tiers = rng.choice([{}, {"cache_memory": 0}, {"cache_memory": 40_000 + seed}])
            found = run(root, batch_transform=mixer, num_threads=rng.choice([0, 1, 3]), **tiers)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    return sum(drafted) / len(found)


@pytest.mark.parametrize("seed", range(40))
def test_drafts_change_no_batch(seed):
    assert check(seed) == pytest.approx(2 / 3)


@pytest.mark.parametrize("threads", [0, 2])
def test_a_file_that_is_edited_between_epochs_is_not_drafted_from_its_old_pixels(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(production, "_DRAFT_SAMPLES", 4)
    monkeypatch.setattr(production, "_JOB_BYTES", 1)
    write_folder(tmp_path / "photos")
    dataset = ImageFolder(tmp_path / "photos", v2.Compose([v2.RandomResizedCrop(16), v2.ToImage()]))
    cached, plain = (DataLoader(dataset, 2, seed=0, num_threads=threads, cache=cache) for cache in ("memory", None))
    for number in 23, 9, 0:
        torch.testing.assert_close(list(cached), list(plain), rtol=0, atol=0)
        edit(Path(dataset.paths[number]))
    torch.testing.assert_close(list(cached), list(plain), rtol=0, atol=0)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("last", [v2.RandomVerticalFlip(), v2.RandomErasing(0.9)], ids=["flip", "erase"])
def test_batches_in_torchs_own_memory_as_when_they_are_pinned(tmp_path, monkeypatch, threads, last):
    def run():
        steps = v2.Compose([v2.RandomResizedCrop(16), v2.ToImage(), last])
        loader = DataLoader(ImageFolder(tmp_path, steps), 5, seed=0, num_threads=threads)
        return [list(loader) for _ in range(3)]

    def memory(shape, dtype):
        made.append(torch.empty(shape, dtype=dtype))
        return made[-1]

    write_folder(tmp_path)
    expected, made, renderer = run(), [], batch_maker.Renderer
    monkeypatch.setattr(batch_maker, "Renderer", lambda *given: replace(renderer(*given), memory=memory))
    found = run()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    storages = {tensor.data_ptr() for tensor in made}
    assert all(images.untyped_storage().data_ptr() in storages for batches in found for images, _ in batches)
