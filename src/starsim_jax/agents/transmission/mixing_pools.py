"""Transmission in pools and through contact matrices: a hazard for each group, and one draw for each susceptible.

A cell is one level of the matrix in one place. An infector is drawn, only for the log, by what it adds to the hazard.
"""

import math
from typing import Any

from ...backend.native import generator
from ...backend.native.intrinsics import compiled, floats, inlined, ints, words
from ..agent_draws import poisson
from ..agent_memory import (
    agents_made,
    batches_of,
    block_at,
    child,
    code_of,
    contact_at,
    disease_at,
    group_of,
    item,
    kept,
    link_at,
    listed,
    members_of,
    plan_of,
    scratch,
    shortlist,
    size_of,
    state_at,
    uniform,
    value,
)
from ..agent_moves import propose, put
from ..demography.life_events import has_capacity, new_agent
from ..interpreter import personal
from ..layout import NONE, NOWHERE
from .infection_laws import Race, may_infect, time_of


@inlined
def cell_sums(world: Any, contact: Any, row: int) -> Any:
    """Row 0 is the people in each cell, and each link then has one of its infectious, by weight."""
    return floats(scratch(world, contact.sums_in + plan_of(world).groups + row * contact.cells))


@inlined
def presence(world: Any, contact: Any, agent: int, group: int) -> float:
    """How much an agent counts among those who are met."""
    return value(world, contact.source, group) * personal(world, contact.source_own, agent, group)


@compiled
def _weigh_sources(world: Any, race: Race, contact: Any, is_listing: bool) -> None:
    """Add up the infectious by link and cell, and count them or, once `starts` are their places, list them."""
    starts, who = words(kept(world, contact.starts_at)), ints(kept(world, contact.order_at))
    for i in range(size_of(world, race.contagion.links)):
        link, sums = link_at(world, item(world, race.contagion.links, i)), cell_sums(world, contact, 1 + i)
        for cell in range(contact.cells):
            sums[cell] = 0.0
        for j in range(size_of(world, link.blocks)):
            members = members_of(world, link.blocks, j)
            # So little is done for each agent that `each_member` would show.
            for count in batches_of(world, members, members):
                for k in range(count):
                    agent = listed(world)[k]
                    group = group_of(world, agent)
                    cell, own = item(world, contact.cell_of, group), personal(world, link.factor_own, agent, group)
                    weight = value(world, link.factor, group) * presence(world, contact, agent, group)
                    sums[cell] += weight * own * personal(world, link.beta_own, agent, group)
                    slot = i * contact.cells + cell + 1
                    if is_listing:
                        who[starts[slot]], floats(kept(world, contact.ends_at))[starts[slot]] = agent, sums[cell]
                    starts[slot] += 1


@compiled
def count_people(world: Any, origin: Any, contact: Any) -> None:
    plan, people = plan_of(world), cell_sums(world, contact, 0)
    for cell in range(contact.cells):
        people[cell] = 0.0
    if size_of(world, contact.source_own):
        for agent in range(agents_made(world)):
            if code_of(world, origin, agent) != NOWHERE:
                group = group_of(world, agent)
                people[item(world, contact.cell_of, group)] += presence(world, contact, agent, group)
        return
    for group in range(plan.groups if contact.people != NONE else 0):
        people[item(world, contact.cell_of, group)] += value(world, contact.people, group)
    for i in range(size_of(world, origin.states) if contact.people == NONE else 0):
        counts = floats(kept(world, plan.counts_at + state_at(world, item(world, origin.states, i)).counts))
        for group in range(plan.groups):
            people[item(world, contact.cell_of, group)] += counts[group] * value(world, contact.source, group)


