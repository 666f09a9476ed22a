"""Forming partnerships: stubs for those who want partners, and pairs of stubs."""

import math
from typing import Any

from ...backend.native.intrinsics import as_word, called, compiled, floats, inlined, ints, prefetch
from ...backend.native.samplers import binomial_quantile
from ..agent_draws import draw, poisson, rounded
from ..agent_memory import (
    agents_made,
    child,
    contact_at,
    fail,
    group_of,
    kept,
    partnerships_at,
    scratch,
    seed_of,
    size_of,
    uniform,
)
from ..interpreter import work_out
from ..layout import CROWDED, MATERNAL, NONE
from .partner_demand import (
    EXPECTED,
    FIRST,
    FORMED,
    LEFT,
    NEXT,
    PASSED,
    POINT,
    SEEKERS,
    SHIFT,
    WANTED,
    pools_of,
    side_of,
    survey,
)
from .tie_lists import AHEAD, end_ties, far_agent, first_end, join, next_end
from .turnover import turnover_of

# A tie found at the start is one of this many draws, chosen by its length.
_CANDIDATES = 64
# In a pool of at least this many, those who have just parted wait for somebody else.
_ENOUGH_TO_CHOOSE = 20
# An agent with more free places than this for each that it fills draws as if it had only so many.
_MOST_PLACES = 64


@compiled
def _steps_together(world: Any, network: Any, agent: int, seed: Any) -> float:
    """A tie ends at the first renewal after this many steps. One of none falls between two renewals."""
    group = group_of(world, agent)
    length = total = draw(world, network.duration, agent, group, child(seed, 0))
    if network.is_memoryless:
        return length / world.dt
    if world.step >= 0:
        # Ending it early by a uniform share of the time between renewals keeps its mean length.
        steps = length / world.dt - uniform(seed, 1) * turnover_of(world, network).elapsed
        return max(steps, 1e-6 if network.is_limited else 0.0)
    # A tie found at the start is more likely to be a long one, and is part of the way through.
    for i in range(1, _CANDIDATES):
        other = draw(world, network.duration, agent, group, child(child(seed, 2), i))
        total += other
        length = other if uniform(child(seed, 3), i) * total < other else length
    return length * (1 - uniform(seed, 1)) / world.dt


@compiled
def _pair(world: Any, network: Any, one: int, other: int, seed: Any, has_choice: bool) -> None:
    """Where every place is kept filled, the only two who are free are often those who have just parted."""
    end, former = first_end(world, network, one), ints(kept(world, network.former_at))
    while end != NONE and far_agent(world, network, end) != other:
        end = next_end(world, network, end)
    own, turnover = child(child(seed, one), other), turnover_of(world, network)
    is_reunion = has_choice and (former[one] == other + 1) | (former[other] == one + 1)
    if one == other or end != NONE or is_reunion:
        turnover.lost += 2.0
        return
    steps = _steps_together(world, network, one, own)
    if steps:
        acts = draw(world, network.acts, one, group_of(world, one), child(own, 4))
        join(world, network, one, other, world.now + steps, acts)
        turnover.acts = max(turnover.acts, acts)
    else:
        turnover.lapsed += 2.0


@compiled
def _next_point(world: Any, network: Any, cell: int, seed: Any) -> None:
    """Without a limit, stubs fall at independent points, taken in order, so each agent's number is Poisson."""
    side = side_of(world, network, cell)
    if not side[LEFT]:
        side[POINT] = math.inf
    else:
        rest = uniform(child(child(seed, -1), cell), int(side[LEFT])) ** (1 / side[LEFT])
        side[POINT] = side[WANTED] - (side[WANTED] - side[POINT]) * rest
    side[LEFT] -= 1


@inlined
def _add_stub(world: Any, network: Any, side: Any, agent: int) -> None:
    ints(scratch(world, network.stubs_in))[int(side[NEXT])] = agent
    side[NEXT] += 1


@compiled
def _give_stubs(world: Any, network: Any, agent: int, cell: int, seed: Any) -> None:
    side = side_of(world, network, cell)
    while side[POINT] < side[PASSED] and floats(scratch(world, network.demand_in))[agent]:
        _add_stub(world, network, side, agent)
        _next_point(world, network, cell, seed)


@compiled
def _fill_places(world: Any, network: Any, agent: int, side: Any, seed: Any) -> None:
    """Each free place takes a stub with its share of those that are left, which makes them a simple random sample."""
    want, u = abs(floats(scratch(world, network.demand_in))[agent]), uniform(seed, agent)
    rest = side[WANTED] - side[PASSED]
    side[PASSED] += want
    if u * (rest - want) >= want * side[LEFT]:
        return
    free = work_out(world, network.most, agent, group_of(world, agent))
    places = int(min(free - floats(kept(world, network.partners_at))[agent], _MOST_PLACES * (1 + want)))
    for place in range(places):
        each = want / places
        chance = each * side[LEFT] / max(rest - place * each, each)
        if u < chance:
            _add_stub(world, network, side, agent)
            side[LEFT], u = side[LEFT] - 1, uniform(child(child(seed, -1), agent), place)
        else:
            u = (u - chance) / (1 - chance)


