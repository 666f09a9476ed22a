"""Whole runs of exact events: each unit in turn, through slots of constant coefficients."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import generator, tape
from .bridge import argument, lane_of, length, result
from .direct_method import EventProgress, GillespieEngine, add_people, cross, next_uniform, total_propensity
from .intrinsics import compiled, floats, inlined, ints, pair
from .register_machine import Machine, load, refresh
from .tape import COPY

KEY, NAME, SETTINGS, LIMITS, SLOTS, LENGTHS, COEFFICIENTS, COUNTS = range(8)
HEADER, CODE, CHANNELS, TABLE, LOADS, OUTPUTS = range(8, 14)
NEW_COUNTS, SERIES, OUTCOME, SCRATCH, SCORES = range(5)


class Task(NamedTuple):
    """Pointers to what one run reads and writes, and how many of each there are."""

    settings: Any
    limits: Any
    marks: Any
    lengths: Any
    coefficients: Any
    loads: Any
    load_count: int
    outputs: Any
    output_count: int
    scores: Any
    slots: int
    units: int


@inlined
def _record(engine: GillespieEngine, task: Task, series: Any, unit: int, record: int) -> None:
    v, outputs = engine.machine.values, task.outputs
    for at in range(0, task.output_count * COPY, COPY):
        position = (
            outputs[at + tape.POSITION] + unit * outputs[at + tape.PER_UNIT] + record * outputs[at + tape.PER_SLOT]
        )
        register, size = outputs[at + tape.REGISTER], outputs[at + tape.LENGTH]
        # Most places have one group, for which a loop would cost more than the copy.
        series[position] = v[register]
        for i in range(1, size):
            series[position + i] = v[register + i]
    for i in range(engine.header[tape.COUNTERS], engine.header[tape.TOTALS]):
        if v[i]:
            v[i] = 0.0


@compiled
def _place_people(engine: GillespieEngine, counts: Any, first: int, size: int) -> None:
    """Clear the registers, and add the people in each compartment to every register that counts them."""
    v, table, header = engine.machine.values, engine.machine.table, engine.header
    for i in range(header[tape.REGISTERS]):
        v[i] = 1.0 * (header[tape.ONES] <= i < header[tape.ONES_END])
    row, members, done = 0, header[tape.MEMBERS], 0
    while done < size:
        groups = table[table[members + row + 1]] - table[table[members + row]]
        for group in range(groups):
            add_people(
                engine.machine, table[members + row], table[members + row + 1], group, counts[first + done + group]
            )
        row, done = row + 1, done + groups


@compiled
def _integers(frame: int, index: int, lane: int) -> Any:
    return ints(lane_of(argument(frame, index), lane, 4))


@compiled
def _engine(frame: int, lane: int) -> GillespieEngine:
    header, scratch = _integers(frame, HEADER, lane), lane_of(result(frame, SCRATCH), lane, 8)
    code, table = _integers(frame, CODE, lane), _integers(frame, TABLE, lane)
    machine = Machine(floats(scratch), code, table, floats(lane_of(argument(frame, LIMITS), lane, 8))[tape.SLACK])
    channels, derivatives = argument(frame, CHANNELS), floats(scratch + 8 * header[tape.REGISTERS])
    is_scored = _integers(frame, SETTINGS, lane)[tape.IS_SCORED] != 0
    return GillespieEngine(
        machine, header, _integers(frame, CHANNELS, lane), length(channels, 1), derivatives, is_scored
    )


@compiled
def _task(frame: int, lane: int) -> Task:
    return Task(
        _integers(frame, SETTINGS, lane),
        floats(lane_of(argument(frame, LIMITS), lane, 8)),
        _integers(frame, SLOTS, lane),
        floats(lane_of(argument(frame, LENGTHS), lane, 8)),
        floats(lane_of(argument(frame, COEFFICIENTS), lane, 8)),
        _integers(frame, LOADS, lane),
        length(argument(frame, LOADS), 1),
        _integers(frame, OUTPUTS, lane),
        length(argument(frame, OUTPUTS), 1),
        floats(lane_of(result(frame, SCORES), lane, 8)),
        length(result(frame, SCORES), 1),
        length(result(frame, SCORES), 2),
    )


@compiled
def _run_unit(engine: GillespieEngine, task: Task, unit: int, series: Any, progress: EventProgress) -> EventProgress:
    """One unit, through all the slots. After a failure nothing more happens, but every output is still written."""
    v, header, marks, seed = engine.machine.values, engine.header, task.marks, progress.state
    step, record, in_tile, loaded = -1, 0, unit % task.settings[tape.TILE], header[tape.LOADED]
    is_idle, is_seeded = False, False
    is_varying = False
    for i in range(task.load_count):
        is_varying |= task.loads[i * COPY + tape.PER_SLOT] != 0
    for slot in range(task.slots):
        at = slot * tape.SLOT
        is_new_step, step = marks[at + tape.STEP] != step, marks[at + tape.STEP]
        is_seeded &= not is_new_step
        is_changed = (slot == 0 or is_varying) and load(v, task.loads, task.load_count, task.coefficients, unit, slot)
        if is_changed or (is_new_step and header[tape.IS_INCREMENTAL] and not is_idle):
            refresh(engine.machine, header[tape.FULL_TAPE])
            is_idle = False
        for i in range(header[tape.REGISTERS] * engine.is_scored):
            engine.derivatives[i] = 0.0
        if (not is_idle or engine.is_scored) and not progress.failure:
            if not is_seeded:
                state, u = next_uniform(generator.child(seed, np.uint64(4 * step + (marks[at + tape.PART] << 40))))
                progress, is_seeded = EventProgress(state, -math.log(u), progress.allowed, 0), True
            before, progress = progress.allowed, cross(engine, progress, task.lengths[slot])
            is_idle = progress.allowed == before and total_propensity(engine) == 0
        for i in range(loaded * engine.is_scored):
            task.scores[(slot * task.units + unit) * loaded + i] = engine.derivatives[i]
        if marks[at + tape.IS_RECORDED]:
            _record(engine, task, series, in_tile, record)
            record += 1
    return progress


def gillespie_kernel(frame: int, first: int, stop: int) -> int:
    """Whole runs. The outcome of each is its number of events and how it failed, if it did."""
    size, tiles = length(argument(frame, COUNTS), 2), result(frame, SERIES)
    for lane in range(first, stop):
        engine, task = _engine(frame, lane), _task(frame, lane)
        counts = floats(lane_of(argument(frame, COUNTS), lane, 8))
        new_counts = floats(lane_of(result(frame, NEW_COUNTS), lane, 8))
        key, name = pair(lane_of(argument(frame, KEY), lane, 4), 0), pair(lane_of(argument(frame, NAME), lane, 4), 0)
        seed = generator.child(generator.scrambled(key), name)
        allowed = limit = int(min(max(task.limits[tape.EVENTS_LEFT], 0), 2.0**62))
        failure = 0
        for unit in range(task.units):
            _place_people(engine, counts, unit * size, size)
            series = lane_of(tiles, lane, 8) + 8 * (unit // task.settings[tape.TILE]) * length(tiles, 2) * length(
                tiles, 3
            )
            start = EventProgress(generator.child(seed, np.uint64(unit)), 0.0, allowed, failure)
            _, _, allowed, failure = _run_unit(engine, task, unit, floats(series), start)
            for i in range(size):
                new_counts[unit * size + i] = engine.machine.values[engine.header[tape.LOADED] + i]
        outcome = floats(lane_of(result(frame, OUTCOME), lane, 8))
        outcome[0], outcome[1] = limit - allowed, failure
    return 0
