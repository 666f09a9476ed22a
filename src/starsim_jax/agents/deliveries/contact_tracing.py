"""Follow-ups and contact tracing: those who had an event, or their contacts, are due a delivery after any delay."""

from typing import Any

from ...backend.native.intrinsics import compiled, inlined, ints
from ..agent_draws import draw, rounded
from ..agent_memory import (
    add_member,
    calendar_at,
    child,
    contact_at,
    follow_up_at,
    group_of,
    has_member,
    is_alive,
    item,
    kept,
    plan_of,
    remove_member,
    scratch,
    seed_of,
    size_of,
    take_each,
    uniform,
)
from ..layout import DIRECTED, NONE, PARTNERS
from ..transmission.neighbours import neighbour, next_tie, weight_of
from .follow_up_calendar import book, first_booking, take_first

# Times this close, in steps, are the same.
ON_TIME = 1e-9


@inlined
def _present(world: Any) -> float:
    return world.now if plan_of(world).is_attended else float(world.step)


@inlined
def seed_now(world: Any, record: int) -> Any:
    """The seed of a record's draws at this moment, since an agent may come to it more than once in a step."""
    seed = seed_of(world, record, world.step)
    return seed if _present(world) == world.step else child(seed, -2 - int((world.now - world.step) * 2.0**52))


@compiled
def _make_due(world: Any, follow_up: Any, agent: int) -> None:
    due, times = scratch(world, follow_up.due_in), ints(scratch(world, follow_up.times_in))
    times[agent] = times[agent] + 1 if has_member(world, due, agent) else 1
    add_member(world, due, agent)


@compiled
def _book(world: Any, follow_up: Any, agent: int, is_early: bool, seed: Any) -> None:
    """In whole steps, a delay is rounded at random. One that `is_early` is not made due yet, even with no delay."""
    steps = 0.0
    if follow_up.delay != NONE:
        steps = draw(world, follow_up.delay, agent, group_of(world, agent), child(seed, 0)) / world.dt
    if not plan_of(world).is_attended:
        steps = float(rounded(steps, uniform(seed, 1)))
    if steps == 0 and not is_early:
        _make_due(world, follow_up, agent)
    elif _present(world) + steps < plan_of(world).steps:
        book(world, calendar_at(world, follow_up.calendar), _present(world) + steps, agent)


@compiled
def _book_contacts(world: Any, follow_up: Any, agent: int, is_early: bool, seed: Any) -> None:
    """Each is booked once, however many ties lead to it. The second turn clears the marks of the first."""
    met = scratch(world, follow_up.met_in)
    for turn in range(2):
        for i in range(2 * size_of(world, follow_up.routes)):
            contact = contact_at(world, item(world, follow_up.routes, i >> 1))
            lists = contact.outward if i & 1 else contact.ties
            tie = NONE if i & 1 and contact.kind != DIRECTED else next_tie(world, contact, lists, agent, NONE)
            while tie != NONE:
                other = neighbour(world, contact, lists, agent, tie)
                is_real = contact.kind >= PARTNERS or weight_of(world, contact, lists, NONE, tie) > 0
                if other != NONE and turn:
                    remove_member(world, met, other)
                elif other != NONE and is_real and is_alive(world, other) and not has_member(world, met, other):
                    add_member(world, met, other)
                    _book(world, follow_up, other, is_early, child(seed, other))
                tie = next_tie(world, contact, lists, agent, tie)


@compiled
def book_called(world: Any, offset: int, is_early: bool) -> None:
    follow_up, seed = follow_up_at(world, offset), seed_now(world, offset)
    for agent in take_each(world, kept(world, follow_up.called_at)):
        if size_of(world, follow_up.routes):
            _book_contacts(world, follow_up, agent, is_early, child(seed, agent))
        else:
            _book(world, follow_up, agent, is_early, child(seed, agent))


@compiled
def trace_ahead(world: Any, offset: int) -> None:
    """Book the next step's contacts at the end of this one, before its ties end and others form."""
    follow_up = follow_up_at(world, offset)
    if (
        not plan_of(world).is_attended
        and calendar_at(world, follow_up.calendar).capacity
        and size_of(world, follow_up.routes)
    ):
        world.step += 1
        book_called(world, offset, True)
        world.step -= 1


@compiled
def call_follow_ups(world: Any, offset: int) -> None:
    """Book those called since the last time, and mark whoever is due now."""
    follow_up = follow_up_at(world, offset)
    book_called(world, offset, False)
    calendar, latest = calendar_at(world, follow_up.calendar), min(_present(world) + ON_TIME, world.step + 1 - ON_TIME)
    while first_booking(world, calendar) <= latest:
        _make_due(world, follow_up, take_first(world, calendar))
