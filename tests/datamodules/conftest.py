import os

import pytest
import torch

from tests.datamodules.helpers import folder
from tests.datasets.conftest import server  # noqa: F401


@pytest.fixture(autouse=True)
def own_folder_and_seed(tmp_path, monkeypatch):
    """Trainers write into the working folder, and set environment variables."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        if name.startswith("PL_"):
            del os.environ[name]


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """24 numbered images in the classes a, b and c. Tests leave it as it is."""
    return folder(tmp_path_factory.mktemp("photos"))
