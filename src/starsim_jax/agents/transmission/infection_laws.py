"""The two laws of infection, as a race that any route can enter, in any order.

Each tie draws an exponential E. Under 'independent', it transmits if E is below its hazard over the step. Under
'single', its strength is the odds p / (1 - p), and it transmits if E over that is below the target's own exponential.
Either way, the earliest of a target's ties is its infector.
"""

import math
from typing import Any, NamedTuple

from ...backend.native import generator
from ...backend.native.intrinsics import compiled, compiled_with, floats, inlined, leading_zeros
from ...program.operations import CERTAIN
from ..agent_memory import (
    child,
    contagion_at,
    disease_at,
    exit_at,
    exponential,
    group_of,
    item,
    link_at,
    plan_of,
    seed_of,
    size_of,
    value,
)
from ..agent_moves import propose
from ..interpreter import personal

LOG_2 = math.log(2)
# A hazard this large came from a certainty, whatever it was then multiplied by.
_CERTAIN = CERTAIN * 1e-10


class Race(NamedTuple):
    """What is the same for every tie of one contagion in one step."""

    cause: int
    contagion: Any
    disease: Any
    seed: Any
    target_seed: Any
    is_single: bool


# Numba cannot return a tuple that holds records.
@compiled_with(inline="always")
def race_of(world: Any, offset: int) -> Race:
    contagion = contagion_at(world, offset)
    disease = exit_at(world, contagion.exit).disease
    targets = child(seed_of(world, disease, world.step), -1)
    is_single = plan_of(world).is_single != 0
    return Race(offset, contagion, disease_at(world, disease), seed_of(world, offset, world.step), targets, is_single)


@inlined
def strength_from(race: Race, hazard: float, factor: float) -> float:
    if not race.is_single:
        return hazard * factor
    chance = min(-math.expm1(-hazard) * factor, 1.0)
    return chance / (1 - chance)


@compiled
def strength_of(world: Any, race: Race, link: Any, source: int, target: int, weight: float, acts: float) -> float:
    group, origin, contagion = group_of(world, target), group_of(world, source), race.contagion
    hazard = value(world, link.beta, group) * world.dt * personal(world, link.beta_own, source, origin) * acts
    sending = value(world, link.factor, origin) * personal(world, link.factor_own, source, origin)
    receiving = value(world, contagion.factor, group) * personal(world, contagion.factor_own, target, group)
    return strength_from(race, hazard, weight * sending * receiving)


@compiled
def strongest_tie(world: Any, race: Race) -> float:
    """A bound on every tie's strength, infinite with weights or traits. With one group, it sets each link's own."""
    contagion, strongest = race.contagion, 0.0
    for i in range(size_of(world, contagion.links)):
        link, sending = link_at(world, item(world, contagion.links, i)), 0.0
        for group in range(plan_of(world).groups):
            sending = max(sending, value(world, link.factor, group))
        for group in range(plan_of(world).groups):
            factor = sending * value(world, contagion.factor, group)
            strength = floats(world.values)[link.strength] = strength_from(
                race, value(world, link.beta, group) * world.dt, factor
            )
            strongest = max(strongest, strength)
    return math.inf if contagion.is_personal else strongest * (1 + 1e-9)


@inlined
def halvings(race: Race, target: int) -> int:
    """The target's own exponential is at most this many times the logarithm of 2."""
    return leading_zeros(child(race.target_seed, target)) + 1


@inlined
def may_infect(race: Race, u: float, strength: float, target: int) -> bool:
    """False for most ties that do not transmit, and for none that does, without a logarithm."""
    if race.is_single:
        strength *= LOG_2 * halvings(race, target)
    return u < strength


@inlined
def time_of(race: Race, u: float, strength: float, target: int) -> float:
    """When in the step a tie transmits, or 1 or more if it does not. Certain ties race each other by E alone."""
    if strength > _CERTAIN:
        return exponential(u) * 1e-200
    limit = strength * -math.log(generator.uniform(child(race.target_seed, target))) if race.is_single else strength
    return exponential(u) / limit


@inlined
def try_tie(world: Any, race: Race, u: float, strength: float, source: int, target: int) -> None:
    time = time_of(race, u, strength, target)
    if time < 1:
        propose(world, race.disease, target, time, race.cause, source)
