"""A step in continuous time: every disease's moves, births, deaths, transfers and aging, in order of time.

Values in time are held for a slot, which is a part of a step that no jump crosses. Rates that read counts are worked
out again as those change.
"""

import math
from typing import Any

import numpy as np

from ...backend.native.intrinsics import as_word, called, compiled, floats, inlined, ints, is_interrupted, words
from .. import layout
from ..agent_memory import (
    agents_made,
    child,
    clear_set,
    contact_at,
    contagion_at,
    disease_at,
    each_member,
    exit_at,
    exponential,
    fail,
    group_of,
    hazard_at,
    item,
    kept,
    plan_of,
    remove_member,
    scratch,
    seed_of,
    size_of,
    stay_of,
    take_each,
    uniform,
    value,
)
from ..agent_moves import follow
from ..deliveries.within_step import attend, note_change, watch_everyone
from ..demography.life_events import arrive, grow_up, has_capacity, have_life_event, touch_children
from ..demography.newborns import give_birth
from ..group_rates import has_drifted, load_row, work_out_rates
from ..interpreter import personal
from ..layout import AGES, BY_CONTACT, BY_LIFE, BY_TIE, DWELL_ENDS, IS_PROPOSED, NONE, RANDOM, WAITS, WHOLESTEP
from ..partnerships.renewal_interval import renew_due_ties
from ..transmission.contact_events import (
    allow_for_agent,
    bound_susceptibility,
    infected_by,
    is_target,
    is_uncounted,
    note_cell,
    tie_weight,
)
from ..transmission.random_networks import give_stubs
from .event_queue import dequeue, event_of, first_time, forget_events
from .next_event import MOST_EVENTS, bound_hazards, queue_everyone, wind
from .prefetch import CACHED, look_ahead

# A large model works its rates out again after an event for each of this many registers, or this share of a step.
_REGISTERS_AN_EVENT, _LONGEST_LAG = 256, 1 / 64
# The people in a pool are counted again once one agent in this many has been born, died or changed group.
_TURNOVER = 400
# An inflow's words: the hazard left until its next arrival, its rate, when those were so, and its arrivals in the step.
_LEFT, _RATE, _SINCE, _ARRIVED = range(4)
# Each agent's moves in a disease are keyed by their number, not by their step.
_LIFETIME = -3


@compiled
def _time_arrivals(world: Any) -> None:
    plan, world.arrival_at = plan_of(world), math.inf
    for i in range(size_of(world, plan.inflows) * plan.is_midstep):
        inflow, flow = exit_at(world, item(world, plan.inflows, i)), floats(scratch(world, plan.arrivals_in + 4 * i))
        flow[_LEFT] = max(flow[_LEFT] - flow[_RATE] * (world.now - flow[_SINCE]), 0.0)
        flow[_RATE], flow[_SINCE] = 0.0, world.now
        for group in range(plan.groups):
            flow[_RATE] += max(value(world, inflow.rate, group), 0.0) * world.dt / world.scale
        if flow[_RATE] > 0 and world.now + flow[_LEFT] / flow[_RATE] < world.arrival_at:
            world.arrival_at, world.arriving = world.now + flow[_LEFT] / flow[_RATE], i


@inlined
def _await_arrival(world: Any, index: int, arrived: float) -> Any:
    """Draw the hazard until an inflow's next arrival. Returns a seed for the last one."""
    plan = plan_of(world)
    seed = child(seed_of(world, item(world, plan.inflows, index), world.step), int(arrived))
    flow = floats(scratch(world, plan.arrivals_in + 4 * index))
    flow[_LEFT], flow[_RATE], flow[_SINCE], flow[_ARRIVED] = exponential(uniform(seed, 0)), 0.0, world.now, arrived
    return child(seed, 1)


@compiled
def _take_arrival(world: Any) -> None:
    plan = plan_of(world)
    inflow = exit_at(world, item(world, plan.inflows, world.arriving))
    flow = floats(scratch(world, plan.arrivals_in + 4 * world.arriving))
    left, chosen = flow[_RATE] * world.scale / world.dt, 0
    seed = _await_arrival(world, world.arriving, flow[_ARRIVED] + 1)
    left *= uniform(seed, -1)
    for group in range(plan.groups):
        if left >= 0 and value(world, inflow.rate, group) > 0:
            chosen, left = group, left - value(world, inflow.rate, group)
    if has_capacity(world, 1.0):
        arrive(world, inflow, chosen, NONE, seed)
    _time_arrivals(world)


