"""When each agent's next event is, in continuous time.

A hazard is an exit at a rate, a source's contacts along one route, a death or a transfer. For each agent and step it
has a Poisson process of points, each with a time and a height, and happens at those that lie under its rate at their
time. The points are hashes, so they are the same whatever bound they are searched up to, and in every scenario.
"""

import math
from typing import Any

import numpy as np

from ...backend.native import generator
from ...backend.native.intrinsics import as_word, called, compiled, floats, inlined, words
from ..agent_memory import (
    add_member,
    agents_made,
    batches_of,
    block_at,
    child,
    code_of,
    contact_at,
    contagion_at,
    count_members,
    disease_at,
    each_member,
    exponential,
    fail,
    group_of,
    has_member,
    hazard_at,
    is_alive,
    item,
    kept,
    listed,
    members_of,
    plan_of,
    remove_member,
    scratch,
    seed_of,
    shortlist,
    size_of,
    stay_of,
    threshold,
    top_bits,
    uniform,
    value,
)
from ..interpreter import ceiling, has_ceiling, personal, work_out
from ..layout import (
    AGES,
    BY_CONTACT,
    BY_SCRIPT,
    BY_TIE,
    DWELL_ENDS,
    IS_PROPOSED,
    NONE,
    NOWHERE,
    PARTNERS,
    TOO_MANY_EVENTS,
    WAITS,
    WHOLESTEP,
)
from ..transmission.contact_events import tie_weight, weigh_contacts
from ..transmission.neighbours import span_of
from ..varying_dwells import reschedule_dwell
from .event_queue import empty_queue, enqueue, event_of, has_started, start_event
from .interval_bounds import largest_between
from .prefetch import CACHED, fetch_agent

# An agent may have this many events a step, counting the contacts that do not infect.
MOST_EVENTS = 1e6
# With more points than this in a step, it is quicker to draw each wait afresh than to search them.
_MANY = 16.0
# With more than this under a bound that is far above the hazard, it is quicker to wait and bound it again.
_FEW = 4.0
# A fixed stay that ends on a time point is over by then, whatever the rounding.
_ON_TIME = 1e-9
# The margin for an own factor to follow the values that it reads, and how far those move before it is read again.
_OWN_HEADROOM, _DRIFT = 1.1, 0.02
_INSTANT = 1e-7
# A rate that varies is given this margin to rise by before everyone is queued again.
_HEADROOM = 1.25
# An agent's memory is asked for this many agents before it is queued.
_AHEAD = 8


@inlined
def seed_for(world: Any, hazard: Any) -> Any:
    return np.uint64(words(scratch(world, hazard.seed_in))[0])


@compiled
def bound_hazards(world: Any, recounts: bool) -> None:
    """Bring the rates of contacts up to date. If any rate has passed its bound, the queue is stale."""
    plan, values = plan_of(world), floats(world.values)
    for i in range(size_of(world, plan.hazards)):
        hazard = hazard_at(world, item(world, plan.hazards, i))
        if hazard.kind >= BY_CONTACT:
            weigh_contacts(world, hazard, recounts)
        for group in range(plan.groups):
            world.is_stale |= values[hazard.rate + group] * world.dt > values[hazard.bound + group]
    for i in range(0, size_of(world, plan.watched), 2):
        for group in range(plan.groups):
            now, then = (
                value(world, item(world, plan.watched, i), group),
                value(world, item(world, plan.watched, i + 1), group),
            )
            world.is_stale |= abs(now - then) > _DRIFT * abs(then)


@compiled
def _set_bounds(world: Any) -> None:
    plan, values = plan_of(world), floats(world.values)
    for i in range(size_of(world, plan.hazards)):
        hazard = hazard_at(world, item(world, plan.hazards, i))
        headroom = world.dt * (_HEADROOM if hazard.varies else 1 + 1e-9)
        for group in range(plan.groups):
            rate = values[hazard.rate + group]
            values[hazard.bound + group] = rate * headroom if 0 < rate < math.inf else 0.0
    for i in range(0, size_of(world, plan.watched), 2):
        for group in range(plan.groups):
            values[item(world, plan.watched, i + 1) + group] = value(world, item(world, plan.watched, i), group)


@inlined
def _offer(world: Any, wait: float, time: float, cause: int, height: float, seed: Any) -> None:
    """Keep the earliest. Certain events all happen at once, and race by their waits."""
    if time < world.best_time or (time == world.best_time and wait < world.best_wait):
        world.best_time, world.best_wait, world.best_cause = time, wait, cause
        world.best_height, world.best_seed = height, as_word(seed)


@inlined
def _offer_date(world: Any, time: float, cause: int, disease: int, agent: int) -> None:
    """Diseases that are due at the same instant take their turns at random."""
    if time <= world.step + 1 + _ON_TIME:
        has_competitors = disease != NONE and size_of(world, plan_of(world).diseases) > 1
        turn = uniform(child(seed_of(world, disease, world.step), -2), agent) if has_competitors else 0.0
        _offer(world, turn, min(max(time, world.now), world.step + 1.0), cause, 0.0, disease)


