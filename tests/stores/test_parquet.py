import os
import shutil
from collections import Counter
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets.stores.protocol import StoreError
from tests.stores.helpers import CLASSES, SKIPS, assert_holds, epoch, huggingface, plainly

from_parquet = ImageFolderDataModule.from_parquet


@pytest.mark.parametrize(
    ("options", "copied"),
    [
        ({"compression": "none", "use_dictionary": False}, False),
        ({"compression": "none"}, False),
        ({"compression": "none", "use_dictionary": False, "column_encoding": {"jpeg": "DELTA_BYTE_ARRAY"}}, True),
        ({"compression": "zstd"}, True),
    ],
)
def test_each_row_group_is_read_once_however_it_is_shuffled(options, copied, photos, tmp_path, cache_home, monkeypatch):
    rows = [*photos[:3], photos[0], *photos]
    columns = {"jpeg": [photo.content for photo in rows], "label": [CLASSES[photo.label] for photo in rows]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=10, **options)
    reads, iter_batches = Counter(), pq.ParquetFile.iter_batches

    def counted(file, size, groups, *more, **named):
        reads.update(groups)
        return iter_batches(file, size, groups, *more, **named)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    module = from_parquet(tmp_path / "a.parquet", **plainly(shuffle=True, cache=None, num_threads=3, batch_size=2))
    assert epoch(module.train_dataloader())[1] != [photo.label for photo in rows]
    module.shuffle = False
    assert_holds(module.train_dataloader(), rows)
    # Where a search of the file itself fails, the group is read again to copy it.
    assert reads == dict.fromkeys(range(3), 2 if "column_encoding" in options else 1)
    assert (cache_home / "parquet").exists() == copied


@pytest.mark.parametrize(
    "name", ["data/{}-00000-of-00001.parquet", "{}/0000.parquet", "d/cifar-{}0.parquet", "split={}/0.parquet"]
)
def test_files_that_are_named_after_splits_are_kept_apart(name, photos, tmp_path):
    parts = {"train": photos[::2], "validation": photos[1::4], "test": photos[3::4]}
    for split, part in parts.items():
        (tmp_path / "set" / name.format(split)).parent.mkdir(parents=True, exist_ok=True)
        huggingface(part).to_parquet(tmp_path / "set" / name.format(split))
    for files in (
        tmp_path / "set",
        f"{tmp_path}/set/*/*.parquet",
        {s: tmp_path / "set" / name.format(s) for s in parts},
    ):
        module = from_parquet(files, **plainly())
        loaders = module.train_dataloader(), module.val_dataloader(), module.test_dataloader()
        for loader, part in zip(loaders, parts.values(), strict=True):
            assert_holds(loader, part)
        assert module.classes == CLASSES
    huggingface(photos).to_parquet(tmp_path / "set/extra.parquet")
    with pytest.raises(ValueError, match=r"not clear what .*extra\.parquet is for"):
        from_parquet(tmp_path / "set")


@SKIPS
def test_odd_names_and_rows_without_bytes(photos, tmp_path):
    images = [{"bytes": photos[0].content, "path": "a#1.jpg"}, {"bytes": None, "path": str(photos[1].path)}, None]
    pq.write_table(pa.table({"image": images, "label": [0, 0, 0]}), tmp_path / "b#2[x].parquet")
    module = from_parquet(tmp_path / "b#2[x].parquet", **plainly(on_error="skip", cache="disk"))
    assert_holds(module.train_dataloader(), photos[:2])
    assert module.bad_files == [f"{tmp_path}/b#2[x].parquet#2"]


def test_faults_name_the_file(photos, tmp_path):
    huggingface(photos).to_parquet(tmp_path / "a.parquet")
    huggingface(photos).rename_column("image", "img").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"a\.parquet and .*b\.parquet differ"):
        from_parquet(tmp_path)
    with pytest.raises(ValueError, match=r"a\.parquet is named twice"):
        from_parquet([tmp_path / "a.parquet", f"{tmp_path}/a*"])
    with pytest.raises(FileNotFoundError, match=r"no \.parquet file at .*c\.parquet"):
        from_parquet(f"{tmp_path}/{{a,c}}.parquet")
    os.truncate(tmp_path / "a.parquet", 5000)
    with pytest.raises(StoreError, match=r"Cannot read the Parquet file .*a\.parquet"):
        from_parquet(tmp_path / "a.parquet")


def test_copies_stay_within_half_of_the_disk(photos, tmp_path, cache_home, monkeypatch):
    def used():
        return sum(path.stat().st_size for path in cache_home.glob("parquet/*/*.images"))

    def copied():
        return sorted(path.name[0] for path in cache_home.glob("parquet/*/"))

    def module(name):
        return from_parquet(tmp_path / f"{name}.parquet", **plainly(cache=None))

    for name in "abc":
        pq.write_table(huggingface(photos).data.table, tmp_path / f"{name}.parquet", compression="zstd")
    first, second = module("a"), module("b")
    for each in (first, second):
        assert_holds(each.train_dataloader(), photos)
    disk = used() * 5 // 2  # Half of it holds two files' copies, and not three.
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=disk - used()))
    module("a")
    assert_holds(module("c").train_dataloader(), photos)
    assert copied() == ["a", "c"]
    disk //= 4
    with pytest.raises(StoreError, match="FEEDHORN_CACHE"):
        module("b")
    assert_holds(second.train_dataloader(), photos)  # A run that has lost its copies makes them again.


def test_a_compressed_file_that_is_replaced_is_not_copied_under_its_old_labels(photos, tmp_path):
    pq.write_table(huggingface(photos).data.table, tmp_path / "a.parquet")
    module = from_parquet(tmp_path / "a.parquet", **plainly())
    os.utime(tmp_path / "a.parquet", (1, 1))
    with pytest.raises(StoreError, match="has changed"):
        epoch(module.train_dataloader())
