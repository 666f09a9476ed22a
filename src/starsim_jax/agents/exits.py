"""The exits that need no contact: competing rates, in one draw for each agent, and dwell times that are due."""

import math
from typing import Any

from ..native import generator
from ..native.machine import compiled, floats, ints
from .layout import NONE
from .memory import (
    block_at,
    child,
    group_of,
    kept,
    listed,
    next_members,
    plan_of,
    seed_of,
    shortlist,
    size_of,
    time_within,
    value,
)
from .moves import exit_by_rate, propose, total_rate

# Where in its step a dwell time ends, against other exits.
_MIDDLE = 0.5


@compiled
def _largest_rate(world: Any, block: Any) -> float:
    """Work out the total rate in each group, which stands for everyone's unless they have traits."""
    values, plan, largest = floats(world.values), plan_of(world), math.inf if block.is_personal else 0.0
    for group in range(0 if block.is_personal else plan.groups):
        values[block.total + group] = total_rate(world, block, 0, group)
        if floats(kept(world, plan.counts_at))[block.counts + group] > 0:
            largest = max(largest, values[block.total + group])
    return largest


@compiled
def propose_exits(world: Any, disease: Any, offset: int) -> None:
    block = block_at(world, offset)
    largest, has_dwells = (
        _largest_rate(world, block) if size_of(world, block.rates) else 0.0,
        size_of(world, block.dwells) > 0,
    )
    if not largest and not has_dwells:
        return
    members, seed, position = kept(world, block.set_at), seed_of(world, offset, world.step), 0
    agents, dues, exits = listed(world), ints(kept(world, disease.dues_at)), ints(kept(world, disease.exits_at))
    chance = -math.expm1(-largest * world.dt)
    while True:
        count, position = next_members(world, members, members, position)
        if not count:
            return
        for i in range(count * has_dwells):
            if dues[agents[i]] == world.step:
                propose(world, disease, agents[i], _MIDDLE, exits[agents[i]], NONE)
        for i in range(shortlist(world, count, seed, chance * (1 + 1e-9))):
            agent = agents[i]
            group, own = group_of(world, agent), child(seed, agent)
            total = total_rate(world, block, agent, group) if block.is_personal else value(world, block.total, group)
            u = generator.uniform(own)
            # With nothing to race, only whether it happens matters, and the commonest case needs no logarithm.
            time = u / chance if total == largest and not block.is_raced else time_within(u, total * world.dt)
            if time < 1:
                propose(world, disease, agent, time, exit_by_rate(world, block, agent, total, own), NONE)
