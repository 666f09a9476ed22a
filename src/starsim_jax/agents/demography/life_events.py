"""The population: who is where at the start, and births, deaths, aging and moves between groups."""

import math
from typing import Any

import numpy as np

from ...backend.native import generator
from ...backend.native.intrinsics import called, compiled, floats, inlined, ints, octets, words
from ...backend.native.register_machine import by_shares
from .. import layout
from ..agent_draws import poisson, shuffled, update_column, update_columns
from ..agent_memory import (
    add_member,
    aging_at,
    block_at,
    child,
    code_of,
    disease_at,
    each_member,
    end_at,
    exit_at,
    exponential,
    fail,
    fill_set,
    group_of,
    item,
    kept,
    life_at,
    plan_of,
    scratch,
    seed_of,
    size_of,
    state_at,
    take_each,
    threshold,
    top_bits,
    uniform,
    update_at,
    value,
)
from ..agent_moves import count_event, end_of, enter, log_infection, regroup, remove, schedule, touch
from ..interpreter import ceiling, personal
from ..layout import AGENTS_MADE, NONE, NOWHERE

_BEFORE = -1


@compiled
def _start_age_group(world: Any, agent: int, time: float, passed: float) -> None:
    """Note when an agent will leave the age group that it is the share `passed` of the way through, in steps."""
    plan, group = plan_of(world), group_of(world, agent)
    aging, leaves = aging_at(world, plan.aging), floats(kept(world, plan.leaves_at))
    if plan.age == NONE:
        leaves[agent] = time + value(world, aging.widths, group) / world.dt * (1 - passed)
    else:
        born = floats(kept(world, update_at(world, plan.age).values_at))[agent]
        leaves[agent] = born + value(world, aging.uppers, group) / world.dt


@compiled
def _begin_life(world: Any, agent: int, passed: float, mother: int) -> None:
    plan, world.passed, world.born_to = plan_of(world), passed, mother
    update_columns(world, plan.columns, agent, _BEFORE)
    if plan.aging != NONE:
        _start_age_group(world, agent, world.now, passed)


@compiled
def _group_size(world: Any, disease: Any, start: Any, group: int) -> float:
    size = 0.0
    for i in range(size_of(world, disease.states)):
        count = start[state_at(world, item(world, disease.states, i)).counts + group]
        size += count if count >= 0 and count == math.floor(count) else math.nan
    return size


@compiled
def _is_whole_population(world: Any, start: Any) -> bool:
    """The starting counts index memory, and traced values have not been checked."""
    plan, total = plan_of(world), 0.0
    for group in range(plan.groups):
        size = _group_size(world, disease_at(world, item(world, plan.diseases, 0)), start, group)
        total += size
        for i in range(size_of(world, plan.diseases)):
            if _group_size(world, disease_at(world, item(world, plan.diseases, i)), start, group) != size:
                return False
    return total == plan.agents


@compiled
def _agent_at(world: Any, position: int) -> int:
    """Groups take the positions in turn, and a shuffle spreads them over the agents, and so over a network."""
    plan = plan_of(world)
    if not plan.is_shuffled:
        return position
    return shuffled(child(np.uint64(world.seed), -1), plan.agents, position, 1)


@compiled
def _fill_first_state(world: Any, disease: Any, start: Any, seed: Any) -> None:
    plan, blocks = plan_of(world), state_at(world, item(world, disease.states, 0)).blocks
    block, is_plain = block_at(world, item(world, blocks, 0)), size_of(world, blocks) == 1
    codes, code, agents = octets(kept(world, disease.codes_at)), block.code if is_plain else NOWHERE, plan.agents
    for agent in range(agents):
        codes[agent] = code
    for agent in range(0 if is_plain else agents):
        enter(world, disease, agent, 0, child(seed, agent))
    if is_plain:
        for group in range(plan.groups):
            floats(kept(world, plan.counts_at))[block.counts + group] = _group_size(world, disease, start, group)
        for i in range(size_of(world, plan.undirected)):
            words(kept(world, block.degrees_at))[0] += ints(words(scratch(world, 0))[i])[agents]
        if block.set_at != NONE:
            fill_set(world, kept(world, block.set_at), agents)


@compiled
def _seed(world: Any, disease: Any, agent: int, state: int, seed: Any) -> None:
    enter(world, disease, agent, state, child(seed, agent))
    if state_at(world, item(world, disease.states, state)).is_infected:
        nobody = NONE
        log_infection(world, _BEFORE, disease.index, nobody, agent, nobody, nobody)


