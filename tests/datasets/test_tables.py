import csv
import io
import random
import unicodedata

import numpy as np
import pytest
import torch

from feedhorn.datasets import list_files, read_table
from tests.datasets.helpers import listing, write

FILES = ["007.jpg", "7.png", "sub/é.1.jpg"]
CLEAN = "id,label\n007,cat\n7.png,dog\nsub/é.1,cat\n"


@pytest.fixture
def read(tmp_path):
    write(tmp_path, [*FILES, "0.jpg", "1.jpg", "two.jpg", "two.png"])

    def read(text, *columns):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", tmp_path, *columns)

    return read


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (CLEAN, ()),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ("id", "label")),
        (CLEAN.replace("\n", "\r").replace(",", "\t"), ()),
        ("sep=;\nPets, by hand;\n;\n" + CLEAN.replace(",", ";") + ";\n\n", ()),
        ("Exported,2024\n" + CLEAN, ("ID", "Label")),
        (CLEAN.replace(",", " , ").replace("cat", '"cat" ').replace("/", "\\"), (None, "label")),
        (unicodedata.normalize("NFD", CLEAN), ("id",)),
        (CLEAN.removeprefix("id,label\n"), ()),
        (CLEAN + "007.jpg,cat\n", ()),
        ("label,id\ncat,007\ndog,7\ncat,./sub/é.1.jpg", ()),
        (",id,label\n0,007,cat\n1,7,dog\n2,sub/é.1,cat", ()),
        ('label,note,id\ncat,"a\nb",007\ndog,,7\ncat,c;d,sub/é.1', ("id", "label")),
    ],
)
def test_saved_forms(read, tmp_path, text, columns):
    assert read(text, *columns) == ([str(tmp_path / name) for name in FILES], ["cat", "dog", "cat"])


def test_labels_that_also_name_files(read):
    assert read("label,id\n0,007\n1,7\n0,1\n")[1] == ["0", "1", "0"]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (CLEAN + "\n8,cat", (), "row 6: no image '8'"),
        ("8.jpg,emu\n7,dog", (), "row 1: no image '8.jpg'"),
        ("8,dog\n7,dog", (), "row 1: no image '8'"),
        (CLEAN + "1", (), "row 5: the label of '1' is empty"),
        (CLEAN + "7,cat", (), "row 5: '7' is 'cat' here and 'dog' in row 3"),
        (CLEAN + "two,cat", (), r"row 5: 'two' could be any of .*two\.png"),
        (CLEAN + "1,big, cat", (), "row 5 has more cells"),
        (CLEAN.replace("dog", '"dog'), (), "unclosed quote"),
        ("Exported,2024\n" + CLEAN, (), "If this row is the header"),
        ("a,b\n0,1\n1,0", (), "Pass path_column"),
        ("id,label,note\n7,dog,x", ("id",), "Pass path_column"),
        ("id,label,label\n7,dog,x", ("id", "label"), "several columns named 'label'"),
        (CLEAN, ("file", "label"), r"no header with the columns \['file', 'label'\]"),
        (CLEAN.encode("cp1252"), (), "not UTF-8"),
        ("id,label\n", (), "no rows"),
        ("", (), "needs a column of paths"),
    ],
)
def test_table_errors(read, text, columns, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(text, *columns)


@pytest.mark.parametrize("seed", range(20))
def test_any_written_table_reads_back(read, seed):
    rng, stream = random.Random(seed), io.StringIO()
    labels = ["".join(["x", *rng.choices('ab,;|" 猫', k=4), "y"]) for _ in FILES]
    writer = csv.writer(stream, delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    writer.writerows([("id", "label"), *zip(FILES, labels, strict=True)])
    assert read(stream.getvalue())[1] == labels


@pytest.fixture
def paths(tmp_path):
    return [write(tmp_path, [name]) / name for name in ("c.png", "a.png", "b.png")]


@pytest.mark.parametrize(
    ("labels", "classes", "names", "targets"),
    [
        (["dog", "cat", "dog"], None, ["cat", "dog"], [0, 1, 1]),
        (np.array(["dog", "cat", "emu"]), ["dog", "cat"], ["dog", "cat"], [1, 0]),
        (["10", "2", "-3"], None, ["-3", "2", "10"], [1, 0, 2]),
        (["1", "0", "1"], ["cat", "dog"], ["cat", "dog"], [0, 1, 1]),
        (["a", "A", "a"], ["a", "A"], ["a", "A"], [1, 0, 0]),
        (torch.tensor([2, 0, 2]), None, ["0", "1", "2"], [0, 2, 2]),
        ([1, 0, -1], ["cat", "dog"], ["cat", "dog"], [0, 1]),
    ],
)
def test_list_files(paths, labels, classes, names, targets):
    layout = list_files(paths, labels, classes)
    assert layout.classes == names and layout.train.targets.tolist() == targets


def test_repeats_count_once_and_unlabelled_files_are_predict(paths, monkeypatch):
    monkeypatch.chdir(paths[0].parent)
    layout = list_files([*paths, "./a.png"], [1, 0, -1, 0])
    assert listing(layout.train) == [("a.png", 0), ("c.png", 1)] and listing(layout.predict) == [("b.png", -1)]
    with pytest.raises(ValueError, match=r"a\.png has two labels"):
        list_files([*paths, "a.png"], [1, 0, 0, 1])
    with pytest.raises(FileNotFoundError, match=r"d\.png"):
        list_files(["d.png"], [0])


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ([0, 1], None, "got 3 and 2"),
        (["cat", float("nan"), "dog"], None, r"nan for .*a\.png"),
        ([0.5, 1, 2], None, "0.5"),
        ([0, 1, 2], ["cat", "dog"], r"got \[2\]"),
        ([0, 1, -2], None, r"got \[-2\]"),
        ([-1, -1, -1], None, "nothing to train on"),
        (["cat", "Cat", "dog"], None, "look like one class"),
        (["1", "1.0", "2"], None, "look like one class"),
        (["cat", "dog", "dog"], ["cat", "dgo"], "dgo"),
    ],
)
def test_list_errors(paths, labels, classes, message):
    with pytest.raises(ValueError, match=message):
        list_files(paths, labels, classes)
