"""Each agent's next event in a step, and a binary heap that gives them in order of time.

An entry is never taken out early: it is stale once its agent's next event has another time.
"""

import math
from typing import Any

from ..native.machine import compiled, inlined, octets, prefetch, record_of
from .layout import ENTRY, NEXT_EVENT
from .memory import add_member, clear_set, has_member, plan_of, scratch

_event_at, _entry_at = record_of(NEXT_EVENT), record_of(ENTRY)
_EVENT_BYTES, _ENTRY_BYTES = NEXT_EVENT.itemsize, ENTRY.itemsize


@inlined
def next_event(world: Any, agent: int) -> Any:
    plan = plan_of(world)
    event, started = _event_at(scratch(world, plan.events_in) + _EVENT_BYTES * agent), scratch(world, plan.started_in)
    if not has_member(world, started, agent):
        add_member(world, started, agent)
        event.time, event.ticks = math.inf, 0
    return event


@inlined
def _entry(world: Any, place: int) -> Any:
    """The heap starts at place 1."""
    return _entry_at(scratch(world, plan_of(world).heap_in) + _ENTRY_BYTES * place)


@compiled
def empty_queue(world: Any) -> None:
    if world.is_started:
        clear_set(world, scratch(world, plan_of(world).started_in))
    world.queued, world.is_started = 0, 0


@inlined
def _sift_up(world: Any, place: int, time: float, agent: int) -> None:
    while place > 1 and _entry(world, place >> 1).time > time:
        above, entry = _entry(world, place >> 1), _entry(world, place)
        entry.time, entry.agent, place = above.time, above.agent, place >> 1
    entry = _entry(world, place)
    entry.time, entry.agent = time, agent


@inlined
def enqueue(world: Any, time: float, agent: int) -> None:
    """A full heap is mostly stale entries, so it is made again."""
    if world.queued < plan_of(world).heap_room:
        world.queued += 1
        _sift_up(world, world.queued, time, agent)
    else:
        world.is_stale, world.refresh_at = 1, world.now


@inlined
def first_time(world: Any) -> float:
    return _entry(world, 1).time if world.queued else math.inf


@inlined
def dequeue(world: Any) -> int:
    """Take out the first entry, and return its agent. The hole sinks to the bottom, which needs no branch."""
    agent, place, last = _entry(world, 1).agent, 1, _entry(world, world.queued)
    size = world.queued = world.queued - 1
    while 2 * place <= size:
        # The place after the heap's end still holds its last entry, which must not be chosen.
        below = 2 * place + ((_entry(world, 2 * place + 1).time < _entry(world, 2 * place).time) & (2 * place < size))
        entry, lower = _entry(world, place), _entry(world, below)
        entry.time, entry.agent, place = lower.time, lower.agent, below
    _sift_up(world, place, last.time, last.agent)
    prefetch(octets(scratch(world, plan_of(world).events_in)), _EVENT_BYTES * _entry(world, 1).agent)
    return agent
