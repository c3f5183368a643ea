import json
import re
import runpy
from pathlib import Path


def _score(name, arguments, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"](arguments)
    return float(re.search(r"([\d.]+)%", capsys.readouterr().out)[1])


def test_the_segmenter_learns(capsys):
    assert _score("segmentation", ["--epochs", "8", "--image-size", "48"], capsys) > 60


def test_the_detector_learns(tmp_path, capsys):
    output = tmp_path / "found.json"
    assert _score("detection", ["--epochs", "10", "--image-size", "64", "--output", str(output)], capsys) > 60
    assert {one["image_id"] for one in json.loads(output.read_text())} <= set(range(64, 80))
