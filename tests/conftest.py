import compileall
import itertools
import signal

import pytest

import sdbs

_numbers = itertools.count()

# A shell's background job ignores Ctrl-C, and so would the scripts that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure():
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile sdbs again."""
    compileall.compile_dir(sdbs.__path__[0], quiet=2)


@pytest.fixture(autouse=True)
def own_cache_folders(monkeypatch, tmp_path_factory):
    """Equal graphs share a cache, so each test gets folders of its own, made when first used."""
    own = tmp_path_factory.getbasetemp() / "caches" / str(next(_numbers))
    monkeypatch.setenv("SDBS_SHM_DIR", str(own / "shm"))
    monkeypatch.setenv("SDBS_INDEX_DIR", str(own / "index"))
    monkeypatch.setenv("SDBS_SPILL_DIR", str(own / "spill"))
