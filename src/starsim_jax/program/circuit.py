"""The rates of some diseases as a circuit of registers, for native code to work out (see `backend/native/tape.py`)."""

import functools
import math
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..backend.native import opcodes, tape
from .dynamics import acts_on
from .nodes import ONE, Node, Varies, evaluate, walk
from .program import DiseaseLayout, Flow, Program, Pulse

Shape = tuple[int, ...]


class Pool(NamedTuple):
    """The people in some compartments of one disease."""

    disease_index: int
    rows: frozenset[int]


@dataclass(eq=False)
class Register:
    """An array in the kernel's working memory. `offset` is set once all the registers are known."""

    shape: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class IntegerTable:
    """Lists of integers, end to end, for a kernel to read."""

    def __init__(self) -> None:
        self.items: list[int] = []
        self._starts: dict[bytes, int] = {}

    def add(self, items: Any) -> int:
        """Where the list starts."""
        array = np.asarray(items, np.int32).ravel()
        if array.tobytes() not in self._starts:
            self._starts[array.tobytes()] = len(self.items)
            self.items += array.tolist()
        return self._starts[array.tobytes()]


class Instruction(NamedTuple):
    """One operation of a circuit, from its input registers to its output.

    `extra` is a register, a number or a list, as `backend/native/opcodes.py` says for each operation.
    """

    op: int
    out: Register
    inputs: tuple[Register, ...]
    extra: Any = 0

    def encoded(self, table: IntegerTable, event_shape: Shape | None = None) -> list[int]:
        """As the kernel reads it: for every element or, after an event among groups of `event_shape`, for one."""
        op, out, inputs, extra = self
        over = inputs[0] if op == opcodes.SUM else out
        mapping = tape.NONE if event_shape is None else table.add(projection(event_shape, over.shape))
        extra = extra.offset if isinstance(extra, Register) else table.add(extra) if np.ndim(extra) else extra
        return [op, out.offset, inputs[0].offset, inputs[1].offset, inputs[-1].offset, over.size, mapping, extra]


class Coefficient(NamedTuple):
    """A value that JAX supplies, broadcast to `shape` in each unit; a matrix has no shape by group."""

    node: Node
    shape: Shape | None
    register: int
    size: int


def is_native(node: Node) -> bool:
    """Whether the kernel can work this out from its arguments. JAX supplies everything else, as coefficients."""
    if node.varies < Varies.WITH_COUNTS:
        return False
    if node.operation.mixes_groups:
        return node.args[0].varies < Varies.WITH_COUNTS
    if node.op == "reshape":
        return math.prod(node.shape) == 1
    return node.operation.is_native_arithmetic or node.operation.is_marker or node.op in ("sum", "count", "flow")


def native_parts(nodes: Any) -> list[Node]:
    """The nodes that the kernel works out, and the coefficients at their edge."""
    return list(walk(nodes, is_native))


def projection(wide: Shape, narrow: Shape) -> np.ndarray:
    """For each element of a wide shape, its element in a shape that broadcasts to it."""
    return np.broadcast_to(np.arange(math.prod(narrow)).reshape(narrow), wide).ravel()


def cells_of(disease: DiseaseLayout, pulse: Pulse) -> tuple[np.ndarray, int, np.ndarray]:
    """The cell of each state and group, by its limit and tier; the tiers of a limit; and a group of each limit."""
    assert pulse.limit is not None and pulse.tiers is not None
    tiers = np.broadcast_to(evaluate(pulse.tiers, {}), (len(disease.states), *disease.shape)).astype(int)
    pools, count = projection(disease.shape, pulse.limit.shape), int(tiers.max()) + 1
    return pools * count + tiers.reshape(len(tiers), -1), count, np.unique(pools, return_index=True)[1]


def rows_of(program: Program, disease_index: int, block: int, stages: np.ndarray | None = None) -> frozenset[int]:
    rows = program.diseases[disease_index].rows[block]
    every = np.arange(rows.start, rows.stop)
    return frozenset((every if stages is None else every[stages.ravel()]).tolist())


