"""Each operation has one home, declares all that is asked of it, and has a model."""

import ast
import importlib
import pkgutil
import random
from pathlib import Path

import pytest
from model import OPERATIONS, Node, build, expected, is_indexed, plain, random_node

import sdbs
from sdbs import _ops
from sdbs._graph import bind
from sdbs._ops.stage import Count, Stage, Varies
from sdbs._ops.take import Take

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(leaks into training|unequal again|input of zip|every rank|ignore_errors)"
)

PACKAGE = Path(sdbs.__file__).parent


def stage_classes():
    names = (module.name for module in pkgutil.walk_packages(_ops.__path__, "sdbs._ops."))
    return {
        thing
        for module in map(importlib.import_module, names)
        for thing in vars(module).values()
        if Stage in getattr(thing, "__mro__", ())[1:]
    }


def test_every_operation_has_a_model():
    classes = stage_classes()
    bases = {base for cls in classes for base in cls.__bases__}
    assert Take in classes
    assert classes - bases - {model.stage for model in OPERATIONS.values()} == set()


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_does_what_its_model_and_its_declarations_say(name):
    source, model = random.Random(name), OPERATIONS[name]
    for _ in range(10 if model.common else 2):
        node = random_node(source, name)
        ds = build(node)
        stage = [each for each in ds._graph if isinstance(each, model.stage)][-1]
        loader = ds.loader(threads=2)
        epochs = [plain(list(loader)) for _ in range(2)]
        assert epochs == [expected(node, 0), expected(node, 1)], node
        assert bind(tuple(ds.stages), running=False).indexed == is_indexed(node), node
        if all(each.varies_by_epoch is Varies.NOTHING for each in ds._graph):
            assert epochs[0] == epochs[1], node
        if stage.changes_count is Count.SAME:
            assert len(epochs[0]) == len(expected(node.inputs[0])), node
        # Later draws show the origins that it gives, and whether it is counted as random.
        drawn = Node("random_map", (0,), (node,))
        assert plain(list(build(drawn))) == expected(drawn), node


@pytest.mark.parametrize("left_out", sorted(Stage.__abstractmethods__))
def test_leaving_out_a_declaration_fails_when_the_class_is_defined(left_out):
    declared = {name: vars(Take)[name] for name in Stage.__abstractmethods__ - {left_out}}
    with pytest.raises(TypeError, match=f"Forgetful must declare {left_out}:"):
        type("Forgetful", (Stage,), declared)


def is_name_of_operation(node):
    return isinstance(node, ast.Attribute) and node.attr == "op"


def looks_inside_stages(node):
    """Whether code acts on an operation's name, or adds an operation."""
    match node:
        case ast.Compare(left=left, comparators=others):
            return {is_name_of_operation(each) for each in (left, *others)} == {True, False}
        case ast.Match(subject=name) | ast.Subscript(slice=name) if is_name_of_operation(name):
            return True
        case ast.Attribute(value=name) if is_name_of_operation(name):
            return True
        case ast.Call(func=ast.Attribute(attr="get"), args=[name, *_]):
            return is_name_of_operation(name)
        case ast.ClassDef(bases=bases):
            return any(isinstance(base, ast.Name) and base.id == "Stage" for base in bases)
    return False


@pytest.mark.parametrize(
    "code",
    [
        's.op == "map"',
        "s.op not in NAMES",
        "TABLE[s.op]",
        "TABLE.get(s.op)",
        's.op.startswith("read")',
        "match s.op:\n case _: pass",
        "class Mine(Stage): pass",
    ],
)
def test_the_scan_finds(code):
    assert any(map(looks_inside_stages, ast.walk(ast.parse(code))))


def test_nothing_outside_their_home_compares_the_names_of_operations():
    files = [path for path in PACKAGE.rglob("*.py") if PACKAGE / "_ops" not in path.parents]
    found = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in files
        for node in ast.walk(ast.parse(path.read_text()))
        if looks_inside_stages(node)
    ]
    assert files and not found
