"""Gillespie's direct method over the tables of `tape.py`: one event at a time, in constant memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import generator, tape
from .bridge import argument, lane_of, length, result
from .machine import compiled, floats, inlined, ints, is_interrupted
from .registers import Machine, add_score, refresh, run
from .samplers import pair
from .tape import CHANNEL, COPY, NONE

KEY, NAME, CLOCK, LIMITS, COEFFICIENTS, COUNTS, HEADER, CODE, CHANNELS, TABLE, LOADS, OUTPUTS = range(12)
NEW_COUNTS, SERIES, OUTCOME, SCRATCH, SCORES = range(5)
_EVENTS_BETWEEN_LOOKS = 1 << 14


class Engine(NamedTuple):
    machine: Machine
    header: Any
    channels: Any
    channel_count: int
    slopes: Any
    is_scored: bool


class Progress(NamedTuple):
    """The generator's state, the hazard that must build up before the next event, and the events still allowed."""

    state: Any
    hazard: float
    allowed: int
    failure: int


@inlined
def _next(state: Any) -> tuple[Any, float]:
    state += generator.GOLDEN
    return state, generator.uniform(generator.scrambled(state))


@inlined
def _total(engine: Engine) -> float:
    v, totals = engine.machine.values, engine.header[tape.TOTALS]
    total = v[totals]
    for k in range(1, engine.channel_count):
        total += v[totals + k]
    return total


@inlined
def _pick(v: Any, first: int, count: int, target: float) -> tuple[int, float]:
    """Which of some weights `target` falls in, and how far. It is `count` if rounding has left them short."""
    index = 0
    while index < count and target >= v[first + index]:
        target -= v[first + index]
        index += 1
    return index, target


@inlined
def _add(machine: Machine, start: int, stop: int, group: int, change: float) -> None:
    for i in range(start, stop):
        machine.values[machine.table[i] + group] += change


@compiled
def _move(engine: Engine, at: int, group: int, fraction: float) -> int:
    """Move the person who is `fraction` of the way through those at risk. Returns the group that they end in."""
    v, table, channel, members = (
        engine.machine.values,
        engine.machine.table,
        engine.channels,
        engine.header[tape.MEMBERS],
    )
    source, person = (
        0,
        min(np.floor(fraction * v[channel[at + tape.AT_RISK] + group]), v[channel[at + tape.AT_RISK] + group] - 1),
    )
    for i in range(channel[at + tape.ROWS]):
        source = table[channel[at + tape.SOURCES] + i]
        person -= v[table[table[members + source]] + group]
        if person < 0:
            _add(engine.machine, table[members + source], table[members + source + 1], group, -1.0)
            break
    if channel[at + tape.DEST] == NONE:
        return group
    dest = channel[at + tape.DEST] + channel[at + tape.IS_RELATIVE] * source
    if channel[at + tape.ENTRY] != NONE:
        dest += int(v[channel[at + tape.ENTRY] + group])
    if channel[at + tape.SHIFT] != NONE:
        group = table[channel[at + tape.SHIFT] + group]
    _add(engine.machine, table[members + dest], table[members + dest + 1], group, 1.0)
    return group


@inlined
def _happen(engine: Engine, target: float, wait: float) -> None:
    """Take the event that `target` falls on among the propensities."""
    machine, v, channel = engine.machine, engine.machine.values, engine.channels
    index, target = _pick(v, engine.header[tape.TOTALS], engine.channel_count, target)
    at, group, chosen = index * CHANNEL, 0, NONE
    if index < engine.channel_count:
        if channel[at + tape.GROUPS] > 1:
            group, target = _pick(v, channel[at + tape.PROPENSITIES], channel[at + tape.GROUPS], target)
        if group < channel[at + tape.GROUPS]:
            chosen = channel[at + tape.PROPENSITIES] + group
    if engine.is_scored:
        add_score(machine, engine.header[tape.FULL_TAPE], engine.slopes, wait, chosen)
    if chosen == NONE:
        refresh(machine, engine.header[tape.FULL_TAPE])
        return
    v[channel[at + tape.COUNTER] + group] += 1
    if channel[at + tape.LOSSES] != NONE:
        _add(machine, channel[at + tape.LOSSES], channel[at + tape.GAINS], group, -1.0)
        _add(machine, channel[at + tape.GAINS], channel[at + tape.END], group, 1.0)
    else:
        other = _move(engine, at, group, target / v[chosen])
        if other != group:
            _update_too(engine, at, other)
    run(machine, channel[at + tape.FIRST_UPDATE], channel[at + tape.LAST_UPDATE], group)


