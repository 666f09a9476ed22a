"""Moving agents: proposing a move, entering a state, and counting, reporting and logging what happened."""

import math
from typing import Any

from ..backend.native.bridge import argument, lane_of
from ..backend.native.intrinsics import called, compiled, floats, inlined, ints, octets, words
from ..program.agent_plan import AGAIN, GONE, SAME
from . import layout, records
from .agent_draws import draw, rounded, update_columns
from .agent_memory import (
    add_member,
    block_at,
    child,
    code_of,
    contagion_at,
    disease_at,
    end_at,
    exit_at,
    fail,
    group_of,
    has_member,
    item,
    kept,
    plan_of,
    remove_member,
    report_at,
    scratch,
    seed_of,
    size_of,
    state_at,
    stay_of,
    take_each,
    uniform,
    value,
)
from .interpreter import personal
from .layout import LOG, NONE, NOWHERE, WHOLESTEP
from .varying_dwells import start_varying_dwell

# In a whole step, a move that keeps its state may be followed by another, up to this many times.
MOST_TURNS = 1000
_LOG_WIDTH = len(LOG)


@inlined
def propose(world: Any, disease: Any, agent: int, time: float, cause: int, source: int) -> None:
    """Keep the earliest move of a step. A minimum does not depend on the order in which moves are proposed."""
    pending, move = scratch(world, disease.pending_in), scratch(world, disease.moves_in) + 16 * agent
    if has_member(world, pending, agent):
        earliest, other = floats(move)[0], ints(move)
        if time > earliest or (time == earliest and (source, cause) >= (other[2], other[3])):
            return
    add_member(world, pending, agent)
    floats(move)[0], ints(move)[2], ints(move)[3] = time, source, cause


@inlined
def touch(world: Any, agent: int) -> None:
    """Say that an agent has been changed inside a step, so that its next event is drawn again."""
    if world.is_exact:
        add_member(world, scratch(world, plan_of(world).touched_in), agent)
        world.is_touched = 1


@inlined
def network_part(world: Any, network: int, part: int) -> int:
    return lane_of(argument(world.frame, layout.FIRST_NETWORK + 3 * network + part), world.lane, 8 if part == 2 else 4)


@inlined
def degree_of(world: Any, agent: int) -> int:
    """An agent's ties in the undirected static networks."""
    plan, degree = plan_of(world), 0
    for i in range(size_of(world, plan.undirected) if agent < plan.agents else 0):
        starts = ints(words(scratch(world, 0))[i])
        degree += starts[agent + 1] - starts[agent]
    return degree


@inlined
def put(world: Any, disease: Any, agent: int, code: int) -> None:
    """Move an agent to a block, or to NOWHERE."""
    plan, old, group = plan_of(world), code_of(world, disease, agent), group_of(world, agent)
    degree = degree_of(world, agent)
    counts = floats(kept(world, plan.counts_at))
    octets(kept(world, disease.codes_at))[agent] = code
    if old != NOWHERE:
        block = block_at(world, item(world, disease.blocks, old))
        counts[block.counts + group] -= 1
        words(kept(world, block.degrees_at))[0] -= degree
        if block.set_at != NONE:
            remove_member(world, kept(world, block.set_at), agent)
    if code != NOWHERE:
        block = block_at(world, item(world, disease.blocks, code))
        counts[block.counts + group] += 1
        words(kept(world, block.degrees_at))[0] += degree
        if block.set_at != NONE:
            add_member(world, kept(world, block.set_at), agent)
    for i in range(size_of(world, plan.queues)):
        contagion = contagion_at(world, item(world, plan.queues, i))
        if words(scratch(world, contagion.is_live_in))[0]:
            add_member(world, scratch(world, contagion.queue_in), agent)
            remove_member(world, scratch(world, contagion.announced_in), agent)


@compiled
def remove(world: Any, agent: int) -> None:
    diseases, world.changes = plan_of(world).diseases, world.changes + 1
    for i in range(size_of(world, diseases)):
        put(world, disease_at(world, item(world, diseases, i)), agent, NOWHERE)


@compiled
def regroup(world: Any, agent: int, group: int) -> None:
    plan, old, world.changes = plan_of(world), group_of(world, agent), world.changes + 1
    for i in range(size_of(world, plan.diseases)):
        disease = disease_at(world, item(world, plan.diseases, i))
        counts = block_at(world, item(world, disease.blocks, code_of(world, disease, agent))).counts
        floats(kept(world, plan.counts_at))[counts + old] -= 1
        floats(kept(world, plan.counts_at))[counts + group] += 1
    if plan.groups > 1:
        ints(kept(world, plan.groups_at))[agent] = group


