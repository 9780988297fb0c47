import re

import pytest
from support import ROOT, require, run_script


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    return tmp_path_factory.mktemp("demo") / "new folder" / "crops.png"


@pytest.fixture(scope="module")
def printed(sheet):
    """Both scripts run in one process, since importing scikit-learn takes most of their time."""
    require("sklearn")
    require("PIL")
    scripts = [str(ROOT / "examples" / name) for name in ("digits.py", "demo_photos.py")]
    source = f"import runpy\nfor path in {scripts}: runpy.run_path(path, run_name='__main__')"
    return run_script(source, sheet, timeout=110)


def test_the_demo_learns_the_digits_and_serves_them(printed):
    accuracy = re.search(r"held-out accuracy: ([\d.]+)%", printed)[1]
    assert float(accuracy) > 95
    assert re.search(rf"served [\d,]+ calls .* accuracy {accuracy}%", printed)
    assert re.search(r"computed 1,4\d\d rows, and served 8\d,\d+", printed)
    assert re.search(r"waited for data [\d.]+%", printed)


def test_the_demo_crops_and_resumes_photos(printed, sheet):
    assert "96 JPEG files of 500x375, in the classes ['china', 'flower']" in printed
    # Versions of Pillow round differently.
    assert re.search(r"pixels differ by at most [01] of 255", printed)
    assert "24 of the next 24 crops are unchanged" in printed
    with require("PIL.Image").open(sheet) as picture:
        assert picture.size == (6 * 224, 4 * 224)