@compiled
def _update_too(engine: Engine, at: int, group: int) -> None:
    run(engine.machine, engine.channels[at + tape.FIRST_UPDATE], engine.channels[at + tape.LAST_UPDATE], group)


@compiled
def _cross(engine: Engine, progress: Progress, left: float) -> Progress:
    """Take the events in a time of `left`. The hazard carries over, so cutting time into slots changes no draw."""
    state, hazard, allowed, _ = progress
    while True:
        total = _total(engine)
        if not hazard < total * left:
            if engine.is_scored:
                add_score(engine.machine, engine.header[tape.FULL_TAPE], engine.slopes, left, NONE)
            return Progress(state, hazard - total * left, allowed, tape.BAD_RATE if math.isnan(total) else 0)
        if allowed % _EVENTS_BETWEEN_LOOKS == 0 and (allowed <= 0 or is_interrupted()):
            return Progress(state, hazard, allowed, tape.TOO_MANY_EVENTS)
        if total == math.inf:
            return Progress(state, hazard, allowed, tape.BAD_RATE)
        wait = hazard / total
        left -= wait
        allowed -= 1
        state, u = _next(state)
        state, following = _next(state)
        hazard = -math.log(following)
        _happen(engine, u * total, wait)


@compiled
def _load(v: Any, loads: Any, count: int, coefficients: Any, unit: int, slot: int) -> bool:
    """Copy in a slot's coefficients. Returns whether any changed."""
    is_changed = False
    for at in range(0, count * COPY, COPY):
        if slot == 0 or loads[at + tape.PER_SLOT]:
            position = loads[at + tape.POSITION] + unit * loads[at + tape.PER_UNIT] + slot * loads[at + tape.PER_SLOT]
            for i in range(loads[at + tape.LENGTH]):
                is_changed |= v[loads[at + tape.REGISTER] + i] != coefficients[position + i]
                v[loads[at + tape.REGISTER] + i] = coefficients[position + i]
    return is_changed


@compiled
def _record(engine: Engine, outputs: Any, count: int, series: Any, unit: int, record: int) -> None:
    v = engine.machine.values
    for at in range(0, count * COPY, COPY):
        position = (
            outputs[at + tape.POSITION] + unit * outputs[at + tape.PER_UNIT] + record * outputs[at + tape.PER_SLOT]
        )
        for i in range(outputs[at + tape.LENGTH]):
            series[position + i] = v[outputs[at + tape.REGISTER] + i]
    for i in range(engine.header[tape.COUNTERS], engine.header[tape.TOTALS]):
        v[i] = 0.0


@compiled
def _place_people(engine: Engine, counts: Any, first: int, size: int) -> None:
    """Clear the registers, and add the people in each compartment to every register that counts them."""
    v, table, header = engine.machine.values, engine.machine.table, engine.header
    for i in range(header[tape.REGISTERS]):
        v[i] = 1.0 * (header[tape.ONES] <= i < header[tape.ONES_END])
    row, members, done = 0, header[tape.MEMBERS], 0
    while done < size:
        groups = table[table[members + row + 1]] - table[table[members + row]]
        for group in range(groups):
            _add(engine.machine, table[members + row], table[members + row + 1], group, counts[first + done + group])
        row, done = row + 1, done + groups


@compiled
def _engine(frame: int, lane: int) -> Engine:
    header, scratch = ints(lane_of(argument(frame, HEADER), lane, 4)), lane_of(result(frame, SCRATCH), lane, 8)
    code, table = ints(lane_of(argument(frame, CODE), lane, 4)), ints(lane_of(argument(frame, TABLE), lane, 4))
    machine = Machine(floats(scratch), code, table, floats(lane_of(argument(frame, LIMITS), lane, 8))[tape.SLACK])
    channels, slopes = argument(frame, CHANNELS), floats(scratch + 8 * header[tape.REGISTERS])
    is_scored = ints(lane_of(argument(frame, CLOCK), lane, 4))[tape.IS_SCORED] != 0
    return Engine(machine, header, ints(lane_of(channels, lane, 4)), length(channels, 1), slopes, is_scored)