@inlined
def _by_share(world: Any, items: int, field: int, agent: int, group: int, seed: Any) -> int:
    """One of a list of records, by the shares in the register and the formula from their field number `field` on."""
    chosen = item(world, items, 0)
    if size_of(world, items) > 1:
        left = uniform(seed, 0)
        for i in range(size_of(world, items)):
            fields = ints(world.table + 4 * (item(world, items, i) + field))
            share = value(world, fields[0], group) * personal(world, fields[1], agent, group)
            if share > 0:
                chosen, left = item(world, items, i), left - share
                if left < 0:
                    break
    return chosen


_BLOCK_SHARE, _END_SHARE = (
    list(record.__dataclass_fields__).index("share") for record in (records.Block, records.Destination)
)


@inlined
def end_of(world: Any, ends: int, agent: int, group: int, seed: Any) -> Any:
    return end_at(world, _by_share(world, ends, _END_SHARE, agent, group, seed))


@compiled
def _on_entry(world: Any, state: Any, agent: int) -> None:
    update_columns(world, state.updates, agent, world.step)
    for i in range(size_of(world, state.ends)):
        other = disease_at(world, item(world, state.ends, i))
        first = state_at(world, item(world, other.states, 0))
        update_columns(world, first.updates, agent, world.step)
        put(world, other, agent, block_at(world, item(world, first.blocks, 0)).code)
        remove_member(world, scratch(world, other.pending_in), agent)


@inlined
def enter(world: Any, disease: Any, agent: int, state: int, seed: Any) -> Any:
    """Put an agent in a state, in a branch drawn for it, which is returned."""
    record = state_at(world, item(world, disease.states, state))
    block = block_at(world, _by_share(world, record.blocks, _BLOCK_SHARE, agent, group_of(world, agent), seed))
    if record.updates != NONE:
        _on_entry(world, record, agent)
    put(world, disease, agent, block.code)
    return block


@inlined
def total_rate(world: Any, block: Any, agent: int, group: int) -> float:
    total = 0.0
    for i in range(size_of(world, block.rates)):
        exit = exit_at(world, item(world, block.rates, i))
        total += max(value(world, exit.rate, group), 0.0) * personal(world, exit.rate_own, agent, group)
    return total


@inlined
def exit_by_rate(world: Any, block: Any, agent: int, group: int, total: float, seed: Any) -> int:
    chosen = item(world, block.rates, 0)
    if size_of(world, block.rates) > 1:
        left = total * uniform(seed, 0)
        for i in range(size_of(world, block.rates)):
            exit = exit_at(world, item(world, block.rates, i))
            rate = value(world, exit.rate, group) * personal(world, exit.rate_own, agent, group)
            if rate > 0:
                chosen, left = item(world, block.rates, i), left - rate
                if left < 0:
                    break
    return chosen


@compiled
def schedule(world: Any, disease: Any, agent: int, block: Any, step: int, seed: Any) -> None:
    """Draw the stay of an agent who enters a block now or, in whole steps, in this step."""
    if not size_of(world, block.dwells):
        return
    group, soonest, exit = group_of(world, agent), math.inf, NONE
    for i in range(size_of(world, block.dwells)):
        dwell = draw(world, exit_at(world, item(world, block.dwells, i)).dwell, agent, group, child(seed, 4 + i))
        if dwell < soonest:
            soonest, exit = dwell, item(world, block.dwells, i)
    steps = soonest / world.dt
    if disease.step == WHOLESTEP:
        steps = max(rounded(steps, uniform(seed, 1)), 1)
        ints(kept(world, disease.exits_at))[agent], ints(kept(world, disease.dues_at))[agent] = exit, step + int(steps)
    else:
        stay = stay_of(world, disease, agent)
        stay.exit, stay.due = exit, world.now + steps
        if block.progress_rate != NONE:
            start_varying_dwell(world, disease, block, agent, steps)
    if disease.lengths_at != NONE:
        floats(kept(world, disease.lengths_at))[agent] = steps


@compiled
def _length(world: Any, parts: int, agent: int, group: int, seed: Any) -> float:
    """The sum of a draw from each of some distributions, in steps."""
    length = 0.0
    for i in range(size_of(world, parts)):
        length += draw(world, item(world, parts, i), agent, group, child(seed, 2 + i) if i else seed)
    return length / world.dt


