import pytest
from formats import FORMATS
from support import require
from web_server import WebServer

from sdbs._storage import retry, transfer


@pytest.fixture
def write(tmp_path):
    """write(content, name) saves a file and returns its path."""

    def write(content, name="data"):
        path = tmp_path / name
        path.write_bytes(content)
        return path

    return write


@pytest.fixture(params=FORMATS)
def format(request):
    return FORMATS[request.param]


@pytest.fixture
def web(monkeypatch):
    """A server whose failures are tried again without a pause worth the name."""
    require("aiohttp")
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)
    with WebServer() as server:
        yield server


@pytest.fixture
def small_parts(monkeypatch):
    """So that a small file takes several requests."""
    monkeypatch.setattr(transfer, "_FIRST_PART_BYTES", 10_000)
    monkeypatch.setattr(transfer, "PART_BYTES", 20_000)
