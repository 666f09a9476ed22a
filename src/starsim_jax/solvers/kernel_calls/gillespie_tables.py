"""From a program to the tables of the exact solver's kernel: its channels, and what an event of each changes."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...backend.native import opcodes, tape
from ...backend.native.tape import NONE
from ...program.agent_formulas import with_functions_spelled_out
from ...program.capacities import rationed_pulses
from ...program.circuit import (
    Coefficient,
    Instruction,
    IntegerTable,
    Pool,
    Register,
    Shape,
    is_native,
    lay_out,
    native_parts,
    rows_of,
    state_pool,
)
from ...program.dynamics import at_new_levels, shifted_groups, spread_groups
from ...program.nodes import ZERO, Node, Varies, operation, static, total, walk
from ...program.program import EVERYONE, Block, Program
from ...program.reactions import Reaction, reactions_of
from .gillespie_capacities import CountingCircuit, with_capacity_counted


class Channel(NamedTuple):
    """One kind of event. It takes a person from `sources` to the row `dest`, or on by `dest` rows if `is_relative`.

    `entry` is the further rows that they skip, and `dests` every row where they may land. They go to the group in
    `shift` or, by `shares`, to one of those in its row.
    """

    disease_index: int
    flow: int | None
    rate: Node
    sources: frozenset[int]
    dests: frozenset[int]
    dest: int | None = None
    is_relative: bool = False
    entry: Node | None = None
    shift: np.ndarray | None = None
    shares: Node | None = None


@dataclass(frozen=True, eq=False)
class Assembly:
    """The kernel's tables for the diseases in `diseases`. `outputs` are the registers to record, by state or flow."""

    diseases: tuple[int, ...]
    place: int | None
    coefficients: list[Coefficient]
    outputs: dict[tuple[int, int] | int, Register]
    header: np.ndarray
    code: np.ndarray
    channels: np.ndarray
    table: np.ndarray

    @property
    def holds_counts(self) -> bool:
        """Whether some coefficient reads the counts, through a function that only JAX can work out."""
        return any(each.node.varies == Varies.WITH_COUNTS for each in self.coefficients)


@functools.lru_cache(maxsize=64)
def assemble(program: Program) -> list[Assembly]:
    """The kernel's tables, for each set of diseases that read each other.

    Diseases that do not read each other run apart, so that adding one changes no draw of another.
    """
    program, sets = with_capacity_counted(with_functions_spelled_out(program)), list[set[int]]()
    for disease_index in range(len(program.diseases)):
        nodes = list(walk(program.movers_of(disease_index), lambda node: node.varies == Varies.WITH_COUNTS))
        joined = {disease_index, *(x.data[0] for x in nodes if x.op == "count")}
        joined |= {program.flows[x.data].disease_index for x in nodes if x.op == "flow"}
        sets = [x for x in sets if not x & joined] + [joined.union(*(x for x in sets if x & joined))]
    return [_Assembler(program, sorted(each, key=lambda i: program.diseases[i].name)).assembly() for each in sets]


def _separate_places(program: Program, diseases: Sequence[int]) -> int | None:
    """The axis of places, if nothing that happens in one affects another."""
    place = next((axis for axis, dimension in enumerate(program.dimensions) if dimension.is_place), None)
    nodes = native_parts(node for disease_index in diseases for node in program.movers_of(disease_index))
    is_mixed = any((x.op == "sum" or x.operation.mixes_groups) and is_native(x) and place in x.data for x in nodes)
    flows = [flow for flow in program.flows if flow.disease_index in diseases and flow.timing == "hazard"]
    is_moved = any(flow.spread or place in dict(flow.shift) for flow in flows)
    return None if is_mixed or is_moved else place


def _stride(block: Block, axis: int) -> int:
    """The rows from one stage of a dwell time to the next."""
    return math.prod(block.stages[axis + 1 :])


def _skipped_rows(block: Block, axis: int) -> Node:
    if (first := block.chains[axis].first) is None:
        return ZERO
    # Values that need more stages than there are fail a check, but only once the kernel has run.
    return operation("index_below", first, data=block.stages[axis]) * static(float(_stride(block, axis)))


