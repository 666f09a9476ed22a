"""Agents who are booked for a time, in a binary heap. Its entries start at place 1, and its size is kept apart."""

import math
from typing import Any

from ...backend.native.intrinsics import compiled, inlined, record_of, words
from ..agent_memory import fail, kept
from ..layout import CROWDED
from ..records import Entry

_entry_at, _ENTRY_BYTES = record_of(Entry.dtype), Entry.dtype.itemsize


@inlined
def _entry(world: Any, calendar: Any, place: int) -> Any:
    return _entry_at(kept(world, calendar.entries_at) + _ENTRY_BYTES * place)


@compiled
def _rise(world: Any, calendar: Any, place: int, time: float, agent: int) -> None:
    while place > 1 and _entry(world, calendar, place >> 1).time > time:
        above, entry = _entry(world, calendar, place >> 1), _entry(world, calendar, place)
        entry.time, entry.agent, place = above.time, above.agent, place >> 1
    entry = _entry(world, calendar, place)
    entry.time, entry.agent = time, agent


@compiled
def book(world: Any, calendar: Any, time: float, agent: int) -> None:
    size = words(kept(world, calendar.size_at))
    if size[0] >= calendar.capacity:
        fail(world, CROWDED)
        return
    size[0] += 1
    _rise(world, calendar, size[0], time, agent)


@inlined
def first_booking(world: Any, calendar: Any) -> float:
    return _entry(world, calendar, 1).time if words(kept(world, calendar.size_at))[0] else math.inf


@compiled
def take_first(world: Any, calendar: Any) -> int:
    """Returns the agent who was booked earliest."""
    size, agent, place = words(kept(world, calendar.size_at)), _entry(world, calendar, 1).agent, 1
    last = _entry(world, calendar, size[0])
    size[0] -= 1
    while 2 * place <= size[0]:
        below = 2 * place
        below += below < size[0] and _entry(world, calendar, below + 1).time < _entry(world, calendar, below).time
        entry, lower = _entry(world, calendar, place), _entry(world, calendar, below)
        entry.time, entry.agent, place = lower.time, lower.agent, below
    _rise(world, calendar, place, last.time, last.agent)
    return agent
