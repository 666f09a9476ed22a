"""Transmission on a static network, pushed from the infectious or pulled by the susceptible, with the same draws."""

from typing import Any, NamedTuple

import numpy as np

from ...backend.native import generator
from ...backend.native.intrinsics import compiled, floats, inlined, ints, octets, prefetch, words
from ..agent_memory import (
    add_member,
    batches_of,
    child,
    clear_set,
    code_of,
    contact_at,
    disease_at,
    each_member,
    has_member,
    item,
    kept,
    link_at,
    listed,
    members_of,
    plan_of,
    remove_member,
    scratch,
    size_of,
    threshold,
    top_bits,
    value,
)
from ..agent_moves import network_part
from ..layout import BATCH, UNDIRECTED
from .infection_laws import LOG_2, Race, halvings, may_infect, strength_of, strongest_tie, try_tie

# An odd number with no relation to the generator's own step (the fraction of the root of 3).
_BY_SOURCE = np.uint64(0xBB67AE8584CAA73B)
_AHEAD, _LOW_HALF = 8, 2**32 - 1


class TieBatch(NamedTuple):
    """A network's lists, and a batch of ties from a source to a target: each one's number, under its list's owner."""

    starts: Any
    neighbours: Any
    weights: int
    batch: Any


@inlined
def _network(world: Any, race: Race) -> TieBatch:
    contact, batch = contact_at(world, race.contagion.contact), words(scratch(world, plan_of(world).batch_in))
    starts, neighbours = ints(network_part(world, contact.ties, 0)), ints(network_part(world, contact.ties, 1))
    return TieBatch(starts, neighbours, network_part(world, contact.ties, 2) if contact.is_weighted else 0, batch)


@inlined
def _bits(race: Race, network: TieBatch, entry: int, is_pushed: bool, has_repeats: bool) -> tuple[int, int, Any]:
    """A tie's source, target and draw. That is by its two ends and by which repeat it is, so either end finds it."""
    owner, tie = entry >> 32, entry & _LOW_HALF
    other, repeat = network.neighbours[tie], 0
    while has_repeats and tie - repeat > network.starts[owner] and network.neighbours[tie - repeat - 1] == other:
        repeat += 1
    source, target = (owner, other) if is_pushed else (other, owner)
    return source, target, child(race.seed + _BY_SOURCE * np.uint64(source), target + (repeat << 32))


@inlined
def _shortlist(
    race: Race, network: TieBatch, count: int, limit: Any, is_pushed: bool, is_single: bool, has_repeats: bool
) -> int:
    """Keep, without a branch, the ties whose draw could transmit."""
    left = 0
    for i in range(count):
        network.batch[left] = entry = network.batch[i]
        _, target, bits = _bits(race, network, entry, is_pushed, has_repeats)
        left += top_bits(bits) < (limit * np.uint64(halvings(race, target)) if is_single else limit)
    return left


@compiled
def _try_batch(world: Any, race: Race, network: TieBatch, count: int, strongest: float, is_pushed: bool) -> None:
    contagion, limit = race.contagion, threshold(strongest * LOG_2 if race.is_single else strongest)
    has_repeats, link_of = (
        contact_at(world, contagion.contact).has_repeats != 0,
        ints(world.table + 4 * contagion.link_of),
    )
    # The usual cases get loops of their own, with nothing left to decide in them.
    if has_repeats or not is_pushed:
        count = _shortlist(race, network, count, limit, is_pushed, race.is_single, has_repeats)
    elif race.is_single:
        count = _shortlist(race, network, count, limit, True, True, False)
    else:
        count = _shortlist(race, network, count, limit, True, False, False)
    for i in range(count):
        source, target, bits = _bits(race, network, network.batch[i], is_pushed, has_repeats)
        link, u = (
            link_at(world, link_of[code_of(world, disease_at(world, contagion.origin), source)]),
            generator.uniform(bits),
        )
        if contagion.is_even:
            strength = value(world, link.strength, 0)
        else:
            weight = floats(network.weights)[network.batch[i] & _LOW_HALF] if network.weights else 1.0
            strength = strength_of(world, race, link, source, target, weight, 1.0)
        if contagion.is_even or may_infect(race, u, strength, target):
            try_tie(world, race, u, strength, source, target)


