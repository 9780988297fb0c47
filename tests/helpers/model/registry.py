"""The operations that the model knows, and the evaluation and drawing of graphs of them."""

from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass

from model.keys import fold, mix

Node = namedtuple("Node", "op arguments inputs")


def _call_method(node, ds, *others):
    return getattr(ds, node.op)(*node.arguments, *others)


@dataclass(frozen=True)
class Operation:
    """Each trait is a bool, or a function of the node."""

    stage: type  # the subclass of Stage that it models
    evaluate: Callable  # (At, *arguments) -> a list of (value, origin)
    # (random, first input or None) -> arguments, or None if it cannot follow that input
    draw: Callable = lambda random, child: ()
    build: Callable = _call_method  # (node, *datasets) -> a dataset
    inputs: tuple[int, ...] = (1,)  # the numbers of inputs to draw from
    common: bool = True  # False keeps it out of the middle of random graphs, as when it is slow

    # Traits.
    indexed: object = None  # by default, if all inputs are
    scalar: object = None  # its elements are plain numbers; by default, if all inputs' are
    random: object = False  # it has a key, and so is counted in the keys of later stages
    varies: object = False  # its key depends on the epoch
    reorders: object = False  # and so does its order
    makes_origins: object = False


OPERATIONS = {}


def operation(name, stage, **fields):
    """Registers the function below it as the `evaluate` of an `Operation`."""

    def register(evaluate):
        assert name not in OPERATIONS
        OPERATIONS[name] = Operation(stage, evaluate, **fields)
        return evaluate

    return register


def _trait(node, name):
    trait = getattr(OPERATIONS[node.op], name)
    if trait is None:
        return all(_trait(child, name) for child in node.inputs)
    return bool(trait(node) if callable(trait) else trait)


def is_indexed(node):
    return _trait(node, "indexed")


def is_scalar(node):
    return _trait(node, "scalar")


def count(node, trait):
    """How many stages have the trait, among this one and all that feed it."""
    return _trait(node, trait) + sum(count(child, trait) for child in node.inputs)


@dataclass(frozen=True)
class At:
    """One node, evaluated for one epoch."""

    node: Node
    epoch_key: int
    random_before: int = 0  # the random stages that come before its subgraph

    def evaluate(self):
        return OPERATIONS[self.node.op].evaluate(self, *self.node.arguments)

    def rows(self, input=0, repetition=0):
        """The (value, origin) pairs of an input."""
        inputs = self.node.inputs
        before = self.random_before + sum(count(each, "random") for each in inputs[:input])
        return At(inputs[input], self.in_part(repetition, self.epoch_key), before).evaluate()

    def in_part(self, part, value):
        return fold(count(self.node, "makes_origins") - 1, part, value) if part else value

    def key_of_epoch(self, seed):
        return fold(seed, self.random_before + count(self.node, "random") - 1, self.epoch_key)

    def fixed_key(self, seed):
        return fold(seed, count(self.node, "random") - count(self.node, "varies") - 1, 0)

    def expanded(self, rows, fn):
        """Each row replaced by the items of `fn(value)`, with the origins that they get."""
        key = {origin: self.in_part(1, origin) for _, origin in rows}
        return [
            (item, fold(key[origin], number))
            for value, origin in rows
            for number, item in enumerate(fn(value))
        ]


def expected(node, epoch=0):
    return [value for value, _ in At(node, mix(epoch)).evaluate()]


def build(node):
    return OPERATIONS[node.op].build(node, *map(build, node.inputs))


def _over(random, name, child, depth):
    """None if the operation cannot follow `child`."""
    model = OPERATIONS[name]
    if (arguments := model.draw(random, child)) is None:
        return None
    if child is None:
        return Node(name, arguments, ())
    more = range(1, random.choice(model.inputs))
    others = [random_graph(random, random.randint(0, depth - 1) // each) for each in more]
    return Node(name, arguments, (child, *others))


def random_graph(random, depth=5):
    """`random` is a seeded random.Random."""
    child = random_graph(random, depth - 1) if depth else None
    names = sorted(
        name
        for name, model in OPERATIONS.items()
        if model.common and any(model.inputs) == (depth > 0)
    )
    while not (node := _over(random, random.choice(names), child, depth)):
        pass
    return node


def random_node(random, name, depth=3):
    """A random graph that ends with this operation."""
    for _ in range(10_000):
        child = random_graph(random, depth - 1) if any(OPERATIONS[name].inputs) else None
        if node := _over(random, name, child, depth):
            return node
    raise AssertionError(f"{name} can follow no random graph")
