"""The exits that need no contact: competing rates, in one draw for each agent, and dwell times that are due."""

import math
from typing import Any

from ..backend.native import generator
from ..backend.native.intrinsics import compiled, floats, ints
from .agent_memory import (
    batches_of,
    block_at,
    child,
    exit_at,
    group_of,
    item,
    kept,
    listed,
    plan_of,
    seed_of,
    shortlist,
    size_of,
    time_within,
    value,
)
from .agent_moves import exit_by_rate, propose, total_rate
from .interpreter import ceiling
from .layout import NONE

# Where in its step a dwell time ends, against other exits.
_MIDDLE = 0.5


@compiled
def _largest_rate(world: Any, block: Any) -> float:
    """Work out the total rate in each group: everyone's or, if rates are personal, the most that anyone's can be."""
    values, plan, largest = floats(world.values), plan_of(world), 0.0
    for group in range(plan.groups):
        values[block.total + group] = 0.0
        for i in range(size_of(world, block.rates)):
            exit = exit_at(world, item(world, block.rates, i))
            values[block.total + group] += max(value(world, exit.rate, group), 0.0) * ceiling(
                world, exit.rate_own, group
            )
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
    members, seed = kept(world, block.set_at), seed_of(world, offset, world.step)
    agents, dues, exits = listed(world), ints(kept(world, disease.dues_at)), ints(kept(world, disease.exits_at))
    chance = -math.expm1(-largest * world.dt)
    for count in batches_of(world, members, members):
        for i in range(count * has_dwells):
            if dues[agents[i]] == world.step:
                propose(world, disease, agents[i], _MIDDLE, exits[agents[i]], NONE)
        for i in range(shortlist(world, count, seed, chance * (1 + 1e-9))):
            agent = agents[i]
            group, own = group_of(world, agent), child(seed, agent)
            total, u = value(world, block.total, group), generator.uniform(own)
            if block.is_personal and u < total * world.dt:
                total = total_rate(world, block, agent, group)
            # With nothing to race, only whether it happens matters, and the commonest case needs no logarithm.
            time = u / chance if total == largest and not block.is_raced else time_within(u, total * world.dt)
            if time < 1:
                propose(world, disease, agent, time, exit_by_rate(world, block, agent, group, total, own), NONE)
