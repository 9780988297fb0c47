"""Writes api.md from the signatures and docstrings of the public names. `make format` runs this.

It reads the source and imports nothing, so it needs neither the extension nor PyTorch.
"""

import ast
import inspect
import itertools
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODULES = (
    "sdbs",
    "sdbs.torch",
    "sdbs.transformers",
    "sdbs.prometheus",
    "sdbs.service",
    "sdbs.testing",
)
SHOWN_SPECIALS = ("__call__", "__getitem__", "__iter__", "__len__")
HEAD = """# API reference

Made from the docstrings by `make format`. The other pages explain; this one lists.
"""

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def source_of(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(path.read_text(encoding="utf-8"))


def find(module: str, name: str) -> Definition:
    """The last definition of a name, so that overloads give way to the implementation."""
    for node in reversed(source_of(module).body):
        if isinstance(node, Definition) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return find(str(node.module), name)
    raise LookupError(f"{module} does not define {name}")


def public_names(module: str) -> list[str]:
    body = source_of(module).body
    for node in body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    return [node.name for node in body if isinstance(node, Definition) and node.name[0] != "_"]


def signature(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    arguments = function.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    for group in arguments.posonlyargs, arguments.args:
        group[:] = [argument for argument in group if argument.arg not in ("self", "cls")]
    return f"({ast.unparse(arguments)})"


def as_markdown(docstring: str | None) -> str:
    """Sections such as `Args:` become lists, and indented examples stay as they are."""
    lines, listing = [], False
    for line in (docstring or "").splitlines():
        if line in ("Args:", "Attributes:", "Raises:"):
            listing = True
        elif listing and line.startswith(" " * 8):
            lines.append("  " + line.strip())
        elif listing and line.startswith(" " * 4):
            name, _, meaning = line.strip().partition(": ")
            lines.append(f"- `{name}`: {meaning}")
        else:
            listing = False
            lines.append(line)
    return "\n".join(lines)


def members(cls: ast.ClassDef) -> Iterator[str]:
    for node, following in itertools.zip_longest(cls.body, cls.body[1:]):
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            described = isinstance(following, ast.Expr)
            text = inspect.cleandoc(ast.literal_eval(following.value)) if described else None
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            name, text = node.name, ast.get_docstring(node)
            if name in SHOWN_SPECIALS and text:
                name = f"\0{name}"
            if "property" not in map(ast.unparse, node.decorator_list):
                name += signature(node)
        else:
            continue
        if not name.startswith("_"):
            meaning = as_markdown(text).replace("\n", "\n  ").replace("\n  \n", "\n\n")
            yield f"- `{name.lstrip(chr(0))}`" + (meaning and f": {meaning}")


def entry(module: str, name: str) -> str:
    node = find(module, name)
    call, listed = node, ""
    if isinstance(node, ast.ClassDef):
        call = next((each for each in node.body if getattr(each, "name", "") == "__init__"), node)
        listed = "\n".join(members(node))
    # Users do not make these themselves.
    made_for_them = isinstance(call, ast.ClassDef) or name in ("Dataset", "Queue", "Cluster")
    usage = "" if made_for_them else f"`{module}.{name}{signature(call)}`"
    parts = f"### {module}.{name}", usage, as_markdown(ast.get_docstring(node)), listed
    return "\n\n".join(filter(None, parts)) + "\n"


def reference() -> str:
    parts = [HEAD]
    for module in MODULES:
        names = sorted(
            public_names(module), key=lambda name: (name.endswith("Error"), name.lower())
        )
        parts += [f"## {module}\n", *(entry(module, name) for name in names)]
    return "\n".join(parts)


if __name__ == "__main__":
    (ROOT / "docs" / "api.md").write_text(reference(), encoding="utf-8")
