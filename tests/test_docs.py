"""The code in the README and in docs/ runs, and their links lead somewhere. See pages.py."""

import re
import runpy

import pages
import pytest
from support import ROOT, require

import sdbs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_CODE = [page for page in PAGES if any(pages.blocks(page))]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    done = pages.run(page, tmp_path)
    printed = done.stdout + done.stderr
    if missing := re.search(r"ModuleNotFoundError: No module named '(\w+)'", printed):
        require(missing[1])
    assert done.returncode == 0, printed


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("<!-- setup\nx = 1\n-->\n```python\ny = x + 1\n```\n```pycon\n>>> y\n2\n```\n", None),
        ("<!-- not run: needs a GPU -->\n```python\n1 / 0\n```\n```sh\nfalse\n```\n", None),
        ("Text.\n\n```python\nx = 1\n1 / 0\n```\n", 'page.md", line 5'),
        ("- A list.\n\n  ```python\n  1 / 0\n  ```\n", "ZeroDivisionError"),
        ("```pycon\n>>> 1 + 1\n3\n```\n", "Expected:\n    3"),
        ("<!-- not run: needs a GPU -->\n```python\nfor\n```\n", "SyntaxError"),
    ],
)
def test_the_runner_tells_good_pages_from_bad(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(text)
    done = pages.run(tmp_path / "page.md", tmp_path)
    assert (done.returncode == 0) == (complaint is None)
    assert (complaint or "") in done.stdout + done.stderr


def test_the_api_reference_is_up_to_date():
    reference = runpy.run_path(ROOT / "docs" / "make_api.py")["reference"]()
    assert (ROOT / "docs" / "api.md").read_text() == reference, "run `make format`"
    assert all(f"### sdbs.{name}\n" in reference for name in sdbs.__all__)