@compiled
def _run_unit(frame: int, lane: int, engine: Engine, unit: int, allowed: int, failure: int) -> tuple[int, int]:
    """One unit, through all the slots. After a failure nothing more happens, but every output is still written."""
    clock, limits = ints(lane_of(argument(frame, CLOCK), lane, 4)), floats(lane_of(argument(frame, LIMITS), lane, 8))
    coefficients, series = (
        floats(lane_of(argument(frame, COEFFICIENTS), lane, 8)),
        floats(lane_of(result(frame, SERIES), lane, 8)),
    )
    loads, outputs = ints(lane_of(argument(frame, LOADS), lane, 4)), ints(lane_of(argument(frame, OUTPUTS), lane, 4))
    scores, units = floats(lane_of(result(frame, SCORES), lane, 8)), length(argument(frame, COUNTS), 1)
    key, name = pair(lane_of(argument(frame, KEY), lane, 4), 0), pair(lane_of(argument(frame, NAME), lane, 4), 0)
    seed = generator.child(generator.child(generator.scrambled(key), name), np.uint64(unit))
    v, header, per_step = engine.machine.values, engine.header, clock[tape.SLOTS_PER_STEP]
    progress, in_step, in_record, record = Progress(seed, 0.0, allowed, failure), 0, 0, 0
    is_idle, loaded, quarter = False, header[tape.LOADED], clock[tape.FIRST_QUARTER]
    for slot in range(length(result(frame, SCORES), 1)):
        is_changed = _load(v, loads, length(argument(frame, LOADS), 1), coefficients, unit, slot) or slot == 0
        if is_changed or (in_step == 0 and header[tape.IS_INCREMENTAL] and not is_idle):
            refresh(engine.machine, header[tape.FULL_TAPE])
            is_idle = False
        if engine.is_scored:
            for i in range(header[tape.REGISTERS]):
                engine.slopes[i] = 0.0
        if not is_idle or per_step > 1 or engine.is_scored:
            if in_step == 0:
                state, u = _next(generator.child(seed, np.uint64(quarter)))
                progress = Progress(state, -math.log(u), progress.allowed, progress.failure)
            if not progress.failure:
                before, progress = progress.allowed, _cross(engine, progress, limits[tape.SLOT_LENGTH])
                is_idle = progress.allowed == before and _total(engine) == 0
        for i in range(loaded * engine.is_scored):
            scores[(slot * units + unit) * loaded + i] = engine.slopes[i]
        in_step, in_record = in_step + 1, in_record + 1
        if in_step == per_step:
            in_step, quarter = 0, quarter + 4
        if in_record == clock[tape.SLOTS_PER_RECORD]:
            _record(engine, outputs, length(argument(frame, OUTPUTS), 1), series, unit, record)
            in_record, record = 0, record + 1
    return progress.allowed, progress.failure


def gillespie_kernel(frame: int, first: int, stop: int) -> int:
    """Whole runs. The outcome of each is its number of events and how it failed, if it did."""
    units, size = length(argument(frame, COUNTS), 1), length(argument(frame, COUNTS), 2)
    for lane in range(first, stop):
        engine = _engine(frame, lane)
        counts, new_counts = (
            floats(lane_of(argument(frame, COUNTS), lane, 8)),
            floats(lane_of(result(frame, NEW_COUNTS), lane, 8)),
        )
        allowed = limit = int(max(floats(lane_of(argument(frame, LIMITS), lane, 8))[tape.EVENTS_LEFT], 0))
        failure = 0
        for unit in range(units):
            _place_people(engine, counts, unit * size, size)
            allowed, failure = _run_unit(frame, lane, engine, unit, allowed, failure)
            for i in range(size):
                new_counts[unit * size + i] = engine.machine.values[engine.header[tape.LOADED] + i]
        outcome = floats(lane_of(result(frame, OUTCOME), lane, 8))
        outcome[0], outcome[1] = limit - allowed, failure
    return 0
