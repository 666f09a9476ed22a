"""Who is due for a delivery: those who had its event, or their contacts, once any delay has passed."""

from typing import Any

from ..native.machine import compiled, ints, words
from .laws import draw, rounded
from .layout import CROWDED, DIRECTED, NONE, PARTNERS
from .memory import (
    add_member,
    child,
    contact_at,
    fail,
    group_of,
    has_member,
    is_alive,
    item,
    kept,
    listed,
    next_members,
    plan_of,
    remove_member,
    scratch,
    seed_of,
    size_of,
    summons_at,
    uniform,
)
from .neighbours import neighbour, next_tie, weight_of

# The calendar has a linked list for each step. An entry is an agent and one more than the next entry's number.
_USED, _FREE = range(2)


@compiled
def _make_due(world: Any, summons: Any, agent: int) -> None:
    due, times = scratch(world, summons.due_in), ints(scratch(world, summons.times_in))
    times[agent] = times[agent] + 1 if has_member(world, due, agent) else 1
    add_member(world, due, agent)


@compiled
def _book(world: Any, summons: Any, agent: int, is_early: bool, seed: Any) -> None:
    steps = 0
    if summons.delay != NONE:
        delay = draw(world, summons.delay, agent, group_of(world, agent), child(seed, 0))
        steps = rounded(delay / world.dt, uniform(seed, 1))
    if steps == 0 and not is_early:
        _make_due(world, summons, agent)
    elif world.step + steps < plan_of(world).steps:
        header, days = words(kept(world, summons.header_at)), ints(kept(world, summons.days_at))
        entries, entry = ints(kept(world, summons.entries_at)), header[_FREE] - 1 if header[_FREE] else header[_USED]
        if entry >= summons.room:
            fail(world, CROWDED)
            return
        if header[_FREE]:
            header[_FREE] = entries[2 * entry + 1]
        else:
            header[_USED] += 1
        entries[2 * entry], entries[2 * entry + 1] = agent, days[world.step + steps]
        days[world.step + steps] = entry + 1


@compiled
def _book_contacts(world: Any, summons: Any, agent: int, is_early: bool, seed: Any) -> None:
    """Each is booked once, however many ties lead to it. The second turn clears the marks of the first."""
    met = scratch(world, summons.met_in)
    for turn in range(2):
        for i in range(2 * size_of(world, summons.routes)):
            contact = contact_at(world, item(world, summons.routes, i >> 1))
            lists = contact.outward if i & 1 else contact.ties
            tie = NONE if i & 1 and contact.kind != DIRECTED else next_tie(world, contact, lists, agent, NONE)
            while tie != NONE:
                other = neighbour(world, contact, lists, agent, tie)
                is_real = contact.kind >= PARTNERS or weight_of(world, contact, lists, NONE, tie) > 0
                if other != NONE and turn:
                    remove_member(world, met, other)
                elif other != NONE and is_real and is_alive(world, other) and not has_member(world, met, other):
                    add_member(world, met, other)
                    _book(world, summons, other, is_early, child(seed, other))
                tie = next_tie(world, contact, lists, agent, tie)


@compiled
def _book_called(world: Any, offset: int, is_early: bool) -> None:
    summons, seed, position = summons_at(world, offset), seed_of(world, offset, world.step), 0
    called = kept(world, summons.called_at)
    while True:
        count, position = next_members(world, called, called, position)
        if not count:
            return
        for i in range(count):
            agent = listed(world)[i]
            remove_member(world, called, agent)
            if size_of(world, summons.routes):
                _book_contacts(world, summons, agent, is_early, child(seed, agent))
            else:
                _book(world, summons, agent, is_early, child(seed, agent))


@compiled
def trace_ahead(world: Any, offset: int) -> None:
    """Book the next step's contacts at the end of this one, before its ties end and others form."""
    if summons_at(world, offset).room and size_of(world, summons_at(world, offset).routes):
        world.step += 1
        _book_called(world, offset, True)
        world.step -= 1


@compiled
def summon(world: Any, offset: int) -> None:
    """Book those called since the last time, and mark whoever is due now."""
    summons = summons_at(world, offset)
    _book_called(world, offset, False)
    if summons.room:
        header, days = words(kept(world, summons.header_at)), ints(kept(world, summons.days_at))
        entries = ints(kept(world, summons.entries_at))
        while days[world.step]:
            entry = days[world.step] - 1
            _make_due(world, summons, entries[2 * entry])
            days[world.step], entries[2 * entry + 1], header[_FREE] = entries[2 * entry + 1], header[_FREE], entry + 1
