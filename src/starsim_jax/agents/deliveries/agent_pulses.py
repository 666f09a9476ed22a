"""Deliveries and registers: moves that agents make at once. `within_step.py` says when, within a step."""

import math
from typing import Any

from ...backend.native import generator
from ...backend.native.intrinsics import called, compiled, floats, inlined, ints, words
from ...backend.native.tape import OVERDRAWN
from ...program.agent_plan import GONE, SAME
from ..agent_draws import rounded
from ..agent_memory import (
    add_member,
    block_at,
    child,
    code_of,
    disease_at,
    end_at,
    fail,
    follow_up_at,
    group_of,
    item,
    kept,
    plan_of,
    pulse_at,
    scratch,
    seed_of,
    size_of,
    state_at,
    take_each,
    transport_at,
    uniform,
    value,
)
from ..agent_moves import count_event, end_of, enter, log_infection, regroup, remove, schedule, touch
from ..interpreter import ceiling, personal, refuse, work_out
from ..layout import AGENTS_MADE, NONE, NOWHERE, ROUNDINGS, RUNNING, STAGE
from .contact_tracing import call_follow_ups, seed_now

_PACED, _RANDOM = ROUNDINGS.index("paced"), ROUNDINGS.index("random")


@compiled
def _reaches_anyone(world: Any, pulse: Any, disease: Any) -> bool:
    plan = plan_of(world)
    for code in range(size_of(world, disease.blocks)):
        chance, counts = item(world, pulse.chances, code), block_at(world, item(world, disease.blocks, code)).counts
        for group in range(plan.groups if chance != NONE else 0):
            if value(world, chance, group) > 0 and floats(kept(world, plan.counts_at))[counts + group] > 0:
                return True
    return False


@inlined
def _is_willing(world: Any, pulse: Any, disease: Any, agent: int, times: int, seed: Any) -> bool:
    """Someone called up several `times` in one step has a chance for each."""
    code = code_of(world, disease, agent)
    if code == NOWHERE or item(world, pulse.chances, code) == NONE:
        return False
    group, formula = group_of(world, agent), item(world, pulse.chances_own, code)
    chance, u = value(world, item(world, pulse.chances, code), group), generator.uniform(child(seed, agent))
    if not u < chance * times * ceiling(world, formula, group):
        return False
    chance *= personal(world, formula, agent, group)
    if size_of(world, formula) and chance > 1 + 1e-9:
        refuse(world, formula)
    return u < (chance if times == 1 else 1 - (1 - chance) ** times)


@compiled
def _list_willing(world: Any, pulse: Any, disease: Any, among: int, seed: Any) -> int:
    """Of those followed up; or else of the first `among` agents who are attended to, or with NONE of everyone."""
    willing, count = ints(scratch(world, plan_of(world).willing_in)), 0
    if pulse.follow_up == NONE and among != NONE:
        for i in range(among):
            willing[count] = agent = ints(scratch(world, plan_of(world).attended_in))[i]
            count += _is_willing(world, pulse, disease, agent, 1, seed)
        return count
    if pulse.follow_up == NONE:
        for agent in range(words(world.kept)[AGENTS_MADE] if _reaches_anyone(world, pulse, disease) else 0):
            willing[count] = agent
            count += _is_willing(world, pulse, disease, agent, 1, seed)
        return count
    call_follow_ups(world, pulse.follow_up)
    follow_up = follow_up_at(world, pulse.follow_up)
    due, times = scratch(world, follow_up.due_in), ints(scratch(world, follow_up.times_in))
    for agent in take_each(world, due):
        willing[count] = agent
        count += _is_willing(world, pulse, disease, agent, times[agent], seed)
    return count


@compiled
def _put_in_order(world: Any, pulse: Any, disease: Any, count: int, seed: Any) -> None:
    """By their own priority, then by how long they have queued, and then at random."""
    address = scratch(world, plan_of(world).willing_in)
    for i in range(count):
        agent = ints(address)[i]
        keys, group, rank = (
            keys_of(world, agent),
            group_of(world, agent),
            item(world, pulse.ranks, code_of(world, disease, agent)),
        )
        keys[0], keys[1] = -work_out(world, rank, agent, group), work_out(world, pulse.joined, agent, group)
        keys[2] = uniform(child(seed, agent), 0)
        if math.isnan(keys[0]):
            refuse(world, rank)
    sort_by_keys(world, address, count)


