"""Runs the code in a page of the manual: see test_docs.py.

A page's blocks run from top to bottom in one new process, in an empty folder, and share their
names. The language of a block decides how it is run:

    ```python     is executed
    ```pycon      is a doctest: its output must match, and `...` matches anything

Two HTML comments, which a reader does not see, steer this:

    <!-- setup          Python that makes the files and names that later blocks take for granted.
    ...
    -->
    <!-- not run: REASON -->     On the line before a block that needs a GPU, say. It must compile.
"""

import ast
import doctest
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

_BLOCK = re.compile(
    r"^<!-- setup\n(?P<setup>.*?)^-->"
    r"|^(?P<unrun> *<!-- not run: [^\n]+ -->\n)? *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    line: int
    language: str
    source: str
    runs: bool


def blocks(page):
    text = page.read_text()
    for match in _BLOCK.finditer(text):
        part = "code" if match["setup"] is None else "setup"
        language = "python" if part == "setup" else match["language"]
        if language in ("python", "pycon"):
            line = text.count("\n", 0, match.start(part))
            yield Block(line, language, textwrap.dedent(match[part]), not match["unrun"])


def run_here(page):
    names = vars(sys.modules["__main__"])
    for block in blocks(page):
        if block.language == "python":
            flags = 0 if block.runs else ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code = compile("\n" * block.line + block.source, str(page), "exec", flags)
            if block.runs:
                exec(code, names)
        elif block.runs:
            test = doctest.DocTestParser().get_doctest(block.source, {}, "", str(page), block.line)
            test.globs = names
            runner = doctest.DocTestRunner(False, False, doctest.ELLIPSIS)
            if runner.run(test, clear_globs=False).failed:
                sys.exit(1)


def run(page, folder, python=sys.executable, env=None):
    """Run a page in a new process, and return how that went."""
    bootstrap = (
        f"__import__('sys').path.append({str(Path(__file__).parent)!r}); "
        f"__import__('pages').run_here(__import__('pathlib').Path({str(page)!r}))"
    )
    return subprocess.run(
        [python, "-c", bootstrap], cwd=folder, env=env, capture_output=True, text=True, check=False
    )
