"""The exits that need no contact: competing rates, in one draw for each agent, and dwell times that are due."""

import math
from typing import Any

from ..native import generator
from ..native.machine import as_word, compiled, floats, ints
from .layout import NONE
from .memory import block_at, child, group_of, kept, listed, next_members, plan_of, seed_of, size_of
from .moves import exit_by_rate, propose, total_rate

# Where in its step a dwell time ends, against other exits.
_MIDDLE = 0.5


@compiled
def _may_leave(world: Any, block: Any) -> bool:
    """Work out the total rate in each group, which stands for everyone's unless they have traits."""
    values, plan, is_any = floats(world.values), plan_of(world), block.is_personal != 0
    for group in range(0 if block.is_personal else plan.groups):
        values[block.total + group] = total_rate(world, block, as_word(0), group)
        is_any |= values[block.total + group] > 0 and floats(kept(world, plan.counts_at))[block.counts + group] > 0
    return is_any


@compiled
def propose_exits(world: Any, disease: Any, offset: int) -> None:
    block = block_at(world, offset)
    has_rates, has_dwells = (
        size_of(world, block.rates) > 0 and _may_leave(world, block),
        size_of(world, block.dwells) > 0,
    )
    if not has_rates and not has_dwells:
        return
    members, seed, position = kept(world, block.set_at), seed_of(world, offset, world.step), as_word(0)
    agents, totals, dt = listed(world), floats(world.values + 8 * block.total), world.dt
    is_even = not block.is_personal and plan_of(world).groups == 1
    while True:
        count, position = next_members(world, members, members, position)
        if not count:
            return
        total = totals[0]
        for i in range(count * has_rates):
            agent = as_word(agents[i])
            if not is_even:
                group = group_of(world, agent)
                total = total_rate(world, block, agent, group) if block.is_personal else totals[group]
            own = child(seed, agent)
            u = generator.uniform(own)
            # An exponential is at least its uniform, which spares most agents the logarithm.
            if u < total * dt and -math.log1p(-u) < total * dt:
                time = -math.log1p(-u) / (total * dt)
                propose(world, disease, agent, time, exit_by_rate(world, block, agent, total, own), as_word(NONE))
        for i in range(count * has_dwells):
            agent = as_word(agents[i])
            if ints(kept(world, disease.dues_at))[agent] == world.step:
                propose(
                    world, disease, agent, _MIDDLE, as_word(ints(kept(world, disease.exits_at))[agent]), as_word(NONE)
                )