@inlined
def _largest_own(world: Any, hazard: Any, agent: int, group: int, start: float, end: float) -> float:
    """Any finite bound will do, since a loose one only shortens the span."""
    return largest_between(world, hazard.own, agent, group, start, max(start, end), 1e300)


@called
def _own_bound(world: Any, hazard: Any, agent: int, group: int, bound: float) -> float:
    """A bound on an agent's own factor: to the step's end or, if it is about to leap, to a time at which it waits."""
    headroom = _OWN_HEADROOM if hazard.varies else 1.0
    if hazard.is_timed and has_ceiling(world, hazard.own) and bound * ceiling(world, hazard.own, group) < _MANY / 2:
        return ceiling(world, hazard.own, group) * headroom
    if not hazard.is_timed:
        return personal(world, hazard.own, agent, group) * headroom
    now, left, first = world.now, world.step + 1 - world.now, work_out(world, hazard.own, agent, group)
    start = now
    if not 0 <= first < math.inf:
        # A hazard may be infinite at the moment that its clock starts, as a Weibull's can be.
        start = world.now = now + 10 * _INSTANT
        first, world.now = personal(world, hazard.own, agent, group), now
    span, most = left, max(first, _largest_own(world, hazard, agent, group, start, now + left))
    while bound * most * span > _FEW and most > 4 * first:
        span /= 2
        most = max(first, _largest_own(world, hazard, agent, group, start, now + span) if span > _INSTANT else 0.0)
    if span < left:
        _offer_date(world, world.now + max(span, 2 * _INSTANT), WAITS, NONE, agent)
    return most * headroom * (_HEADROOM if hazard.varies else 1.0)


@inlined
def _offer_points(world: Any, offset: int, agent: int, group: int, ticks: int) -> None:
    hazard = hazard_at(world, offset)
    bound, own = value(world, hazard.bound, group), child(seed_for(world, hazard), agent)
    u, weight = generator.uniform(own), 1.0
    if not bound:
        return
    if hazard.kind == BY_TIE:
        weight = tie_weight(world, hazard, agent)
    if size_of(world, hazard.own) and u < bound * weight * ceiling(world, hazard.own, group) * _OWN_HEADROOM:
        bound *= _own_bound(world, hazard, agent, group, bound * weight)
    elif size_of(world, hazard.own):
        return
    bound *= weight
    if u >= bound:
        return
    if hazard.kind == BY_SCRIPT:
        if world.now < world.step + u:
            _offer(world, 0.0, world.step + u, offset, 0.0, own)
    elif bound > _MANY:
        if hazard.kind >= BY_CONTACT and bound > MOST_EVENTS * min(max(weight, 1.0), 1e4):
            fail(world, TOO_MANY_EVENTS)
        fresh = child(child(own, -1 - ticks), int((world.now - world.step) * 2.0**52))
        wait = exponential(generator.uniform(fresh)) / bound
        _offer(world, wait, world.now + wait, offset, bound * uniform(fresh, 0), fresh)
    else:
        height, index = exponential(u), 0
        while height < bound:
            point, index = child(own, index), index + 1
            time, u = world.step + generator.uniform(point), uniform(point, 0)
            if time > world.now:
                _offer(world, 0.0, time, offset, height, point)
            height += u if height + u >= bound else exponential(u)


@called
def wind(world: Any, agent: int) -> None:
    """Find an agent's next event after now, and queue it if it is in this step."""
    plan, group, world.best_time = plan_of(world), group_of(world, agent), math.inf
    is_started, event = has_started(world, agent), event_of(world, agent)
    ticks = event.ticks if is_started else 0
    # The last turn is for deaths and transfers.
    for i in range(size_of(world, plan.diseases) + 1 if is_alive(world, agent) else 0):
        hazards = plan.life_hazards
        if i < size_of(world, plan.diseases):
            offset = item(world, plan.diseases, i)
            disease = disease_at(world, offset)
            if disease.step == WHOLESTEP or code_of(world, disease, agent) == NOWHERE:
                continue
            block = block_at(world, item(world, disease.blocks, code_of(world, disease, agent)))
            hazards = block.hazards
            if block.progress_rate != NONE:
                reschedule_dwell(world, disease, block, agent)
            if size_of(world, block.dwells):
                _offer_date(world, stay_of(world, disease, agent).due, DWELL_ENDS, offset, agent)
            if world.has_proposals and has_member(world, scratch(world, disease.pending_in), agent):
                _offer_date(world, world.step + 0.5, IS_PROPOSED, offset, agent)
        for j in range(size_of(world, hazards)):
            _offer_points(world, item(world, hazards, j), agent, group, ticks)
    if plan.aging != NONE and plan.is_midstep and is_alive(world, agent):
        _offer_date(world, floats(kept(world, plan.leaves_at))[agent], AGES, NONE, agent)
    time = world.best_time if world.best_time <= world.step + 1 else math.inf
    if time == math.inf and not is_started:
        return
    if not is_started:
        start_event(world, agent)
    if time < math.inf and time != event.time:
        enqueue(world, time, agent)
    event.time, event.cause, event.height, event.seed = time, world.best_cause, world.best_height, world.best_seed


