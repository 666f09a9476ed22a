"""Forming lasting ties: who wants new partners in a step, and who gets whom."""

import math
from typing import Any

from ..native.machine import as_word, compiled, compiled_with, floats, inlined, ints, octets, prefetch
from .formulas import refuse, shared_value, work_out, work_out_many
from .laws import draw, rounded
from .layout import AT_ONCE, CROWDED, MATERNAL, NONE, NOWHERE
from .memory import (
    agents_made,
    child,
    contact_at,
    disease_at,
    fail,
    group_of,
    item,
    kept,
    lasting_at,
    plan_of,
    scratch,
    seed_of,
    size_of,
    uniform,
    value,
)
from .partners import AHEAD, end_ties, far_agent, first_end, join, next_end
from .sorting import keys_of, sort_by_keys

# A tie found at the start is one of this many draws, chosen by its length.
_CANDIDATES = 64
# For each side in each place: the partners wanted, their running sum, the point in it of the next stub, the stubs still
# to come, and where in the list its stubs start and now end.
_WANTED, _PASSED, _POINT, _LEFT, _FIRST, _NEXT, SIDE_WORDS = range(7)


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


@inlined
def _side(world: Any, network: Any, cell: int) -> Any:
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


@compiled
def _survey(world: Any, contact: Any, network: Any) -> None:
    """Note what each agent and each side wants."""
    sums, places = floats(scratch(world, network.sums_in)), ints(world.table + 4 * (contact.cell_of + 1))
    for cell in range(2 * contact.cells):
        sums[SIDE_WORDS * cell + _WANTED] = 0.0
    for first in range(0, agents_made(world), AT_ONCE):
        count, groups = min(AT_ONCE, agents_made(world) - first), _groups_from(world, first)
        wants = floats(scratch(world, network.wants_in + first))
        _note_wants(world, network, first, count)
        if contact.cells == 1:
            _add_by_sign(wants, count, sums)
            continue
        for k in range(count):
            sums[SIDE_WORDS * (2 * places[groups[k]] + (wants[k] < 0)) + _WANTED] += abs(wants[k])


@compiled_with(fastmath={"reassoc"})
def _add_by_sign(wants: Any, count: int, sums: Any) -> None:
    above = below = 0.0
    for k in range(count):
        above, below = above + (wants[k] if wants[k] > 0 else 0.0), below - (wants[k] if wants[k] < 0 else 0.0)
    sums[_WANTED] += above
    sums[SIDE_WORDS + _WANTED] += below


@compiled
def _next_point(world: Any, network: Any, cell: int, seed: Any) -> None:
    """Without a limit, stubs fall at independent points, taken in order, so each agent's number is Poisson.

    With one they are evenly spaced, which gives each agent its due and none more than it has room for.
    """
    side, other = _side(world, network, cell), _side(world, network, cell ^ 1)
    if not side[_LEFT]:
        side[_POINT] = math.inf
    elif network.is_limited:
        formed = min(side[_WANTED], other[_WANTED]) if size_of(world, network.sides) > 2 else side[_WANTED]
        side[_POINT] = (side[_NEXT] - side[_FIRST] + 1 - uniform(seed, cell >> 1)) * side[_WANTED] / formed
    else:
        rest = uniform(child(child(seed, -1), cell), int(side[_LEFT])) ** (1 / side[_LEFT])
        side[_POINT] = side[_WANTED] - (side[_WANTED] - side[_POINT]) * rest
    side[_LEFT] -= 1


@compiled
def _give_stubs(world: Any, network: Any, agent: int, cell: int, seed: Any) -> None:
    side, free = _side(world, network, cell), math.inf if floats(scratch(world, network.wants_in))[agent] else 0.0
    if free and network.is_limited:
        most = work_out(world, network.most, agent, group_of(world, agent))
        free = most - floats(kept(world, network.partners_at))[agent]
    # Rounding could otherwise give a stub to an agent with no room for it.
    while side[_POINT] < side[_PASSED] and free > 0:
        ints(scratch(world, network.stubs_in))[int(side[_NEXT])], free = agent, free - 1
        side[_NEXT] += 1
        _next_point(world, network, cell, seed)


