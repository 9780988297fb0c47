import pytest


@pytest.fixture(autouse=True)
def plans(monkeypatch, tmp_path):
    """The folder that this test's plans are stored in."""
    monkeypatch.setenv("SDBS_INDEX_DIR", str(tmp_path / "index"))
    return tmp_path / "index" / "plans"