@compiled
def _survey(world: Any, race: Race, contact: Any) -> None:
    count_people(world, disease_at(world, race.contagion.origin), contact)
    starts, slots = words(kept(world, contact.starts_at)), size_of(world, race.contagion.links) * contact.cells
    for slot in range(slots + 1):
        starts[slot] = 0
    _weigh_sources(world, race, contact, False)
    if plan_of(world).log_rows:
        before = 0
        for slot in range(1, slots + 1):
            starts[slot], before = before, before + starts[slot]
        _weigh_sources(world, race, contact, True)


@compiled
def _pressure(world: Any, race: Race, contact: Any, group: int, limit: float) -> tuple[float, int]:
    """A group's hazard, before its susceptibility; and the link and cell in which the sum passes `limit`."""
    cell, total, slot = item(world, contact.cell_of, group), 0.0, NONE
    level = cell % contact.levels
    for i in range(size_of(world, race.contagion.links)):
        beta, infectious = (
            value(world, link_at(world, item(world, race.contagion.links, i)).beta, group),
            cell_sums(world, contact, 1 + i),
        )
        for other in range(contact.levels):
            met = cell - level + other
            part = beta * value(world, contact.matrix, other * contact.levels + level) * infectious[met]
            if part > 0 and cell_sums(world, contact, 0)[met] > 0:
                total, slot = total + part / cell_sums(world, contact, 0)[met], i * contact.cells + met
                if total > limit:
                    return total, slot
    return total, slot


@compiled
def _infector(world: Any, race: Race, contact: Any, group: int, seed: Any) -> int:
    total, _ = _pressure(world, race, contact, group, 1e300)
    _, slot = _pressure(world, race, contact, group, total * uniform(seed, 0))
    starts, so_far = words(kept(world, contact.starts_at)), floats(kept(world, contact.ends_at))
    low, high = starts[slot], starts[slot + 1] - 1
    wanted = so_far[high] * uniform(seed, 1)
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if so_far[middle] > wanted else (middle + 1, high)
    return ints(kept(world, contact.order_at))[low]


@compiled
def _spawn(world: Any, race: Race, contact: Any, means: Any) -> None:
    """In a branching process, each new case is a new agent, made in the state that infection takes it from."""
    code = block_at(world, item(world, race.contagion.targets, 0)).code
    for group in range(plan_of(world).groups):
        count = poisson(means[group], uniform(child(race.seed, group), -1))
        if not has_capacity(world, count):
            return
        for i in range(int(count)):
            own = child(child(race.seed, group), i)
            agent = new_agent(world, group, uniform(own, 2), NONE)
            put(world, race.disease, agent, code)
            propose(world, race.disease, agent, 0.0, race.cause, _infector(world, race, contact, group, own))


@compiled
def mix(world: Any, race: Race) -> None:
    contagion, contact, plan = race.contagion, contact_at(world, race.contagion.contact), plan_of(world)
    _survey(world, race, contact)
    hazards = floats(scratch(world, contact.sums_in))
    for group in range(plan.groups):
        hazards[group] = (
            _pressure(world, race, contact, group, 1e300)[0] * value(world, contagion.factor, group) * world.dt
        )
    if contagion.spawns:
        _spawn(world, race, contact, hazards)
        return
    largest = math.inf if race.is_single or size_of(world, contagion.factor_own) else 0.0
    for group in range(plan.groups):
        largest = max(largest, hazards[group])
    for i in range(size_of(world, contagion.targets)):
        members = members_of(world, contagion.targets, i)
        for count in batches_of(world, members, members):
            for k in range(shortlist(world, count, race.seed, -math.expm1(-largest) * (1 + 1e-9))):
                agent = listed(world)[k]
                group, own = group_of(world, agent), child(race.seed, agent)
                strength = hazards[group] * personal(world, contagion.factor_own, agent, group)
                u = generator.uniform(own)
                time = time_of(race, u, strength, agent) if may_infect(race, u, strength, agent) else 1.0
                if time < 1:
                    source = _infector(world, race, contact, group, own) if plan.log_rows else NONE
                    propose(world, race.disease, agent, time, race.cause, source)
