"""The expression graph that a program's rates, checks and results are made of.

A node is immutable and interned, so equal graphs are the same object and compare in constant time. Values that
differ between groups have one axis for each dimension of the sim, of length 1 where they do not vary along it.
"""

from __future__ import annotations

import enum
import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Value
from .operations import LEAF, OPERATIONS, Operation


class Varies(enum.IntEnum):
    """The fastest thing that a node depends on."""

    NEVER = 0
    IN_STEPS = 1
    SMOOTHLY = 2
    WITH_COUNTS = 3


class Node:
    """An operation of `operations.py` on other nodes, or a leaf whose value the caller supplies."""

    __slots__ = ("__weakref__", "args", "data", "op", "shape", "varies")
    op: str
    args: tuple[Node, ...]
    data: Any
    shape: tuple[int, ...]
    varies: Varies

    def __new__(cls, op: str, args: tuple[Node, ...], data: Hashable, shape: tuple[int, ...], varies: Varies) -> Node:
        key = (op, args, data, shape, varies)
        if (node := _INTERNED.get(key)) is None:
            node = _INTERNED[key] = super().__new__(cls)
            node.op, node.args, node.data, node.shape, node.varies = key
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.op, self.args, self.data, self.shape, self.varies)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args or [self.data]))})"

    @property
    def operation(self) -> Operation:
        """Its entry in the table of operations."""
        return OPERATIONS.get(self.op, LEAF)

    def __add__(self, other: Node) -> Node:
        return other if self is ZERO else self if other is ZERO else operation("add", self, other)

    def __sub__(self, other: Node) -> Node:
        return self if other is ZERO else operation("subtract", self, other)

    def __mul__(self, other: Node) -> Node:
        return other if self is ONE else self if other is ONE else operation("multiply", self, other)

    def __truediv__(self, other: Node) -> Node:
        # The reciprocal of a coefficient is taken once, outside the solver's loop.
        if other.varies < self.varies:
            return self * (ONE / other)
        return self if other is ONE else operation("divide", self, other)

    def share_of(self, whole: Node) -> Node:
        """This over `whole`, and 0 where that is empty."""
        return self * operation("inverse", whole)

    def sum(self, axes: Iterable[int]) -> Node:
        """The sum over those of `axes` that this varies along, keeping them with length 1."""
        axes = tuple(axis for axis in axes if self.shape and self.shape[axis] > 1)
        return operation("sum", self, data=axes) if axes else self

    def reshape(self, shape: tuple[int, ...]) -> Node:
        return self if shape == self.shape else operation("reshape", self, data=shape)


_INTERNED: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
Environment: TypeAlias = dict[Node, Value]


def leaf(op: str, data: Hashable = None, shape: tuple[int, ...] = (), varies: Varies = Varies.NEVER) -> Node:
    return Node(op, (), data, shape, varies)


def static(value: Any) -> Node:
    """Numbers that belong to the model's structure, such as a mask or the dates of a series."""
    array = np.asarray(value)
    return leaf("static", (array.tobytes(), array.dtype.str, array.shape), array.shape)


def operation(op: str, *args: Node, data: Any = None, shape: tuple[int, ...] | None = None) -> Node:
    if shape is None:
        shape = _shape_of(op, data, tuple(arg.shape for arg in args))
    return Node(op, args, data, shape, max((arg.varies for arg in args), default=Varies.NEVER))


@functools.lru_cache(maxsize=4096)
def _shape_of(op: str, data: Hashable, shapes: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    with np.errstate(all="ignore"):
        return np.shape(OPERATIONS[op](data, *(np.broadcast_to(0.5, shape) for shape in shapes)))


def piece(times: Node) -> Node:
    """How many of these rising times have passed. Solvers end a step at each, so that no change is smeared."""
    return Node("piece", (times,), None, (), Varies.IN_STEPS)


def total(nodes: Iterable[Node]) -> Node:
    nodes = list(nodes)
    # By halves, so that a long sum is not too deep for the functions that recurse on a graph.
    half = len(nodes) // 2
    return total(nodes[:half]) + total(nodes[half:]) if len(nodes) > 32 else sum(nodes, ZERO)


ZERO, ONE = static(0.0), static(1.0)
TIME = leaf("time", varies=Varies.SMOOTHLY)


def evaluate(node: Node, env: Environment) -> Value:
    """The value of a node, given those of its leaves. Whatever is worked out on the way is added to `env`."""
    if node not in env:
        env[node] = OPERATIONS[node.op].evaluate(node.data, *(evaluate(arg, env) for arg in node.args))
    return env[node]


def walk(roots: Iterable[Node], descend: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Each node under `roots` once, in a fixed order."""
    seen: set[Node] = set()
    stack = list(roots)[::-1]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            stack.extend(node.args[::-1] if descend(node) else ())


def substituted(structure: Any, replacements: dict[Node, Node]) -> Any:
    """Tuples and dataclasses of nodes, with some nodes replaced. Those worked out are added to `replacements`."""
    if isinstance(structure, Node):
        if structure not in replacements:
            args = substituted(structure.args, replacements)
            replacements[structure] = Node(structure.op, args, structure.data, structure.shape, structure.varies)
        return replacements[structure]
    if type(structure) is tuple:
        return tuple(substituted(item, replacements) for item in structure)
    if is_dataclass(structure) and not isinstance(structure, type):
        return replace(
            structure, **{x.name: substituted(getattr(structure, x.name), replacements) for x in fields(structure)}
        )
    return structure


def slower_parts(roots: Iterable[Node], than: Varies) -> tuple[Node, ...]:
    """The largest parts of `roots` that vary more slowly than `than`, and so can be worked out ahead."""
    return tuple(node for node in walk(roots, lambda node: node.varies >= than) if node.varies < than)


def tabulate(nodes: Any, env: Environment, columns: Environment) -> Any:
    """A pytree of nodes, evaluated at each row of `columns`, whose values have time as their first axis."""
    leaves = list(columns)

    def at_one_time(*row: Value) -> Any:
        now = env | dict(zip(leaves, row, strict=True))
        return jax.tree.map(lambda node: evaluate(node, now), nodes)

    return jax.vmap(at_one_time)(*map(jnp.asarray, columns.values()))
