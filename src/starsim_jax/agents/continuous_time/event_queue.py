"""Each agent's next event in a step, and the queue that gives them in order of time.

The step is cut into bins of a few agents each, which enter a binary heap as their time comes. An entry is never taken
out early: it is stale once its agent's next event has another time.
"""

import math
from typing import Any

from ...backend.native.intrinsics import compiled, inlined, ints, octets, record_of
from ..agent_memory import add_member, clear_set, has_member, plan_of, scratch
from ..layout import BIN_WORDS
from ..records import Entry, NextEvent

_event_at, _entry_at = record_of(NextEvent.dtype), record_of(Entry.dtype)
_EVENT_BYTES, _ENTRY_BYTES, _BIN_BYTES = NextEvent.dtype.itemsize, Entry.dtype.itemsize, 4 * BIN_WORDS
_EVENTS_A_BIN = 3


@inlined
def _aligned(world: Any, offset: int, size: int) -> int:
    return (scratch(world, offset) + size - 1) & -size


@inlined
def event_address(world: Any, agent: int) -> int:
    return _aligned(world, plan_of(world).events_in, _EVENT_BYTES) + _EVENT_BYTES * agent


@inlined
def event_of(world: Any, agent: int) -> Any:
    """The record of an agent who has had one in this step."""
    return _event_at(event_address(world, agent))


@inlined
def has_started(world: Any, agent: int) -> bool:
    return has_member(world, scratch(world, plan_of(world).started_in), agent)


@inlined
def start_event(world: Any, agent: int) -> None:
    add_member(world, scratch(world, plan_of(world).started_in), agent)
    event, world.is_started = event_of(world, agent), 1
    event.time, event.ticks = math.inf, 0


@compiled
def forget_events(world: Any) -> None:
    if world.is_started:
        clear_set(world, scratch(world, plan_of(world).started_in))
    world.is_started = 0


@inlined
def _bin(world: Any, index: int) -> Any:
    return ints(_aligned(world, plan_of(world).bins_in, _BIN_BYTES) + _BIN_BYTES * index)


@inlined
def _sizes(world: Any) -> Any:
    return octets(scratch(world, plan_of(world).sizes_in))


@inlined
def agents_in_bin(world: Any, index: int) -> tuple[Any, int]:
    """Past the last bin, there are none."""
    return _bin(world, index), int(_sizes(world)[index]) if index < world.bins else 0


@inlined
def _bin_of(world: Any, time: float) -> int:
    return min(int((time - world.step) * world.bins), world.bins - 1)


@inlined
def _entry(world: Any, place: int) -> Any:
    """The heap starts at place 1."""
    return _entry_at(scratch(world, plan_of(world).heap_in) + _ENTRY_BYTES * place)


@compiled
def empty_queue(world: Any, expected: int) -> None:
    world.bins, world.bin, world.queued = min(expected // _EVENTS_A_BIN + 1, plan_of(world).most_bins), 0, 0
    world.far_bin = 0
    for index in range(world.bins):
        _sizes(world)[index] = 0


@inlined
def _sift_up(world: Any, place: int, time: float, agent: int) -> None:
    while place > 1 and _entry(world, place >> 1).time > time:
        above, entry = _entry(world, place >> 1), _entry(world, place)
        entry.time, entry.agent, place = above.time, above.agent, place >> 1
    entry = _entry(world, place)
    entry.time, entry.agent = time, agent


@inlined
def _push(world: Any, time: float, agent: int) -> None:
    """A full heap is largely stale entries, so the queue is made again."""
    if world.queued < plan_of(world).heap_capacity:
        world.queued += 1
        _sift_up(world, world.queued, time, agent)
    else:
        world.is_stale, world.refresh_at = 1, world.now


@inlined
def enqueue(world: Any, time: float, agent: int) -> None:
    index = _bin_of(world, time)
    size = _sizes(world)[index]
    if index > world.bin and size < BIN_WORDS:
        _bin(world, index)[size], _sizes(world)[index] = agent, size + 1
    else:
        _push(world, time, agent)


@inlined
def first_time(world: Any) -> float:
    while world.bin < world.bins - 1 and (not world.queued or _bin_of(world, _entry(world, 1).time) > world.bin):
        world.bin += 1
        agents = _bin(world, world.bin)
        for k in range(_sizes(world)[world.bin]):
            time = event_of(world, agents[k]).time
            if time < math.inf and _bin_of(world, time) == world.bin:
                _push(world, time, agents[k])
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
    return agent
