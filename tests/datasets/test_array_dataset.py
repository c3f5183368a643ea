import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from feedhorn.datasets import ArrayDataset
from tests.datasets.helpers import noise

NHWC = noise(4, 5, 7, 3)
NCHW = NHWC.transpose(0, 3, 1, 2)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(("given", "expected"), [(NHWC, NCHW), (NCHW, NCHW), (NHWC[..., 0], NCHW[:, :1])])
def test_every_layout_is_a_view(wrap, given, expected):
    dataset = ArrayDataset(wrap(given), [3, 1, 2, 0])
    assert np.array_equal(dataset.images, expected) and np.shares_memory(dataset.images.numpy(), NHWC)
    image, label = dataset[2]
    assert np.array_equal(image, expected[2]) and label == 2 and type(label) is int
    dataset.transform = np.array
    assert np.array_equal(dataset[2][0], expected[2].transpose(1, 2, 0).squeeze())


def test_read_only_and_reversed_arrays(tmp_path):
    np.save(tmp_path / "a.npy", NHWC)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    dataset = ArrayDataset(mapped)
    assert np.shares_memory(dataset.images.numpy(), mapped)
    dataset[0][0].zero_()
    assert np.array_equal(dataset[0][0], NCHW[0]) and dataset.item_labels.tolist() == [-1] * 4
    assert np.array_equal(ArrayDataset(NHWC[..., ::-1]).images, NCHW[:, ::-1])


def test_follows_assignments():
    dataset = ArrayDataset(NHWC, np.array([[0], [1], [2], [3]], np.uint8))
    twin = copy.copy(dataset)
    dataset.data, dataset.targets = NHWC[2:], [7, 8]
    assert len(dataset) == 2 and dataset.item_labels.tolist() == [7, 8] and dataset[1][1] == 8
    assert np.array_equal(pickle.loads(pickle.dumps(dataset))[0][0], NCHW[2])
    assert twin.item_labels.tolist() == [0, 1, 2, 3] and twin.item_labels.dtype == np.int64


@pytest.mark.parametrize(
    ("images", "labels", "error", "message"),
    [
        (NHWC / 255, None, TypeError, "uint8, got float64"),
        (list(NHWC), None, TypeError, "stack"),
        (noise(4, 3, 5, 3), None, ValueError, "channels_last"),
        (noise(4, 5, 5, 4), None, ValueError, r"\(4, 5, 5, 4\)"),
        (noise(4, 784), None, ValueError, r"\(4, 784\)"),
        (NHWC, [0, 1], ValueError, "each of the 4 images"),
        (NHWC, np.eye(4, dtype=int), ValueError, r"\(4, 4\)"),
        (NHWC, [0.5] * 4, TypeError, "0.5"),
        (NHWC, ["cat"] * 4, TypeError, "cat"),
    ],
)
def test_bad_input(images, labels, error, message):
    with pytest.raises(error, match=message):
        ArrayDataset(images, labels)


def test_channels_last_settles_an_ambiguous_shape():
    assert ArrayDataset(noise(4, 3, 5, 1), channels_last=True).images.shape == (4, 1, 3, 5)
    assert ArrayDataset(noise(4, 3, 5, 1), channels_last=False).images.shape == (4, 3, 5, 1)


def test_the_package_is_light():
    code = "import sys, feedhorn.datasets; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torchvision", "numba", "pytorch_lightning", "lightning"} & set(loaded)
