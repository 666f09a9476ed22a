"""One disease taken through a step event by event, in continuous time.

Each agent has one next event, in a heap: the end of its dwell time, or a tick of one exponential clock for its
competing rates and its contacts. Contacts are made at a bound on their hazards, and each is kept with the share that
its own hazard is of that. Rates, and the groups that they are read for, are held as they were at the step's start.
"""

import math
from typing import Any

import numpy as np

from ..native.machine import as_word, compiled, floats, inlined, ints, record_of, words
from .formulas import personal
from .layout import NONE, NOWHERE, PARTNERS, POOL, RANDOM, TOO_MANY_EVENTS
from .memory import (
    add_member,
    agents_made,
    block_at,
    child,
    clear_set,
    code_of,
    contact_at,
    contagion_at,
    disease_at,
    fail,
    group_of,
    has_member,
    item,
    kept,
    link_at,
    listed,
    next_members,
    plan_of,
    scratch,
    seed_of,
    size_of,
    uniform,
    value,
)
from .moves import exit_by_rate, follow, total_rate
from .neighbours import neighbour, next_tie, span_of, weight_of
from .pools import cell_sums, count_people, presence
from .random_ties import give_stubs

# One agent may have this many events in a step, counting the contacts that do not infect.
MOST_EVENTS = 1_000_000
# An agent's clock takes the place of its proposed move: its rate, its draws in this step, and its place in the heap.
_clock_at = record_of(np.dtype([("rate", "f8"), ("drawn", "i4"), ("place", "i4")]))
_entry_at = record_of(np.dtype([("time", "f8"), ("agent", "i8")]))
# A fixed stay that ends on a time point is over by then, whatever the rounding.
_ON_TIME = 1e-9


@inlined
def _clock(world: Any, disease: Any, agent: int) -> Any:
    return _clock_at(scratch(world, disease.moves_in) + 16 * agent)


@inlined
def _entry(world: Any, place: int) -> Any:
    """The heap starts at place 1. Place 0 holds its size, as its `agent`."""
    return _entry_at(scratch(world, plan_of(world).heap_in) + 16 * place)


@inlined
def _held(world: Any, agent: int) -> int:
    return ints(scratch(world, plan_of(world).held_in))[agent] if plan_of(world).groups > 1 else 0


@compiled
def hold_groups(world: Any) -> None:
    for agent in range(agents_made(world) if plan_of(world).groups > 1 else 0):
        ints(scratch(world, plan_of(world).held_in))[agent] = group_of(world, agent)


@inlined
def _place(world: Any, disease: Any, place: int, time: float, agent: int) -> None:
    entry = _entry(world, place)
    entry.time, entry.agent, _clock(world, disease, agent).place = time, agent, place


@compiled
def _set_time(world: Any, disease: Any, agent: int, time: float) -> None:
    """Put an agent in the heap at a time, or take it out if that is past the step's end."""
    clock, heap = _clock(world, disease, agent), _entry(world, 0)
    place = as_word(clock.place)
    if not time <= world.step + 1 + _ON_TIME:
        if not place:
            return
        last, clock.place = _entry(world, heap.agent), 0
        time, agent, heap.agent = last.time, last.agent, heap.agent - 1
        if place > heap.agent:
            return
    elif not place:
        place = heap.agent = heap.agent + 1
    while place > 1 and _entry(world, place >> 1).time > time:
        _place(world, disease, place, _entry(world, place >> 1).time, _entry(world, place >> 1).agent)
        place >>= 1
    while 2 * place <= heap.agent:
        below = 2 * place
        below += below < heap.agent and _entry(world, below + 1).time < _entry(world, below).time
        if _entry(world, below).time >= time:
            break
        _place(world, disease, place, _entry(world, below).time, _entry(world, below).agent)
        place = below
    _place(world, disease, place, time, agent)


@inlined
def _next_seed(world: Any, disease: Any, agent: int, seed: Any) -> Any:
    """An agent's own numbers, which do not depend on the order of anyone else's events."""
    clock, started = _clock(world, disease, agent), scratch(world, disease.pending_in)
    if not has_member(world, started, agent):
        add_member(world, started, agent)
        clock.drawn, clock.place = 0, 0
    clock.drawn += 1
    if clock.drawn > 2 * MOST_EVENTS:
        fail(world, TOO_MANY_EVENTS)
    return child(child(seed, agent), clock.drawn)


@inlined
def _bounds(world: Any, link: Any) -> Any:
    """For each cell, the largest hazard from one contact; then, in a pool, the rate at which one source makes them."""
    return floats(scratch(world, link.bounds_in))