@inlined
def _shortlist_by_degree(world: Any, contact: Any, count: int, seed: Any, largest: float) -> int:
    agents, left = listed(world), 0
    for k in range(count):
        agents[left] = agent = agents[k]
        first, stop = span_of(world, contact, contact.outward, agent)
        left += generator.uniform(child(seed, agent)) < largest * (stop - first)
    return left


@compiled
def _wake_under(world: Any, hazard: Any) -> None:
    """Mark those who may have a point under a hazard's bound."""
    plan, largest, seed = plan_of(world), 0.0, seed_for(world, hazard)
    woken = scratch(world, plan.touched_in)
    for group in range(plan.groups):
        most = ceiling(world, hazard.own, group) * _OWN_HEADROOM if size_of(world, hazard.own) else 1.0
        largest = max(largest, value(world, hazard.bound, group) * most)
    if not largest:
        return
    chance = 1.0 if hazard.kind == BY_TIE or largest > _MANY else -math.expm1(-largest) * (1 + 1e-9)
    limit = threshold(chance)
    for agent in range(agents_made(world) if hazard.blocks == NONE else 0):
        if top_bits(child(seed, agent)) < limit and is_alive(world, agent):
            add_member(world, woken, agent)
    for i in range(0 if hazard.blocks == NONE else size_of(world, hazard.blocks)):
        members = members_of(world, hazard.blocks, i)
        for count in batches_of(world, members, members):
            if chance < 1:
                count = shortlist(world, count, seed, chance)
            elif hazard.kind == BY_TIE:
                contact = contact_at(world, contagion_at(world, hazard.cause).contact)
                if contact.kind < PARTNERS and not contact.is_weighted:
                    count = _shortlist_by_degree(world, contact, count, seed, largest)
            for k in range(count):
                add_member(world, woken, listed(world)[k])


@compiled
def _wake_due(world: Any, members: int, offset: int) -> None:
    """Mark those of a set whose stay in a disease ends in this step; or all of them, with no disease."""
    woken, agents = scratch(world, plan_of(world).touched_in), listed(world)
    disease, end = disease_at(world, offset), world.step + 1 + _ON_TIME
    for count in batches_of(world, members, members):
        left = count if offset == NONE else 0
        for k in range(count - left):
            agents[left] = agent = agents[k]
            left += stay_of(world, disease, agent).due <= end
        for k in range(left):
            add_member(world, woken, agents[k])


@compiled
def _reschedule_dwells(world: Any, disease: Any, block: Any) -> None:
    for agent in each_member(world, kept(world, block.set_at)):
        reschedule_dwell(world, disease, block, agent)


@compiled
def queue_everyone(world: Any) -> None:
    """Set the bounds by the present rates, and queue all who have an event in what is left of the step."""
    plan = plan_of(world)
    woken = scratch(world, plan.touched_in)
    _set_bounds(world)
    if world.is_started:
        _wake_due(world, scratch(world, plan.started_in), NONE)
    for i in range(size_of(world, plan.hazards)):
        _wake_under(world, hazard_at(world, item(world, plan.hazards, i)))
    for i in range(size_of(world, plan.diseases)):
        disease = disease_at(world, item(world, plan.diseases, i))
        for code in range(0 if disease.step == WHOLESTEP else size_of(world, disease.blocks)):
            block = block_at(world, item(world, disease.blocks, code))
            if block.progress_rate != NONE:
                _reschedule_dwells(world, disease, block)
            if size_of(world, block.dwells):
                _wake_due(world, kept(world, block.set_at), item(world, plan.diseases, i))
        if world.has_proposals and disease.step != WHOLESTEP:
            _wake_due(world, scratch(world, disease.pending_in), NONE)
    leaves = floats(kept(world, plan.leaves_at))
    for agent in range(agents_made(world) if plan.aging != NONE and plan.is_midstep else 0):
        if leaves[agent] <= world.step + 1 + _ON_TIME and is_alive(world, agent):
            add_member(world, woken, agent)
    empty_queue(world, count_members(world, woken))
    world.is_stale = 0
    for count in batches_of(world, woken, woken):
        for k in range(count):
            if plan.capacity > CACHED and k + _AHEAD < count:
                fetch_agent(world, listed(world)[k + _AHEAD])
            agent = listed(world)[k]
            remove_member(world, woken, agent)
            if has_started(world, agent):
                event_of(world, agent).time = math.inf
            wind(world, agent)
