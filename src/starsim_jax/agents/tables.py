"""From a program to the table that the kernel reads, and the layout of its memory."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import CapabilityError
from ..native.generator import address
from ..program.agent_plan import GONE, Contact, Contagion, End, Exit, Law, Trait
from ..program.circuit import Circuit, Coefficient, IntegerTable, Register, lay_out, state_pool
from ..program.dynamics import shifted_groups
from ..program.nodes import ONE, Node, Varies, static
from ..program.program import Program, drawn_node, flow_node
from . import layout
from .layout import NONE, NOWHERE


class Settings(NamedTuple):
    """The solver's options that shape the table. `capacity` is the agents ever made, and `log_rows` may be 0."""

    capacity: int
    log_rows: int
    is_single: bool
    is_midstep: bool
    transmission: str


@dataclass(frozen=True, eq=False)
class Tables:
    """`columns` are the flows and outcomes in each row of results, after the states. Memory is in 8-byte words."""

    table: np.ndarray
    coefficients: list[Coefficient]
    columns: list[Node]
    kept_words: int
    scratch_words: int

    @property
    def holds_counts(self) -> bool:
        return any(each.node.varies == Varies.WITH_COUNTS for each in self.coefficients)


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


@functools.lru_cache(maxsize=64)
def tables_for(program: Program, settings: Settings) -> Tables:
    """The table is written twice: the first time finds the registers and the memory that it needs."""
    writer = _Writer(program, settings)
    writer.write()
    writer.settle()
    if max(writer.kept.size, writer.scratch.size) >= 2**31:
        raise MemoryError(f"{settings.capacity:,} agents are more than one run can hold. Use fewer, with n_agents=.")
    table = writer.write()
    return Tables(table, writer.circuit.supplied(), list(writer.counters), writer.kept.size, writer.scratch.size)