@inlined
def _into_cell(world: Any, contact: Any, link: Any, origin: int, level: int) -> float:
    """A source's contacts with one level of its own place, before they are divided by the people in its own cell."""
    cell, starts = origin - origin % contact.levels + level, words(kept(world, contact.starts_at))
    meeting = value(world, contact.matrix, origin % contact.levels * contact.levels + level)
    return (starts[cell + 1] - starts[cell]) * meeting * _bounds(world, link)[cell]


@compiled
def _list_by_cell(world: Any, disease: Any, contact: Any) -> None:
    starts, order = words(kept(world, contact.starts_at)), ints(kept(world, contact.order_at))
    for cell in range(contact.cells + 2):
        starts[cell] = 0
    for is_listing in range(2):
        for agent in range(agents_made(world)):
            if code_of(world, disease, agent) != NOWHERE:
                slot = item(world, contact.cell_of, _held(world, agent)) + 2 - is_listing
                if is_listing:
                    order[starts[slot]] = agent
                starts[slot] += 1
        for cell in range(0 if is_listing else contact.cells):
            starts[cell + 2] += starts[cell + 1]


@compiled
def _bound_hazards(world: Any, disease: Any, contagion: Any) -> None:
    contact, plan, most_own = contact_at(world, contagion.contact), plan_of(world), 1.0
    is_pool = contagion.kind == POOL
    if size_of(world, contagion.factor_own):
        most_own = 0.0
        for agent in range(agents_made(world)):
            if code_of(world, disease, agent) != NOWHERE:
                most_own = max(most_own, personal(world, contagion.factor_own, agent, _held(world, agent)))
    if is_pool:
        count_people(world, disease, contact)
        _list_by_cell(world, disease, contact)
    elif contagion.kind == RANDOM:
        give_stubs(world, contagion.contact)
    for i in range(size_of(world, contagion.links)):
        link, cells = link_at(world, item(world, contagion.links, i)), contact.cells if is_pool else 1
        bounds = _bounds(world, link)
        for cell in range(2 * cells):
            bounds[cell] = 0.0
        for group in range(plan.groups):
            cell = item(world, contact.cell_of, group) if is_pool else 0
            hazard = value(world, link.beta, group) * value(world, contagion.factor, group)
            bounds[cell] = max(bounds[cell], hazard * most_own)
        for cell in range(cells * is_pool):
            people = cell_sums(world, contact, 0)[cell]
            for level in range(contact.levels if people > 0 else 0):
                bounds[cells + cell] += _into_cell(world, contact, link, cell, level) / people


@compiled
def _tie_at_weight(world: Any, contact: Any, link: Any, agent: int, limit: float) -> tuple[float, int]:
    """The total weight of an agent's ties, and the tie at which their sum passes `limit`."""
    if contact.kind < PARTNERS and not contact.is_weighted:
        first, stop = span_of(world, contact, contact.outward, agent)
        return float(stop - first), first + int(min(limit, stop - first - 1))
    total, chosen, tie = 0.0, NONE, next_tie(world, contact, contact.outward, agent, NONE)
    while tie != NONE:
        weight = weight_of(world, contact, contact.outward, link.ties_at, tie)
        chosen, total = tie if weight > 0 and total <= limit else chosen, total + weight
        tie = next_tie(world, contact, contact.outward, agent, tie)
    return total, chosen


@compiled
def _contacts(world: Any, disease: Any, agent: int, limit: float) -> tuple[float, int]:
    """The rate of an agent's contacts, and the contagion in which their sum passes `limit`."""
    code, group, total, chosen = code_of(world, disease, agent), _held(world, agent), 0.0, NONE
    for i in range(size_of(world, disease.contagions)):
        contagion = contagion_at(world, item(world, disease.contagions, i))
        offset = ints(world.table)[contagion.link_of + code]
        if offset != NONE:
            link, contact = link_at(world, offset), contact_at(world, contagion.contact)
            rate = value(world, link.factor, group) * personal(world, link.factor_own, agent, group)
            if contagion.kind == POOL:
                cell = contact.cells + item(world, contact.cell_of, group)
                rate *= presence(world, contact, agent, group) * _bounds(world, link)[cell]
            else:
                rate *= _bounds(world, link)[0] * _tie_at_weight(world, contact, link, agent, 0.0)[0]
            if rate > 0 and total <= limit:
                chosen = item(world, disease.contagions, i)
            total += rate
    return total, chosen


