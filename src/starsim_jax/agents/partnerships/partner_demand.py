"""Who wants new partners in a step, and in which pool they look for them.

Each place has a pool for each band of what partners are matched by, and a last one for those who choose at random.
A cell is one side of a pool.
"""

import math
from typing import Any

from ...backend.native.intrinsics import compiled, compiled_with, floats, inlined, ints, octets
from ..agent_memory import agents_made, disease_at, item, kept, plan_of, scratch, size_of, uniform, value
from ..interpreter import refuse, shared_value, work_out_many
from ..layout import AT_ONCE, NOWHERE, SIDE_WORDS
from .turnover import is_seeking, note_seekers, settle, turnover_of

# For each cell: the partners wanted, their running sum, the point in it of the next stub, the stubs still to come,
# where in the list its stubs start and now end, how many it is due, and the uniform that rounds that. Then the
# partners wanted there on average, over who happens to choose at random; and how many seek partners there.
WANTED, PASSED, POINT, LEFT, FIRST, NEXT, FORMED, SHIFT, EXPECTED, SEEKERS = range(SIDE_WORDS)


@inlined
def side_of(world: Any, network: Any, cell: int) -> Any:
    return floats(scratch(world, network.sums_in + SIDE_WORDS * cell))


@inlined
def _groups_from(world: Any, first: int) -> Any:
    """The groups of up to `AT_ONCE` agents. With one group there is no list of them, so zeros stand in."""
    plan = plan_of(world)
    return ints(kept(world, plan.groups_at) + 4 * first if plan.groups > 1 else scratch(world, plan.zeros_in))


@inlined
def _unless(is_left_out: bool, x: float) -> float:
    return 0.0 if is_left_out else x


@compiled
def _note_means(world: Any, network: Any, first: int, count: int) -> None:
    """The mean number of partners that some agents seek: negative on the second side."""
    demand, spare = floats(scratch(world, network.demand_in + first)), floats(scratch(world, plan_of(world).batch_in))
    codes = octets(kept(world, disease_at(world, item(world, plan_of(world).diseases, 0)).codes_at) + first)
    groups, has_sides = _groups_from(world, first), size_of(world, network.sides) > 2
    by_first, formula = floats(world.values + 8 * item(world, network.sides, 0)), item(world, network.sides, 1)
    by_second = floats(world.values + 8 * item(world, network.sides, 2 * has_sides))
    firsts = seconds = work_out_many(world, formula, first, count)
    if has_sides and item(world, network.sides, 3) != formula:
        for k in range(count):
            spare[k] = firsts[k]
        firsts, seconds = spare, work_out_many(world, item(world, network.sides, 3), first, count)
    # Who is on which side is a toss-up, so these loops have no branches.
    is_good, sign = True, -1.0 if has_sides else 0.0
    for k in range(count):
        one, other = by_first[groups[k]] * firsts[k], by_second[groups[k]] * seconds[k]
        demand[k] = _unless(codes[k] == NOWHERE, one + sign * other)
        is_good &= (codes[k] == NOWHERE) | (one >= 0) & (other >= 0) & (one + other < math.inf)
    if not is_good:
        refuse(world, formula)


@inlined
def _share_ending(world: Any, network: Any, mean: float) -> float:
    """The share of ties of this mean length that end between renewals. At the start, all are still to be formed."""
    if world.step < 0:
        return 1.0
    share = turnover_of(world, network).elapsed * world.dt / mean
    return -math.expm1(-share) if network.is_memoryless else share


@compiled
def _note_demand(world: Any, network: Any, first: int, count: int, factor: float, extra: float) -> float:
    """Turn some agents' mean numbers into the new partners that would keep them. Returns the ends that should lapse,
    where lengths differ between agents.

    With a limit, each free place is filled with the chance that keeps the right share of them taken.
    """
    demand, shares = floats(scratch(world, network.demand_in + first)), floats(scratch(world, plan_of(world).batch_in))
    mean, lapsing, turnover = shared_value(world, network.mean), 0.0, turnover_of(world, network)
    if mean > 0:
        share = factor * _share_ending(world, network, mean) + extra
        for k in range(count):
            shares[k] = share
    else:
        lengths = work_out_many(world, network.mean, first, count)
        for k in range(count):
            if demand[k] and not lengths[k] > 0:
                refuse(world, item(world, network.sides, 1))
            ending = _share_ending(world, network, lengths[k]) if demand[k] else 0.0
            shares[k], lapsing = factor * ending + extra, lapsing + abs(demand[k]) * ending
            dissolution_rate = world.dt / lengths[k] if demand[k] else 0.0
            turnover.forming, turnover.dissolution_rate = (
                turnover.forming + abs(demand[k]) * dissolution_rate,
                turnover.dissolution_rate + abs(demand[k]) * dissolution_rate**2,
            )
    if not network.is_limited:
        for k in range(count):
            demand[k] *= shares[k]
        return lapsing
    most, had = work_out_many(world, network.most, first, count), floats(kept(world, network.partners_at + first))
    chances = 0.0
    for k in range(count):
        taken, share = min(abs(demand[k]) / (most[k] + 1e-300), 1.0), min(shares[k], 1.0)
        chance = 1.0 if taken == 1 else taken * share / (1 - taken + taken * share)
        demand[k] = math.copysign(max(most[k] - had[k], 0.0) * chance, demand[k]) if demand[k] else 0.0
        chances += abs(demand[k]) * chance
    turnover.chance += chances
    return lapsing


