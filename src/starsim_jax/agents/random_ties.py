"""Transmission on a network that is drawn again each step, and never built.

Each agent has a stub for each of its ties, and a keyed shuffle pairs the stubs in each place. So an infectious agent's
partners are found one at a time, and only for the ties whose draw could transmit.
"""

import math
from typing import Any

from ..native import generator
from ..native.machine import compiled, ints, words
from .infection import Race, may_infect, strength_of, strongest_tie, try_tie
from .laws import draw, rounded, shuffled
from .layout import AGENTS_MADE, NONE, NOWHERE
from .memory import (
    child,
    code_of,
    contact_at,
    group_of,
    item,
    link_at,
    listed,
    members_of,
    next_members,
    scratch,
    seed_of,
    size_of,
    uniform,
    value,
)

_FOR_GOOD = -1


@compiled
def _give_stubs(world: Any, race: Race, contact: Any, seed: Any) -> None:
    """Put the living in order of place, and number their stubs in that order."""
    built, made = words(scratch(world, contact.built_in)), words(world.kept)[AGENTS_MADE]
    if built[0] == _FOR_GOOD or built[0] == world.step + 1:
        return
    starts, ends = words(scratch(world, contact.starts_in)), words(scratch(world, contact.ends_in))
    order, positions = ints(scratch(world, contact.order_in)), ints(scratch(world, contact.position_in))
    for place in range(contact.cells + 2):
        starts[place] = 0
    for agent in range(made):
        starts[item(world, contact.cell_of, group_of(world, agent)) + 2] += (
            code_of(world, race.disease, agent) != NOWHERE
        )
    for place in range(contact.cells):
        starts[place + 2] += starts[place + 1]
    for agent in range(made):
        if code_of(world, race.disease, agent) != NOWHERE:
            place = item(world, contact.cell_of, group_of(world, agent))
            order[starts[place + 1]], positions[agent] = agent, starts[place + 1]
            starts[place + 1] += 1
    ends[0], is_lasting = 0, contact.is_lasting != 0
    for position in range(starts[contact.cells]):
        agent = order[position]
        degree, own = max(value(world, contact.contacts, group_of(world, agent)), 0.0), child(seed, agent)
        if contact.law != NONE:
            degree *= draw(world, contact.law, group_of(world, agent), child(own, 1))
        is_lasting &= degree == math.floor(degree)
        ends[position + 1] = ends[position] + rounded(min(degree, made) if degree > 0 else 0.0, uniform(own, 0))
    built[0] = _FOR_GOOD if is_lasting else world.step + 1


@compiled
def _partner(world: Any, contact: Any, place: int, stub: int, seed: Any) -> int:
    """The agent at the other end of a stub, or NONE for the odd one out."""
    starts, ends = words(scratch(world, contact.starts_in)), words(scratch(world, contact.ends_in))
    low, high, key = starts[place], starts[place + 1] - 1, child(seed, -1 - place)
    first, size = ends[low], ends[high + 1] - ends[low]
    other = shuffled(key, size, stub - first, 1) ^ 1
    if other >= size:
        return NONE
    other = first + shuffled(key, size, other, -1)
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if ends[middle + 1] > other else (middle + 1, high)
    return ints(scratch(world, contact.order_in))[low]


@compiled
def meet(world: Any, race: Race) -> None:
    contagion, contact = race.contagion, contact_at(world, race.contagion.contact)
    pairing, is_target = (
        seed_of(world, contagion.contact, world.step),
        ints(world.table + 4 * contagion.is_target),
    )
    _give_stubs(world, race, contact, pairing)
    bound = math.inf if race.is_single else strongest_tie(world, race)
    ends, positions = words(scratch(world, contact.ends_in)), ints(scratch(world, contact.position_in))
    for i in range(size_of(world, contagion.links)):
        link = link_at(world, item(world, contagion.links, i))
        for j in range(size_of(world, link.blocks)):
            members, position = members_of(world, link.blocks, j), 0
            while True:
                count, position = next_members(world, members, members, position)
                if not count:
                    break
                for k in range(count):
                    source = listed(world)[k]
                    group, seed, first = group_of(world, source), child(race.seed, source), ends[positions[source]]
                    for stub in range(first, ends[positions[source] + 1]):
                        u = generator.uniform(child(seed, stub - first))
                        if u < bound:
                            target = _partner(world, contact, item(world, contact.cell_of, group), stub, pairing)
                            if target != NONE and target != source and is_target[code_of(world, race.disease, target)]:
                                strength = strength_of(world, race, link, source, target, 1.0)
                                if may_infect(race, u, strength, target):
                                    try_tie(world, race, u, strength, source, target)