@compiled
def _report(world: Any, offset: int, weight: float, chain: int, agent: int, group: int, seed: Any) -> None:
    """Report an event at the end of a `chain`. Its seeds repeat the draws of the reports on the way."""
    report, plan = report_at(world, offset), plan_of(world)
    seed = child(seed, report.hash)
    count = math.floor(weight + uniform(seed, 0))
    if count > 0:
        # What happens on a time point belongs to the step that ends there.
        time = max(world.now - 1e-9, world.step) if world.is_exact else world.step + uniform(seed, 1)
        time += _length(world, report.delay, agent, group, child(seed, 2))
        for i in range(0, size_of(world, chain), 2):
            report = report_at(world, item(world, chain, i))
            seed = child(seed, report.hash)
            count = math.floor(count * value(world, item(world, chain, i + 1), group) + uniform(seed, 0))
            time += _length(world, report.delay, agent, group, child(seed, 2))
        due = floats(kept(world, report.due_at))
        due[int(min(time, plan.steps)) * plan.groups + group] += count
        if report.stay != NONE:
            time += _length(world, report.stay, agent, group, child(seed, 3))
            due[int(min(time, plan.steps)) * plan.groups + group] -= count


@compiled
def _remember(world: Any, end: Any, agent: int, group: int, seed: Any) -> None:
    """Report an event, note it in the agent's history, and call whatever it sets off."""
    group = group if end.taken == NONE else item(world, end.taken, group)
    for i in range(0, size_of(world, end.reports), 4):
        weight = value(world, item(world, end.reports, i + 1), group)
        weight *= personal(world, item(world, end.reports, i + 2), agent, group)
        _report(world, item(world, end.reports, i), weight, item(world, end.reports, i + 3), agent, group, seed)
    update_columns(world, end.updates, agent, world.step)
    for i in range(size_of(world, end.calls)):
        add_member(world, kept(world, item(world, end.calls, i)), agent)
        world.alarm = world.now


@inlined
def count_event(world: Any, end: Any, agent: int, group: int, seed: Any) -> None:
    if end.counter != NONE:
        floats(world.values)[end.counter + group] += 1
    if end.reports != NONE:
        _remember(world, end, agent, group, seed)


@compiled
def log_infection(world: Any, step: int, disease: int, source: int, target: int, route: int, transition: int) -> None:
    header, rows = words(world.kept), plan_of(world).log_rows
    if header[layout.LOGGED] < rows:
        row = ints(world.log + 4 * _LOG_WIDTH * header[layout.LOGGED])
        row[0], row[1], row[2], row[3], row[4], row[5] = step, disease, source, target, route, transition
        header[layout.LOGGED] += 1
    elif rows:
        fail(world, layout.LOG_FULL)


@called
def follow(world: Any, disease: Any, agent: int, cause: int, source: int, seed: Any) -> None:
    """Take an exit."""
    group = group_of(world, agent)
    for turn in range(MOST_TURNS):
        exit, own = exit_at(world, exit_at(world, cause).exit), child(seed, turn)
        end = end_of(world, exit.ends, agent, group, child(own, 0))
        count_event(world, end, agent, group, own)
        if exit.infects and plan_of(world).log_rows and end.state != AGAIN:
            route = exit_at(world, cause).route
            log_infection(world, world.step, disease.index, source, agent, route, exit.number)
        if end.state == GONE:
            remove(world, agent)
            return
        if end.groups != NONE:
            group = item(world, end.groups, group)
            regroup(world, agent, group)
        block = block_at(world, item(world, disease.blocks, code_of(world, disease, agent)))
        if end.state == SAME and disease.step == WHOLESTEP:
            # This move won the step's race, but must not cost the agent a dwell time that ends in it.
            if not size_of(world, block.dwells) or ints(kept(world, disease.dues_at))[agent] != world.step:
                return
            cause, source = ints(kept(world, disease.exits_at))[agent], NONE
            continue
        if end.state >= 0:
            block = enter(world, disease, agent, end.state, child(own, 1))
        if size_of(world, block.dwells) and (end.state != SAME or exit.dwell != NONE):
            schedule(world, disease, agent, block, world.step, child(own, 2))
        return
    fail(world, layout.TOO_FAST)


@compiled
def apply_moves(world: Any, offset: int, step: int) -> None:
    """Make a disease's proposed moves, in the order of the agents, of whom another disease may have removed some."""
    disease, seed = disease_at(world, offset), seed_of(world, offset, step)
    for agent in take_each(world, scratch(world, disease.pending_in)):
        if code_of(world, disease, agent) != NOWHERE:
            move = ints(scratch(world, disease.moves_in) + 16 * agent)
            follow(world, disease, agent, move[3], move[2], child(seed, agent))
