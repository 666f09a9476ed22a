"""Transmission in continuous time: the rate at which a source makes contacts, and whom each is with.

Contacts are made at a bound on the hazards of their targets, and each infects with the share that its own target's
hazard then is of that bound. A cell is one level of a pool's matrix, in one place.
"""

import math
from typing import Any

import numpy as np

from ...backend.native import generator
from ...backend.native.intrinsics import as_word, compiled, floats, inlined, ints, leading_zeros, octets, words
from ..agent_memory import (
    agents_made,
    block_at,
    child,
    code_of,
    contact_at,
    contagion_at,
    disease_at,
    exit_at,
    group_of,
    hazard_at,
    is_alive,
    item,
    kept,
    link_at,
    plan_of,
    scratch,
    size_of,
    state_at,
    top_bits,
    uniform,
    value,
)
from ..agent_moves import put
from ..continuous_time.interval_bounds import SLACK, largest_between
from ..demography.life_events import has_capacity, new_agent
from ..interpreter import ceiling, has_ceiling, personal, work_out_many
from ..layout import AT_ONCE, BY_CONTACT, NONE, PARTNERS, POOL
from .mixing_pools import cell_sums, count_people
from .neighbours import neighbour, next_tie, span_of, weight_of

# A link's rows, by cell: the largest hazard of one contact, that summed over the cell, and the agents in it.
_LARGEST, _TOTAL, _AGENTS = range(3)
# A roster's header: one more than the step that it serves, the changes and the agents that it knows, and its movers.
_STEP, _CHANGES, _KNOWN, _MOVERS = range(4)
# A cell with at least one in this many of all ids is drawn from by trying ids, which keeps scenarios paired.
_SPARSE = 32


@inlined
def _row(world: Any, link: Any, row: int) -> Any:
    return floats(scratch(world, link.bounds_in + row * plan_of(world).groups))


@inlined
def target_disease(world: Any, contagion: Any) -> Any:
    return disease_at(world, exit_at(world, contagion.exit).disease)


@inlined
def is_target(world: Any, contagion: Any, agent: int) -> bool:
    return ints(world.table)[contagion.is_target + code_of(world, target_disease(world, contagion), agent)] != 0


@compiled
def allow_for(world: Any, contagion: Any, susceptibility: float) -> None:
    """Raise the bound on targets' own factors, to a power of two so that close scenarios share it."""
    most = floats(scratch(world, contagion.most_in))
    if most[0] < susceptibility < math.inf:
        most[0], world.refresh_at = 2.0 ** np.ceil(math.log2(susceptibility)), world.now


@inlined
def _susceptibility_ahead(world: Any, contagion: Any, agent: int, enough: float) -> float:
    """A bound on a target's own factor, in what is left of the step."""
    return largest_between(
        world, contagion.factor_own, agent, group_of(world, agent), world.now, world.step + 1.0, enough
    )


@compiled
def bound_susceptibility(world: Any, contagion: Any) -> None:
    """Find the largest of the targets' own factors in what is left of the step."""
    codes, wanted, most = octets(kept(world, target_disease(world, contagion).codes_at)), contagion.is_target, 0.0
    for first in range(0, 0 if contagion.is_timed else agents_made(world), AT_ONCE):
        count = min(AT_ONCE, agents_made(world) - first)
        own = work_out_many(world, contagion.factor_own, first, count)
        for k in range(count):
            is_larger = (ints(world.table)[wanted + codes[first + k]] != 0) & (own[k] > most) & (own[k] < math.inf)
            most = own[k] if is_larger else most
    for agent in range(agents_made(world) if contagion.is_timed else 0):
        if is_target(world, contagion, agent):
            most = max(most, _susceptibility_ahead(world, contagion, agent, most / SLACK))
    floats(scratch(world, contagion.most_in))[0] = 0.0
    allow_for(world, contagion, most)


@compiled
def allow_for_agent(world: Any, contagion: Any, agent: int) -> None:
    if is_target(world, contagion, agent):
        enough = floats(scratch(world, contagion.most_in))[0] / SLACK
        allow_for(world, contagion, _susceptibility_ahead(world, contagion, agent, enough))


@inlined
def _hazard_on(world: Any, contagion: Any, link: Any, group: int) -> float:
    return max(value(world, link.beta, group) * value(world, contagion.factor, group), 0.0)


@inlined
def _into_cell(world: Any, contact: Any, link: Any, origin: int, level: int) -> float:
    """A source's contacts with one level of its own place, before they are divided by the people in its own cell."""
    own = origin % contact.levels
    return value(world, contact.matrix, own * contact.levels + level) * _row(world, link, _TOTAL)[origin - own + level]


@compiled
def _count_by_cell(world: Any, contagion: Any, contact: Any, link: Any) -> None:
    states, agents = target_disease(world, contagion).states, _row(world, link, _AGENTS)
    for i in range(size_of(world, states)):
        counts = floats(kept(world, plan_of(world).counts_at + state_at(world, item(world, states, i)).counts))
        for group in range(plan_of(world).groups):
            agents[item(world, contact.cell_of, group)] += counts[group]


