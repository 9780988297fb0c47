import sys

import pytest
from support import require


@pytest.fixture(params=["libjpeg-turbo", "Pillow"])
def either_decoder(request, monkeypatch):
    """Runs a test with sdbs._jpeg, and again as on a build without it."""
    if request.param == "Pillow":
        monkeypatch.setitem(sys.modules, "sdbs._jpeg", None)
    else:
        require("sdbs._jpeg")
