"""The ties that form on top of `n / dur`, so that deaths and newcomers do not lower the mean number of partners.

A tie that a death cuts short is made up for at once, by anyone who seeks partners. So are the ties that a newcomer
would have in the steady state, and any pair that was drawn but could not be joined.
"""

from typing import Any

from ...backend.native.intrinsics import compiled, compiled_with, floats, inlined, record_of
from ..agent_memory import kept
from ..records import Turnover

# For each agent, `sought_at` holds the mean number of partners that it seeks, or one of these. Only its first entry
# and exit count, since a pause in seeking is meant to cost it partners.
NEVER, PAUSED, RESUMED = 0.0, -1.0, -2.0
# The rate at which ties end by themselves is averaged over this share of their mean length.
_MEMORY = 0.1
_turnover_at = record_of(Turnover.dtype)


@inlined
def turnover_of(world: Any, network: Any) -> Any:
    return _turnover_at(kept(world, network.turnover_at))


@inlined
def is_seeking(world: Any, network: Any, agent: int) -> bool:
    sought = floats(kept(world, network.sought_at))[agent]
    return (sought > 0) | (sought == RESUMED)


@inlined
def note_cut(world: Any, network: Any, agent: int, is_alive: bool) -> None:
    """This agent's tie has ended early, by a death."""
    sought = floats(kept(world, network.sought_at))[agent]
    turnover_of(world, network).lost += (sought > 0) | (sought == RESUMED) & is_alive


@compiled_with(fastmath={"reassoc"})
def note_seekers(world: Any, network: Any, demand: Any, first: int, count: int) -> None:
    """Count who has begun or ceased to seek partners. `demand` are their mean numbers, negative on the second side."""
    sought, had = floats(kept(world, network.sought_at + first)), floats(kept(world, network.partners_at + first))
    changes = 0
    for k in range(count):
        changes += (abs(demand[k]) != sought[k]) & ((demand[k] != 0) | (sought[k] != PAUSED))
    turnover = turnover_of(world, network)
    for k in range(count if changes else 0):
        new, old = abs(demand[k]), sought[k]
        if old == NEVER:
            turnover.joined, sought[k] = turnover.joined + new, new
        elif old < 0:
            sought[k] = RESUMED if new else PAUSED
        elif new:
            sought[k] = new
        else:
            turnover.joined, turnover.lost, sought[k] = turnover.joined - old, turnover.lost + had[k], PAUSED


@compiled
def settle(world: Any, network: Any, sought: float, possible: float) -> tuple[float, float]:
    """The factor on the usual rate at which ties form, and the share of each agent's mean number that is added.

    `sought` is the sum of the mean numbers, and `possible` what the side that seeks fewer leaves of that.
    """
    turnover, extra = turnover_of(world, network), 0.0
    if world.step >= 0 and possible > 0:
        scale = max(possible, turnover.possible)
        owed = turnover.lost / scale + turnover.joined / max(sought, turnover.sought)
        # Ties cannot be taken back, so a surplus is worked off by forming fewer.
        owed -= turnover.surplus * (1 - min(turnover.ending, 1.0))
        extra, turnover.surplus = min(max(owed, 0.0), 1.0), max(-owed, 0.0)
        turnover.is_open = turnover.is_open or owed != 0
        if turnover.is_open and turnover.ending > 0 and not network.is_memoryless:
            # Where deaths cut ties short, those that last their time no longer end at one over the mean length.
            excess = (turnover.lapsed / turnover.ending - turnover.held) / max(scale, turnover.held)
            turnover.excess += min(turnover.ending / _MEMORY, 1.0) * (excess - turnover.excess)
    turnover.lost = turnover.joined = turnover.lapsed = 0.0
    turnover.sought, turnover.possible = sought, possible
    return max(1 + turnover.excess - turnover.surplus, 0.0), extra