class _Writer:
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

    def _end(self, end: End) -> int:
        reports = [
            each
            for index, report in enumerate(self.plan.reports)
            for flow, weight in _merged(report.flows).items()
            if flow == end.flow
            for each in (self._place("report", index), self._value(weight))
        ]
        counter = NONE if end.flow is None else self._counter(flow_node(end.flow, self.shape))
        return self._record(
            layout.END, share=self._value(end.share), state=end.state, counter=counter, reports=self._list(reports)
        )

    def _exit(self, number: int, exit: Exit) -> int:
        exposed = None if exit.source is None else self._counts(exit.course, exit.source)
        return self._record(
            layout.EXIT,
            ("exit", number),
            exit.name,
            exit=self._place("exit", number),
            number=number,
            disease=self._place("disease", exit.course),
            ends=self._list([self._end(end) for end in exit.ends]),
            rate=self._value(exit.rate.value, exposed) if exit.rate else NONE,
            traits=self._traits(exit.rate.traits if exit.rate else ()),
            dwell=self._law(exit.dwell),
            infects=exit.infects,
            is_birth=exit.is_birth,
        )

    def _blocks(self, course: int, state: int | None, branch: str = "") -> list[int]:
        blocks = self.program.courses[course].blocks
        return [i for i, block in enumerate(blocks) if block.state == state and branch in ("", block.branch)]

    def _block_list(self, blocks: Iterable[tuple[int, int]]) -> int:
        return self._list(self._place("block", *each) for each in blocks)

    def _sources(self, contagion: Contagion) -> list[tuple[int, int]]:
        return [(contagion.course, i) for x in contagion.sources for i in self._blocks(contagion.course, x.state)]

    def _targets(self, exit: Exit) -> list[tuple[int, int]]:
        return [(exit.course, i) for i in self._blocks(exit.course, exit.source, exit.branch)]

    def _contact(self, index: int, contact: Contact) -> int:
        capacity, scratch = self.settings.capacity, self.scratch
        values: dict[str, int] = {
            "ties": contact.ties,
            "is_weighted": contact.is_weighted,
            "has_repeats": contact.has_repeats,
        }
        if contact.kind in ("pool", "random"):
            places = [i for i, x in enumerate(self.program.dimensions) if x.is_place and i not in contact.axes]
            axes, cell_of = [*places, *contact.axes], np.zeros(self.shape, int)
            for axis in axes:
                cell_of = cell_of * self.shape[axis] + np.indices(self.shape)[axis]
            cells, rows = int(cell_of.max()) + 1, int(self.first_state[-1]) + 1
            is_open = (
                self.plan.life
                or self.plan.ages
                or any(x.source is None or GONE in (y.state for y in x.ends) for x in self.plan.exits)
            )
            listed = capacity + 1 if contact.kind == "random" or self.settings.log_rows else 0
            values |= dict(
                contacts=self._value(contact.contacts),
                source=self._value(contact.source),
                matrix=self.circuit.matrix(contact.matrix).offset if contact.matrix else self._value(ONE),
                levels=math.prod(self.shape[axis] for axis in contact.axes),
                cells=cells,
                cell_of=self._list(cell_of.ravel()),
                law=self._law(contact.law),
                is_lasting=not (is_open or contact.law or contact.contacts.varies),
                built_in=scratch(("built", index), 1, True),
                order_in=scratch(("order", index), listed / 2),
                ends_in=scratch(("ends", index), listed),
                position_in=scratch(("position", index), listed / 2),
                starts_in=scratch(("starts", index), rows * cells + 2),
                sums_in=scratch(("sums", index), self.groups + rows * cells),
            )
        return self._record(layout.CONTACT, ("contact", index), contact.name, **values)

    def _contagion(self, number: int, exit: Exit, contagion: Contagion) -> int:
        contact, key = self.plan.routes[contagion.route], (number, contagion.route, contagion.course)
        links, link_of, is_target = [], np.full(NOWHERE + 1, NONE), np.zeros(NOWHERE + 1, int)
        is_target[[i for _, i in self._targets(exit)]] = 1
        for source in sorted(contagion.sources, key=lambda each: each.state):
            blocks = self._blocks(contagion.course, source.state)
            link_of[blocks] = link = self._record(
                layout.LINK,
                blocks=self._block_list((contagion.course, i) for i in blocks),
                beta=self._value(source.beta.value),
                beta_traits=self._traits(source.beta.traits),
                factor=self._value(source.transmissibility.value),
                traits=self._traits(source.transmissibility.traits),
                strength=self._spare("strength", key, source.state),
            )
            links.append(link)
        has_traits = contagion.susceptibility.traits or any(
            x.beta.traits or x.transmissibility.traits for x in contagion.sources
        )
        queue_words = self.set_words * (contact.kind == "undirected")
        return self._record(
            layout.CONTAGION,
            ("contagion", key),
            f"{exit.name} by {contact.name} from {self.program.courses[contagion.course].name}",
            exit=self._place("exit", number),
            route=contagion.route,
            kind=layout.KINDS.index(contact.kind),
            contact=self._place("contact", contagion.route),
            origin=self._place("disease", contagion.course),
            targets=self._block_list(self._targets(exit)),
            is_target=self._array(is_target),
            links=self._list(links),
            link_of=self._array(link_of),
            is_source=self._array(np.isin(np.arange(NOWHERE + 1), [i for _, i in self._sources(contagion)])),
            is_personal=bool(has_traits or contact.is_weighted),
            factor=self._value(contagion.susceptibility.value),
            traits=self._traits(contagion.susceptibility.traits),
            is_even=self.groups == 1 and not has_traits and not contact.is_weighted,
            queue_in=self.scratch(("queue", key), queue_words),
            announced_in=self.scratch(("announced", key), queue_words),
            is_live_in=self.scratch(("live", key), 1, True),
        )

    def _block(self, index: int, code: int, swept: set[tuple[int, int]]) -> int:
        course = self.program.courses[index]
        block = course.blocks[code]
        exits = [(i, x) for i, x in enumerate(self.plan.exits) if (index, code) in self._targets(x)]
        rates, dwells = [(i, x.rate) for i, x in exits if x.rate], [i for i, x in exits if x.dwell]
        return self._record(
            layout.BLOCK,
            ("block", index, code),
            f"{course.name}.{course.states[block.state]} {block.branch}",
            code=code,
            counts=self._counts(index, block.state),
            share=self._value(block.share or ONE),
            set_at=self.kept(("set", index, code), self.set_words, True) if exits or (index, code) in swept else NONE,
            degrees_at=self.kept(("degrees", index, code), 1, True),
            rates=self._list(self._place("exit", i) for i, _ in rates),
            dwells=self._list(self._place("exit", i) for i in dwells),
            total=self._spare("total", index, code),
            is_raced=bool(dwells) or any(x.contagions for _, x in exits),
            is_personal=any(rate.traits for _, rate in rates),
            is_halved=self.settings.is_midstep and bool(rates) and (index, code) in swept,
        )

    def _disease(self, index: int) -> int:
        course, capacity, plan = self.program.courses[index], self.settings.capacity, self.plan
        if len(course.blocks) > NOWHERE:
            raise CapabilityError(
                f"As agents, a disease can have {NOWHERE} states and branches, not {len(course.blocks)}."
            )
        swept = {block for exit in plan.exits for each in exit.contagions for block in self._sources(each)}
        swept |= {(index, i) for state in course.infectious for i in self._blocks(index, state)}
        blocks = [self._block(index, code, swept) for code in range(len(course.blocks))]
        chosen = {state: agents for each, state, agents in plan.chosen if each == index}
        states = [
            self._record(
                layout.STATE,
                counts=self._counts(index, state),
                blocks=self._list(
                    blocks[i] for i in sorted(self._blocks(index, state), key=lambda i: course.blocks[i].branch)
                ),
                chosen=self._list(chosen.get(state, ())),
                is_infected=state in course.infected,
            )
            for state in range(len(course.states))
        ]
        own = [(i, x, each) for i, x in enumerate(plan.exits) if x.course == index for each in x.contagions]
        own.sort(key=lambda item: (item[0], plan.routes[item[2].route].name))
        contagions = [self._contagion(*each) for each in own]
        tied = [
            (x, y, offset)
            for (_, x, y), offset in zip(own, contagions, strict=True)
            if plan.routes[y.route].kind == "undirected"
        ]
        self.queues += [offset for _, _, offset in tied]
        dues = capacity / 2 * any(x.dwell for x in plan.exits if x.course == index)
        others = [state for state in range(1, len(course.states)) if state not in chosen]
        return self._record(
            layout.DISEASE,
            ("disease", index),
            course.name,
            index=index,
            states=self._list(states),
            blocks=self._list(blocks),
            contagions=self._list(contagions),
            sources=self._block_list({block for _, each, _ in tied for block in self._sources(each)}),
            targets=self._block_list({block for exit, _, _ in tied for block in self._targets(exit)}),
            seeding=self._list(sorted(others, key=lambda state: state not in course.infected)),
            codes_at=self.kept(("codes", index), capacity / 8),
            dues_at=self.kept(("dues", index), dues),
            exits_at=self.kept(("exits", index), dues),
            pending_in=self.scratch(("pending", index), self.set_words, True),
            moves_in=self.scratch(("moves", index), 2 * capacity),
        )

    def _life(self, index: int) -> int:
        flow = self.program.flows[index]
        return self._record(
            layout.LIFE,
            name=flow.name,
            rate=self._value(flow.rate),
            counter=self._end(End(ONE, GONE, index)),
            groups=self._list(shifted_groups(self.shape, flow)) if flow.shift else NONE,
            changes_age=self.plan.ages and any(self.program.dimensions[axis].is_age for axis, _ in flow.shift),
        )

    def _aging(self) -> int:
        """Agents keep their ages, so each stays in an age group for its width, not for a time of that mean."""
        flow = next(flow for flow in self.program.flows if flow.name == "aging")
        levels = self.program.dimensions[axis := flow.shift[0][0]].levels
        widths = (np.diff([*levels, np.inf]) * self.program.timeline.year)[np.indices(self.shape)[axis]]
        older, node = self._list(shifted_groups(self.shape, flow)), static(widths)
        return self._record(layout.AGING, name="aging", older=older, widths=self._value(node, is_checked=False))

    def _report(self, index: int) -> int:
        report, steps = self.plan.reports[index], self.program.timeline.steps
        return self._record(
            layout.REPORT,
            ("report", index),
            report.name,
            delay=self._law(report.delay),
            stay=self._law(report.stay),
            scale=self._value(report.scale),
            output=self._counter(drawn_node(index, self.shape)),
            due_at=self.kept(("due", index), (steps + 1) * self.groups, True),
            level_at=self.kept(("level", index), self.groups, True),
        )

    def _fills(self) -> int:
        """For each count that a rate reads, its register and the states that it adds up."""
        fills = []
        for pool, register in self.circuit.pools.items():
            states = range(len(self.program.courses[pool.course].states))
            inside = [x for x in states if state_pool(self.program, pool.course, x).rows <= pool.rows]
            fills.append(self._list([register.offset, *(self._counts(pool.course, state) for state in inside)]))
        return self._list(fills)

    def write(self) -> np.ndarray:
        plan, settings, capacity = self.plan, self.settings, self.settings.capacity
        self.table = IntegerTable()
        self.traits: dict[str, int] = {}
        self.checked: dict[Any, tuple[int, int]] = {}
        self.queues: list[int] = []
        self._array([self._place("plan")])
        for index, contact in enumerate(plan.routes):
            self._contact(index, contact)
        exits = [self._exit(number, exit) for number, exit in enumerate(plan.exits)]
        lists = dict(
            diseases=self._list([self._disease(index) for index in self.order]),
            life=self._list([self._life(index) for index in plan.life]),
            aging=self._aging() if plan.ages else NONE,
            reports=self._list([self._report(index) for index in range(len(plan.reports))]),
            inflows=self._list(offset for offset, exit in zip(exits, plan.exits, strict=True) if exit.source is None),
            undirected=self._list(each.ties for each in plan.routes if each.kind == "undirected"),
        )
        self._record(
            layout.PLAN,
            ("plan",),
            **lists,
            traits=self._list(self.traits.values()),
            queues=self._list(self.queues),
            checked=self._list(x for pair in self.checked.values() for x in pair),
            fills=self._fills(),
            code=self._array([each.encoded(self.table) for each in self.circuit.instructions]),
            instructions=len(self.circuit.instructions),
            **dict(zip(("counters", "counters_end", "ones_end", "registers"), self.ends, strict=True)),
            ones=self.ends[1],
            agents=plan.agents,
            capacity=capacity,
            groups=self.groups,
            steps=self.program.timeline.steps,
            states=int(self.first_state[-1]),
            counts_at=self.kept("counts", self.first_state[-1] * self.groups, True),
            groups_at=self.kept("groups", capacity / 2 * (self.groups > 1)),
            leaves_at=self.kept("leaves", capacity * plan.ages),
            members_in=self.scratch("members", 4100),
            batch_in=self.scratch("batch", layout.BATCH),
            kept_words=self.kept.size,
            scratch_words=self.scratch.size,
            zeroed_at=self.kept.zeroed,
            zeroed_in=self.scratch.zeroed,
            log_rows=settings.log_rows,
            is_single=settings.is_single,
            is_midstep=settings.is_midstep,
            transmission=layout.TRANSMISSIONS.index(settings.transmission),
        )
        return np.array(self.table.items, np.int32)


def _merged(flows: Iterable[tuple[int, Node]]) -> dict[int, Node]:
    weights: dict[int, Node] = {}
    for flow, weight in flows:
        weights[flow] = weights[flow] + weight if flow in weights else weight
    return weights