@compiled
def _refresh(world: Any, recounts: bool) -> None:
    """Work the rates out again, and queue everyone afresh if one has passed its bound."""
    recounts |= (world.changes + agents_made(world) - world.counted) * _TURNOVER > agents_made(world)
    if recounts:
        world.counted = world.changes + agents_made(world)
    work_out_rates(world, floats(kept(world, plan_of(world).counts_at)))
    bound_hazards(world, recounts)
    if world.is_stale:
        _bound_targets(world)
        bound_hazards(world, False)
        queue_everyone(world)
    _time_arrivals(world)
    world.refresh_at, world.overdue = math.inf, 0


@compiled
def _bound_targets(world: Any) -> None:
    unbounded = plan_of(world).unbounded
    for i in range(size_of(world, unbounded)):
        bound_susceptibility(world, contagion_at(world, item(world, unbounded, i)))


@called
def _rewind(world: Any, agent: int, old_group: int) -> None:
    """After a change to an agent: draw its next event, and see whether the rates must be worked out again."""
    plan = plan_of(world)
    wind(world, agent)
    note_change(world, agent)
    touch_children(world, agent)
    for i in range(size_of(world, plan.unbounded)):
        allow_for_agent(world, contagion_at(world, item(world, plan.unbounded, i)), agent)
    for i in range(size_of(world, plan.pools) if plan.is_open else 0):
        contact = contact_at(world, item(world, plan.pools, i))
        note_cell(world, contact, agent)
        if is_uncounted(world, contact, agent):
            # Nobody there can meet anyone until they are counted, so this stands for a whole turnover.
            world.counted = -agents_made(world)
    has_turned = (world.changes + agents_made(world) - world.counted) * _TURNOVER > agents_made(world)
    if (
        (has_turned and size_of(world, plan.pools))
        or has_drifted(world, group_of(world, agent))
        or has_drifted(world, old_group)
    ):
        world.overdue += 1
        is_due = world.overdue * _REGISTERS_AN_EVENT >= plan.registers
        world.refresh_at = min(world.refresh_at, world.now + _LONGEST_LAG * (not is_due))


@compiled
def _rewind_touched(world: Any) -> None:
    touched, world.is_touched = scratch(world, plan_of(world).touched_in), 0
    for agent in take_each(world, touched):
        _rewind(world, agent, group_of(world, agent))


@compiled
def _sound_alarm(world: Any) -> None:
    """Do what events have called for, and is due by now."""
    plan, world.alarm = plan_of(world), math.inf
    renew_due_ties(world)
    for i in range(size_of(world, plan.births) * plan.is_midstep):
        give_birth(world, item(world, plan.births, i))
    if plan.is_attended:
        attend(world)


@called
def _move(world: Any, agent: int, cause: int, source: int) -> None:
    offset = exit_at(world, exit_at(world, cause).exit).disease
    disease = disease_at(world, offset)
    stay = stay_of(world, disease, agent)
    stay.turns += 1
    follow(world, disease, agent, cause, source, child(child(seed_of(world, offset, _LIFETIME), agent), stay.turns))


@inlined
def _gate(world: Any, cause: int, agent: int) -> float:
    """What other strains now leave of a hazard."""
    return personal(world, exit_at(world, exit_at(world, cause).exit).gate, agent, group_of(world, agent))


@compiled
def _take_proposal(world: Any, disease: Any, agent: int) -> None:
    """An infection that was drawn for the whole step, thinned by whatever has protected its target since."""
    move = scratch(world, disease.moves_in) + 16 * agent
    source, cause, before = ints(move)[2], ints(move)[3], floats(move)[0]
    remove_member(world, scratch(world, disease.pending_in), agent)
    u = uniform(child(seed_of(world, cause, world.step), -1), agent)
    if is_target(world, contagion_at(world, cause), agent) and u * before <= _gate(world, cause, agent):
        _move(world, agent, cause, source)


@compiled
def _note_gates(world: Any, disease: Any) -> None:
    for agent in each_member(world, scratch(world, disease.pending_in)):
        move = scratch(world, disease.moves_in) + 16 * agent
        floats(move)[0] = _gate(world, ints(move)[3], agent)


@inlined
def _take_point(world: Any, event: Any, agent: int, group: int) -> bool:
    """Returns whether it changed the agent."""
    hazard, seed = hazard_at(world, event.cause), np.uint64(event.seed)
    weight = tie_weight(world, hazard, agent) if hazard.kind == BY_TIE else 1.0
    if not event.height < value(world, hazard.rate, group) * world.dt * weight * personal(
        world, hazard.own, agent, group
    ):
        return False
    if hazard.kind == BY_LIFE:
        have_life_event(world, hazard.cause, agent, child(seed, 1))
    elif hazard.kind < BY_CONTACT:
        _move(world, agent, hazard.cause, NONE)
    else:
        target = infected_by(world, hazard, agent, weight, seed)
        if target != NONE:
            old_group = group_of(world, target)
            _move(world, target, hazard.cause, agent)
            _rewind(world, target, old_group)
    return hazard.kind < BY_CONTACT


