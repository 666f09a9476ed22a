"""Lasting ties: partnerships, and mothers with their children. Each agent's ties are a linked list."""

from typing import Any

from ...backend.native.intrinsics import compiled, floats, inlined, ints, octets, prefetch, record_of, words
from ..agent_memory import (
    batches_of,
    child,
    code_of,
    contact_at,
    disease_at,
    fail,
    group_of,
    item,
    kept,
    link_at,
    listed,
    members_of,
    partnerships_at,
    plan_of,
    size_of,
    uniform,
)
from ..agent_moves import touch
from ..interpreter import personal
from ..layout import CROWDED, MATERNAL, NONE, NOWHERE
from ..records import Tie
from ..transmission.infection_laws import Race, may_infect, strength_of, try_tie
from .turnover import note_cut, turnover_of

# The words of a network's header: the ties ever used, and one more than the first that is free again.
USED, _FREE = range(2)
# How many agents ahead memory is asked for.
AHEAD = 8
_TIE_BYTES, _tie_at = Tie.dtype.itemsize, record_of(Tie.dtype)


@inlined
def tie_of(world: Any, network: Any, end: int) -> Any:
    return _tie_at(kept(world, network.ties_at) + _TIE_BYTES * (end >> 1))


@inlined
def first_end(world: Any, network: Any, agent: int) -> int:
    """Memory starts as zeros, so it holds one more than the end."""
    return ints(kept(world, network.first_at))[agent] - 1


@inlined
def next_end(world: Any, network: Any, end: int) -> int:
    return tie_of(world, network, end).after[end & 1]


@inlined
def far_agent(world: Any, network: Any, end: int) -> int:
    return tie_of(world, network, end).agents[1 - (end & 1)]


@compiled
def join(world: Any, network: Any, one: int, other: int, until: float, acts: float) -> None:
    header = words(kept(world, network.header_at))
    number = header[_FREE] - 1 if header[_FREE] else header[USED]
    if number >= network.capacity:
        fail(world, CROWDED)
        return
    tie = tie_of(world, network, 2 * number)
    if header[_FREE]:
        header[_FREE] = tie.after[0]
    else:
        header[USED] += 1
    tie.until, tie.acts = until, acts
    for side in range(2):
        agent = other if side else one
        tie.agents[side], tie.after[side] = agent, first_end(world, network, agent)
        ints(kept(world, network.first_at))[agent] = 2 * number + side + 1
        floats(kept(world, network.partners_at))[agent] += 1
        touch(world, agent)


@compiled
def _part(world: Any, network: Any, number: int) -> None:
    tie, header = tie_of(world, network, 2 * number), words(kept(world, network.header_at))
    for side in range(2):
        agent, end = tie.agents[side], 2 * number + side
        before = first_end(world, network, agent)
        if before == end:
            ints(kept(world, network.first_at))[agent] = tie.after[side] + 1
        else:
            while next_end(world, network, before) != end:
                before = next_end(world, network, before)
            tie_of(world, network, before).after[before & 1] = tie.after[side]
        floats(kept(world, network.partners_at))[agent] -= 1
        touch(world, agent)
    tie.agents[0], tie.after[0], header[_FREE] = NONE, header[_FREE], number + 1


@compiled
def end_ties(world: Any, network: Any) -> None:
    codes = octets(kept(world, disease_at(world, item(world, plan_of(world).diseases, 0)).codes_at))
    ties, now, has_condition = kept(world, network.ties_at), world.now, size_of(world, network.lasts) > 0
    is_chosen, former = size_of(world, network.sides) > 0, ints(kept(world, network.former_at))
    held = lapsed = 0
    for number in range(words(kept(world, network.header_at))[USED]):
        tie = _tie_at(ties + _TIE_BYTES * number)
        one, other = tie.agents[0], tie.agents[1]
        held += one != NONE
        if one != NONE and (
            (tie.until <= now) | (codes[one] == NOWHERE) | (codes[other] == NOWHERE)
            or (has_condition and not personal(world, network.lasts, other, group_of(world, other)))
        ):
            if tie.until <= now:
                lapsed += 1
            elif is_chosen:
                note_cut(world, network, one, codes[one] != NOWHERE)
                note_cut(world, network, other, codes[other] != NOWHERE)
            if is_chosen and network.is_limited:
                former[one], former[other] = other + 1, one + 1
            _part(world, network, number)
    turnover = turnover_of(world, network)
    turnover.held, turnover.lapsed = 2.0 * held, turnover.lapsed + 2.0 * lapsed


@inlined
def acts_along(world: Any, contact: Any, ties_at: int, end: int) -> float:
    """The acts per unit time by which the agent at this end can infect the other. A child cannot infect its mother."""
    if contact.kind == MATERNAL and end & 1:
        return 0.0
    acts = tie_of(world, partnerships_at(world, contact.partnerships), end).acts
    return acts if ties_at == NONE else acts * floats(kept(world, ties_at))[end]


@inlined
def _fetch_ties(world: Any, network: Any, agent: int) -> None:
    prefetch(octets(kept(world, network.ties_at)), _TIE_BYTES * (first_end(world, network, agent) >> 1))


@compiled
def spread(world: Any, race: Race) -> None:
    contagion, contact = race.contagion, contact_at(world, race.contagion.contact)
    network, is_target = partnerships_at(world, contact.partnerships), ints(world.table + 4 * contagion.is_target)
    for i in range(size_of(world, contagion.links)):
        link = link_at(world, item(world, contagion.links, i))
        for j in range(size_of(world, link.blocks)):
            members = members_of(world, link.blocks, j)
            for count in batches_of(world, members, members):
                for k in range(count):
                    _fetch_ties(world, network, listed(world)[min(k + AHEAD, count - 1)])
                    source = listed(world)[k]
                    end = first_end(world, network, source)
                    while end != NONE:
                        target = far_agent(world, network, end)
                        if is_target[code_of(world, race.disease, target)]:
                            acts, u = (
                                acts_along(world, contact, link.ties_at, end),
                                uniform(child(race.seed, source), target),
                            )
                            strength = strength_of(world, race, link, source, target, 1.0, acts)
                            if may_infect(race, u, strength, target):
                                try_tie(world, race, u, strength, source, target)
                        end = next_end(world, network, end)