@compiled
def _sweep(world: Any, race: Race, members: int, queue: int, strongest: float, is_pushed: bool) -> None:
    """Try the ties of the agents in both sets: to targets if they push, and from sources if they pull."""
    contagion, network, agents, tied = race.contagion, _network(world, race), listed(world), plan_of(world).agents
    starts, neighbours, _, batch = network
    codes = octets(kept(world, (race.disease if is_pushed else disease_at(world, contagion.origin)).codes_at))
    is_wanted = ints(world.table + 4 * (contagion.is_target if is_pushed else contagion.is_source))
    size = 0
    for count in batches_of(world, members, queue):
        # Those born during the run come last, and have no ties.
        while count and agents[count - 1] >= tied:
            count -= 1
        if not count:
            break
        for i in range(count):
            owner = agents[i]
            prefetch(neighbours, starts[agents[min(i + _AHEAD, count - 1)]])
            first, stop, is_exposed = starts[owner], starts[owner + 1], False
            while first < stop:
                if size >= BATCH // 2:
                    _try_batch(world, race, network, size, strongest, is_pushed)
                    size = 0
                before, last = size, min(stop, first + BATCH // 2)
                for tie in range(first, last):
                    batch[size] = (owner << 32) + tie
                    size += is_wanted[codes[neighbours[tie]]]
                first, is_exposed = last, is_exposed | (size > before)
            if queue != members and not is_exposed:
                remove_member(world, queue, owner)
    _try_batch(world, race, network, size, strongest, is_pushed)


@compiled
def push(world: Any, race: Race) -> None:
    words(scratch(world, race.contagion.is_live_in))[0] = 0
    strongest = strongest_tie(world, race)
    for i in range(size_of(world, race.contagion.links)):
        link = link_at(world, item(world, race.contagion.links, i))
        for j in range(size_of(world, link.blocks)):
            members = members_of(world, link.blocks, j)
            _sweep(world, race, members, members, strongest, True)


@compiled
def _announce(world: Any, race: Race, members: int) -> None:
    """Queue the neighbours of the infectious who have not done so since they last moved."""
    starts, neighbours, _, _ = _network(world, race)
    queue, announced = scratch(world, race.contagion.queue_in), scratch(world, race.contagion.announced_in)
    for source in each_member(world, members):
        if source < plan_of(world).agents and not has_member(world, announced, source):
            add_member(world, announced, source)
            for tie in range(starts[source], starts[source + 1]):
                add_member(world, queue, neighbours[tie])


@compiled
def pull(world: Any, race: Race) -> None:
    """On an undirected network, a queue holds everyone with an infectious neighbour, so the rest can be passed over."""
    contagion = race.contagion
    is_queued, strongest = contagion.kind == UNDIRECTED, strongest_tie(world, race)
    if is_queued and not words(scratch(world, contagion.is_live_in))[0]:
        words(scratch(world, contagion.is_live_in))[0] = 1
        clear_set(world, scratch(world, contagion.queue_in))
        clear_set(world, scratch(world, contagion.announced_in))
    for i in range(size_of(world, contagion.links) * is_queued):
        blocks = link_at(world, item(world, contagion.links, i)).blocks
        for j in range(size_of(world, blocks)):
            _announce(world, race, members_of(world, blocks, j))
    for i in range(size_of(world, contagion.targets)):
        members = members_of(world, contagion.targets, i)
        _sweep(
            world,
            race,
            members,
            scratch(world, contagion.queue_in) if is_queued else members,
            strongest,
            False,
        )
