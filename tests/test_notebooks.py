import csv
import re
from pathlib import Path
from unittest.mock import Mock

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
# Each notebook's number of pictures, and what its prose relies on.
EXPECTED = {
    "1_quick_start": (2, [r"train: 600 images", r"\[32, 3, 32, 32\]", r"accuracy: (9\d|100)%"]),
    "2_your_own_folder": (
        2,
        [r"3 faults found", r"so far: \['0002.jpg'\]", r"accuracy: (9\d|100)%", r"\('2', 'circle'\),\s+\('3'"],
    ),
    "3_subclassing": (1, [r"\AParsing the training split\sParsing the test split\s(?!.*Parsing)", r"0.00, dev.* 1.00"]),
    "4_simclr_views": (2, [r"(\(16, 3, 64, 64\)\W*){3}", r"6 views of torch.uint8", r"6 views of torch.float32"]),
    "5_datasets_samplers_loaders": (0, [r"difference: [01] of", r"Lambda: per sample", r"none: \[48, 24, 8\]"]),
    "6_table_to_submission": (2, [r"accuracy over 400 rows: ([89]\d|100)%", r"id diagnosis\s+0\s+400"]),
}


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def check_outputs(notebook, name):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output for output in outputs if output.get("name") == "stderr" or output.output_type == "error"] == []
    pictures, patterns = EXPECTED[name]
    shown = [output.get("data", {"text/plain": output.get("text")}) for output in outputs]
    assert sum("image/png" in data for data in shown) == pictures
    text = "".join(data["text/plain"] + data.get("text/html", "") for data in shown)
    assert [pattern for pattern in patterns if not re.search(pattern, text, re.DOTALL)] == []
    assert not re.search(r"(?<![\w<])/\w+/", text), "an absolute path"


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ipynb")))
def test_a_notebook_runs_offline_and_says_what_it_should(name, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Other tests are using the other cores.
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = NotebookClient(read(name), timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    check_outputs(notebook, name)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_notebook_is_saved_small_with_the_drawn_datas_outputs(name):
    notebook = read(name)
    assert next(cell.source for cell in notebook.cells if cell.cell_type == "code").startswith("DATA = None")
    assert (FOLDER / f"{name}.ipynb").stat().st_size < 400_000
    check_outputs(notebook, name)


def test_the_submission_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dm = Mock(predict_paths=["=1+1.jpg", "7.jpg"], classes=["@cat", "dog"], in_file_order=lambda _: [0, 1])
    exec(
        read("2_your_own_folder").cells[-1].source, {"dm": dm, "trainer": Mock(), "model": 0, "csv": csv, "Path": Path}
    )
    assert Path("submission.csv").read_text().splitlines() == ["id,label", "'=1+1,'@cat", "7,dog"]
