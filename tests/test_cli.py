import io
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from feedhorn import __version__
from feedhorn.cli import main
from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.demo import draw_shapes
from tests.datamodules.conftest import own_folder_and_seed  # noqa: F401
from tests.datamodules.helpers import folder, numbered
from tests.datasets.helpers import encode, noise, pack, snapshot, write
from tests.explore.helpers import awkward_folder, small_cifar


@pytest.fixture
def feedhorn(capsys):
    """Run the command in this process, for its status, output and errors."""
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def test_the_demo_learns_its_drawn_shapes_and_leaves_nothing_behind(tmp_path):
    command, environment = [sys.executable, "-m", "feedhorn", "demo"], os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert float(re.search(r"Accuracy: (\S+)% on the validation split \(chance is 33.3%\)", done.stdout)[1]) > 90
    assert re.search(r"Loader: [1-9][\d,]* augmented images a second", done.stdout)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_demo_takes_cifar(tmp_path, feedhorn):
    small_cifar(tmp_path, noise(50, 32, 32, 3), np.arange(50) % 10)
    status, out, _ = feedhorn("demo", "cifar10", "--data-dir", tmp_path, "--epochs", 1)
    assert status == 0 and "45 images in 10 classes" in out and "Epoch 1 of 1" in out and "on the test split" in out


@pytest.mark.filterwarnings("default:Left out")
def test_the_demo_takes_dogs_and_cats_and_names_a_bad_file_once(tmp_path, feedhorn):
    files = {f"train/{animal}.{number}.jpg": encode(noise(9, 9, 3)) for animal in ("cat", "dog") for number in range(5)}
    status, out, err = feedhorn("demo", write(tmp_path, files | {"train/cat.0.jpg": b""}), "--epochs", 2)
    assert status == 0 and "8 images in 2 classes" in out
    assert err.startswith("feedhorn: warning: ") and err.count("cat.0.jpg") == 1


def test_inspect_passes_a_sound_archive(tmp_path, feedhorn):
    files = {f"{'ab'[number // 2]}/{number}.png": encode(image) for number, image in enumerate(numbered(3))}
    status, out, _ = feedhorn("inspect", write(tmp_path, {"photos.zip": pack(files, "zip")}) / "photos.zip")
    assert status == 0 and out.endswith("No faults found.\n")
    assert [line.split() for line in out.splitlines()[:4]] == [["class", "train"], ["a", "2"], ["b", "1"], ["all", "3"]]


def test_inspect_prints_only_json_and_fails_on_a_fault(tmp_path, feedhorn):
    folder(tmp_path / "train", 6), folder(tmp_path / "valid", 1), write(tmp_path, ["train/loose.png"])
    status, out, err = feedhorn("inspect", tmp_path, "--json")
    report = json.loads(out)
    assert (status, report["ok"], report["splits"]["val"]["classes"]) == (1, False, {"a": 1, "b": 0, "c": 0})
    copies = [copy["path"] for found in report["duplicates"] for copy in found["copies"]]
    assert copies == [str(tmp_path / split / "a" / "000.png") for split in ("train", "valid")]
    assert "warning" in err and "loose.png" in err and "0/7" in err


def test_inspect_labels_kaggles_flat_files(tmp_path, feedhorn):
    write(tmp_path, ["train/cat.1.jpg", "train/dog.1.jpg", "train/dog.2.jpg", "test1/1.jpg"])
    splits = json.loads(feedhorn("inspect", tmp_path, "--json")[1])["splits"]
    assert (splits["train"]["classes"], splits["predict"]["count"]) == ({"cat": 1, "dog": 2}, 1)


def test_names_reach_the_terminal_as_text(tmp_path, feedhorn):
    _, out, err = feedhorn("inspect", write(awkward_folder(tmp_path), ["\x1b[2J.png"]))
    assert "red\\x1b[31m" in out and "\\x1b[2J.png" in err and "\x1b" not in out + err
    assert "\\x1b[2J does not exist" in feedhorn("inspect", "\x1b[2J")[2]


