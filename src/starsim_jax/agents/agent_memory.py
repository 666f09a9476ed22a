"""Reading the table, and the sets of agents, in the kernel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend.native import generator
from ..backend.native.intrinsics import (
    as_word,
    bits_set,
    called,
    compiled,
    floats,
    inlined,
    ints,
    lowest_bit,
    octets,
    pair,
    record_of,
    words,
)
from . import layout, records

# A set is a bit for each agent, after a bit for each word of those. A block of agents is one word of the first kind.
BLOCK_OF_AGENTS = 4096


def _reader(record: type[records.Record]) -> Any:
    """A function that gives the record at an offset in the table."""
    at = record_of(record.dtype)

    @inlined
    def read(world: Any, offset: int) -> Any:
        return at(world.table + 4 * offset)

    return read


world_at, plan_at, _stay_at = (record_of(each.dtype) for each in (records.World, records.Plan, records.Stay))
disease_at, state_at, block_at, exit_at = map(_reader, (records.Disease, records.State, records.Block, records.Exit))
contagion_at, link_at, contact_at = map(_reader, (records.Contagion, records.Link, records.Contact))
end_at, distribution_at, update_at = map(_reader, (records.Destination, records.Distribution, records.ColumnUpdate))
life_at, partnerships_at, hazard_at = map(_reader, (records.LifeEvent, records.Partnerships, records.Hazard))
follow_up_at, calendar_at, births_at = map(_reader, (records.FollowUp, records.Calendar, records.Births))
aging_at, report_at, census_at = map(_reader, (records.Aging, records.Report, records.Census))
pulse_at, transport_at = map(_reader, (records.Pulse, records.Transport))


@inlined
def plan_of(world: Any) -> Any:
    return plan_at(world.plan)


@inlined
def size_of(world: Any, items: int) -> int:
    return ints(world.table)[items]


@inlined
def item(world: Any, items: int, index: int) -> int:
    return ints(world.table)[items + 1 + index]


@inlined
def kept(world: Any, offset: int) -> int:
    return world.kept + 8 * offset


@inlined
def scratch(world: Any, offset: int) -> int:
    return world.scratch + 8 * offset


@inlined
def value(world: Any, register: int, group: int) -> float:
    return floats(world.values)[register + group]


@inlined
def group_of(world: Any, agent: int) -> int:
    plan = plan_of(world)
    return ints(kept(world, plan.groups_at))[agent] if plan.groups > 1 else 0


@inlined
def code_of(world: Any, disease: Any, agent: int) -> int:
    """Which of a disease's blocks an agent is in."""
    return octets(kept(world, disease.codes_at))[agent]


@inlined
def stay_address(world: Any, disease: Any, agent: int) -> int:
    return kept(world, disease.stays_at) + disease.stay_bytes * as_word(agent)


@inlined
def stay_of(world: Any, disease: Any, agent: int) -> Any:
    return _stay_at(stay_address(world, disease, agent))


@inlined
def is_alive(world: Any, agent: int) -> bool:
    return code_of(world, disease_at(world, item(world, plan_of(world).diseases, 0)), agent) != layout.NOWHERE


@inlined
def agents_made(world: Any) -> int:
    return words(world.kept)[layout.AGENTS_MADE]


@inlined
def child(seed: Any, index: int) -> Any:
    return generator.child(seed, np.uint64(index))


@inlined
def uniform(seed: Any, index: int) -> float:
    return generator.uniform(child(seed, index))


@inlined
def exponential(u: float) -> float:
    """At least `u`, which spares most draws the logarithm."""
    return -math.log(1 - u)


@inlined
def threshold(chance: float) -> Any:
    """A uniform below `chance` comes from bits whose top 52 are below this."""
    return np.uint64(min(chance, 1.0) * 2.0**52 + 1) if chance > 0 else np.uint64(0)


@inlined
def top_bits(bits: Any) -> Any:
    return bits >> np.uint64(12)


@compiled
def seed_of(world: Any, record: int, step: int) -> Any:
    """The seed of a named record's draws in a step; -1 is before the first."""
    return generator.child(child(np.uint64(world.seed), step + 1), pair(world.table + 4 * record, 0))


@compiled
def fail(world: Any, failure: int) -> None:
    if not world.failure:
        world.failure = failure


@inlined
def blocks_in_set(world: Any) -> int:
    return (plan_of(world).capacity + BLOCK_OF_AGENTS - 1) // BLOCK_OF_AGENTS


@inlined
def add_member(world: Any, members: int, agent: int) -> None:
    bits = words(members)
    bits[agent >> 12] |= 1 << ((agent >> 6) & 63)
    bits[blocks_in_set(world) + (agent >> 6)] |= 1 << (agent & 63)


