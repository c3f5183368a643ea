import os

import pytest

from feedhorn.datasets.stores import remote
from tests.stores.helpers import draw_photos


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return draw_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def folder(photos):
    return photos[0].path.parents[1]


@pytest.fixture(autouse=True)
def cache_home(offline, monkeypatch, tmp_path):
    """Each test has its own, to see what is written there."""
    monkeypatch.setenv("FEEDHORN_CACHE", str(tmp_path / "cache-home"))
    return tmp_path / "cache-home"


@pytest.fixture(scope="session")
def _server():
    from tests.stores.s3_server import serving

    with pytest.MonkeyPatch.context() as patch:
        # No client may look for a real host, a metadata address or the user's own keys.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        with serving() as server:
            patch.setenv("AWS_ENDPOINT_URL", server.endpoint)
            yield server


@pytest.fixture
def s3(_server, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    _server.reset()
    return _server