@compiled
def _wind(world: Any, disease: Any, agent: int, time: float, seed: Any) -> None:
    """Draw an agent's next event after `time`."""
    code, own, due = code_of(world, disease, agent), _next_seed(world, disease, agent, seed), math.inf
    if code != NOWHERE:
        block, clock = block_at(world, item(world, disease.blocks, code)), _clock(world, disease, agent)
        contacts = _contacts(world, disease, agent, 0.0)[0] if block.is_source else 0.0
        if contacts * world.dt > MOST_EVENTS:
            fail(world, TOO_MANY_EVENTS)
        clock.rate, u = total_rate(world, block, agent, _held(world, agent)) + contacts, uniform(own, 0)
        if u < clock.rate * world.dt:
            due = time - math.log1p(-u) / (clock.rate * world.dt)
        if size_of(world, block.dwells):
            due = min(due, floats(kept(world, disease.dues_at))[agent])
    _set_time(world, disease, agent, due)


@compiled
def _met(world: Any, contagion: Any, link: Any, agent: int, seed: Any) -> tuple[int, float]:
    """Whom a contact is with, or NONE, and the bound that it was made at."""
    contact = contact_at(world, contagion.contact)
    if contagion.kind != POOL:
        total = _tie_at_weight(world, contact, link, agent, 0.0)[0]
        tie = _tie_at_weight(world, contact, link, agent, total * uniform(seed, 1))[1]
        return neighbour(world, contact, contact.outward, agent, tie), _bounds(world, link)[0]
    origin = item(world, contact.cell_of, _held(world, agent))
    left, cell = (
        _bounds(world, link)[contact.cells + origin] * cell_sums(world, contact, 0)[origin] * uniform(seed, 1),
        0,
    )
    for level in range(contact.levels):
        part = _into_cell(world, contact, link, origin, level)
        if left >= 0 and part > 0:
            cell, left = origin - origin % contact.levels + level, left - part
    starts = words(kept(world, contact.starts_at))
    position = starts[cell] + int(uniform(seed, 2) * (starts[cell + 1] - starts[cell]))
    return as_word(ints(kept(world, contact.order_at))[position]), _bounds(world, link)[cell]


@compiled
def _move(world: Any, disease: Any, agent: int, cause: int, source: int, time: float, seed: Any) -> None:
    world.now = time
    follow(world, disease, agent, cause, source, _next_seed(world, disease, agent, seed))
    world.now = world.step + 0.5
    _wind(world, disease, agent, time, seed)


@compiled
def _take_event(world: Any, disease: Any, agent: int, time: float, seed: Any) -> None:
    code, own, group = code_of(world, disease, agent), _next_seed(world, disease, agent, seed), _held(world, agent)
    block = block_at(world, item(world, disease.blocks, code))
    if size_of(world, block.dwells) and floats(kept(world, disease.dues_at))[agent] <= time:
        _move(world, disease, agent, ints(kept(world, disease.exits_at))[agent], NONE, time, seed)
        return
    exits = total_rate(world, block, agent, group)
    left = uniform(own, 0) * _clock(world, disease, agent).rate - exits
    offset = _contacts(world, disease, agent, left)[1] if left >= 0 else NONE
    if offset == NONE:
        if exits > 0:
            _move(
                world, disease, agent, exit_by_rate(world, block, agent, group, exits, child(own, 4)), NONE, time, seed
            )
        else:
            _wind(world, disease, agent, time, seed)
        return
    contagion = contagion_at(world, offset)
    link = link_at(world, ints(world.table)[contagion.link_of + code])
    target, bound = _met(world, contagion, link, agent, own)
    if target != NONE and target != agent and ints(world.table)[contagion.is_target + code_of(world, disease, target)]:
        held = _held(world, target)
        hazard = value(world, link.beta, held) * value(world, contagion.factor, held)
        if uniform(own, 3) * bound < hazard * personal(world, contagion.factor_own, target, held):
            _move(world, disease, target, offset, agent, time, seed)
    _wind(world, disease, agent, time, seed)


@compiled
def take_events(world: Any, offset: int) -> None:
    disease, seed, heap = disease_at(world, offset), seed_of(world, offset, world.step), _entry(world, 0)
    world.now, world.is_exact, heap.agent = world.step + 0.5, 1, 0
    for i in range(size_of(world, disease.contagions)):
        _bound_hazards(world, disease, contagion_at(world, item(world, disease.contagions, i)))
    for code in range(size_of(world, disease.blocks)):
        block, position = block_at(world, item(world, disease.blocks, code)), 0
        while block.is_source or size_of(world, block.rates) or size_of(world, block.dwells):
            count, position = next_members(world, kept(world, block.set_at), kept(world, block.set_at), position)
            if not count:
                break
            for i in range(count):
                _wind(world, disease, listed(world)[i], world.step, seed)
    while heap.agent and not world.failure:
        _take_event(world, disease, _entry(world, 1).agent, _entry(world, 1).time, seed)
    clear_set(world, scratch(world, disease.pending_in))
    world.now, world.is_exact = world.step + 1.0, 0
