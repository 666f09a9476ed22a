"""Deliveries within a step: to each agent at the moment of its event, or as it comes to meet a condition."""

import math
from typing import Any

from ...backend.native.intrinsics import compiled, floats, inlined, ints
from ..agent_memory import (
    add_member,
    agents_made,
    calendar_at,
    fail,
    follow_up_at,
    group_of,
    is_alive,
    item,
    plan_of,
    pulse_at,
    scratch,
    size_of,
    take_each,
)
from ..agent_moves import MOST_TURNS
from ..interpreter import work_out
from ..layout import NONE, TOO_FAST
from .agent_pulses import pass_pulse_among
from .contact_tracing import ON_TIME, book_called
from .follow_up_calendar import book, first_booking, take_first

# The time at which a condition changes is found to a billionth of a step.
_HALVINGS = 30


@inlined
def note_change(world: Any, agent: int) -> None:
    """Whatever happens to an agent may make it eligible."""
    plan = plan_of(world)
    if plan.changed_in != NONE:
        add_member(world, scratch(world, plan.changed_in), agent)
        world.alarm = world.now


@compiled
def _value_at(world: Any, formula: int, agent: int, time: float) -> float:
    now, world.now = world.now, time
    found = work_out(world, formula, agent, group_of(world, agent))
    world.now = now
    return found


@compiled
def _watch(world: Any, agent: int) -> None:
    """Book an agent for the first time in this step at which its age or a clock passes a limit of some condition."""
    plan, soonest = plan_of(world), world.step + 1.0
    for i in range(size_of(world, plan.crossings)):
        formula, early = item(world, plan.crossings, i), world.now
        present = _value_at(world, formula, agent, early)
        has_changed = abs(_value_at(world, formula, agent, soonest) - present) > 0
        for _ in range(_HALVINGS * has_changed):
            middle = (early + soonest) / 2
            is_past = _value_at(world, formula, agent, middle) != present
            early, soonest = (early, middle) if is_past else (middle, soonest)
    booked = floats(scratch(world, plan.woken_in))
    if world.now < soonest < world.step + 1 and not world.now < booked[agent] <= soonest + 4 * 0.5**_HALVINGS:
        booked[agent] = soonest
        book(world, calendar_at(world, plan.wakings), soonest, agent)


@compiled
def watch_everyone(world: Any) -> None:
    for agent in range(agents_made(world) if size_of(world, plan_of(world).crossings) else 0):
        if is_alive(world, agent):
            _watch(world, agent)


@compiled
def _list_changed(world: Any) -> int:
    plan, count = plan_of(world), 0
    if plan.changed_in == NONE:
        return 0
    changed, attended = scratch(world, plan.changed_in), ints(scratch(world, plan.attended_in))
    while first_booking(world, calendar_at(world, plan.wakings)) <= world.now:
        add_member(world, changed, take_first(world, calendar_at(world, plan.wakings)))
    for agent in take_each(world, changed):
        attended[count] = agent
        count += is_alive(world, agent)
    return count


@compiled
def _next_booking(world: Any) -> float:
    """One that falls on the step's end is kept at the start of the next, as a round would be."""
    plan, soonest = plan_of(world), first_booking(world, calendar_at(world, plan_of(world).wakings))
    for i in range(size_of(world, plan.prompts)):
        pulse = pulse_at(world, item(world, plan.prompts, i))
        if pulse.follow_up != NONE:
            soonest = min(
                soonest, first_booking(world, calendar_at(world, follow_up_at(world, pulse.follow_up).calendar))
            )
    return soonest if soonest < world.step + 1 - ON_TIME else math.inf


@compiled
def _leave_to_next_step(world: Any) -> None:
    """What is due on a time point is made as the next step starts. But contacts are those of this step's ties."""
    pulses = plan_of(world).pulses
    for i in range(size_of(world, pulses)):
        follow_up = pulse_at(world, item(world, pulses, i)).follow_up
        if follow_up != NONE and calendar_at(world, follow_up_at(world, follow_up).calendar).capacity:
            book_called(world, follow_up, True)


@compiled
def attend(world: Any) -> None:
    """Make the deliveries that are due now, and those that they set off. Then set the alarm for the next."""
    plan = plan_of(world)
    if world.now >= world.step + 1 - ON_TIME:
        _leave_to_next_step(world)
        return
    for turn in range(MOST_TURNS):
        count, has_reached = _list_changed(world), False
        for i in range(size_of(world, plan.prompts)):
            if count or pulse_at(world, item(world, plan.prompts, i)).follow_up != NONE:
                has_reached |= pass_pulse_among(world, item(world, plan.prompts, i), count, turn)
        for i in range(size_of(world, plan.pulses)):
            pulse = pulse_at(world, item(world, plan.pulses, i))
            if pulse.follow_up != NONE and not pulse.is_prompt:
                book_called(world, pulse.follow_up, True)
        for i in range(count if size_of(world, plan.crossings) else 0):
            _watch(world, ints(scratch(world, plan.attended_in))[i])
        if not has_reached:
            world.alarm = min(world.alarm, _next_booking(world))
            return
    fail(world, TOO_FAST)
