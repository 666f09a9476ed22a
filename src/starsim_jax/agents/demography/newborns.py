"""Children born to the agents who had an event, such as a delivery."""

import math
from typing import Any

from ...backend.native.intrinsics import compiled, floats
from ..agent_draws import rounded
from ..agent_memory import (
    agents_made,
    births_at,
    child,
    contact_at,
    exit_at,
    group_of,
    item,
    kept,
    partnerships_at,
    plan_of,
    seed_of,
    size_of,
    take_each,
    uniform,
    value,
)
from ..agent_moves import touch
from ..interpreter import personal
from ..partnerships.tie_lists import join
from .life_events import arrive, has_capacity


@compiled
def _group_born_into(world: Any, birth: Any, mother: int, left: float) -> int:
    chosen = group_of(world, mother)
    place = item(world, birth.place_of, chosen)
    for group in range(plan_of(world).groups):
        if left >= 0 and item(world, birth.place_of, group) == place and value(world, birth.weights, group) > 0:
            chosen, left = group, left - value(world, birth.weights, group)
    return chosen


@compiled
def give_birth(world: Any, offset: int) -> None:
    birth, seed = births_at(world, offset), seed_of(world, offset, world.step)
    for mother in take_each(world, kept(world, birth.called_at)):
        touch(world, mother)
        own = child(seed, mother)
        children = rounded(personal(world, birth.number, mother, group_of(world, mother)), uniform(own, -1))
        floats(kept(world, birth.number_at))[mother] = 0.0
        for j in range(children if has_capacity(world, children) else 0):
            group = _group_born_into(world, birth, mother, uniform(child(own, j), -1))
            arrive(world, exit_at(world, birth.inflow), group, mother, child(own, j))
            for k in range(size_of(world, birth.nursing)):
                network = partnerships_at(world, contact_at(world, item(world, birth.nursing, k)).partnerships)
                join(world, network, mother, agents_made(world) - 1, math.inf, 1.0)
