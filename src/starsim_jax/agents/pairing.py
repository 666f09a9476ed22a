"""Forming lasting ties: stubs for those who want partners, and pairs of stubs."""

import math
from typing import Any

from ..native.machine import as_word, compiled, floats, inlined, ints, prefetch
from .formulas import work_out
from .laws import draw, rounded
from .layout import CROWDED, MATERNAL, NONE
from .memory import (
    agents_made,
    child,
    contact_at,
    fail,
    group_of,
    kept,
    lasting_at,
    scratch,
    seed_of,
    size_of,
    uniform,
)
from .partners import AHEAD, end_ties, far_agent, first_end, join, next_end
from .wants import FIRST, FORMED, LEFT, NEXT, PASSED, POINT, SHIFT, WANTED, pools_of, side_of, survey

# A tie found at the start is one of this many draws, chosen by its length.
_CANDIDATES = 64


@compiled
def _steps_together(world: Any, network: Any, agent: int, seed: Any) -> int:
    """A tie found at the start is more likely to be a long one, and is part of the way through."""
    group = group_of(world, agent)
    length = total = draw(world, network.duration, agent, group, child(seed, 0))
    if network.is_limited and network.is_memoryless:
        # A tie of no steps would leave its places empty, so the number is geometric, with the same mean if it can be.
        mean = work_out(world, network.mean, agent, group)
        return 1 + (rounded(length / mean / -math.log1p(-world.dt / mean), 0.0) if mean > world.dt else 0)
    if world.step >= 0:
        return max(rounded(length / world.dt, uniform(seed, 1)), network.is_limited)
    for i in range(1, 1 if network.is_memoryless else _CANDIDATES):
        other = draw(world, network.duration, agent, group, child(child(seed, 2), i))
        total += other
        length = other if uniform(child(seed, 3), i) * total < other else length
    return 1 + rounded(length * (1.0 if network.is_memoryless else uniform(seed, 1)) / world.dt, 0.0)


@compiled
def _pair(world: Any, network: Any, one: int, other: int, seed: Any) -> None:
    end = first_end(world, network, one)
    while end != NONE and far_agent(world, network, end) != other:
        end = next_end(world, network, end)
    own = child(child(seed, one), other)
    steps = _steps_together(world, network, one, own) if one != other and end == NONE else 0
    if steps:
        acts = draw(world, network.acts, one, group_of(world, one), child(own, 4))
        join(world, network, one, other, world.now + steps, acts)


@compiled
def _next_point(world: Any, network: Any, cell: int, seed: Any) -> None:
    """Without a limit, stubs fall at independent points, taken in order, so each agent's number is Poisson.

    With one they are evenly spaced, which gives each agent its due and none more than it has room for.
    """
    side = side_of(world, network, cell)
    if not side[LEFT]:
        side[POINT] = math.inf
    elif network.is_limited:
        side[POINT] = (side[NEXT] - side[FIRST] + 1 - side[SHIFT]) * side[WANTED] / side[FORMED]
    else:
        rest = uniform(child(child(seed, -1), cell), int(side[LEFT])) ** (1 / side[LEFT])
        side[POINT] = side[WANTED] - (side[WANTED] - side[POINT]) * rest
    side[LEFT] -= 1


@compiled
def _give_stubs(world: Any, network: Any, agent: int, cell: int, seed: Any) -> None:
    side, free = side_of(world, network, cell), math.inf if floats(scratch(world, network.wants_in))[agent] else 0.0
    if free and network.is_limited:
        most = work_out(world, network.most, agent, group_of(world, agent))
        free = most - floats(kept(world, network.partners_at))[agent]
    # Rounding could otherwise give a stub to an agent with no room for it.
    while side[POINT] < side[PASSED] and free > 0:
        ints(scratch(world, network.stubs_in))[int(side[NEXT])], free = agent, free - 1
        side[NEXT] += 1
        _next_point(world, network, cell, seed)


@compiled
def _give_in_one_place(world: Any, network: Any, seed: Any) -> None:
    """The usual case, with the running sums held in registers."""
    wants, one, other = floats(scratch(world, network.wants_in)), side_of(world, network, 0), side_of(world, network, 1)
    above, below = 0.0, 0.0
    for agent in range(agents_made(world)):
        want = wants[agent]
        above, below = above + (want if want > 0 else 0.0), below - (want if want < 0 else 0.0)
        if (one[POINT] < above) & (want > 0) | (other[POINT] < below) & (want < 0):
            one[PASSED], other[PASSED] = above, below
            _give_stubs(world, network, agent, int(want < 0), seed)


