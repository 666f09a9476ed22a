"""Dwell times whose mean changes as they run. Each is drawn in units of its mean, and passes at its progress rate."""

import math
from typing import Any

from ..backend.native.intrinsics import called, floats
from .agent_memory import group_of, kept, stay_of
from .interpreter import quickly, refuse


@called
def reschedule_dwell(world: Any, disease: Any, block: Any, agent: int) -> None:
    """Move the end of an agent's stay, if its progress rate has changed. What is left is kept through a pause."""
    rate, stay = quickly(world, block.progress_rate, agent, group_of(world, agent)), stay_of(world, disease, agent)
    left_and_rate = floats(kept(world, disease.remaining_at + 2 * agent))
    if not rate >= 0:
        refuse(world, block.progress_rate)
    elif rate != left_and_rate[1]:
        if 0 < left_and_rate[1] < math.inf:
            left_and_rate[0] = max(stay.due - world.now, 0.0) * left_and_rate[1]
        left_and_rate[1], stay.due = rate, world.now + left_and_rate[0] / rate if rate else math.inf


@called
def start_varying_dwell(world: Any, disease: Any, block: Any, agent: int, length: float) -> None:
    left_and_rate = floats(kept(world, disease.remaining_at + 2 * agent))
    left_and_rate[0], left_and_rate[1] = length, math.nan
    reschedule_dwell(world, disease, block, agent)
