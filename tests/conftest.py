import os
from pathlib import Path

import pytest
import torch

# Or importing Albumentations would ask the network for a newer version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["HF_DATASETS_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, which a plain clone does not have."""
    if "FEEDHORN_TEST_DATA" not in os.environ:
        pytest.skip("FEEDHORN_TEST_DATA is not set")
    return Path(os.environ["FEEDHORN_TEST_DATA"])


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    """Keep every test away from the dataset hosts and from the user's cache folder."""
    monkeypatch.setenv("FEEDHORN_MIRROR", str(tmp_path_factory.getbasetemp() / "empty-mirror"))
    monkeypatch.setenv("FEEDHORN_CACHE", str(tmp_path_factory.getbasetemp() / "user-cache"))


@pytest.fixture(autouse=True)
def one_torch_thread():
    """torch's threads spin while they wait, which makes a small fit 25 times slower beside another test process."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
