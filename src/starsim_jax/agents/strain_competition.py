"""Competition between strains. Each agent makes its moves in order of time, since one may protect it from the next."""

import math
from typing import Any

from ..backend.native.intrinsics import compiled, floats, inlined, ints
from .agent_memory import (
    child,
    code_of,
    disease_at,
    each_member,
    exit_at,
    group_of,
    has_member,
    item,
    plan_of,
    remove_member,
    scratch,
    seed_of,
    size_of,
    uniform,
)
from .agent_moves import follow
from .interpreter import personal
from .layout import NONE, NOWHERE


@inlined
def _move_of(world: Any, disease: Any, agent: int) -> int:
    return scratch(world, disease.moves_in) + 16 * agent


@inlined
def _is_waiting(world: Any, disease: Any, agent: int) -> bool:
    return disease.is_coupled != 0 and has_member(world, scratch(world, disease.pending_in), agent)


@compiled
def _exposure(world: Any, disease: Any, agent: int) -> float:
    """What the other strains now leave of the hazard of the agent's proposed move."""
    exit = exit_at(world, exit_at(world, ints(_move_of(world, disease, agent))[3]).exit)
    return personal(world, exit.gate, agent, group_of(world, agent))


@compiled
def _settle(world: Any, agent: int, step: int) -> None:
    diseases, before = plan_of(world).diseases, floats(scratch(world, plan_of(world).exposures_in))
    for i in range(size_of(world, diseases)):
        disease = disease_at(world, item(world, diseases, i))
        before[i] = _exposure(world, disease, agent) if _is_waiting(world, disease, agent) else 0.0
    while True:
        first, earliest = NONE, math.inf
        for i in range(size_of(world, diseases)):
            offset = item(world, diseases, i)
            if _is_waiting(world, disease_at(world, offset), agent):
                # Dwell times all end at the middle of the step, so ties are common.
                nudge = 1e-9 * uniform(child(seed_of(world, offset, step), agent), -1)
                time = floats(_move_of(world, disease_at(world, offset), agent))[0] + nudge
                first, earliest = (i, time) if first == NONE or time < earliest else (first, earliest)
        if first == NONE:
            return
        offset = item(world, diseases, first)
        disease, seed = disease_at(world, offset), child(seed_of(world, offset, step), agent)
        remove_member(world, scratch(world, disease.pending_in), agent)
        is_alive, move = code_of(world, disease, agent) != NOWHERE, ints(_move_of(world, disease, agent))
        if is_alive and uniform(seed, -2) * before[first] <= _exposure(world, disease, agent):
            follow(world, disease, agent, move[3], move[2], seed)


@compiled
def apply_competing_moves(world: Any, step: int) -> None:
    diseases = plan_of(world).diseases
    for i in range(size_of(world, diseases)):
        disease = disease_at(world, item(world, diseases, i))
        if disease.is_coupled:
            for agent in each_member(world, scratch(world, disease.pending_in)):
                _settle(world, agent, step)
