import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def image():
    return Image.fromarray(np.random.default_rng(0).integers(1, 256, (53, 71, 3), dtype=np.uint8))