@compiled
def _place_states(world: Any, offset: int, start: Any) -> None:
    """In each group, the states take their agents in turn from one shuffle, so more seeds keep the earlier ones.

    Those whom another strain protects are passed over, unless too few others are left.
    """
    disease, seed = disease_at(world, offset), child(seed_of(world, offset, _BEFORE), -2)
    everyone, first = state_at(world, item(world, disease.states, 0)).counts, 0
    for state in range(1, size_of(world, disease.states)):
        chosen = state_at(world, item(world, disease.states, state)).chosen
        for i in range(size_of(world, chosen)):
            _seed(world, disease, item(world, chosen, i), state, seed)
    for group in range(plan_of(world).groups):
        size, taken = int(_group_size(world, disease, start, group)), 0
        for i in range(size_of(world, disease.seeding)):
            state = item(world, disease.seeding, i)
            wanted = start[state_at(world, item(world, disease.states, state)).counts + group]
            while wanted > 0 and taken < 2 * size:
                agent = _agent_at(world, first + shuffled(child(seed, -1 - group), size, taken % size, 1))
                taken += 1
                if taken <= size and uniform(child(seed, agent), -9) >= personal(world, disease.gate, agent, group):
                    continue
                if block_at(world, item(world, disease.blocks, code_of(world, disease, agent))).counts == everyone:
                    _seed(world, disease, agent, state, seed)
                    wanted -= 1
        first += size


@compiled
def schedule_everyone(world: Any, offset: int) -> None:
    """Draw the stays of those who start the run."""
    disease, seed = disease_at(world, offset), child(seed_of(world, offset, _BEFORE), -3)
    for code in range(size_of(world, disease.blocks)):
        block = block_at(world, item(world, disease.blocks, code))
        if size_of(world, block.dwells):
            for agent in each_member(world, kept(world, block.set_at)):
                schedule(world, disease, agent, block, _BEFORE, child(seed, agent))


@compiled
def populate(world: Any, start: Any) -> None:
    """Make the agents, with `start` in each state and group."""
    plan, position = plan_of(world), 0
    if not _is_whole_population(world, start):
        fail(world, layout.BAD_VALUE)
        return
    words(world.kept)[AGENTS_MADE] = plan.agents
    for group in range(plan.groups if plan.groups > 1 else 0):
        for _ in range(int(_group_size(world, disease_at(world, item(world, plan.diseases, 0)), start, group))):
            ints(kept(world, plan.groups_at))[_agent_at(world, position)] = group
            position += 1
    seed = seed_of(world, ints(world.table)[0], _BEFORE)
    for agent in range(plan.agents if plan.aging != NONE or size_of(world, plan.columns) else 0):
        _begin_life(world, agent, uniform(seed, agent), NONE)
    for i in range(size_of(world, plan.diseases)):
        offset = item(world, plan.diseases, i)
        _fill_first_state(world, disease_at(world, offset), start, child(seed_of(world, offset, _BEFORE), -2))
    for i in range(size_of(world, plan.diseases)):
        _place_states(world, item(world, plan.diseases, i), start)


@compiled
def _change_age(world: Any, agent: int, passed: float) -> None:
    plan, world.passed = plan_of(world), passed
    if plan.age != NONE:
        update_column(world, plan.age, agent, _BEFORE)
    if plan.aging != NONE:
        _start_age_group(world, agent, world.now, passed)


@called
def have_life_event(world: Any, offset: int, agent: int, seed: Any) -> None:
    """A death, or a transfer."""
    event, group = life_at(world, offset), group_of(world, agent)
    count_event(world, end_at(world, event.counter), agent, group, seed)
    if event.groups == NONE:
        remove(world, agent)
        return
    row = group
    if event.width != NONE:
        row *= 1 + event.width
        shares = event.shares + item(world, event.groups, row)
        row += 1 + by_shares(floats(world.values), shares, event.width, uniform(seed, 1))
    regroup(world, agent, item(world, event.groups, row))
    if event.changes_age:
        _change_age(world, agent, uniform(seed, 0))


@compiled
def draw_life_event(world: Any, offset: int) -> None:
    """At the start of a whole step, choose those who die in it, or who make one kind of transfer."""
    event, seed, plan = life_at(world, offset), seed_of(world, offset, world.step), plan_of(world)
    codes = octets(kept(world, disease_at(world, item(world, plan.diseases, 0)).codes_at))
    largest = 0.0
    for group in range(plan.groups):
        largest = max(largest, value(world, event.rate, group) * ceiling(world, event.rate_own, group) * world.dt)
    most = threshold(largest)
    for agent in range(words(world.kept)[AGENTS_MADE] if largest else 0):
        if top_bits(child(seed, agent)) >= most:
            continue
        group = group_of(world, agent)
        limit, u = value(world, event.rate, group) * world.dt, generator.uniform(child(seed, agent))
        if not u < limit * ceiling(world, event.rate_own, group) or codes[agent] == NOWHERE:
            continue
        limit *= personal(world, event.rate_own, agent, group)
        if u < limit and exponential(u) < limit:
            add_member(world, scratch(world, event.chosen_in), agent)


@compiled
def pass_life_event(world: Any, offset: int) -> None:
    """At the end of a whole step, take those who were chosen, unless they have since died or left its levels."""
    event, seed = life_at(world, offset), seed_of(world, offset, world.step)
    chosen, first = scratch(world, event.chosen_in), disease_at(world, item(world, plan_of(world).diseases, 0))
    for agent in take_each(world, chosen):
        group = group_of(world, agent)
        has_left = event.groups != NONE and event.width == NONE and item(world, event.groups, group) == group
        if code_of(world, first, agent) != NOWHERE and not has_left:
            have_life_event(world, offset, agent, child(seed, agent))