@inlined
def _cell(world: Any, pulse: Any, disease: Any, agent: int) -> int:
    return item(world, pulse.cells, code_of(world, disease, agent) * plan_of(world).groups + group_of(world, agent))


@inlined
def _credit(world: Any, pulse: Any, pool: int) -> Any:
    """The part of an agent that a limit carries to the next step, and the capacity that it has left."""
    return floats(kept(world, pulse.credits_at + 2 * pool))


@compiled
def _renew_capacity(world: Any, pulse: Any, seed: Any) -> None:
    for pool in range(size_of(world, pulse.pools)):
        limit, credit = (
            value(world, pulse.limit, item(world, pulse.pools, pool)) / world.scale,
            _credit(world, pulse, pool),
        )
        limit = min(limit, 2.0**31) + (uniform(seed, -1 - pool) if pulse.rounding == _RANDOM else credit[0])
        capacity = math.floor(limit + 1e-9)
        credit[0] = (limit - capacity) * (pulse.rounding == _PACED or (pulse.rounding != _RANDOM and world.scale > 1))
        credit[1] = capacity + credit[1] * (world.step % pulse.period > 0)


@compiled
def _allot(world: Any, pulse: Any, disease: Any, count: int) -> None:
    """For each tier of each limit, count the willing, and beside them how many its capacity allows."""
    sums = floats(scratch(world, pulse.sums_in))
    for i in range(2 * pulse.tiers * size_of(world, pulse.pools)):
        sums[i] = 0.0
    for i in range(count):
        sums[2 * _cell(world, pulse, disease, ints(scratch(world, plan_of(world).willing_in))[i])] += 1
    for pool in range(size_of(world, pulse.pools)):
        credit = _credit(world, pulse, pool)
        for cell in range(pool * pulse.tiers, (pool + 1) * pulse.tiers):
            sums[2 * cell + 1] = min(credit[1], sums[2 * cell])
            credit[1] -= sums[2 * cell + 1]


@compiled
def _reach(world: Any, pulse: Any, disease: Any, agent: int, seed: Any) -> None:
    """A state entered at the start of a step counts as entered in the one before."""
    group, before, nobody = group_of(world, agent), world.step - (world.now <= world.step), NONE
    end = end_of(world, item(world, pulse.ends, code_of(world, disease, agent)), agent, group, child(seed, 0))
    count_event(world, end, agent, group, seed)
    if end.state == GONE:
        remove(world, agent)
        return
    if end.groups != NONE:
        regroup(world, agent, item(world, end.groups, group))
    if end.state != SAME:
        was_infected = block_at(world, item(world, disease.blocks, code_of(world, disease, agent))).is_infected
        if pulse.infects and not was_infected and state_at(world, item(world, disease.states, end.state)).is_infected:
            log_infection(world, before, disease.index, nobody, agent, nobody, nobody)
        block = enter(world, disease, agent, end.state, child(seed, 1))
        # Before the first step, everyone's stay is still to be drawn.
        if words(world.kept)[STAGE] == RUNNING:
            schedule(world, disease, agent, block, before, child(seed, 2))


@called
def pass_pulse_among(world: Any, offset: int, among: int, turn: int) -> bool:
    """Returns whether it reached anyone. Under a limit, equals are taken with the chance capacity / left."""
    pulse, seed, has_reached = pulse_at(world, offset), seed_now(world, offset), False
    seed = seed if among == NONE else child(child(seed, -1), turn)
    disease, sums = disease_at(world, pulse.disease), floats(scratch(world, pulse.sums_in))
    count = _list_willing(world, pulse, disease, among, seed)
    if pulse.limit != NONE and among == NONE and (pulse.is_prompt or _reaches_anyone(world, pulse, disease)):
        _renew_capacity(world, pulse, seed)
    if pulse.limit != NONE and count:
        _allot(world, pulse, disease, count)
    if pulse.ranks != NONE:
        _put_in_order(world, pulse, disease, count, seed)
    for i in range(count):
        agent = ints(scratch(world, plan_of(world).willing_in))[i]
        own, is_taken = child(seed, agent), True
        if pulse.limit != NONE:
            cell = _cell(world, pulse, disease, agent)
            is_taken = (uniform(own, 0) * sums[2 * cell] if pulse.ranks == NONE else 0.0) < sums[2 * cell + 1]
            sums[2 * cell] -= 1
            sums[2 * cell + 1] -= is_taken
        if is_taken:
            has_reached = True
            touch(world, agent)
            _reach(world, pulse, disease, agent, child(own, 1))
            if plan_of(world).changed_in != NONE:
                add_member(world, scratch(world, plan_of(world).changed_in), agent)
    return has_reached


