"""Transmission on a static network, pushed from the infectious or pulled by the susceptible, with the same draws."""

from typing import Any

from ..native import generator
from ..native.machine import as_word, compiled, floats, inlined, ints, octets, words
from .infection import Race, may_infect, strength_of, try_tie
from .layout import NONE, UNDIRECTED
from .memory import (
    add_member,
    block_at,
    child,
    clear_set,
    contact_at,
    disease_at,
    has_member,
    item,
    kept,
    link_at,
    listed,
    next_members,
    plan_of,
    remove_member,
    scratch,
    size_of,
)
from .moves import network_part


@inlined
def _uniform(source_seed: Any, target: int, neighbours: Any, first: int, tie: int) -> float:
    """A tie's draw, by its target and by which repeat of it this is, which is the same at both its ends."""
    repeat = 0
    while tie - repeat > first and neighbours[tie - repeat - 1] == neighbours[tie]:
        repeat += 1
    return generator.uniform(child(source_seed, target + (repeat << 32)))


@inlined
def _strength(world: Any, race: Race, link: Any, source: int, target: int, weights: int, tie: int) -> float:
    if race.contagion.is_even:
        return floats(world.values)[link.strength]
    return strength_of(world, race, link, source, target, floats(weights)[tie] if weights else 1.0)


@compiled
def _network(world: Any, race: Race) -> tuple[Any, Any, int]:
    contact = contact_at(world, race.contagion.contact)
    for i in range(size_of(world, race.contagion.links) * race.contagion.is_even):
        link = link_at(world, item(world, race.contagion.links, i))
        floats(world.values)[link.strength] = strength_of(world, race, link, as_word(0), as_word(0), 1.0)
    weights = network_part(world, contact.ties, 2) if contact.is_weighted else 0
    return ints(network_part(world, contact.ties, 0)), ints(network_part(world, contact.ties, 1)), weights


@compiled
def _push_from(world: Any, race: Race, link: Any, members: int) -> None:
    starts, neighbours, weights = _network(world, race)
    codes, is_target = octets(kept(world, race.disease.codes_at)), ints(world.table + 4 * race.contagion.is_target)
    sources, tied, position = listed(world), plan_of(world).agents, as_word(0)
    while True:
        count, position = next_members(world, members, members, position)
        if not count:
            return
        for i in range(count):
            source = as_word(sources[i])
            if source >= tied:
                return
            seed, first = child(race.seed, source), as_word(starts[source])
            for tie in range(first, starts[source + 1]):
                target = as_word(neighbours[tie])
                if is_target[codes[target]]:
                    u = _uniform(seed, target, neighbours, first, tie)
                    strength = _strength(world, race, link, source, target, weights, tie)
                    if may_infect(race, u, strength, target):
                        try_tie(world, race, u, strength, source, target)


@compiled
def push(world: Any, race: Race) -> None:
    words(scratch(world, race.contagion.is_live_in))[0] = 0
    for i in range(size_of(world, race.contagion.links)):
        link = link_at(world, item(world, race.contagion.links, i))
        for j in range(size_of(world, link.blocks)):
            _push_from(world, race, link, kept(world, block_at(world, item(world, link.blocks, j)).set_at))


@compiled
def _announce(world: Any, race: Race, members: int) -> None:
    """Queue the neighbours of the infectious who have not done so since they last moved."""
    starts, neighbours, _ = _network(world, race)
    queue, announced = scratch(world, race.contagion.queue_in), scratch(world, race.contagion.announced_in)
    position = as_word(0)
    while True:
        count, position = next_members(world, members, members, position)
        if not count:
            return
        for i in range(count):
            source = as_word(listed(world)[i])
            if source < plan_of(world).agents and not has_member(world, announced, source):
                add_member(world, announced, source)
                for tie in range(starts[source], starts[source + 1]):
                    add_member(world, queue, as_word(neighbours[tie]))


@compiled
def _pull_into(world: Any, race: Race, members: int, queue: int) -> None:
    starts, neighbours, weights = _network(world, race)
    codes = octets(kept(world, disease_at(world, race.contagion.origin).codes_at))
    link_of, targets, tied = ints(world.table + 4 * race.contagion.link_of), listed(world), plan_of(world).agents
    position = as_word(0)
    while True:
        count, position = next_members(world, members, queue, position)
        if not count:
            return
        for i in range(count):
            target = as_word(targets[i])
            if target >= tied:
                return
            first, is_exposed = as_word(starts[target]), False
            for tie in range(first, starts[target + 1]):
                source = as_word(neighbours[tie])
                if link_of[codes[source]] != NONE:
                    is_exposed, u = True, _uniform(child(race.seed, source), target, neighbours, first, tie)
                    strength = _strength(
                        world, race, link_at(world, link_of[codes[source]]), source, target, weights, tie
                    )
                    if may_infect(race, u, strength, target):
                        try_tie(world, race, u, strength, source, target)
            if not is_exposed and queue != members:
                remove_member(world, queue, target)


@compiled
def pull(world: Any, race: Race) -> None:
    """On an undirected network, a queue holds everyone with an infectious neighbour, so the rest can be passed over."""
    contagion = race.contagion
    is_queued = contagion.kind == UNDIRECTED
    if is_queued and not words(scratch(world, contagion.is_live_in))[0]:
        words(scratch(world, contagion.is_live_in))[0] = 1
        clear_set(world, scratch(world, contagion.queue_in))
        clear_set(world, scratch(world, contagion.announced_in))
    for i in range(size_of(world, contagion.links) * is_queued):
        blocks = link_at(world, item(world, contagion.links, i)).blocks
        for j in range(size_of(world, blocks)):
            _announce(world, race, kept(world, block_at(world, item(world, blocks, j)).set_at))
    for i in range(size_of(world, contagion.targets)):
        members = kept(world, block_at(world, item(world, contagion.targets, i)).set_at)
        _pull_into(world, race, members, scratch(world, contagion.queue_in) if is_queued else members)
