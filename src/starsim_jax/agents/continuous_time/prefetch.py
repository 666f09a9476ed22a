"""Asking for the memory that events will need, while they are still a few bins off. No result depends on it.

A processor drops such requests if many come at once, so each event takes three others one turn further: it asks for
one's record, for whom the second's contact is with, and for the third's target.
"""

import math
import mmap
from typing import Any

import numpy as np
from numba import types

from ...backend.native.intrinsics import compiled, inlined, ints, octets, prefetch, words
from ..agent_memory import (
    child,
    contact_at,
    contagion_at,
    disease_at,
    hazard_at,
    item,
    kept,
    plan_of,
    scratch,
    size_of,
    stay_address,
    uniform,
)
from ..agent_moves import network_part
from ..layout import BY_CONTACT, DIRECTED, FORESEEN, NONE, POOL, UNDIRECTED
from ..transmission.contact_events import is_target, target_disease
from ..transmission.neighbours import span_of
from .event_queue import agents_in_bin, event_address, event_of

# With more agents than this, most of the time would go in waiting for their memory.
CACHED = 40_000
_BINS_AHEAD, _EVENTS_A_TURN = 5, 3


@inlined
def fetch_agent(world: Any, agent: int) -> None:
    """What it takes to move an agent, and to find its next event."""
    plan = plan_of(world)
    disease = disease_at(world, item(world, plan.diseases, 0))
    prefetch(octets(event_address(world, agent)), 0)
    prefetch(octets(stay_address(world, disease, agent)), 0)
    prefetch(octets(kept(world, disease.codes_at)), agent)
    if plan.groups > 1:
        prefetch(ints(kept(world, plan.groups_at)), agent)
    for i in range(size_of(world, plan.undirected)):
        prefetch(ints(words(scratch(world, 0))[i]), agent)


@inlined
def _fetch_target(world: Any, agent: int, is_last: bool) -> None:
    """If an agent's event is a contact, this is whom `infected_by` tries first, where that takes no search."""
    event, target = event_of(world, agent), NONE
    if event.time == math.inf or event.cause < 0 or hazard_at(world, event.cause).kind < BY_CONTACT:
        return
    contagion, seed = contagion_at(world, hazard_at(world, event.cause).cause), np.uint64(event.seed)
    contact = contact_at(world, contagion.contact)
    if contagion.kind == POOL and not contagion.spawns:
        target = int(uniform(child(seed, 2), 0) * plan_of(world).agents)
        prefetch(octets(kept(world, target_disease(world, contagion).codes_at)), target)
        target = target if is_last and is_target(world, contagion, target) else NONE
    elif contagion.kind in (UNDIRECTED, DIRECTED) and not contact.is_weighted:
        first, stop = span_of(world, contact, contact.outward, agent)
        neighbours, tie = ints(network_part(world, contact.outward, 1)), first + int(uniform(seed, 1) * (stop - first))
        prefetch(neighbours, tie)
        target = neighbours[tie] if is_last and tie < stop else NONE
    if target != NONE:
        fetch_agent(world, target)


@compiled
def look_ahead(world: Any) -> None:
    """Take up the next agent in the bins ahead, unless they are too far off."""
    if world.far_bin <= world.bin:
        world.far_bin, world.far_place = world.bin + 1, 0
    agents, count = agents_in_bin(world, world.far_bin)
    while world.far_place >= count:
        if world.far_bin >= world.bin + _BINS_AHEAD:
            return
        world.far_bin, world.far_place = world.far_bin + 1, 0
        agents, count = agents_in_bin(world, world.far_bin)
    ring, turn, agent = ints(scratch(world, plan_of(world).foreseen_in)), world.foreseen, agents[world.far_place]
    ring[turn & (FORESEEN - 1)], world.foreseen, world.far_place = agent, turn + 1, world.far_place + 1
    fetch_agent(world, agent)
    if turn >= 2 * _EVENTS_A_TURN:
        _fetch_target(world, ring[(turn - _EVENTS_A_TURN) & (FORESEEN - 1)], False)
        _fetch_target(world, ring[(turn - 2 * _EVENTS_A_TURN) & (FORESEEN - 1)], True)


# Large pages for the agents' memory. Events visit it at random, and small pages would each have to be looked up.


_PAGE, _ADVICE = 2**21, getattr(mmap, "MADV_HUGEPAGE", 0)

if _ADVICE:
    _madvise: Any = types.ExternalFunction("madvise", types.int32(types.int64, types.int64, types.int32))

    @compiled
    def use_large_pages(address: int, size: int) -> None:
        """As NumPy does for its own arrays. It is only advice, so a refusal changes nothing."""
        first = (address + _PAGE - 1) & -_PAGE
        if size >= 2 * _PAGE:
            _madvise(first, (address + size - first) & -_PAGE, types.int32(_ADVICE))

else:

    @compiled
    def use_large_pages(address: int, size: int) -> None:
        """Only Linux takes such advice."""
