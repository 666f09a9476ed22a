"""Writing records, lists and registers into the kernel's table, and handing out its memory."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...backend.native import opcodes
from ...backend.native.generator import address
from ...program.agent_formulas import elementary, upper_bound
from ...program.agent_nodes import MOTHERS, column_name, is_personal
from ...program.agent_plan import GONE, AgentDistribution, ColumnUpdate, Contagion, Exit, Factor
from ...program.circuit import Circuit, IntegerTable, Register, lay_out
from ...program.nodes import ONE, ZERO, Node, Varies, leaf
from ...program.plan_parts import distribution_of
from ...program.program import Program
from .. import layout, records
from ..layout import NONE

_HAS_MOTHER = leaf("has_mother", varies=Varies.WITH_COUNTS)


class Settings(NamedTuple):
    """The solver's options that shape the table. `capacity` is the agents ever made, and `log_rows` may be 0.

    `spare` multiplies the capacity for lasting ties, and for deliveries that are waited for.
    """

    capacity: int
    log_rows: int
    spare: int
    is_single: bool
    is_midstep: bool
    transmission: str


class _Memory:
    """Hands out offsets. What must start as zeros comes first, so that the rest is never touched unless it is used."""

    def __init__(self, first: int) -> None:
        self.first, self.parts = first, dict[Any, tuple[int, bool]]()
        self.offsets: dict[Any, int] = {}
        self.zeroed = self.size = first

    def __call__(self, key: Any, words: float, is_zeroed: bool = False) -> int:
        self.parts[key] = (math.ceil(words), is_zeroed)
        return self.offsets.get(key, 0)

    def settle(self) -> None:
        end = self.zeroed = self.first
        for key, (words, is_zeroed) in sorted(self.parts.items(), key=lambda part: not part[1][1]):
            self.offsets[key], end = end, end + words
            self.zeroed = end if is_zeroed else self.zeroed
        self.size = end


class TableWriter:
    def __init__(self, program: Program, settings: Settings) -> None:
        assert program.agents is not None
        self.program, self.plan, self.settings = program, program.agents, settings
        self.shape = program.diseases[0].shape
        self.groups, self.circuit = math.prod(self.shape), Circuit(program, None)
        self.kept, self.scratch = _Memory(layout.HEADER_WORDS), _Memory(len(self.plan.routes))
        self.counters: dict[Node, Register] = {}
        self.spare: dict[Any, Register] = {}
        self.registers: dict[Node, Register] = {}
        self.ends = [0] * 4
        self.first_state = np.cumsum([0, *(len(disease.states) for disease in program.diseases)])
        self.set_words = 65 * -(-settings.capacity // 4096)
        plan = self.plan
        self.has_events = settings.is_midstep or any(step != "wholestep" for step in plan.steps)
        # Whether anyone can be born, die or change group.
        self.is_open = bool(
            plan.life
            or plan.ages
            or plan.orders
            or plan.births
            or any(flow.shift or flow.timing == "pulse" for flow in program.flows)
            or any(x.source is None or x.spawns or any(y.state == GONE or y.shift for y in x.ends) for x in plan.exits)
        )
        self.order = sorted(range(len(program.diseases)), key=lambda index: program.diseases[index].name)
        # Records refer to each other in circles, so each is written where it was the time before.
        self.places: dict[Any, int] = {}

    def _start_again(self) -> None:
        self.table = IntegerTable()
        self.columns: dict[str, int] = {}
        self.formulas: dict[tuple[Node, str], int] = {}
        self.labels: list[str] = []
        self.longest, self.reads_mothers = 0, False
        self.checked: dict[Any, tuple[int, int]] = {}
        self.queues: list[int] = []

    def settle(self) -> None:
        circuit = self.circuit
        self.ends = lay_out(
            [circuit.loaded, list(self.counters.values()), circuit.ones, [*circuit.worked_out, *self.spare.values()]]
        )
        self.kept.settle()
        self.scratch.settle()

    def _list(self, items: Iterable[int]) -> int:
        items = list(items)
        return self._array([len(items), *items])

    def _array(self, items: Any) -> int:
        """Never shared with an equal one, which might not be equal the second time."""
        start = len(self.table.items)
        self.table.items += np.ravel(items).astype(int).tolist()
        return start

    def _record(self, record_type: type[records.Record], key: Any = None, name: Any = None, **values: Any) -> int:
        if name is not None:
            values["hash"], values["hash_"] = address(name).view(np.int32)
        record = record_type(**{field.name: NONE for field in dataclasses.fields(record_type)} | values)
        self.places[key] = self._array(list(vars(record).values()))
        return self.places[key]

    def _place(self, *key: Any) -> int:
        return self.places.get(key, 0)

    def _value(self, node: Node, exposed: int | None = None, is_checked: bool = True) -> int:
        """A register for each group. It must be finite and not negative: where anyone is in the state `exposed`."""
        if node not in self.registers:
            self.registers[node] = self.circuit.value(node, self.shape)
        if is_checked:
            self.checked[node, exposed] = self.registers[node].offset, NONE if exposed is None else exposed
        return self.registers[node].offset

    def _spare(self, *key: Any) -> int:
        return self.spare.setdefault(key, Register(self.shape)).offset

    def _counter(self, node: Node) -> int:
        return self.counters.setdefault(node, Register(self.shape)).offset

    def _counts(self, disease_index: int, state: int) -> int:
        return int(self.first_state[disease_index] + state) * self.groups

    def _matrix(self, node: Node) -> int:
        return self.circuit.matrix(node.reshape((math.prod(node.shape), 1))).offset

    def _distribution(self, dist: AgentDistribution | None) -> int:
        if dist is None:
            return NONE
        is_choice = dist.family == "choice"
        return self._record(
            records.Distribution,
            family=layout.FAMILIES.index(dist.family),
            first=self.circuit.matrix(dist.first).offset if is_choice else self._formula(dist.first, dist.label),
            second=self._formula(dist.second, dist.label),
            scale=self._formula(dist.scale, dist.label),
            count=dist.first.shape[1] if is_choice else 0,
            is_signed=dist.is_signed,
        )

    def _factor(self, field: str, factor: Factor, exposed: int | None = None) -> dict[str, int]:
        return {field: self._value(factor.value, exposed), f"{field}_own": self._formula(factor.own, factor.label)}

    def _column(self, node: Node) -> int:
        """Where a column or a trait lies. Those that its start reads are listed, and so made, before it."""
        name = column_name(node)
        if name not in self.columns:
            start = ColumnUpdate(node, node.args[0] if node.op == "own" else None, name)
            self.columns[name] = self._column_update(start, is_start=True)
        return self.kept(("column", name), self.settings.capacity)

    def _column_update(self, update: ColumnUpdate, is_start: bool = False) -> int:
        node = update.column
        name = column_name(node)
        return self._record(
            records.ColumnUpdate,
            name=name,
            dist=self._distribution(distribution_of(node)) if update.value is None else NONE,
            formula=self._formula(update.value or ONE, update.label or name),
            values_at=self.kept(("column", name), self.settings.capacity) if is_start else self._column(node),
        )

    def _formula(self, node: Node, label: str) -> int:
        """The formula of 1 has no rows."""
        if (node, label) not in self.formulas:
            rows: dict[tuple[Node, bool], list[int]] = {}
            plain = elementary(node, label)
            bound = upper_bound(plain) if is_personal(plain) else None
            if node is not ONE:
                self._row(plain, False, rows)
            self.longest = max(self.longest, len(rows))
            most = NONE if bound is None else self._value(bound, is_checked=False)
            self.formulas[node, label] = self._array(
                [len(rows), len(self.labels), most, *(x for row in rows.values() for x in row)]
            )
            self.labels.append(label)
        return self.formulas[node, label]

    def _row(self, node: Node, of_mother: bool, rows: dict[tuple[Node, bool], list[int]]) -> int:
        """The row that works a node out, after those that it reads."""
        if (node, of_mother) in rows:
            return list(rows).index((node, of_mother))
        opcode, operands = node.operation.opcode, list[int]()
        if not is_personal(node):
            opcode, operands = opcodes.VALUE, [self._value(node, is_checked=False), math.prod(node.shape) == 1]
        elif node.operation.is_column:
            operands = [self._column(node)]
        elif node.op == "in_state":
            disease_index, states = node.data
            codes = [code for state in states for code in self._blocks(disease_index, state)]
            at = self.kept(("codes", disease_index), self.settings.capacity / 8)
            operands = [at, self._array(np.isin(np.arange(layout.NOWHERE + 1), codes))]
        elif node.operation.reads_table:
            operands = [self._row(node.args[0], of_mother, rows), self._matrix(node.args[1]), node.args[1].shape[0]]
        elif node.op == "mother":
            self._column(MOTHERS)
            self.reads_mothers = True
            opcode, operands = opcodes.STRICT_WHERE, [self._row(x, True, rows) for x in (_HAS_MOTHER, *node.args, ZERO)]
        else:
            operands = [self._row(arg, of_mother, rows) for arg in node.args]
        assert opcode is not None
        rows[node, of_mother] = [opcode, *operands, *[0] * (3 - len(operands)), of_mother]
        return len(rows) - 1

    def _blocks(self, disease_index: int, state: int | None, branch: str = "") -> list[int]:
        blocks = self.program.diseases[disease_index].blocks
        return [i for i, block in enumerate(blocks) if block.state == state and branch in ("", block.branch)]

    def _block_list(self, blocks: Iterable[tuple[int, int]]) -> int:
        return self._list(self._place("block", *each) for each in blocks)

    def _sources(self, contagion: Contagion) -> list[tuple[int, int]]:
        return [
            (contagion.disease_index, i)
            for x in contagion.sources
            for i in self._blocks(contagion.disease_index, x.state)
        ]

    def _targets(self, exit: Exit) -> list[tuple[int, int]]:
        return [(exit.disease_index, i) for i in self._blocks(exit.disease_index, exit.source, exit.branch)]