@compiled
def weigh_contacts(world: Any, hazard: Any, recounts: bool) -> None:
    """Work out a source's rate of contacts in each group, before its own factor and the weight of its ties."""
    contagion, link, groups = contagion_at(world, hazard.cause), link_at(world, hazard.link), plan_of(world).groups
    contact, is_pool = contact_at(world, contagion.contact), contagion.kind == POOL
    largest, totals, agents = _row(world, link, _LARGEST), _row(world, link, _TOTAL), _row(world, link, _AGENTS)
    recounts = is_pool and (recounts or not size_of(world, contact.source_own))
    for cell in range(contact.cells):
        largest[cell], totals[cell], agents[cell] = 0.0, 0.0, 0.0 if recounts else agents[cell]
    if recounts:
        count_people(world, disease_at(world, contagion.origin), contact)
        _count_by_cell(world, contagion, contact, link)
    for group in range(groups):
        cell, on = item(world, contact.cell_of, group) * is_pool, _hazard_on(world, contagion, link, group)
        if has_ceiling(world, contagion.factor_own):
            on *= ceiling(world, contagion.factor_own, group)
        else:
            on *= floats(scratch(world, contagion.most_in))[0]
        largest[cell], totals[cell] = max(largest[cell], on), totals[cell] + on
    for cell in range(contact.cells if is_pool and not contagion.spawns else 0):
        totals[cell] = largest[cell] * agents[cell]
    for group in range(groups):
        reach = largest[0]
        if is_pool:
            cell, reach = item(world, contact.cell_of, group), 0.0
            people = cell_sums(world, contact, 0)[cell]
            for level in range(contact.levels if people > 0 else 0):
                reach += _into_cell(world, contact, link, cell, level) / people * value(world, contact.source, group)
        floats(world.values)[hazard.rate + group] = reach * value(world, link.factor, group)


@compiled
def _tie_at_weight(world: Any, contact: Any, link: Any, agent: int, limit: float) -> tuple[float, int]:
    """The total weight of an agent's ties, and the tie at which their sum passes `limit`."""
    if contact.kind < PARTNERS and not contact.is_weighted:
        first, stop = span_of(world, contact, contact.outward, agent)
        return float(stop - first), first + int(min(limit, stop - first - 1))
    total, chosen, tie = 0.0, NONE, next_tie(world, contact, contact.outward, agent, NONE)
    while tie != NONE:
        weight = weight_of(world, contact, contact.outward, link.ties_at, tie)
        chosen, total = tie if weight > 0 and total <= limit else chosen, total + weight
        tie = next_tie(world, contact, contact.outward, agent, tie)
    return total, chosen


@inlined
def tie_weight(world: Any, hazard: Any, agent: int) -> float:
    contact = contact_at(world, contagion_at(world, hazard.cause).contact)
    return _tie_at_weight(world, contact, link_at(world, hazard.link), agent, 0.0)[0]


@inlined
def _cell_of(world: Any, contact: Any, agent: int) -> int:
    return item(world, contact.cell_of, group_of(world, agent)) if is_alive(world, agent) else contact.cells


@inlined
def _roster(world: Any, contact: Any, part: int) -> Any:
    """The agents in order of cell; the cell in which each is listed, or NONE; those not listed; the cells' starts."""
    return ints(scratch(world, contact.roster_in) + 4 * part * plan_of(world).capacity)


@compiled
def _list_by_cell(world: Any, contact: Any) -> None:
    order, homes, starts = _roster(world, contact, 0), _roster(world, contact, 1), _roster(world, contact, 3)
    for cell in range(contact.cells + 3):
        starts[cell] = 0
    for agent in range(agents_made(world)):
        homes[agent] = _cell_of(world, contact, agent)
        starts[homes[agent] + 2] += 1
    for cell in range(contact.cells):
        starts[cell + 2] += starts[cell + 1]
    for agent in range(agents_made(world)):
        order[starts[homes[agent] + 1]] = agent
        starts[homes[agent] + 1] += 1
    header = words(scratch(world, contact.header_in))
    header[_CHANGES], header[_KNOWN], header[_MOVERS] = world.changes, agents_made(world), 0


@compiled
def note_cell(world: Any, contact: Any, agent: int) -> None:
    """Whoever enters a cell after it was listed joins the movers, who are drawn from beside every cell."""
    header, homes = words(scratch(world, contact.header_in)), _roster(world, contact, 1)
    if header[_STEP] != world.step + 1:
        return
    while header[_KNOWN] <= agent:
        homes[header[_KNOWN]] = contact.cells
        header[_KNOWN] += 1
    if homes[agent] != NONE and is_alive(world, agent) and homes[agent] != _cell_of(world, contact, agent):
        homes[agent], _roster(world, contact, 2)[header[_MOVERS]] = NONE, agent
        header[_MOVERS] += 1


