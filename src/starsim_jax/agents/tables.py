"""From a program to the table that the kernel reads, and the layout of its memory."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import CapabilityError
from ..program.agent_plan import GONE, End, Exit
from ..program.circuit import Coefficient, cells_of, state_pool
from ..program.dynamics import acts_on, shifted_groups, spread_groups
from ..program.nodes import ONE, ZERO, Node, Varies, operation, static
from ..program.planning import end_of
from ..program.program import Program, Pulse, Register, Shift, drawn_node, flow_node
from . import layout
from .layout import NONE, NOWHERE
from .route_tables import RouteWriter
from .writing import Settings


@dataclass(frozen=True, eq=False)
class Tables:
    """`columns` are the flows and outcomes in each row of results, after the states. Memory is in 8-byte words.

    The block of the first disease that each agent is in is a byte, from `codes_at` on.
    """

    table: np.ndarray
    coefficients: list[Coefficient]
    columns: list[Node]
    kept_words: int
    scratch_words: int
    codes_at: int

    @property
    def holds_counts(self) -> bool:
        return any(each.node.varies == Varies.WITH_COUNTS for each in self.coefficients)


@functools.lru_cache(maxsize=64)
def tables_for(program: Program, settings: Settings) -> Tables:
    """The table is written twice: the first time finds the registers and the memory that it needs."""
    writer = _Writer(program, settings)
    writer.write()
    writer.settle()
    if max(writer.kept.size, writer.scratch.size) >= 2**31:
        raise MemoryError(f"{settings.capacity:,} agents are more than one run can hold. Use fewer, with n_agents=.")
    table = writer.write()
    return Tables(
        table,
        writer.circuit.supplied(),
        list(writer.counters),
        writer.kept.size,
        writer.scratch.size,
        writer.kept.offsets["codes", 0],
    )


class _Writer(RouteWriter):
    def _end(self, end: End) -> int:
        reports = [
            each
            for index, report in enumerate(self.plan.reports)
            for flow, weight in _merged(report.flows).items()
            if flow == end.flow
            for each in (self._place("report", index), self._value(weight))
        ]
        counter = NONE if end.flow is None else self._counter(flow_node(end.flow, self.shape))
        flow = None if end.flow is None else self.program.flows[end.flow]
        return self._record(
            layout.END,
            share=self._value(end.share),
            state=end.state,
            counter=counter,
            reports=self._list(reports),
            groups=self._groups(flow.shift if flow else ()),
            taken=self._groups(flow.taken if flow else ()),
        )

    def _groups(self, shift: Shift) -> int:
        return self._list(shifted_groups(self.shape, shift)) if shift else NONE

    def _pulse(self, pulse: Pulse) -> int:
        course, flows = self.program.courses[pulse.course], {i: self.program.flows[i] for i in pulse.flows}
        ends = {i: self._end(end_of(flow, flow.rate, i)) for i, flow in flows.items()}
        chances = [ZERO if block.state in course.tallied else pulse.chances[block.state] for block in course.blocks]
        limits: dict[str, int] = {"sums_in": 0}
        if pulse.limit is not None:
            cells, tiers, pools = cells_of(course, pulse)
            limits = dict(
                limit=self._value(pulse.limit),
                rounding=layout.ROUNDINGS.index(pulse.rounding),
                cells=self._list(cells[[block.state for block in course.blocks]].ravel()),
                tiers=tiers,
                pools=self._list(pools),
                sums_in=self.scratch(("pulse", pulse.name), 2 * tiers * len(pools)),
                credits_at=self.kept(("pulse", pulse.name), len(pools), True),
            )
        return self._record(
            layout.PULSE,
            name=pulse.name,
            disease=self._place("disease", pulse.course),
            chances=self._list([NONE if chance is ZERO else self._value(chance) for chance in chances]),
            ends=self._list(
                [
                    self._list(ends[i] for i, x in flows.items() if code in acts_on(x, course))
                    for code in range(len(chances))
                ]
            ),
            infects=any(x.dest in course.infected and x.source not in course.infected for x in flows.values()),
            **limits,
        )

    def _transport(self, register: Register) -> int:
        return self._record(
            layout.TRANSPORT,
            name=self.program.flows[register.flow].name,
            moves=self.circuit.matrix(register.moves).offset,
            count=register.moves.shape[0],
            counter=self._end(End(ONE, GONE, register.flow)),
            places=self.shape[register.axis],
            stride=math.prod(self.shape[register.axis + 1 :]),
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
            groups=self._list(spread_groups(self.shape, flow).ravel())
            if flow.spread
            else self._groups(flow.shift if flow.dest else ()),
            shares=self.circuit.matrix(operation("transpose", flow.spread.shares)).offset if flow.spread else NONE,
            width=flow.spread.shares.shape[1] if flow.spread else NONE,
            changes_age=self.plan.ages and any(self.program.dimensions[axis].is_age for axis, _ in flow.shift),
        )

    def _aging(self) -> int:
        """Agents keep their ages, so each stays in an age group for its width, not for a time of that mean."""
        flow = next(flow for flow in self.program.flows if flow.name == "aging")
        levels = self.program.dimensions[axis := flow.shift[0][0]].levels
        widths = (np.diff([*levels, np.inf]) * self.program.timeline.year)[np.indices(self.shape)[axis]]
        older, node = self._groups(flow.shift), static(widths)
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
        self._start_again()
        self._array([self._place("plan")])
        for index, contact in enumerate(plan.routes):
            self._contact(index, contact)
        exits = [self._exit(number, exit) for number, exit in enumerate(plan.exits)]
        lists = dict(
            diseases=self._list([self._disease(index) for index in self.order]),
            life=self._list([self._life(index) for index in plan.life]),
            pulses=self._list([self._pulse(pulse) for pulse in self.program.pulses]),
            transports=self._list([self._transport(register) for register in self.program.registers]),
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
            is_shuffled=plan.is_shuffled,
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