@inlined
def remove_member(world: Any, members: int, agent: int) -> None:
    _remove(members, blocks_in_set(world), agent)


@inlined
def _remove(members: int, blocks: int, agent: int) -> None:
    bits, word = words(members), blocks + (agent >> 6)
    bits[word] &= ~(1 << (agent & 63))
    bits[agent >> 12] &= ~((bits[word] == 0) << ((agent >> 6) & 63))


@inlined
def has_member(world: Any, members: int, agent: int) -> bool:
    return (words(members)[blocks_in_set(world) + (agent >> 6)] >> (agent & 63)) & 1 != 0


@compiled
def clear_set(world: Any, members: int) -> None:
    for i in range(65 * blocks_in_set(world)):
        words(members)[i] = 0


@compiled
def count_members(world: Any, members: int) -> int:
    bits, blocks, count = words(members), blocks_in_set(world), 0
    for position in range(blocks):
        for word in range(64 * position, 64 * position + 64 * (bits[position] != 0)):
            count += bits_set(bits[blocks + word])
    return count


@compiled
def fill_set(world: Any, members: int, count: int) -> None:
    """Add the agents up to `count`."""
    for i in range(count >> 6):
        words(members)[blocks_in_set(world) + i] = -1
    for i in range(count >> 12):
        words(members)[i] = -1
    for agent in range(count >> 12 << 12, count):
        add_member(world, members, agent)


@inlined
def members_of(world: Any, blocks: int, index: int) -> int:
    """The set of the agents in one of a list of blocks."""
    return kept(world, block_at(world, item(world, blocks, index)).set_at)


@inlined
def listed(world: Any) -> Any:
    """The latest batch of agents. There is one such list, so loops over sets cannot be nested."""
    return ints(scratch(world, plan_of(world).members_in))


@called
def _list_batch(members: int, among: int, found: Any, blocks: int, position: int) -> tuple[int, int]:
    """List some more of the agents in both sets, in rising order. Returns how many, and the position to go on from."""
    bits, others, count = words(members), words(among), 0
    while position < blocks and count < BLOCK_OF_AGENTS:
        occupied = bits[position] & others[position]
        while occupied:
            word = (position << 6) + lowest_bit(occupied)
            agents = bits[blocks + word] & others[blocks + word]
            occupied &= occupied - 1
            end = count + bits_set(agents)
            while count < end:
                # Writing a few too many is quicker than a branch that goes either way.
                for i in range(4):
                    found[count + i] = (word << 6) + lowest_bit(agents)
                    agents &= agents - 1
                count += 4
            count = end
        position += 1
    return count, position


# A generator keeps a copy of any record that it is given, which is slow and goes stale. So these are not given `world`.


@inlined
def _batches(members: int, among: int, found: Any, blocks: int) -> Iterator[int]:
    count, position = _list_batch(members, among, found, blocks, 0)
    while count:
        yield count
        count, position = _list_batch(members, among, found, blocks, position)


@inlined
def _members(members: int, found: Any, blocks: int, is_removing: bool) -> Iterator[int]:
    count, position = _list_batch(members, members, found, blocks, 0)
    while count:
        for i in range(count):
            if is_removing:
                _remove(members, blocks, found[i])
            yield found[i]
        count, position = _list_batch(members, members, found, blocks, position)


@inlined
def batches_of(world: Any, members: int, among: int) -> Iterator[int]:
    """Put the agents who are in both sets in `listed`, a batch at a time, and yield the size of each batch."""
    return _batches(members, among, listed(world), blocks_in_set(world))


@inlined
def each_member(world: Any, members: int) -> Iterator[int]:
    """The agents in a set, in rising order."""
    return _members(members, listed(world), blocks_in_set(world), False)


@inlined
def take_each(world: Any, members: int) -> Iterator[int]:
    """As `each_member`, but each is removed from the set just before its turn."""
    return _members(members, listed(world), blocks_in_set(world), True)


@compiled
def shortlist(world: Any, count: int, seed: Any, chance: float) -> int:
    """Of the agents listed, keep those whose uniform may be below `chance`, without a branch. Returns how many."""
    agents, limit, left = listed(world), threshold(chance), 0
    for i in range(count if limit else 0):
        agents[left] = agent = agents[i]
        left += top_bits(child(seed, agent)) < limit
    return left


@inlined
def time_within(u: float, hazard: float) -> float:
    """The share of a step after which an event with this hazard over it happens; 1 or more if it does not."""
    return exponential(u) / hazard if u < hazard else 1.0