@compiled
def _give_in_one_place(world: Any, network: Any, seed: Any) -> None:
    """The usual case, with the running sums held in registers."""
    wants, one, other = floats(scratch(world, network.wants_in)), _side(world, network, 0), _side(world, network, 1)
    above, below = 0.0, 0.0
    for agent in range(agents_made(world)):
        want = wants[agent]
        above, below = above + (want if want > 0 else 0.0), below - (want if want < 0 else 0.0)
        if (one[_POINT] < above) & (want > 0) | (other[_POINT] < below) & (want < 0):
            one[_PASSED], other[_PASSED] = above, below
            _give_stubs(world, network, agent, int(want < 0), seed)


@compiled
def _take_stubs(world: Any, contact: Any, network: Any, seed: Any) -> None:
    """Both sides get as many stubs as the one that wants fewer."""
    wants, first = floats(scratch(world, network.wants_in)), 0.0
    for cell in range(2 * contact.cells):
        side, other = _side(world, network, cell), _side(world, network, cell ^ 1)
        formed = min(side[_WANTED], other[_WANTED]) if size_of(world, network.sides) > 2 else side[_WANTED]
        side[_PASSED], side[_POINT], side[_FIRST], side[_NEXT] = 0.0, 0.0, first, first
        side[_LEFT] = rounded(formed, uniform(seed, cell >> 1))
        first += side[_LEFT]
        _next_point(world, network, cell, seed)
    if first > 2 * network.room:
        fail(world, CROWDED)
        return
    if contact.cells == 1:
        _give_in_one_place(world, network, seed)
        return
    sums, places = floats(scratch(world, network.sums_in)), ints(world.table + 4 * (contact.cell_of + 1))
    for start in range(0, agents_made(world), AT_ONCE):
        groups = _groups_from(world, start)
        for k in range(min(AT_ONCE, agents_made(world) - start)):
            cell = 2 * places[groups[k]] + (wants[start + k] < 0)
            passed = sums[SIDE_WORDS * cell + _PASSED] = sums[SIDE_WORDS * cell + _PASSED] + abs(wants[start + k])
            if sums[SIDE_WORDS * cell + _POINT] < passed:
                _give_stubs(world, network, start + k, cell, seed)


@compiled
def _line_up(world: Any, network: Any, side: Any, count: int, matched: int, seed: Any) -> Any:
    """Shuffle a side's stubs, and put the first `matched` in order of what they are matched by."""
    address = scratch(world, network.stubs_in) + 4 * int(side[_FIRST])
    stubs, size = ints(address), int(side[_NEXT] - side[_FIRST])
    for i in range(count):
        j = i + int(uniform(seed, i) * (size - i))
        stubs[i], stubs[j] = stubs[j], stubs[i]
    for i in range(matched):
        keys = keys_of(world, stubs[i])
        keys[0] = work_out(world, network.match, stubs[i], group_of(world, stubs[i]))
        keys[1], keys[2] = uniform(seed, -1 - i), 0.0
    sort_by_keys(world, address, matched)
    return stubs


@compiled
def _pair_stubs(world: Any, network: Any, place: int, seed: Any) -> None:
    one, other = _side(world, network, 2 * place), _side(world, network, 2 * place + 1)
    has_sides = size_of(world, network.sides) > 2
    count = int(
        min(one[_NEXT] - one[_FIRST], other[_NEXT] - other[_FIRST]) if has_sides else (one[_NEXT] - one[_FIRST]) / 2
    )
    matched, each = min(rounded(count * value(world, network.matched, 0), uniform(seed, 0)), count), 2 - has_sides
    firsts = seconds = _line_up(world, network, one, each * count, each * matched, child(seed, 1))
    if has_sides:
        seconds = _line_up(world, network, other, count, matched, child(seed, 2))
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
    _survey(world, contact, network)
    if world.failure:
        return
    _take_stubs(world, contact, network, child(seed, -1))
    for place in range(0 if world.failure else contact.cells):
        _pair_stubs(world, network, place, child(seed, place))