@inlined
def pass_pulse(world: Any, offset: int) -> bool:
    """At a time point, among everyone."""
    return pass_pulse_among(world, offset, NONE, 0)


@inlined
def _may_move(world: Any, transport: Any, disease: Any, kind: int, state: int, group: int) -> bool:
    if transport.takes == NONE:
        return True
    in_place = group // (transport.stride * transport.places) * transport.stride + group % transport.stride
    row = kind * size_of(world, disease.states) + state
    return item(world, transport.takes, row * (plan_of(world).groups // transport.places) + in_place) != 0


@compiled
def _agents_in(world: Any, transport: Any, disease: Any, place: int, kind: int) -> float:
    plan, present = plan_of(world), 0.0
    for i in range(size_of(world, disease.states)):
        counts = floats(kept(world, plan.counts_at + state_at(world, item(world, disease.states, i)).counts))
        for first in range(place * transport.stride, plan.groups, transport.places * transport.stride):
            for group in range(first, first + transport.stride):
                if _may_move(world, transport, disease, kind, i, group):
                    present += counts[group]
    return present


@compiled
def pass_register(world: Any, offset: int) -> None:
    """Each mover is found by trying agents at random until one is in the place, and of the row's kind."""
    transport, made = transport_at(world, offset), words(world.kept)[AGENTS_MADE]
    disease = disease_at(world, transport.disease)
    for row in range(transport.count):
        origin, destination = value(world, transport.moves, row), value(world, transport.moves, transport.count + row)
        number = value(world, transport.moves, 2 * transport.count + row) / world.scale
        if not (number > 0 and 0 <= origin < transport.places and 0 <= destination < transport.places):
            continue
        kind = 0 if transport.takes == NONE else int(value(world, transport.moves, 3 * transport.count + row))
        seed = child(seed_of(world, offset, world.step), row)
        present = _agents_in(world, transport, disease, int(origin), kind)
        if number >= present + 1 - 1e-9:
            fail(world, OVERDRAWN)
        left, tries = min(rounded(number, uniform(seed, -1)), int(present)), 0
        while left > 0:
            agent, tries = int(uniform(seed, tries) * made), tries + 1
            group, code = group_of(world, agent), code_of(world, disease, agent)
            if code == NOWHERE or group // transport.stride % transport.places != int(origin):
                continue
            if _may_move(world, transport, disease, kind, item(world, transport.states, code), group):
                count_event(world, end_at(world, transport.counter), agent, group, child(child(seed, -2), agent))
                regroup(world, agent, group + (int(destination) - int(origin)) * transport.stride)
                left -= 1


# Putting agents in order. Numba's own sort would add seconds to the first run.


KEYS = 3


@inlined
def keys_of(world: Any, agent: int) -> Any:
    return floats(scratch(world, plan_of(world).keys_in + KEYS * agent))


@inlined
def _precedes(world: Any, agent: int, other: int) -> bool:
    own, theirs = keys_of(world, agent), keys_of(world, other)
    return (
        own[0] < theirs[0] if own[0] != theirs[0] else own[1] < theirs[1] if own[1] != theirs[1] else own[2] < theirs[2]
    )


@compiled
def sort_by_keys(world: Any, address: int, count: int) -> None:
    """A heap sort of the agents listed at an address, by each of their keys in turn."""
    agents, start = ints(address), count >> 1
    while count > 1:
        if start:
            start -= 1
        else:
            count -= 1
            agents[0], agents[count] = agents[count], agents[0]
        root = start
        while 2 * root + 1 < count:
            later = 2 * root + 1
            later += later + 1 < count and _precedes(world, agents[later], agents[later + 1])
            if not _precedes(world, agents[root], agents[later]):
                break
            agents[root], agents[later], root = agents[later], agents[root], later
