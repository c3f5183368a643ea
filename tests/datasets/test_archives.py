"""Archives from other systems, and the limits on unpacking."""

import io
import os
import zipfile
from pathlib import Path

import pytest

from feedhorn.datasets import archives, cache_home, scan_dogcat, scan_folder
from tests.datasets.helpers import PICTURE, listing, pack, write

NAMES = ["cat/1.png", "dog/2.png"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDHORN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(archives, "_ALLOWANCE", 100_000)


def copies():
    return sorted(path.name.rpartition("-")[0] for path in (cache_home() / "archives").iterdir() if path.is_dir())


def squeezed(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_BZIP2) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def test_backslashes_are_slashes(tmp_path):
    content = pack(["set|cat|1.png", "set|dog|2.png"], "zip").replace(b"set|cat|", b"set\\cat\\")
    write(tmp_path, {"a.zip": content.replace(b"set|dog|", b"set\\dog\\")})
    assert listing(scan_folder(tmp_path / "a.zip").train) == list(zip(NAMES, [0, 1], strict=True))


def test_names_in_another_encoding(tmp_path):
    write(tmp_path, {"a.zip": pack(["xxxx/1.png", "dog/2.png"], "zip").replace(b"xxxx/", "猫咪/".encode("gbk"))})
    with pytest.raises(ValueError, match="encoding="):
        scan_folder(tmp_path / "a.zip")
    assert scan_folder(tmp_path / "a.zip", encoding="cp437").classes != ["dog", "猫咪"]
    assert scan_folder(tmp_path / "a.zip", encoding="gbk").classes == ["dog", "猫咪"]


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
@pytest.mark.parametrize(
    ("files", "message"), [({"cat/1.png": bytes(5_000_000)}, "expands to"), ({"a/" * 1100 + "1.png": b""}, "64 deep")]
)
def test_an_archive_past_a_limit_leaves_nothing(tmp_path, name, files, message):
    write(tmp_path, {name: squeezed(files) if name == "a.zip" else pack(files)})
    with pytest.raises(ValueError, match=message):
        scan_folder(tmp_path / name)
    assert copies() == []


def test_archives_inside_an_archive_share_its_limit(tmp_path):
    inner = squeezed({"cat.1.jpg": bytes(90_000)})
    write(tmp_path, {"a.zip": squeezed({f"{number}/train.zip": inner for number in range(20)})})
    limit = archives.size_limit((tmp_path / "a.zip").stat().st_size)
    with pytest.raises(ValueError, match="expands to"):
        scan_dogcat(tmp_path / "a.zip")
    assert sum(path.stat().st_size for path in cache_home().rglob("*.jpg")) <= limit < 20 * 90_000


def test_nesting_has_a_limit(tmp_path):
    content = pack({"cat.1.jpg": PICTURE}, "zip")
    for depth in range(2, 5):
        content = pack({"train.zip": content}, "zip")
        write(tmp_path, {f"{depth}.zip": content})
    assert len(scan_dogcat(tmp_path / "3.zip").train) == 1
    with pytest.raises(ValueError, match="more than 3 deep"):
        scan_dogcat(tmp_path / "4.zip")


def test_an_outdated_copy_goes_with_all_that_came_from_it(tmp_path):
    content = pack({"train.zip": pack(NAMES, "zip")}, "zip")
    write(tmp_path, {"a.zip": content, "other/a.zip": content})
    old, other = (scan_dogcat(tmp_path / name).train.paths[0] for name in ("a.zip", "other/a.zip"))
    os.utime(tmp_path / "a.zip", (1, 1))
    new = scan_dogcat(tmp_path / "a.zip").train.paths[0]
    assert [Path(path).exists() for path in (old, new, other)] == [False, True, True]
    assert copies() == ["a.zip", "a.zip", "train.zip", "train.zip"]