@compiled
def _had_no_agents(world: Any, group: int) -> bool:
    hazards = plan_of(world).hazards
    for i in range(size_of(world, hazards)):
        hazard = hazard_at(world, item(world, hazards, i))
        if hazard.kind >= BY_CONTACT and contagion_at(world, hazard.cause).kind == POOL:
            contagion = contagion_at(world, hazard.cause)
            cell = item(world, contact_at(world, contagion.contact).cell_of, group)
            if not contagion.spawns and not _row(world, link_at(world, hazard.link), _AGENTS)[cell]:
                return True
    return False


@inlined
def is_uncounted(world: Any, contact: Any, agent: int) -> bool:
    """Whether an agent is in a cell that was empty when it was last counted."""
    group = group_of(world, agent)
    if contact.people == NONE and cell_sums(world, contact, 0)[item(world, contact.cell_of, group)] > 0:
        return False
    return is_alive(world, agent) and _had_no_agents(world, group)


@compiled
def _listed_member(world: Any, contact: Any, cell: int, seed: Any) -> int:
    header, made = words(scratch(world, contact.header_in)), agents_made(world)
    has_changed = header[_CHANGES] != world.changes or header[_KNOWN] != made or header[_MOVERS] > 0
    if (has_changed and header[_STEP] != world.step + 1) or header[_MOVERS] * contact.cells > 8 * made:
        _list_by_cell(world, contact)
    header[_STEP], first = world.step + 1, _roster(world, contact, 3)[cell]
    size = _roster(world, contact, 3)[cell + 1] - first
    for turn in range(64 * (size + header[_MOVERS])):
        index = int(uniform(seed, turn) * (size + header[_MOVERS]))
        agent = _roster(world, contact, 0)[first + index] if index < size else _roster(world, contact, 2)[index - size]
        if _cell_of(world, contact, agent) == cell and (index >= size or _roster(world, contact, 1)[agent] != NONE):
            return as_word(agent)
    return NONE


@inlined
def _member(world: Any, contact: Any, link: Any, cell: int, seed: Any) -> int:
    """Any of those who are in a cell now, with equal chances."""
    made = agents_made(world)
    if _row(world, link, _AGENTS)[cell] * _SPARSE < made:
        return _listed_member(world, contact, cell, seed)
    mask = (1 << (64 - leading_zeros(np.uint64(made)))) - 1
    for turn in range(64 * _SPARSE):
        # Where the number of ids never changes, none of the tries need be past it.
        bits = child(seed, turn)
        agent = int(generator.uniform(bits) * made) if made == plan_of(world).agents else as_word(top_bits(bits)) & mask
        if agent < made and _cell_of(world, contact, agent) == cell:
            return agent
    return NONE


@compiled
def _spawn(world: Any, contagion: Any, link: Any, cell: int, seed: Any) -> int:
    """In a branching process, each new case is a new agent, made in the state that infection takes it from."""
    cell_of, chosen = contact_at(world, contagion.contact).cell_of, NONE
    left = _row(world, link, _TOTAL)[cell] * uniform(seed, 0)
    for group in range(plan_of(world).groups):
        if left >= 0 and item(world, cell_of, group) == cell and _hazard_on(world, contagion, link, group) > 0:
            chosen, left = group, left - _hazard_on(world, contagion, link, group)
    if chosen == NONE or not has_capacity(world, 1.0):
        return NONE
    agent = new_agent(world, chosen, uniform(seed, 1), NONE)
    put(world, target_disease(world, contagion), agent, block_at(world, item(world, contagion.targets, 0)).code)
    return agent


@inlined
def _cell_met(world: Any, contact: Any, link: Any, origin: int, u: float) -> int:
    left, cell = 0.0, origin
    for level in range(contact.levels if contact.levels > 1 else 0):
        left += u * _into_cell(world, contact, link, origin, level)
    for level in range(contact.levels if contact.levels > 1 else 0):
        part = _into_cell(world, contact, link, origin, level)
        if left >= 0 and part > 0:
            cell, left = origin - origin % contact.levels + level, left - part
    return cell


@compiled
def infected_by(world: Any, hazard: Any, source: int, weight: float, seed: Any) -> int:
    """Whom a contact infects, or NONE. `weight` is that of all the source's ties."""
    contagion, link, cell = contagion_at(world, hazard.cause), link_at(world, hazard.link), 0
    contact = contact_at(world, contagion.contact)
    if contagion.kind == POOL:
        cell = _cell_met(world, contact, link, item(world, contact.cell_of, group_of(world, source)), uniform(seed, 1))
        if contagion.spawns:
            return _spawn(world, contagion, link, cell, child(seed, 2))
        target = _member(world, contact, link, cell, child(seed, 2))
    else:
        tie = _tie_at_weight(world, contact, link, source, weight * uniform(seed, 1))[1]
        target = neighbour(world, contact, contact.outward, source, tie)
    if target == NONE or not is_target(world, contagion, target):
        return NONE
    group, largest = group_of(world, target), _row(world, link, _LARGEST)[cell]
    own = personal(world, contagion.factor_own, target, group)
    if not has_ceiling(world, contagion.factor_own):
        allow_for(world, contagion, own)
    return target if uniform(seed, 3) * largest < _hazard_on(world, contagion, link, group) * own else NONE
