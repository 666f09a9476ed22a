"""Walking one agent's ties, in any kind of network. A tie is a number, and NONE follows the last."""

from typing import Any

from ...backend.native.intrinsics import compiled, floats, inlined, ints
from ..agent_memory import partnerships_at, plan_of
from ..agent_moves import network_part
from ..layout import NONE, PARTNERS, RANDOM
from ..partnerships.tie_lists import acts_along, far_agent, first_end, next_end
from .random_networks import partner, stubs_of


@inlined
def span_of(world: Any, contact: Any, lists: int, agent: int) -> tuple[int, int]:
    """Where an agent's ties lie, in a random network or in the static one with these `lists`."""
    if contact.kind == RANDOM:
        return stubs_of(world, contact, agent)
    if agent >= plan_of(world).agents:
        return 0, 0
    starts = ints(network_part(world, lists, 0))
    return int(starts[agent]), int(starts[agent + 1])


@compiled
def next_tie(world: Any, contact: Any, lists: int, agent: int, tie: int) -> int:
    """After NONE comes the first."""
    if contact.kind >= PARTNERS:
        network = partnerships_at(world, contact.partnerships)
        return first_end(world, network, agent) if tie == NONE else next_end(world, network, tie)
    first, stop = span_of(world, contact, lists, agent)
    tie = first if tie == NONE else tie + 1
    return tie if tie < stop else NONE


@compiled
def neighbour(world: Any, contact: Any, lists: int, agent: int, tie: int) -> int:
    """The agent at the other end, or NONE."""
    if contact.kind >= PARTNERS:
        return far_agent(world, partnerships_at(world, contact.partnerships), tie)
    if contact.kind != RANDOM:
        return ints(network_part(world, lists, 1))[tie]
    other = partner(world, contact, tie)
    return NONE if other == agent else other


@inlined
def weight_of(world: Any, contact: Any, lists: int, ties_at: int, tie: int) -> float:
    if contact.kind >= PARTNERS:
        return acts_along(world, contact, ties_at, tie)
    return floats(network_part(world, lists, 2))[tie] if contact.is_weighted else 1.0