@compiled
def _give_in_one_place(world: Any, network: Any, seed: Any) -> None:
    """The usual case, with the running sums held in registers."""
    demand, one, other = (
        floats(scratch(world, network.demand_in)),
        side_of(world, network, 0),
        side_of(world, network, 1),
    )
    above, below = 0.0, 0.0
    for agent in range(agents_made(world)):
        want = demand[agent]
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
def _in_pools(world: Any, network: Any, pool: int, half: int, word: int) -> float:
    """The sum of one of a side's words over the pools that are paired together."""
    total = 0.0
    for each in range(pool, pool + _pools_together(world, network, pool)):
        total += side_of(world, network, 2 * each + half)[word]
    return total


@called
def _ties_formed(world: Any, network: Any, mean: float, u: float) -> float:
    """Poisson or, with a limit, binomial in the places that are free."""
    if not mean > 0:
        return 0.0
    chance = turnover_of(world, network).chance
    if chance < 1e-3:
        return poisson(mean, u)
    places = max(math.ceil(mean / chance - 1e-6), 1)
    return binomial_quantile(float(places), min(mean / places, 1.0), u)


@compiled
def _share_out(world: Any, network: Any, pool: int, first: float, seed: Any) -> float:
    """Both sides get as many stubs as the one that wants fewer, at the same quantiles. Returns where they end."""
    pools, u = range(pool, pool + _pools_together(world, network, pool)), uniform(seed, pool)
    mean, has_sides = _in_pools(world, network, pool, 0, EXPECTED), size_of(world, network.sides) > 2
    # With one side, stubs come in twos.
    mean = min(mean, _in_pools(world, network, pool, 1, EXPECTED)) if has_sides else mean / 2
    formed = _ties_formed(world, network, mean, uniform(child(seed, -2), pool)) * (1 if has_sides else 2)
    for half in range(2):
        shift, wanted = u, _in_pools(world, network, pool, half, WANTED)
        for each in pools:
            side = side_of(world, network, 2 * each + half)
            side[FORMED], side[SHIFT] = formed * (side[WANTED] / wanted) if wanted else 0.0, shift
            side[PASSED], side[POINT], side[FIRST], side[NEXT] = 0.0, 0.0, first, first
            side[LEFT] = rounded(side[FORMED], shift)
            first, shift = first + side[LEFT], shift + side[FORMED] - side[LEFT]
            if not network.is_limited:
                _next_point(world, network, 2 * each + half, seed)
    return first


@compiled
def _take_stubs(world: Any, contact: Any, network: Any, seed: Any) -> None:
    pool, stubs = 0, 0.0
    while pool < pools_of(contact, network):
        stubs = _share_out(world, network, pool, stubs, seed)
        pool += _pools_together(world, network, pool)
    demand, cells = floats(scratch(world, network.demand_in)), ints(scratch(world, network.cells_in))
    if stubs > 2 * network.capacity:
        fail(world, CROWDED)
    elif network.is_limited:
        for agent in range(agents_made(world)):
            if demand[agent]:
                cell = cells[agent] if pools_of(contact, network) > 1 else demand[agent] < 0
                _fill_places(world, network, agent, side_of(world, network, cell), child(seed, -3))
    elif pools_of(contact, network) == 1:
        _give_in_one_place(world, network, seed)
    else:
        for agent in range(agents_made(world)):
            side = side_of(world, network, cells[agent])
            side[PASSED] += abs(demand[agent])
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
    has_choice = network.is_limited != 0 and _in_pools(world, network, pool, 0, SEEKERS) >= _ENOUGH_TO_CHOOSE
    for i in range(count):
        for agent in (firsts[each * min(i + AHEAD, count - 1)], seconds[each * min(i + AHEAD, count - 1) + each - 1]):
            prefetch(ints(kept(world, network.first_at)), as_word(agent))
            prefetch(floats(kept(world, network.partners_at)), as_word(agent))
        _pair(world, network, firsts[each * i], seconds[each * i + each - 1], child(seed, 3), has_choice)


@called
def renew_ties(world: Any, offset: int) -> None:
    """End the ties that are over, and form new ones: within a step, at its end, or at the start as step -1."""
    contact = contact_at(world, offset)
    seed = child(seed_of(world, offset, world.step), int((world.now - world.step) * 2**30))
    network = partnerships_at(world, contact.partnerships)
    end_ties(world, network)
    if contact.kind == MATERNAL:
        return
    turnover = turnover_of(world, network)
    turnover.elapsed, turnover.renewed = world.now - turnover.renewed, world.now
    survey(world, contact, network, child(seed, -2))
    if world.failure:
        return
    _take_stubs(world, contact, network, child(seed, -1))
    pool = 0
    while pool < pools_of(contact, network) and not world.failure:
        _pair_stubs(world, network, pool, child(seed, pool))
        pool += _pools_together(world, network, pool)