@called
def grow_up(world: Any, agent: int, time: float) -> None:
    """Move an agent on from each age group that it has outgrown by a time."""
    plan = plan_of(world)
    leaves, older = floats(kept(world, plan.leaves_at)), aging_at(world, plan.aging).older
    while leaves[agent] <= time:
        if plan.age != NONE:
            # A fetus's date of birth is known only once it is born.
            _start_age_group(world, agent, time, 0.0)
            if leaves[agent] > time:
                break
        regroup(world, agent, item(world, older, group_of(world, agent)))
        _start_age_group(world, agent, leaves[agent], 0.0)


@compiled
def grow_older(world: Any) -> None:
    plan, end = plan_of(world), world.step + 1.0
    leaves = floats(kept(world, plan.leaves_at))
    codes = octets(kept(world, disease_at(world, item(world, plan.diseases, 0)).codes_at))
    for agent in range(words(world.kept)[AGENTS_MADE]):
        if leaves[agent] <= end and codes[agent] != NOWHERE:
            grow_up(world, agent, end)


@compiled
def has_capacity(world: Any, count: float) -> bool:
    if not count <= plan_of(world).capacity - words(world.kept)[AGENTS_MADE]:
        fail(world, layout.OVER_CAPACITY)
    return not world.failure


@compiled
def new_agent(world: Any, group: int, passed: float, mother: int) -> int:
    """It takes the next id, which nobody has had, and is the share `passed` of the way through its age group."""
    plan, agent = plan_of(world), words(world.kept)[AGENTS_MADE]
    words(world.kept)[AGENTS_MADE] += 1
    if plan.groups > 1:
        ints(kept(world, plan.groups_at))[agent] = group
    for i in range(size_of(world, plan.diseases)):
        octets(kept(world, disease_at(world, item(world, plan.diseases, i)).codes_at))[agent] = NOWHERE
    now, world.now = world.now, world.now if world.is_exact else world.step + 0.5
    _begin_life(world, agent, passed, mother)
    add_child(world, mother, agent)
    world.now = now
    return agent


@called
def arrive(world: Any, inflow: Any, group: int, mother: int, seed: Any) -> None:
    """A newcomer is in the first state of every other disease."""
    plan, end = plan_of(world), end_of(world, inflow.ends, mother, group, child(seed, 0))
    settled = group if end.groups == NONE else item(world, end.groups, group)
    agent = new_agent(world, settled, 0.0 if inflow.is_birth else uniform(seed, 1), mother)
    count_event(world, end, agent, group, child(seed, 2))
    for i in range(size_of(world, plan.diseases)):
        offset = item(world, plan.diseases, i)
        disease, state = disease_at(world, offset), end.state if offset == inflow.disease else 0
        enter(world, disease, agent, state, child(child(seed, 3), disease.hash))
        if state_at(world, item(world, disease.states, state)).is_infected:
            nobody = NONE
            log_infection(world, world.step, disease.index, nobody, agent, nobody, inflow.number)
    for i in range(size_of(world, plan.diseases)):
        disease = disease_at(world, item(world, plan.diseases, i))
        if code_of(world, disease, agent) != NOWHERE:
            block, own = (
                block_at(world, item(world, disease.blocks, code_of(world, disease, agent))),
                child(child(seed, 4), disease.hash),
            )
            schedule(world, disease, agent, block, world.step, child(own, 0))


@compiled
def bring_in(world: Any, offset: int) -> None:
    """Births, or another inflow."""
    inflow, seed, plan = exit_at(world, offset), seed_of(world, offset, world.step), plan_of(world)
    for group in range(plan.groups):
        mean = max(value(world, inflow.rate, group), 0.0) * world.dt / world.scale
        count = poisson(mean, uniform(child(seed, group), -1))
        if not has_capacity(world, count):
            return
        for i in range(int(count)):
            arrive(world, inflow, group, NONE, child(child(seed, group), i))


# Each mother's children, so that whatever they read of her is read again when she changes.


# An agent's word holds its youngest child and its next older sibling, each as one more than its id, or 0 for none.
_YOUNGEST, _OLDER = range(2)


@inlined
def _family(world: Any, agent: int) -> Any:
    return ints(kept(world, plan_of(world).family_at + agent))


@inlined
def add_child(world: Any, mother: int, agent: int) -> None:
    if plan_of(world).family_at != NONE and mother != NONE:
        _family(world, agent)[_OLDER], _family(world, mother)[_YOUNGEST] = _family(world, mother)[_YOUNGEST], agent + 1


@inlined
def touch_children(world: Any, mother: int) -> None:
    following = _family(world, mother)[_YOUNGEST] if plan_of(world).family_at != NONE else 0
    while following:
        touch(world, following - 1)
        following = _family(world, following - 1)[_OLDER]
