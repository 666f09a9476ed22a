"""Dwell times whose mean changes while they run. Each is drawn in units of its mean, and served at the present pace."""

import math
from typing import Any

from ..backend.native.intrinsics import called, floats
from .agent_memory import group_of, kept, stay_of
from .interpreter import quickly, refuse


@called
def keep_pace(world: Any, disease: Any, block: Any, agent: int) -> None:
    """Move the end of an agent's stay, if its pace has changed. What is left of it is kept through a pause."""
    pace, stay = quickly(world, block.pace, agent, group_of(world, agent)), stay_of(world, disease, agent)
    left_and_pace = floats(kept(world, disease.paces_at + 2 * agent))
    if not pace >= 0:
        refuse(world, block.pace)
    elif pace != left_and_pace[1]:
        if 0 < left_and_pace[1] < math.inf:
            left_and_pace[0] = max(stay.due - world.now, 0.0) * left_and_pace[1]
        left_and_pace[1], stay.due = pace, world.now + left_and_pace[0] / pace if pace else math.inf


@called
def start_pace(world: Any, disease: Any, block: Any, agent: int, length: float) -> None:
    left_and_pace = floats(kept(world, disease.paces_at + 2 * agent))
    left_and_pace[0], left_and_pace[1] = length, math.nan
    keep_pace(world, disease, block, agent)