def state_pool(program: Program, disease_index: int, state: int) -> Pool:
    blocks = [i for i, block in enumerate(program.diseases[disease_index].blocks) if block.state == state]
    return Pool(disease_index, frozenset().union(*(rows_of(program, disease_index, block) for block in blocks)))


@dataclass
class Circuit:
    """The instructions and registers that work out some rates, as they are being built.

    `place` is the axis along which units lie, or None if there is one unit.
    """

    program: Program
    place: int | None
    instructions: list[Instruction] = field(default_factory=list)
    coefficients: dict[tuple[Node, Shape], Register] = field(default_factory=dict)
    matrices: dict[Node, Register] = field(default_factory=dict)
    pools: dict[Pool, Register] = field(default_factory=dict)
    ones: list[Register] = field(default_factory=list)
    _made: dict[Any, Register] = field(default_factory=dict)

    @property
    def loaded(self) -> list[Register]:
        return [*self.coefficients.values(), *self.matrices.values()]

    @property
    def worked_out(self) -> list[Register]:
        return [*self.pools.values(), *(x for each in self.instructions for x in (each.out, *each.inputs))]

    def supplied(self) -> list[Coefficient]:
        """What JAX must supply, once the registers are laid out."""
        by_group = [Coefficient(node, shape, x.offset, x.size) for (node, shape), x in self.coefficients.items()]
        return by_group + [Coefficient(node, None, x.offset, x.size) for node, x in self.matrices.items()]

    def matrix(self, node: Node) -> Register:
        """A register of a matrix, column by column."""
        return self.matrices.setdefault(node, Register(node.shape))

    def within(self, shape: Shape) -> Shape:
        """A shape by group, within one unit."""
        shape = (1,) * (len(self.program.dimensions) - len(shape)) + shape
        return tuple(1 if axis == self.place else size for axis, size in enumerate(shape))

    def pool(self, pool: Pool) -> Register:
        return self.pools.setdefault(pool, Register(self.within(self.program.diseases[pool.disease_index].shape)))

    def coefficient(self, node: Node, shape: Shape) -> Register:
        if node is ONE:
            self.ones.append(Register(shape))
            return self.ones[-1]
        return self.coefficients.setdefault((node, shape), Register(shape))

    def _emit(self, op: int, shape: Shape, *inputs: Register, extra: Any = 0) -> Register:
        key = (op, shape, inputs, np.asarray(extra).tobytes())
        if key not in self._made:
            self._made[key] = Register(shape)
            seen = (Register(inputs[0].shape),) if op in (opcodes.SUM, opcodes.MIX) else ()
            operands = inputs if len(inputs) > 1 else inputs * 2
            self.instructions.append(Instruction(op, self._made[key], (*operands, *seen), extra))
        return self._made[key]

    def _widened(self, register: Register, shape: Shape) -> Register:
        if register.shape == shape:
            return register
        return self._emit(opcodes.GATHER, shape, register, extra=projection(shape, register.shape))

    def _as_pool(self, node: Node) -> Pool | None:
        """A sum of whole states is one count, which an event between two of them leaves as it is."""
        if node.op == "count":
            return state_pool(self.program, *node.data)
        if node.operation.is_marker:
            return self._as_pool(node.args[0])
        a, b = map(self._as_pool, node.args) if node.op == "add" else (None, None)
        return (
            Pool(a.disease_index, a.rows | b.rows)
            if a and b and a.disease_index == b.disease_index and not a.rows & b.rows
            else None
        )

    def _at_risk(self, flow: Flow) -> Pool:
        disease = self.program.diseases[flow.disease_index]
        rows: frozenset[int] = frozenset()
        for block in acts_on(flow, disease):
            last = None if flow.chain is None else disease.blocks[block].is_at(flow.chain, flow.stage)
            rows |= rows_of(self.program, flow.disease_index, block, last)
        return Pool(flow.disease_index, rows)

    def _factors(self, node: Node) -> list[Node | Pool]:
        if not is_native(node):
            return [node]
        if node.operation.is_marker or node.op == "reshape":
            return self._factors(node.args[0])
        if node.op == "multiply":
            return [factor for arg in node.args for factor in self._factors(arg)]
        if node.op == "flow":
            flow = self.program.flows[node.data]
            return self._factors(flow.rate) + ([] if flow.source is None else [self._at_risk(flow)])
        return [self._as_pool(node) or node]

    def two_factors(self, node: Node, shape: Shape) -> tuple[Register, Register]:
        """Registers whose product is the node: its coefficient, and what it reads from the counts."""
        factors = self._factors(node)
        given = [each for each in factors if isinstance(each, Node) and not is_native(each)]
        # What changes in time stays apart from what does not, or its table would have a column for every place.
        parts = [
            functools.reduce(operator.mul, [x for x in given if (x.varies > Varies.NEVER) == changes], ONE)
            for changes in (False, True)
        ]
        read = sorted((self._atom(each) for each in factors if each not in given), key=lambda register: register.size)
        return self._product([self.coefficient(x, shape) for x in parts if x is not ONE], shape), self._product(
            read, shape
        )

    def _product(self, registers: list[Register], shape: Shape) -> Register:
        def times(a: Register, b: Register) -> Register:
            both = np.broadcast_shapes(a.shape, b.shape)
            return self._emit(opcodes.MULTIPLY, both, self._widened(a, both), self._widened(b, both))

        return self._widened(functools.reduce(times, registers), shape) if registers else self.coefficient(ONE, shape)

    def value(self, node: Node, shape: Shape) -> Register:
        if not is_native(node):
            return self.coefficient(node, shape)
        own = self.within(node.shape)
        return self._widened(self._product([x for x in self.two_factors(node, own) if x not in self.ones], own), shape)

    def _atom(self, node: Node | Pool) -> Register:
        if isinstance(node, Pool):
            return self.pool(node)
        shape = self.within(node.shape)
        if node.op == "sum":
            terms = self.value(node.args[0], self.within(node.args[0].shape))
            return self._emit(opcodes.SUM, shape, terms, extra=projection(terms.shape, shape))
        if node.op == "contract":
            return self._mixed(node, shape)
        if node.op == "couple":
            return self._coupled(node, shape)
        assert node.operation.opcode is not None
        return self._emit(node.operation.opcode, shape, *(self.value(arg, shape) for arg in node.args))

    def _coupled(self, node: Node, shape: Shape) -> Register:
        """A sparse product, as a term for each link and each group within a place."""
        (axis, links), weights = node.data, self.matrix(node.args[0].reshape((-1, 1)))
        rows, columns = links.arrays
        groups = np.moveaxis(projection(shape, shape).reshape(shape), axis, 0).reshape(shape[axis], -1)
        terms = (len(rows), groups.shape[1])
        values = self._emit(opcodes.GATHER, terms, self.value(node.args[1], shape), extra=groups[columns].ravel())
        products = self._emit(opcodes.MULTIPLY, terms, values, self._widened(weights, terms))
        return self._emit(opcodes.SUM, shape, products, extra=groups[rows].ravel())

    def _mixed(self, node: Node, shape: Shape) -> Register:
        matrix, shares = node.args[0], self.value(node.args[1], shape)
        order = np.moveaxis(projection(shape, shape).reshape(shape), node.data, range(-len(node.data), 0)).ravel()
        is_in_order = (np.diff(order) == 1).all()
        shares = shares if is_in_order else self._emit(opcodes.GATHER, shape, shares, extra=order)
        columns = self.matrix(matrix)
        met = self._emit(opcodes.MIX, shape, shares, columns, extra=matrix.shape[0])
        return met if is_in_order else self._emit(opcodes.GATHER, shape, met, extra=np.argsort(order))


def lay_out(sections: list[list[Register]]) -> list[int]:
    """Give each register its offset, in the first section that has it. Returns where each section ends."""
    placed: set[Register] = set()
    ends, end = [], 0
    for section in sections:
        for register in (each for each in section if each not in placed):
            register.offset, end = end, end + register.size
            placed.add(register)
        ends.append(end)
    return ends
