"""The values by group: loading those that JAX worked out for a time, and working out those that read the counts."""

import math
from typing import Any

from ..backend.native.bridge import argument, lane_of, length
from ..backend.native.intrinsics import compiled, floats, inlined, ints
from ..backend.native.register_machine import Machine, load, refresh
from . import layout
from .agent_memory import fail, item, kept, plan_of, size_of
from .layout import NONE

# A count that a rate reads may be out of date by this share.
_STALE_COUNT = 5e-4


@compiled
def load_row(world: Any, row: int) -> None:
    """The first rows are the middles of the call's steps, and any others those of their slots."""
    loads, coefficients = argument(world.frame, layout.LOADS), argument(world.frame, layout.COEFFICIENTS)
    copies = ints(lane_of(loads, world.lane, 4))
    load(floats(world.values), copies, length(loads, 1), floats(lane_of(coefficients, world.lane, 8)), 0, row)


@inlined
def _people_in(world: Any, counts: Any, pool: int, group: int) -> float:
    """Rates read people, of whom each agent stands for `scale`."""
    agents = 0.0
    for j in range(1, size_of(world, pool)):
        agents += counts[item(world, pool, j) + group]
    return agents * world.scale


@compiled
def work_out_rates(world: Any, counts: Any) -> None:
    plan, values = plan_of(world), floats(world.values)
    for i in range(size_of(world, plan.fills)):
        pool = item(world, plan.fills, i)
        for group in range(plan.groups):
            values[item(world, pool, 0) + group] = _people_in(world, counts, pool, group)
    refresh(Machine(values, ints(world.table + 4 * plan.code), ints(world.table), world.slack), plan.instructions)
    for i in range(0, size_of(world, plan.checked), 2):
        register, exposed = item(world, plan.checked, i), item(world, plan.checked, i + 1)
        for group in range(plan.groups):
            if not -world.slack < values[register + group] < math.inf and (exposed == NONE or counts[exposed + group]):
                fail(world, layout.BAD_VALUE)


@inlined
def has_drifted(world: Any, group: int) -> bool:
    """Whether any count that the rates read in a group has changed enough to matter."""
    plan, drifted = plan_of(world), False
    for i in range(size_of(world, plan.fills)):
        pool = item(world, plan.fills, i)
        read = floats(world.values)[item(world, pool, 0) + group]
        drifted |= abs(_people_in(world, floats(kept(world, plan.counts_at)), pool, group) - read) > _STALE_COUNT * read
    return drifted
