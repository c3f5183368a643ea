import matplotlib
import pytest
from matplotlib import pyplot

from tests.datamodules.conftest import own_folder_and_seed, photos  # noqa: F401
from tests.datasets.conftest import server  # noqa: F401

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")
