"""Transmission on a network that is drawn again each step, and never built.

Each agent has a stub for each of its ties, and a keyed shuffle pairs the stubs in each place. So an infectious agent's
partners are found one at a time, and only for the ties whose draw could transmit.
"""

import math
from typing import Any

import numpy as np

from ...backend.native import generator
from ...backend.native.intrinsics import compiled, inlined, ints, words
from ..agent_draws import draw, rounded, shuffled
from ..agent_memory import (
    agents_made,
    child,
    code_of,
    contact_at,
    each_member,
    group_of,
    is_alive,
    item,
    kept,
    link_at,
    members_of,
    plan_of,
    seed_of,
    size_of,
    uniform,
    value,
)
from ..interpreter import personal
from ..layout import NONE
from .infection_laws import Race, may_infect, strength_of, strongest_tie, try_tie

# The words that say which stubs a network holds: the seed that pairs them, the agents there were, and the step.
PAIRING, STUBBED, _STEP, _IS_LASTING = range(4)


@compiled
def give_stubs(world: Any, offset: int) -> None:
    """Put the living in order of place, and number their stubs in that order."""
    # The ties last for a declared step, however many inner steps that has.
    contact, step, made = contact_at(world, offset), world.step // plan_of(world).inner, agents_made(world)
    seed = seed_of(world, offset, step)
    built = words(kept(world, contact.built_at))
    is_current, built[PAIRING], built[_STEP] = built[_STEP] == step + 2, seed, step + 2
    if is_current or built[_IS_LASTING]:
        return
    starts, ends = words(kept(world, contact.starts_at)), words(kept(world, contact.ends_at))
    order, positions = ints(kept(world, contact.order_at)), ints(kept(world, contact.position_at))
    for place in range(contact.cells + 2):
        starts[place] = 0
    for agent in range(made):
        starts[item(world, contact.cell_of, group_of(world, agent)) + 2] += is_alive(world, agent)
    for place in range(contact.cells):
        starts[place + 2] += starts[place + 1]
    for agent in range(made):
        positions[agent] = NONE
        if is_alive(world, agent):
            place = item(world, contact.cell_of, group_of(world, agent))
            order[starts[place + 1]], positions[agent] = agent, starts[place + 1]
            starts[place + 1] += 1
    ends[0], is_lasting = 0, contact.is_lasting != 0
    for position in range(starts[contact.cells]):
        agent = order[position]
        group, own = group_of(world, agent), child(seed, agent)
        degree = max(value(world, contact.contacts, group), 0.0) * personal(world, contact.contacts_own, agent, group)
        if contact.dist != NONE:
            degree *= draw(world, contact.dist, agent, group, child(own, 1))
        is_lasting &= degree == math.floor(degree)
        ends[position + 1] = ends[position] + rounded(min(degree, made) if degree > 0 else 0.0, uniform(own, 0))
    built[STUBBED], built[_IS_LASTING] = made, is_lasting


@inlined
def _paired(key: Any, size: int, stub: int) -> int:
    other = shuffled(key, size, stub, 1) ^ 1
    return NONE if other >= size else shuffled(key, size, other, -1)


def pair_stubs(pairing: int, starts: int, ends: int, places: int, partners: int) -> int:
    """For Python: write the stub that each is paired with, or NONE."""
    for place in range(places):
        first = words(ends)[words(starts)[place]]
        size = words(ends)[words(starts)[place + 1]] - first
        for stub in range(size):
            other = _paired(child(np.uint64(pairing), -1 - place), size, stub)
            words(partners)[first + stub] = NONE if other == NONE else first + other
    return 0


@compiled
def partner(world: Any, contact: Any, stub: int) -> int:
    """The agent at the other end of a stub, or NONE for the odd one out."""
    starts, ends = words(kept(world, contact.starts_at)), words(kept(world, contact.ends_at))
    place, high = 0, contact.cells - 1
    while place < high:
        middle = (place + high) >> 1
        place, high = (place, middle) if ends[starts[middle + 1]] > stub else (middle + 1, high)
    low, high, pairing = starts[place], starts[place + 1] - 1, np.uint64(words(kept(world, contact.built_at))[PAIRING])
    other = _paired(child(pairing, -1 - place), ends[high + 1] - ends[low], stub - ends[low])
    if other == NONE:
        return NONE
    other += ends[low]
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if ends[middle + 1] > other else (middle + 1, high)
    return ints(kept(world, contact.order_at))[low]


@inlined
def stubs_of(world: Any, contact: Any, agent: int) -> tuple[int, int]:
    """The first of an agent's stubs, and the one after its last. Those born since they were given have none."""
    if agent >= words(kept(world, contact.built_at))[STUBBED]:
        return 0, 0
    position, ends = ints(kept(world, contact.position_at))[agent], words(kept(world, contact.ends_at))
    return (0, 0) if position == NONE else (ends[position], ends[position + 1])


@compiled
def meet(world: Any, race: Race) -> None:
    contagion, contact = race.contagion, contact_at(world, race.contagion.contact)
    give_stubs(world, contagion.contact)
    bound, is_target = (
        math.inf if race.is_single else strongest_tie(world, race),
        ints(world.table + 4 * contagion.is_target),
    )
    for i in range(size_of(world, contagion.links)):
        link = link_at(world, item(world, contagion.links, i))
        for j in range(size_of(world, link.blocks)):
            for source in each_member(world, members_of(world, link.blocks, j)):
                seed, (first, stop) = child(race.seed, source), stubs_of(world, contact, source)
                for stub in range(first, stop):
                    u = generator.uniform(child(seed, stub - first))
                    if u < bound:
                        target = partner(world, contact, stub)
                        if target != NONE and target != source and is_target[code_of(world, race.disease, target)]:
                            strength = strength_of(world, race, link, source, target, 1.0, 1.0)
                            if may_infect(race, u, strength, target):
                                try_tie(world, race, u, strength, source, target)