class _Assembler:
    def __init__(self, program: Program, diseases: list[int]) -> None:
        self.program, self.diseases = program, diseases
        self.circuit = CountingCircuit(program, _separate_places(program, diseases))
        self.rows = [(i, row) for i in diseases for row in range(program.diseases[i].compartments)]
        self.first_row = {disease_index: self.rows.index((disease_index, 0)) for disease_index in diseases}
        self.table = IntegerTable()

    def _shape(self, disease_index: int) -> Shape:
        return self.circuit.within(self.program.diseases[disease_index].shape)

    def _channels(self, index: int, block: int | None, reaction: Reaction) -> Iterator[Channel]:
        program, disease = self.program, self.program.diseases[index]
        sources = frozenset() if block is None else rows_of(program, index, block, reaction.stages)
        channel = Channel(index, reaction.flow, reaction.rate, sources, frozenset())
        if reaction.flow is None:
            assert block is not None and reaction.chain is not None
            stride = _stride(disease.blocks[block], reaction.chain)
            yield channel._replace(dests=frozenset(row + stride for row in sources), dest=stride, is_relative=True)
            return
        flow = program.flows[reaction.flow]
        if flow.dest is None:
            yield channel
        elif flow.spread:
            shares = operation("transpose", flow.spread.shares)
            channel = channel._replace(shift=spread_groups(self._shape(index), flow), shares=shares)
        elif flow.shift:
            channel = channel._replace(shift=shifted_groups(self._shape(index), flow.shift))
        if flow.dest == EVERYONE and flow.chain is not None:
            assert block is not None
            own = disease.blocks[block]
            back = (own.stages[flow.chain] - 1) * _stride(own, flow.chain)
            skipped = _skipped_rows(own, flow.chain)
            dests = frozenset(row - back for row in sources) if skipped is ZERO else rows_of(program, index, block)
            yield channel._replace(dests=dests, dest=0, is_relative=True, entry=skipped - static(float(back)))
        elif flow.dest == EVERYONE:
            yield channel._replace(dests=sources, dest=0, is_relative=True)
        for i, target in sorted(enumerate(disease.blocks), key=lambda item: item[1].branch):
            if target.state == flow.dest:
                skips = [_skipped_rows(target, axis) for axis, chain in enumerate(target.chains) if chain.first]
                yield channel._replace(
                    rate=reaction.rate * at_new_levels(target.share, flow.shift) if target.share else reaction.rate,
                    dests=rows_of(program, index, i) if skips else frozenset([disease.rows[i].start]),
                    dest=disease.rows[i].start,
                    entry=total(skips) if skips else None,
                )

    def _all_channels(self) -> Iterator[Channel]:
        for index in self.diseases:
            reactions = reactions_of(self.program, index)
            for block in sorted(range(len(reactions.names)), key=reactions.names.__getitem__):
                for reaction in reactions.exits[block]:
                    yield from self._channels(index, block, reaction)
            for reaction in reactions.inflows:
                yield from self._channels(index, None, reaction)

    def assembly(self) -> Assembly:
        program, circuit = self.program, self.circuit
        # The kernel needs a channel, even if everyone moves by conveyors and pulses.
        channels = list(self._all_channels()) or [Channel(self.diseases[0], None, ZERO, frozenset(), frozenset())]
        choices = [circuit.matrix(channel.shares) if channel.shares else None for channel in channels]
        compartments = [circuit.pool(Pool(disease_index, frozenset([row]))) for disease_index, row in self.rows]
        totals = [Register(()) for _ in channels]
        propensities = [self._propensities(channel, each) for channel, each in zip(channels, totals, strict=True)]
        entries = [circuit.coefficient(x.entry, self._shape(x.disease_index)) if x.entry else None for x in channels]
        outputs: dict[tuple[int, int] | int, Register] = {
            (i, state): circuit.pool(state_pool(program, i, state))
            for i in self.diseases
            for state in range(len(program.diseases[i].states))
        }
        counters = {x.flow: circuit.counter(x.flow) for x in channels if x.flow is not None}
        outputs |= {
            node.data: counters[node.data]
            for node in walk(program.counters)
            if node.op == "flow" and node.data in counters
        }
        outputs |= {
            x: counters[x] for ration in rationed_pulses(program).values() for x in ration.served if x in counters
        }
        uncounted = Register((max(each.size for each in compartments),))
        sections = [
            circuit.loaded,
            compartments,
            list(counters.values()),
            totals,
            circuit.ones,
            [uncounted, *circuit.worked_out],
        ]
        ends = lay_out(sections)
        members = self._members()
        code = [each.encoded(self.table) for each in circuit.instructions]
        records = np.full((len(channels), tape.CHANNEL), NONE)
        for record, channel, rates, entry, choice in zip(
            records, channels, propensities, entries, choices, strict=True
        ):
            record[tape.FIRST_UPDATE] = len(code)
            code += self._updates(channel)
            record[tape.LAST_UPDATE] = len(code)
            record[[tape.PROPENSITIES, tape.GROUPS, tape.AT_RISK]] = (
                rates.out.offset,
                rates.out.size,
                rates.inputs[2].offset,
            )
            record[tape.COUNTER] = counters.get(channel.flow, uncounted).offset  # type: ignore[arg-type]
            record[tape.ENTRY] = entry.offset if entry else NONE
            record[[tape.SHARES, tape.WIDTH]] = (choice.offset, choice.shape[0]) if choice else NONE
            self._describe_move(record, channel)
        header = np.zeros(9)
        header[[tape.LOADED, tape.COUNTERS, tape.TOTALS, tape.ONES, tape.ONES_END, tape.REGISTERS]] = ends
        header[[tape.FULL_TAPE, tape.MEMBERS]] = len(circuit.instructions), members
        header[tape.IS_INCREMENTAL] = any(
            x.op in (opcodes.SUM, opcodes.MIX, opcodes.RATES) for x in circuit.instructions
        )
        tables = (np.asarray(each, np.int32) for each in (header, code, records, self.table.items))
        return Assembly(tuple(self.diseases), circuit.place, circuit.supplied(), outputs, *tables)

    def _propensities(self, channel: Channel, summed: Register) -> Instruction:
        circuit, shape = self.circuit, self._shape(channel.disease_index)
        people = (
            circuit.pool(Pool(channel.disease_index, channel.sources))
            if channel.sources
            else circuit.value(static(1.0), shape)
        )
        inputs = (*circuit.two_factors(channel.rate, shape), people)
        is_one = math.prod(shape) == 1
        summed.shape = (1,) * len(shape)
        instruction = Instruction(
            opcodes.RATE if is_one else opcodes.RATES, summed if is_one else Register(shape), inputs, summed
        )
        circuit.instructions.append(instruction)
        return instruction

    def _holding(self, disease_index: int, row: int) -> list[int]:
        """The registers that count the people in a compartment, its own first."""
        return [
            x.offset
            for pool, x in self.circuit.pools.items()
            if pool.disease_index == disease_index and row in pool.rows
        ]

    def _members(self) -> int:
        """The lists of `_holding`, end to end. One more, of where the compartments end, gives each one's size."""
        last = self.circuit.pool(Pool(self.rows[-1][0], frozenset([self.rows[-1][1]])))
        lists = [self._holding(*row) for row in self.rows] + [[last.offset + last.size]]
        start = self.table.add(list(itertools.chain(*lists)))
        return self.table.add(start + np.cumsum([0, *map(len, lists[:-1])]))

    def _describe_move(self, record: np.ndarray, channel: Channel) -> None:
        first = self.first_row[channel.disease_index]
        record[tape.SOURCES], record[tape.ROWS] = (
            self.table.add([first + x for x in sorted(channel.sources)]),
            len(channel.sources),
        )
        record[tape.IS_RELATIVE] = channel.is_relative
        if channel.dest is not None:
            record[tape.DEST] = channel.dest + (0 if channel.is_relative else first)
        if channel.shift is not None:
            record[tape.SHIFT] = self.table.add(channel.shift)
        elif len(channel.sources) <= 1 and len(channel.dests) <= 1:
            losses, gains = (
                {x for row in rows for x in self._holding(channel.disease_index, row)}
                for rows in (channel.sources, channel.dests)
            )
            start = self.table.add([*sorted(losses - gains), *sorted(gains - losses)])
            record[[tape.LOSSES, tape.GAINS, tape.END]] = (
                start,
                start + len(losses - gains),
                start + len(losses ^ gains),
            )

    def _updates(self, channel: Channel) -> Iterator[list[int]]:
        """The instructions that an event changes the inputs of: in its own group alone, until they mix groups."""
        touched = channel.sources | channel.dests
        stays = bool(channel.sources and channel.dests) and channel.shift is None
        is_local = {
            register: True
            for pool, register in self.circuit.pools.items()
            if pool.disease_index == channel.disease_index
            and pool.rows & touched
            and not (stays and touched <= pool.rows)
        }
        if channel.flow is not None:
            is_local[self.circuit.counter(channel.flow)] = True
        for instruction in self.circuit.instructions:
            if changed := [is_local[each] for each in instruction.inputs if each in is_local]:
                is_one = all(changed) and instruction.op != opcodes.GATHER
                yield instruction.encoded(self.table, self._shape(channel.disease_index) if is_one else None)
                is_local[instruction.out] = is_one and instruction.op != opcodes.MIX
