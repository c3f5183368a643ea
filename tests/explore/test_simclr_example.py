import re
import runpy
from pathlib import Path

import numpy as np

from feedhorn.datasets import ImageFolder
from feedhorn.demo import draw_shapes
from tests.explore.helpers import small_cifar


def test_the_loss_falls_and_both_encoders_are_scored(tmp_path, capsys):
    shapes = ImageFolder(draw_shapes(tmp_path / "shapes", per_class=32, size=32))
    small_cifar(tmp_path, np.stack([image for image, _ in shapes]), shapes.targets)
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "simclr.py"))["main"]
    main([str(tmp_path), "--epochs", "8", "--batch-size", "32"])
    out = capsys.readouterr().out
    losses = list(map(float, re.findall(r"loss (\S+)", out)))
    assert len(losses) == 8 and losses[-1] < 0.9 * losses[0]
    assert re.findall(r"accuracy, (\w+): \d+\.\d%", out) == ["untrained", "trained"]