@inlined
def _pools_together(world: Any, network: Any, pool: int) -> int:
    """How many pools from this one on are paired as one list: all of a place's bands, if two sides meet by rank."""
    is_by_rank = network.is_ranked and size_of(world, network.sides) > 2 and pool % (network.bands + 1) == 0
    return network.bands if is_by_rank else 1


@compiled
def _share_out(world: Any, network: Any, pool: int, first: float, seed: Any) -> float:
    """Both sides get as many stubs as the one that wants fewer, at the same quantiles. Returns where they end."""
    pools, u = range(pool, pool + _pools_together(world, network, pool)), uniform(seed, pool)
    one = other = 0.0
    for each in pools:
        one, other = (
            one + side_of(world, network, 2 * each)[WANTED],
            other + side_of(world, network, 2 * each + 1)[WANTED],
        )
    # With one side, stubs come in twos.
    formed = (
        min(one, other) if size_of(world, network.sides) > 2 else 2.0 * rounded(one / 2, uniform(child(seed, -2), pool))
    )
    for half in range(2):
        shift, wanted = u, other if half else one
        for each in pools:
            side = side_of(world, network, 2 * each + half)
            side[FORMED], side[SHIFT] = formed * (side[WANTED] / wanted) if wanted else 0.0, shift
            side[PASSED], side[POINT], side[FIRST], side[NEXT] = 0.0, 0.0, first, first
            side[LEFT] = rounded(side[FORMED], shift)
            first, shift = first + side[LEFT], shift + side[FORMED] - side[LEFT]
            _next_point(world, network, 2 * each + half, seed)
    return first


@compiled
def _take_stubs(world: Any, contact: Any, network: Any, seed: Any) -> None:
    pool, stubs = 0, 0.0
    while pool < pools_of(contact, network):
        stubs = _share_out(world, network, pool, stubs, seed)
        pool += _pools_together(world, network, pool)
    if stubs > 2 * network.room:
        fail(world, CROWDED)
    elif pools_of(contact, network) == 1:
        _give_in_one_place(world, network, seed)
    else:
        wants, cells = floats(scratch(world, network.wants_in)), ints(scratch(world, network.cells_in))
        for agent in range(agents_made(world)):
            side = side_of(world, network, cells[agent])
            side[PASSED] += abs(wants[agent])
            if side[POINT] < side[PASSED]:
                _give_stubs(world, network, agent, cells[agent], seed)


@compiled
def _line_up(world: Any, network: Any, cell: int, seed: Any) -> tuple[Any, int]:
    """One side's stubs, shuffled within each band, with any gaps between bands closed; and their number."""
    stubs, start = ints(scratch(world, network.stubs_in)), int(side_of(world, network, cell)[FIRST])
    end = start
    for band in range(_pools_together(world, network, cell >> 1)):
        side = side_of(world, network, cell + 2 * band)
        for i in range(int(side[FIRST]), int(side[NEXT])):
            j = i + int(uniform(seed, i) * (side[NEXT] - i))
            chosen, stubs[j] = stubs[j], stubs[i]
            stubs[end], end = chosen, end + 1
    return ints(scratch(world, network.stubs_in) + 4 * start), end - start


@compiled
def _pair_stubs(world: Any, network: Any, pool: int, seed: Any) -> None:
    firsts, count = _line_up(world, network, 2 * pool, child(seed, 1))
    seconds, others = _line_up(world, network, 2 * pool + 1, child(seed, 2))
    count, each = min(count, others) if size_of(world, network.sides) > 2 else count >> 1, 1
    if size_of(world, network.sides) <= 2:
        seconds, each = firsts, 2
    for i in range(count):
        for agent in (firsts[each * min(i + AHEAD, count - 1)], seconds[each * min(i + AHEAD, count - 1) + each - 1]):
            prefetch(ints(kept(world, network.first_at)), as_word(agent))
            prefetch(floats(kept(world, network.partners_at)), as_word(agent))
        _pair(world, network, firsts[each * i], seconds[each * i + each - 1], child(seed, 3))


@compiled
def renew_ties(world: Any, offset: int) -> None:
    """At the end of a step, or at the start as step -1, end the ties that are over and form new ones."""
    contact, seed = contact_at(world, offset), seed_of(world, offset, world.step)
    network = lasting_at(world, contact.lasting)
    end_ties(world, network)
    if contact.kind == MATERNAL:
        return
    survey(world, contact, network, child(seed, -2))
    if world.failure:
        return
    _take_stubs(world, contact, network, child(seed, -1))
    pool = 0
    while pool < pools_of(contact, network) and not world.failure:
        _pair_stubs(world, network, pool, child(seed, pool))
        pool += _pools_together(world, network, pool)
