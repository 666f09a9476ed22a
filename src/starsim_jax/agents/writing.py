"""Writing records, lists and registers into the kernel's table, and handing out its memory."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..native.generator import address
from ..program.agent_plan import Contagion, Exit, Law, Trait
from ..program.circuit import Circuit, IntegerTable, Register, lay_out
from ..program.nodes import Node
from ..program.program import Program
from . import layout
from .layout import NONE


class Settings(NamedTuple):
    """The solver's options that shape the table. `capacity` is the agents ever made, and `log_rows` may be 0."""

    capacity: int
    log_rows: int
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


class Writer:
    def __init__(self, program: Program, settings: Settings) -> None:
        assert program.agents is not None
        self.program, self.plan, self.settings = program, program.agents, settings
        self.shape = program.courses[0].shape
        self.groups, self.circuit = math.prod(self.shape), Circuit(program, None)
        self.kept, self.scratch = _Memory(layout.HEADER_WORDS), _Memory(len(self.plan.routes))
        self.counters: dict[Node, Register] = {}
        self.spare: dict[Any, Register] = {}
        self.registers: dict[Node, Register] = {}
        self.ends = [0] * 4
        self.first_state = np.cumsum([0, *(len(course.states) for course in program.courses)])
        self.set_words = 65 * -(-settings.capacity // 4096)
        self.order = sorted(range(len(program.courses)), key=lambda index: program.courses[index].name)
        # Records refer to each other in circles, so each is written where it was the time before.
        self.places: dict[Any, int] = {}

    def _start_again(self) -> None:
        self.table = IntegerTable()
        self.traits: dict[str, int] = {}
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

    def _record(self, fields: np.dtype, key: Any = None, name: Any = None, **values: Any) -> int:
        if name is not None:
            values["hash"], values["hash_"] = address(name).view(np.int32)
        assert fields.names is not None and set(values) <= set(fields.names)
        self.places[key] = self._array([values.get(field, NONE) for field in fields.names])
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

    def _counts(self, course: int, state: int) -> int:
        return int(self.first_state[course] + state) * self.groups

    def _law(self, law: Law | None) -> int:
        if law is None:
            return NONE
        is_choice = law.family == "choice"
        first = self.circuit.matrix(law.first).offset if is_choice else self._value(law.first, is_checked=False)
        second, scale = (self._value(each, is_checked=False) for each in (law.second, law.scale))
        count = law.first.shape[1] if is_choice else 0
        return self._record(
            layout.LAW, family=layout.FAMILIES.index(law.family), first=first, second=second, scale=scale, count=count
        )

    def _traits(self, traits: Iterable[Trait]) -> int:
        for trait in (each for each in traits if each.name not in self.traits):
            values_at = self.kept(("trait", trait.name), self.settings.capacity / 2)
            self.traits[trait.name] = self._record(
                layout.TRAIT, name=trait.name, law=self._law(trait.law), values_at=values_at
            )
        return self._list(self.traits[trait.name] for trait in traits)

    def _blocks(self, course: int, state: int | None, branch: str = "") -> list[int]:
        blocks = self.program.courses[course].blocks
        return [i for i, block in enumerate(blocks) if block.state == state and branch in ("", block.branch)]

    def _block_list(self, blocks: Iterable[tuple[int, int]]) -> int:
        return self._list(self._place("block", *each) for each in blocks)

    def _sources(self, contagion: Contagion) -> list[tuple[int, int]]:
        return [(contagion.course, i) for x in contagion.sources for i in self._blocks(contagion.course, x.state)]

    def _targets(self, exit: Exit) -> list[tuple[int, int]]:
        return [(exit.course, i) for i in self._blocks(exit.course, exit.source, exit.branch)]
