"""How often lasting ties are renewed within a step in continuous time, so that no answer depends on `dt`.

Rounding its length to whole intervals lowers a tie's chance of transmitting by about `p / 2 * min(x / 6, 1)` of
itself, where `p` is the interval over the mean length, and `x` is the tie's hazard over an interval.
"""

import math
from typing import Any

from ...backend.native.intrinsics import compiled
from ..agent_memory import (
    contact_at,
    contagion_at,
    fail,
    hazard_at,
    item,
    link_at,
    partnerships_at,
    plan_of,
    size_of,
    value,
)
from ..interpreter import ceiling
from ..layout import BY_TIE, MATERNAL, NONE, TOO_FAST
from .pair_formation import renew_ties
from .turnover import turnover_of

# The most that is lost so, the largest `p` whatever the hazard, and the most renewals in a step.
_TOLERANCE, _LONGEST, _MOST = 0.005, 0.05, 1e5


@compiled
def _parts(world: Any, offset: int, turnover: Any) -> float:
    plan, strongest = plan_of(world), 0.0
    for i in range(size_of(world, plan.hazards)):
        hazard = hazard_at(world, item(world, plan.hazards, i))
        if hazard.kind == BY_TIE and contagion_at(world, hazard.cause).contact == offset:
            if link_at(world, hazard.link).ties_at != NONE:
                # Python has given each tie its factor for the whole step.
                return 1.0
            for group in range(plan.groups):
                strongest = max(strongest, value(world, hazard.rate, group) * ceiling(world, hazard.own, group))
    rate = turnover.dissolution_rate
    for_hazard = math.sqrt(rate * min(strongest * turnover.acts * world.dt, 1e100) / (12 * _TOLERANCE))
    parts = max(rate / _LONGEST, min(rate / (2 * _TOLERANCE), for_hazard), 1.0)
    if parts > _MOST:
        fail(world, TOO_FAST)
    return float(math.ceil(min(parts, _MOST) - 1e-9))


@compiled
def renew_due_ties(world: Any) -> None:
    """Renew each network that is due now, and set the alarm for the next. The step's end has a renewal of its own."""
    partnerships = plan_of(world).partnerships
    for i in range(size_of(world, partnerships)):
        offset = item(world, partnerships, i)
        contact = contact_at(world, offset)
        if contact.kind == MATERNAL:
            continue
        turnover = turnover_of(world, partnerships_at(world, contact.partnerships))
        if world.now == world.step:
            turnover.parts = _parts(world, offset, turnover)
        done = math.floor((turnover.renewed - world.step) * turnover.parts + 0.5)
        if done + 1 < turnover.parts and world.now >= world.step + (done + 1) / turnover.parts:
            renew_ties(world, offset)
            done += 1
        if done + 1 < turnover.parts:
            world.alarm = min(world.alarm, world.step + (done + 1) / turnover.parts)
