"""Gillespie's direct method over the tables of `tape.py`: one event at a time, in constant memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import generator, tape
from .intrinsics import compiled, inlined, is_interrupted
from .register_machine import Machine, add_score, by_shares, refresh, run
from .tape import CHANNEL, NONE

_EVENTS_BETWEEN_LOOKS = 1 << 14


class GillespieEngine(NamedTuple):
    machine: Machine
    header: Any
    channels: Any
    channel_count: int
    derivatives: Any
    is_scored: bool


class EventProgress(NamedTuple):
    """The generator's state, the hazard that must build up before the next event, and the events still allowed."""

    state: Any
    hazard: float
    allowed: int
    failure: int


@inlined
def next_uniform(state: Any) -> tuple[Any, float]:
    state += generator.GOLDEN
    return state, generator.uniform(generator.scrambled(state))


@inlined
def total_propensity(engine: GillespieEngine) -> float:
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
def add_people(machine: Machine, start: int, stop: int, group: int, change: float) -> None:
    for i in range(start, stop):
        machine.values[machine.table[i] + group] += change


@compiled
def _move(engine: GillespieEngine, at: int, group: int, fraction: float) -> int:
    """Move the person who is `fraction` of the way through those at risk. Returns the group that they end in."""
    v, table, channel, members = (
        engine.machine.values,
        engine.machine.table,
        engine.channels,
        engine.header[tape.MEMBERS],
    )
    position = fraction * v[channel[at + tape.AT_RISK] + group]
    source, person = 0, min(np.floor(position), v[channel[at + tape.AT_RISK] + group] - 1)
    for i in range(channel[at + tape.ROWS]):
        source = table[channel[at + tape.SOURCES] + i]
        person -= v[table[table[members + source]] + group]
        if person < 0:
            add_people(engine.machine, table[members + source], table[members + source + 1], group, -1.0)
            break
    if channel[at + tape.DEST] == NONE:
        return group
    dest = channel[at + tape.DEST] + channel[at + tape.IS_RELATIVE] * source
    if channel[at + tape.WIDTH] != NONE:
        row = channel[at + tape.SHIFT] + group * (1 + channel[at + tape.WIDTH])
        shares = channel[at + tape.SHARES] + table[row]
        choice = by_shares(v, shares, channel[at + tape.WIDTH], position - np.floor(position))
        if engine.is_scored:
            engine.derivatives[shares + choice] += 1 / v[shares + choice]
        group = table[row + 1 + choice]
    elif channel[at + tape.SHIFT] != NONE:
        group = table[channel[at + tape.SHIFT] + group]
    if channel[at + tape.ENTRY] != NONE:
        dest += int(v[channel[at + tape.ENTRY] + group])
    add_people(engine.machine, table[members + dest], table[members + dest + 1], group, 1.0)
    return group


@inlined
def _happen(engine: GillespieEngine, target: float, wait: float) -> None:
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
        add_score(machine, engine.header[tape.FULL_TAPE], engine.derivatives, wait, chosen)
    if chosen == NONE:
        refresh(machine, engine.header[tape.FULL_TAPE])
        return
    v[channel[at + tape.COUNTER] + group] += 1
    if channel[at + tape.LOSSES] != NONE:
        add_people(machine, channel[at + tape.LOSSES], channel[at + tape.GAINS], group, -1.0)
        add_people(machine, channel[at + tape.GAINS], channel[at + tape.END], group, 1.0)
    else:
        other = _move(engine, at, group, target / v[chosen])
        if other != group:
            _update_too(engine, at, other)
    run(machine, channel[at + tape.FIRST_UPDATE], channel[at + tape.LAST_UPDATE], group)


@compiled
def _update_too(engine: GillespieEngine, at: int, group: int) -> None:
    run(engine.machine, engine.channels[at + tape.FIRST_UPDATE], engine.channels[at + tape.LAST_UPDATE], group)


@compiled
def cross(engine: GillespieEngine, progress: EventProgress, left: float) -> EventProgress:
    """Take the events in a time of `left`. The hazard carries over, so cutting time into slots changes no draw."""
    state, hazard, allowed, _ = progress
    while True:
        total = total_propensity(engine)
        if not hazard < total * left:
            if engine.is_scored:
                add_score(engine.machine, engine.header[tape.FULL_TAPE], engine.derivatives, left, NONE)
            return EventProgress(state, hazard - total * left, allowed, tape.BAD_RATE if math.isnan(total) else 0)
        if allowed % _EVENTS_BETWEEN_LOOKS == 0 and (allowed <= 0 or is_interrupted()):
            return EventProgress(state, hazard, allowed, tape.TOO_MANY_EVENTS)
        if total == math.inf:
            return EventProgress(state, hazard, allowed, tape.BAD_RATE)
        wait = hazard / total
        left -= wait
        allowed -= 1
        state, u = next_uniform(state)
        state, following = next_uniform(state)
        hazard = -math.log(following)
        _happen(engine, u * total, wait)