def test_names_that_the_output_cannot_encode_are_escaped(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["inspect", str(write(tmp_path, ["猫/1.png"])), "--classes", "猫"]) == 0
    assert b"\\u732b" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "missing"], "missing does not exist"),
        (["inspect", "two/a"], "No images in class folders"),
        (["demo", "missing"], "missing does not exist"),
        (["demo", "two"], "2 images are too few"),
        (["demo", "--data-dir", "two"], "--data-dir goes with cifar10"),
        (["demo", "cifar10", "--data-dir", "empty"], "fetch the file by hand"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, feedhorn, arguments, message):
    write(tmp_path, ["two/a/1.png", "two/b/1.png"])
    status, out, err = feedhorn(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("feedhorn: error: ") and message in err


@pytest.mark.parametrize(("arguments", "message"), [([], "required"), (["demo", "--epochs", "0"], "from 1 up")])
def test_bad_usage_is_explained(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_the_version_needs_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "feedhorn", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"feedhorn {__version__}\n" and "feedhorn.cli" in done.stderr and "torch" not in done.stderr


def test_shapes_follow_their_counts_and_their_seed(tmp_path):
    first, again, other = (snapshot(draw_shapes(tmp_path / str(n), (2, 1, 1), seed=n // 2)) for n in range(3))
    files = sorted(name for name, content in first.items() if content)
    assert files == ["circle/0000.jpg", "circle/0001.jpg", "square/0000.jpg", "triangle/0000.jpg"]
    assert first == again != other
    with pytest.raises(ValueError, match=r"three of them; got \(1, 2\)"):
        draw_shapes(tmp_path, (1, 2))


def test_inspect_says_how_a_folder_was_read(tmp_path, feedhorn):
    photos = {f"x_train/{'ab'[n % 2]}/images/{n}.png": encode(image) for n, image in enumerate(numbered(4))}
    write(tmp_path, [*(name.replace("images", "masks") for name in photos), "x_test/a/1.png", "notes/1.png"])
    status, out, _ = feedhorn("inspect", write(tmp_path, photos))
    assert status == 0 and "test: the folder x_test" in out and "Left out: 3" in out
    assert f"{os.path.join('x_train', 'a', 'masks')}: 2 image(s) that are masks" in out


def test_inspect_does_not_settle_a_doubt_as_dogs_and_cats(tmp_path, feedhorn):
    write(tmp_path, [f"fold_{fold}/{animal}/1.png" for fold in "01" for animal in ("cat", "dog")])
    status, out, _ = feedhorn("inspect", tmp_path)
    assert status == 1 and "\n    For the inner one, pass classes=['cat', 'dog'].\n" in out
    report = json.loads(feedhorn("inspect", tmp_path, "--json")[1])
    assert (report["ok"], report["splits"]) == (False, {}) and "Either level" in report["problems"][0]


def test_inspect_takes_a_table_of_deep_images(tmp_path, feedhorn):
    write(tmp_path, {f"{n}.tif": encode(np.array([[n, 3000]], np.float32), "TIFF") for n in range(3)})
    (tmp_path / "t.csv").write_bytes("id,label,x\n0,é,train\n1,b,train\n2,b,test".encode("cp1252"))
    command = "inspect", tmp_path / "t.csv", "--json", "--encoding", "cp1252"
    status, out, _ = feedhorn(*command)
    assert status == 1 and "value_range" in json.loads(out)["problems"][0] and len(json.loads(out)["unreadable"]) == 3
    status, out, _ = feedhorn(*command, "--value-range", "0,3000")
    assert status == 0 and json.loads(out)["splits"]["test"]["classes"] == {"b": 1, "é": 0}


def test_cache_clears_the_pixels_on_disk(tmp_path, feedhorn):
    def size():
        return sum(path.stat().st_size for path in (tmp_path / "pixels").rglob("*") if path.is_file())

    list(ImageFolderDataModule(folder(tmp_path / "photos"), image_size=8, cache=tmp_path / "pixels").train_dataloader())
    before = size()
    assert feedhorn("cache", tmp_path / "pixels")[0] == 0 and size() == before > 0
    assert feedhorn("cache", tmp_path / "pixels", "--clear")[0] == 0 and size() == 0
