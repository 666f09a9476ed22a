"""Putting agents in order. Numba's own sort would add seconds to the first run."""

from typing import Any

from ..native.machine import compiled, floats, inlined, ints
from .memory import plan_of, scratch

KEYS = 3


@inlined
def keys_of(world: Any, agent: int) -> Any:
    return floats(scratch(world, plan_of(world).keys_in + KEYS * agent))


@inlined
def _precedes(world: Any, agent: int, other: int) -> bool:
    own, theirs = keys_of(world, agent), keys_of(world, other)
    return (
        own[0] < theirs[0] if own[0] != theirs[0] else own[1] < theirs[1] if own[1] != theirs[1] else own[2] < theirs[2]
    )


@compiled
def sort_by_keys(world: Any, address: int, count: int) -> None:
    """A heap sort of the agents listed at an address, by each of their keys in turn."""
    agents, start = ints(address), count >> 1
    while count > 1:
        if start:
            start -= 1
        else:
            count -= 1
            agents[0], agents[count] = agents[count], agents[0]
        root = start
        while 2 * root + 1 < count:
            later = 2 * root + 1
            later += later + 1 < count and _precedes(world, agents[later], agents[later + 1])
            if not _precedes(world, agents[root], agents[later]):
                break
            agents[root], agents[later], root = agents[later], agents[root], later