@compiled_with(fastmath={"reassoc"})
def _sums_by_sign(demand: Any, count: int) -> tuple[float, float]:
    above = below = 0.0
    for k in range(count):
        above, below = above + (demand[k] if demand[k] > 0 else 0.0), below - (demand[k] if demand[k] < 0 else 0.0)
    return above, below


@inlined
def pools_of(contact: Any, network: Any) -> int:
    return contact.cells * (network.bands + 1)


@compiled
def _span(world: Any, network: Any) -> tuple[float, float]:
    """The least value of `match` among those who seek partners, and the width of a band."""
    if not network.is_ranked:
        return 0.0, 1.0
    low, high = math.inf, -math.inf
    for first in range(0, agents_made(world), AT_ONCE):
        count = min(AT_ONCE, agents_made(world) - first)
        values = work_out_many(world, network.match, first, count)
        for k in range(count):
            if is_seeking(world, network, first + k):
                low, high = min(low, values[k]), max(high, values[k])
                if not math.isfinite(values[k]):
                    refuse(world, network.match)
    return low, (high - low) / network.bands + 1e-300


@compiled
def _choose_pools(world: Any, contact: Any, network: Any, seed: Any) -> None:
    demand, cells = floats(scratch(world, network.demand_in)), ints(scratch(world, network.cells_in))
    places, (low, width) = ints(world.table + 4 * (contact.cell_of + 1)), _span(world, network)
    matched = value(world, network.matched, 0) if network.bands else 0.0
    for first in range(0, 0 if world.failure else agents_made(world), AT_ONCE):
        count, groups = min(AT_ONCE, agents_made(world) - first), _groups_from(world, first)
        values = work_out_many(world, network.match, first, count)
        for k in range(count):
            agent, want, seeks = first + k, abs(demand[first + k]), is_seeking(world, network, first + k)
            at_random = alike = 2 * (places[groups[k]] * (network.bands + 1) + network.bands) + (demand[agent] < 0)
            if network.bands and seeks:
                alike -= 2 * (network.bands - max(min(int((values[k] - low) / width), network.bands - 1), 0))
            cells[agent] = alike if seeks and matched and uniform(seed, agent) < matched else at_random
            side_of(world, network, cells[agent])[WANTED] += want
            side_of(world, network, cells[agent] & -2)[SEEKERS] += seeks
            side_of(world, network, alike)[EXPECTED] += want * matched
            side_of(world, network, at_random)[EXPECTED] += want * (1 - matched)


@compiled
def survey(world: Any, contact: Any, network: Any, seed: Any) -> None:
    """Note what each agent and each cell wants."""
    for cell in range(2 * pools_of(contact, network)):
        side = side_of(world, network, cell)
        side[WANTED] = side[EXPECTED] = side[SEEKERS] = 0.0
    one = other = lapsing = 0.0
    for first in range(0, agents_made(world), AT_ONCE):
        count, demand = min(AT_ONCE, agents_made(world) - first), floats(scratch(world, network.demand_in + first))
        _note_means(world, network, first, count)
        note_seekers(world, network, demand, first, count)
        above, below = _sums_by_sign(demand, count)
        one, other = one + above, other + below
    if world.failure:
        return
    possible = 2 * min(one, other) if size_of(world, network.sides) > 2 else one
    factor, extra = settle(world, network, one + other, possible)
    turnover, wanted = turnover_of(world, network), 0.0
    turnover.chance = turnover.forming = turnover.dissolution_rate = 0.0
    for first in range(0, agents_made(world), AT_ONCE):
        count = min(AT_ONCE, agents_made(world) - first)
        lapsing += _note_demand(world, network, first, count, factor, extra)
        sums = _sums_by_sign(floats(scratch(world, network.demand_in + first)), count)
        wanted += sums[0] + sums[1]
        if pools_of(contact, network) == 1:
            for half in range(2):
                side = side_of(world, network, half)
                side[WANTED] = side[EXPECTED] = side[WANTED] + sums[half]
    mean = shared_value(world, network.mean)
    ending = _share_ending(world, network, mean) if mean > 0 else lapsing / (one + other + 1e-300)
    turnover.ending, turnover.chance = ending if world.step >= 0 else 0.0, turnover.chance / (wanted + 1e-300)
    turnover.dissolution_rate = (
        world.dt / mean * (one > 0) if mean > 0 else turnover.dissolution_rate / (turnover.forming + 1e-300)
    )
    if pools_of(contact, network) == 1:
        side_of(world, network, 0)[SEEKERS] = agents_made(world)
    elif not world.failure:
        _choose_pools(world, contact, network, seed)
