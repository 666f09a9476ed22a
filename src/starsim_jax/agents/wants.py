"""Who wants new partners in a step, and in which pool they look for them.

Each place has a pool for each band of what partners are matched by, and a last one for those who choose at random.
A cell is one side of a pool.
"""

import math
from typing import Any

from ..native.machine import compiled, compiled_with, floats, inlined, ints, octets
from .formulas import refuse, shared_value, work_out_many
from .layout import AT_ONCE, NOWHERE, SIDE_WORDS
from .memory import (
    agents_made,
    disease_at,
    item,
    kept,
    plan_of,
    scratch,
    size_of,
    uniform,
    value,
)

# For each cell: the partners wanted, their running sum, the point in it of the next stub, the stubs still to come,
# where in the list its stubs start and now end, how many it is due, and the uniform that rounds that.
WANTED, PASSED, POINT, LEFT, FIRST, NEXT, FORMED, SHIFT = range(SIDE_WORDS)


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
def _note_wants(world: Any, network: Any, first: int, count: int) -> None:
    """The new partners that some agents seek in a step, so as to have their mean number: negative on the second side.

    With a limit, each free place is filled with the chance that keeps the right share of them taken.
    """
    wants, ending = floats(scratch(world, network.wants_in + first)), floats(scratch(world, plan_of(world).batch_in))
    codes = octets(kept(world, disease_at(world, item(world, plan_of(world).diseases, 0)).codes_at) + first)
    groups, has_sides = _groups_from(world, first), size_of(world, network.sides) > 2
    by_first, formula = floats(world.values + 8 * item(world, network.sides, 0)), item(world, network.sides, 1)
    by_second = floats(world.values + 8 * item(world, network.sides, 2 * has_sides))
    firsts = seconds = work_out_many(world, formula, first, count)
    if has_sides and item(world, network.sides, 3) != formula:
        for k in range(count):
            ending[k] = firsts[k]
        firsts, seconds = ending, work_out_many(world, item(world, network.sides, 3), first, count)
    # Who is on which side is a toss-up, so these loops have no branches.
    is_good, sign = True, -1.0 if has_sides else 0.0
    for k in range(count):
        one, other = by_first[groups[k]] * firsts[k], by_second[groups[k]] * seconds[k]
        wants[k] = _unless(codes[k] == NOWHERE, one + sign * other)
        is_good &= (codes[k] == NOWHERE) | (one >= 0) & (other >= 0) & (one + other < math.inf)
    dt, is_limited = world.dt, network.is_limited
    shared = 1.0 if world.step < 0 else dt / shared_value(world, network.mean)
    if 0 <= shared < math.inf and not is_limited:
        for k in range(count):
            wants[k] *= shared
    else:
        lengths = work_out_many(world, network.mean, first, count)
        for k in range(count):
            ending[k] = _unless(wants[k] == 0, 1.0 if world.step < 0 else dt / lengths[k])
            is_good &= (ending[k] >= 0) & (ending[k] < math.inf)
            wants[k] *= 1.0 if is_limited else ending[k]
    if not is_good:
        refuse(world, formula)
    if not is_limited:
        return
    most, had = work_out_many(world, network.most, first, count), floats(kept(world, network.partners_at + first))
    for k in range(count):
        taken, share = min(abs(wants[k]) / (most[k] + 1e-300), 1.0), min(ending[k], 1.0)
        want = max(most[k] - had[k], 0.0) * taken * share / (1 - taken + taken * share + 1e-300)
        wants[k] = math.copysign(want, wants[k]) if wants[k] else 0.0


@compiled_with(fastmath={"reassoc"})
def _add_by_sign(wants: Any, count: int, sums: Any) -> None:
    above = below = 0.0
    for k in range(count):
        above, below = above + (wants[k] if wants[k] > 0 else 0.0), below - (wants[k] if wants[k] < 0 else 0.0)
    sums[WANTED] += above
    sums[SIDE_WORDS + WANTED] += below


@inlined
def pools_of(contact: Any, network: Any) -> int:
    return contact.cells * (network.bands + 1)


@compiled
def _span(world: Any, network: Any) -> tuple[float, float]:
    """The least value of `match` among those who want partners, and the width of a band."""
    if not network.is_ranked:
        return 0.0, 1.0
    wants, low, high = floats(scratch(world, network.wants_in)), math.inf, -math.inf
    for first in range(0, agents_made(world), AT_ONCE):
        count = min(AT_ONCE, agents_made(world) - first)
        values = work_out_many(world, network.match, first, count)
        for k in range(count):
            if wants[first + k]:
                low, high = min(low, values[k]), max(high, values[k])
                if not math.isfinite(values[k]):
                    refuse(world, network.match)
    return low, (high - low) / network.bands + 1e-300


@compiled
def _choose_pools(world: Any, contact: Any, network: Any, seed: Any) -> None:
    wants, cells = floats(scratch(world, network.wants_in)), ints(scratch(world, network.cells_in))
    places, (low, width) = ints(world.table + 4 * (contact.cell_of + 1)), _span(world, network)
    for first in range(0, 0 if world.failure else agents_made(world), AT_ONCE):
        count, groups = min(AT_ONCE, agents_made(world) - first), _groups_from(world, first)
        values = work_out_many(world, network.match, first, count)
        for k in range(count):
            agent, band = first + k, network.bands
            if band and wants[agent] and uniform(seed, agent) < value(world, network.matched, 0):
                band = min(int((values[k] - low) / width), band - 1)
            cells[agent] = 2 * (places[groups[k]] * (network.bands + 1) + band) + (wants[agent] < 0)
            side_of(world, network, cells[agent])[WANTED] += abs(wants[agent])


@compiled
def survey(world: Any, contact: Any, network: Any, seed: Any) -> None:
    """Note what each agent and each cell wants."""
    for cell in range(2 * pools_of(contact, network)):
        side_of(world, network, cell)[WANTED] = 0.0
    for first in range(0, agents_made(world), AT_ONCE):
        count = min(AT_ONCE, agents_made(world) - first)
        _note_wants(world, network, first, count)
        if pools_of(contact, network) == 1:
            _add_by_sign(floats(scratch(world, network.wants_in + first)), count, side_of(world, network, 0))
    if pools_of(contact, network) > 1 and not world.failure:
        _choose_pools(world, contact, network, seed)
