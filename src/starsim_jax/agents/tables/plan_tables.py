"""From a program to the table that the kernel reads, and the layout of its memory."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import CapabilityError
from ...program.agent_nodes import MOTHERS, ORDER
from ...program.agent_plan import GONE, AgentDestination, Exit
from ...program.circuit import Coefficient, state_pool
from ...program.dynamics import spread_groups
from ...program.leaves import census_node, drawn_node
from ...program.nodes import ONE, Node, Varies, evaluate, operation, static
from ...program.plan_parts import factor_of
from ...program.program import MovementRecords, Program
from .. import layout, records
from ..layout import NONE, NOWHERE
from .event_tables import EventWriter
from .table_writer import Settings


@dataclass(frozen=True, eq=False)
class Tables:
    """`columns` are the flows and outcomes in each row of results, after the states. Memory is in 8-byte words.

    `offsets` says where each part of the memory that lasts lies, and `labels` names each formula.
    """

    table: np.ndarray
    coefficients: list[Coefficient]
    columns: list[Node]
    kept_words: int
    scratch_words: int
    offsets: dict[Any, int]
    labels: list[str]
    has_events: bool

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
        writer.kept.offsets,
        writer.labels,
        writer.has_events,
    )


class _Writer(EventWriter):
    def _transport(self, register: MovementRecords) -> int:
        index, takes = self.order[0], NONE
        if register.takes is not None:
            index, marked = self.program.flows[register.flow].disease_index, np.asarray(evaluate(register.takes, {}))
            shape = [1 if axis == register.axis else size for axis, size in enumerate(self.shape)]
            takes = self._list(np.broadcast_to(marked, (*marked.shape[:2], *shape)).ravel().tolist())
        return self._record(
            records.Transport,
            disease=self._place("disease", index),
            takes=takes,
            states=self._list(block.state for block in self.program.diseases[index].blocks),
            name=self.program.flows[register.flow].name,
            moves=self.circuit.matrix(register.moves).offset,
            count=register.moves.shape[0],
            counter=self._end(AgentDestination(ONE, GONE, register.flow), ""),
            places=self.shape[register.axis],
            stride=math.prod(self.shape[register.axis + 1 :]),
        )

    def _exit(self, number: int, exit: Exit) -> int:
        exposed = None if exit.source is None else self._counts(exit.disease_index, exit.source)
        return self._record(
            records.Exit,
            ("exit", number),
            exit.name,
            exit=self._place("exit", number),
            number=number,
            disease=self._place("disease", exit.disease_index),
            ends=self._list([self._end(end, exit.name) for end in exit.ends]),
            **(self._factor("rate", exit.rate, exposed) if exit.rate else {}),
            dwell=self._distribution(exit.dwell),
            infects=exit.infects,
            is_birth=exit.is_birth,
            gate=self._formula(exit.gate, exit.name),
        )

    def _block(self, index: int, code: int, swept: set[tuple[int, int]]) -> int:
        disease = self.program.diseases[index]
        block = disease.blocks[code]
        exits = [(i, x) for i, x in enumerate(self.plan.exits) if (index, code) in self._targets(x)]
        rates, dwells = [(i, x.rate) for i, x in exits if x.rate], [i for i, x in exits if x.dwell]
        return self._record(
            records.Block,
            ("block", index, code),
            f"{disease.name}.{disease.states[block.state]} {block.branch}",
            code=code,
            counts=self._counts(index, block.state),
            **self._factor("share", factor_of(f"branches out of {disease.states[block.state]}", block.share or ONE)),
            set_at=self.kept(("set", index, code), self.set_words, True) if exits or (index, code) in swept else NONE,
            degrees_at=self.kept(("degrees", index, code), 1, True),
            rates=self._list(self._place("exit", i) for i, _ in rates),
            dwells=self._list(self._place("exit", i) for i in dwells),
            total=self._spare("total", index, code),
            is_raced=bool(dwells) or any(x.contagions for _, x in exits),
            is_personal=any(rate.own is not ONE for _, rate in rates),
            is_infected=block.state in disease.infected,
            hazards=self._list(offset for offset, blocks in self.hazards.items() if (index, code) in blocks),
            progress_rate=next(
                (self._formula(x.progress_rate.own, x.progress_rate.label) for _, x in exits if x.progress_rate), NONE
            ),
        )

    def _on_entry(self, disease_index: int, state: int) -> dict[str, int]:
        updates = [
            self._column_update(update)
            for *where, update in self.plan.agent_columns.entries
            if where == [disease_index, state]
        ]
        ends = [
            self._place("disease", i)
            for *where, others in self.plan.evictions
            if where == [disease_index, state]
            for i in others
        ]
        is_needed = updates or ends or (self.plan.evictions and not state)
        return dict(updates=self._list(updates), ends=self._list(ends)) if is_needed else {}

    def _disease(self, index: int) -> int:
        disease, capacity, plan = self.program.diseases[index], self.settings.capacity, self.plan
        if len(disease.blocks) > NOWHERE:
            raise CapabilityError(
                f"As agents, a disease can have {NOWHERE} states and branches, not {len(disease.blocks)}."
            )
        swept = {block for exit in plan.exits for each in exit.contagions for block in self._sources(each)}
        swept |= {(index, i) for state in disease.infectious for i in self._blocks(index, state)}
        blocks = [self._block(index, code, swept) for code in range(len(disease.blocks))]
        chosen = {state: agents for each, state, agents in plan.chosen if each == index}
        states = [
            self._record(
                records.State,
                counts=self._counts(index, state),
                blocks=self._list(
                    blocks[i] for i in sorted(self._blocks(index, state), key=lambda i: disease.blocks[i].branch)
                ),
                chosen=self._list(chosen.get(state, ())),
                is_infected=state in disease.infected,
                **self._on_entry(index, state),
            )
            for state in range(len(disease.states))
        ]
        own = [(i, x, each) for i, x in enumerate(plan.exits) if x.disease_index == index for each in x.contagions]
        own.sort(key=lambda item: (item[0], plan.routes[item[2].route].name))
        contagions = [self._contagion(*each) for each in own]
        tied = [
            (x, y, offset)
            for (_, x, y), offset in zip(own, contagions, strict=True)
            if plan.routes[y.route].kind == "undirected"
        ]
        self.queues += [offset for _, _, offset in tied]
        is_whole = plan.steps[index] == "wholestep"
        dues = capacity / 2 * any(x.dwell for x in plan.exits if x.disease_index == index)
        others = [state for state in range(1, len(disease.states)) if state not in chosen]
        return self._record(
            records.Disease,
            ("disease", index),
            disease.name,
            index=index,
            states=self._list(states),
            blocks=self._list(blocks),
            contagions=self._list(contagions),
            sources=self._block_list({block for _, each, _ in tied for block in self._sources(each)}),
            targets=self._block_list({block for exit, _, _ in tied for block in self._targets(exit)}),
            seeding=self._list(sorted(others, key=lambda state: state not in disease.infected)),
            gate=self._formula(
                next((x.gate for x in plan.exits if x.disease_index == index and x.gate is not ONE), ONE)
                * disease.seeding.is_free,
                "start",
            ),
            codes_at=self.kept(("codes", index), capacity / 8),
            dues_at=self.kept(("dues", index), dues * is_whole),
            remaining_at=self.kept(
                ("remaining", index),
                2 * capacity * any(x.progress_rate for x in plan.exits if x.disease_index == index),
            ),
            stay_bytes=(stay_bytes := records.Stay.dtype.itemsize if dues else 4),
            stays_at=self.kept(("stays", index), capacity * stay_bytes / 8 * (not is_whole), True),
            is_coupled=is_whole and index in plan.coupled,
            step=layout.STEPS.index(plan.steps[index]),
            lengths_at=NONE if (lengths := plan.agent_columns.dwells[index]) is None else self._column(lengths),
            exits_at=self.kept(("exits", index), dues * is_whole),
            pending_in=self.scratch(("pending", index), self.set_words, True),
            moves_in=self.scratch(("moves", index), 2 * capacity),
        )

    def _life(self, index: int) -> int:
        flow = self.program.flows[index]
        return self._record(
            records.LifeEvent,
            ("life", index),
            name=flow.name,
            **self._factor("rate", factor_of(f"rate of {flow.event}", flow.rate)),
            counter=self._end(AgentDestination(ONE, GONE, index), ""),
            groups=self._list(spread_groups(self.shape, flow).ravel())
            if flow.spread
            else self._groups(flow.shift if flow.dest else ()),
            shares=self.circuit.matrix(operation("transpose", flow.spread.shares)).offset if flow.spread else NONE,
            width=flow.spread.shares.shape[1] if flow.spread else NONE,
            chosen_in=self.scratch(("chosen", index), self.set_words, True),
            changes_age=any(self.program.dimensions[axis].is_age for axis, _ in flow.shift),
        )

    def _aging(self) -> int:
        """Agents keep their ages, so each stays in an age group for its width, not for a time of that mean."""
        flow = next(flow for flow in self.program.flows if flow.name == "aging")
        levels = self.program.dimensions[axis := flow.shift[0][0]].levels
        widths, uppers = (
            self._value(static((years * self.program.timeline.year)[np.indices(self.shape)[axis]]), is_checked=False)
            for years in (np.diff([*levels, np.inf]), np.array([*levels[1:], np.inf]))
        )
        return self._record(records.Aging, older=self._groups(flow.shift), widths=widths, uppers=uppers)

    def _report(self, index: int) -> int:
        report, steps = self.plan.reports[index], self.program.timeline.steps
        return self._record(
            records.Report,
            ("report", index),
            report.name,
            delay=self._list(map(self._distribution, report.delays)),
            stay=self._list(map(self._distribution, report.stays)) if report.stays else NONE,
            scale=self._value(report.scale),
            output=self._counter(drawn_node(index, self.shape)),
            due_at=self.kept(("due", index), (steps + 1) * self.groups, True),
            level_at=self.kept(("level", index), self.groups, True),
        )

    def _census(self, index: int) -> int:
        census, output = self.plan.censuses[index], self._counter(census_node(index, self.shape))
        return self._record(records.Census, formula=self._formula(census.own, census.label), output=output)

    def _fills(self) -> int:
        """For each count that a rate reads, its register and the states that it adds up."""
        fills = []
        for pool, register in self.circuit.pools.items():
            states = range(len(self.program.diseases[pool.disease_index].states))
            inside = [x for x in states if state_pool(self.program, pool.disease_index, x).rows <= pool.rows]
            fills.append(self._list([register.offset, *(self._counts(pool.disease_index, state) for state in inside)]))
        return self._list(fills)

    def write(self) -> np.ndarray:
        plan, settings, capacity = self.plan, self.settings, self.settings.capacity
        self._start_again()
        self._array([self._place("plan")])
        for column in (*plan.agent_columns.columns, *filter(None, [plan.agent_columns.born])):
            self._column(column)
        for index, contact in enumerate(plan.routes):
            self._contact(index, contact)
        exits = [self._exit(number, exit) for number, exit in enumerate(plan.exits)]
        inflows = [self._exit(len(exits) + number, birth.inflow) for number, birth in enumerate(plan.births)]
        pulses, contacts = self.program.pulses, [(self._place("contact", i), x) for i, x in enumerate(plan.routes)]
        traced = {name for pulse in pulses if pulse.follow_up for name in pulse.follow_up.traced}
        is_scripted = ORDER in plan.agent_columns.columns
        lists = dict(
            **self._write_hazards(),
            **self._write_prompts(),
            pools=self._list(offset for offset, x in contacts if x.kind == "pool"),
            openings=self._list([self._pulse(pulse) for pulse in pulses if pulse.is_opening]),
            orders=self._list([self._orders(index) for index in range(len(plan.orders))]),
            births=self._list(list(map(self._births, plan.births, inflows))),
            censuses=self._list([self._census(index) for index in range(len(plan.censuses))]),
            partnerships=self._list(
                offset for offset, x in sorted(contacts, key=lambda each: each[1].name) if x.partnerships
            ),
            recalled=self._list(
                offset for offset, x in contacts if x.kind == "random" and (is_scripted or x.name in traced)
            ),
            diseases=self._list([self._disease(index) for index in self.order]),
            life=self._list([self._life(index) for index in plan.life]),
            pulses=self._list([self._pulse(pulse) for pulse in pulses if not pulse.is_opening]),
            transports=self._list([self._transport(register) for register in self.program.movements]),
            aging=self._aging() if plan.ages else NONE,
            reports=self._list([self._report(index) for index in range(len(plan.reports))]),
            inflows=self._list(offset for offset, exit in zip(exits, plan.exits, strict=True) if exit.source is None),
            undirected=self._list(each.ties for each in plan.routes if each.kind == "undirected"),
        )
        self._record(
            records.Plan,
            ("plan",),
            "aging",
            **lists,
            columns=self._list(self.columns.values()),
            age=NONE if plan.agent_columns.born is None else self.columns[plan.agent_columns.born.data],
            mothers_at=self._column(MOTHERS) if MOTHERS.data in self.columns else NONE,
            family_at=self.kept("family", capacity, True) if self.reads_mothers and self.has_events else NONE,
            zeros_in=self.scratch("zeros", layout.AT_ONCE / 2, True),
            exposures_in=self.scratch("exposures", len(self.program.diseases)),
            saved_at=self.kept("saved", self.groups * len(self.counters), True),
            stack_in=self.scratch("stack", layout.AT_ONCE * (self.longest + 1)),
            willing_in=self.scratch("willing", (capacity / 2 + 1) * bool(pulses or plan.orders)),
            keys_in=self.scratch("keys", 3 * capacity * any(x.ranks for x in pulses)),
            has_events=self.has_events,
            is_open=self.is_open,
            heap_capacity=(heap_capacity := min(3 * capacity // 2 + 64, 2**31 - 1) * self.has_events),
            heap_in=self.scratch("heap", (heap_capacity + 2) * records.Entry.dtype.itemsize / 8),
            most_bins=(most_bins := capacity // 16 + 1),
            bins_in=self.scratch("bins", (most_bins + 1) * layout.BIN_WORDS / 2 * self.has_events),
            sizes_in=self.scratch("sizes of bins", most_bins / 8),
            inner=self.program.timeline.inner,
            events_in=self.scratch("events", (capacity + 1) * self.has_events * records.NextEvent.dtype.itemsize / 8),
            started_in=self.scratch("started", self.set_words * self.has_events, True),
            touched_in=self.scratch("touched", self.set_words * self.has_events, True),
            foreseen_in=self.scratch("foreseen", layout.FORESEEN / 2),
            arrivals_in=self.scratch("arrivals", 4 * len(exits)),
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