@inlined
def _take_event(world: Any, agent: int) -> None:
    event, group, is_changed = event_of(world, agent), group_of(world, agent), True
    if event.time != world.now:
        return
    event.time, event.ticks = math.inf, event.ticks + 1
    if event.ticks > 1000 + MOST_EVENTS * (world.now - world.step):
        is_contact = event.cause >= 0 and hazard_at(world, event.cause).kind >= BY_CONTACT
        fail(world, layout.TOO_MANY_EVENTS if is_contact else layout.TOO_FAST)
    if event.cause == DWELL_ENDS:
        _move(world, agent, stay_of(world, disease_at(world, event.seed), agent).exit, NONE)
    elif event.cause == IS_PROPOSED:
        _take_proposal(world, disease_at(world, event.seed), agent)
    elif event.cause == AGES:
        grow_up(world, agent, world.now + 2e-9)
    else:
        is_changed = event.cause != WAITS and _take_point(world, event, agent, group)
    if is_changed:
        _rewind(world, agent, group)
    else:
        wind(world, agent)


@compiled
def open_events(world: Any) -> None:
    """Queue the step's first events."""
    plan = plan_of(world)
    world.now, world.has_proposals = world.step, 0
    forget_events(world)
    for i in range(size_of(world, plan.hazards)):
        offset = item(world, plan.hazards, i)
        hazard = hazard_at(world, offset)
        words(scratch(world, hazard.seed_in))[0] = as_word(seed_of(world, offset, world.step))
        if hazard.kind >= BY_CONTACT and contagion_at(world, hazard.cause).kind == RANDOM:
            give_stubs(world, contagion_at(world, hazard.cause).contact)
    for i in range(size_of(world, plan.inflows)):
        _await_arrival(world, i, 0.0)
    world.is_stale = 1
    _refresh(world, True)


@compiled
def _next_slot(world: Any) -> float:
    """Take up the values of the slot that now begins, and return its end."""
    if not world.slots:
        return world.step + 1.0
    while world.slot < world.slots - 1 and floats(world.slot_ends)[world.slot] <= world.now:
        world.slot += 1
    load_row(world, world.first_slot_row + world.slot)
    _refresh(world, False)
    end = floats(world.slot_ends)[world.slot]
    return end if world.now < end < world.step + 1 else world.step + 1.0


@compiled
def take_events(world: Any) -> None:
    plan = plan_of(world)
    world.now, world.is_exact, world.alarm = world.step, 1, world.step
    for i in range(size_of(world, plan.diseases) * world.has_proposals):
        if disease_at(world, item(world, plan.diseases, i)).step != WHOLESTEP:
            _note_gates(world, disease_at(world, item(world, plan.diseases, i)))
    if world.has_proposals:
        world.is_stale = 1
        _refresh(world, True)
    end = _next_slot(world)
    watch_everyone(world)
    while not world.failure:
        if plan.capacity > CACHED:
            look_ahead(world)
        time, made = first_time(world), agents_made(world)
        other = min(world.alarm, world.refresh_at, world.arrival_at)
        time = min(time, other)
        world.now = max(min(time, end), world.now)
        if time > end and end == world.step + 1:
            break
        if time > end:
            end = _next_slot(world)
        elif time < other or (time == first_time(world) and time < min(world.refresh_at, world.arrival_at)):
            # All the events of one instant come before what they set off.
            _take_event(world, dequeue(world))
        elif time == world.alarm:
            _sound_alarm(world)
        elif time == world.refresh_at:
            _refresh(world, False)
        else:
            _take_arrival(world)
        for agent in range(made, agents_made(world)):
            _rewind(world, agent, group_of(world, agent))
        while world.is_touched:
            _rewind_touched(world)
        if is_interrupted():
            fail(world, layout.BAD_VALUE)
    for i in range(size_of(world, plan.diseases) * world.has_proposals):
        if disease_at(world, item(world, plan.diseases, i)).step != WHOLESTEP:
            clear_set(world, scratch(world, disease_at(world, item(world, plan.diseases, i)).pending_in))
    world.now, world.is_exact = world.step + 1.0, 0
