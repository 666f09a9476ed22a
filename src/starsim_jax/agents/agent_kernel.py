"""The kernel: whole runs of agents, a step at a time."""

from typing import Any

import numpy as np

from ..backend.native import generator
from ..backend.native.bridge import argument, lane_of, length, result
from ..backend.native.intrinsics import as_word, compiled, floats, ints, is_interrupted, keep_alive, pair, words
from ..backend.native.samplers import binomial_quantile
from . import layout, records
from .agent_memory import (
    agents_made,
    block_at,
    census_at,
    contagion_at,
    disease_at,
    fail,
    group_of,
    is_alive,
    item,
    kept,
    link_at,
    plan_of,
    pulse_at,
    report_at,
    scratch,
    seed_of,
    size_of,
    uniform,
    value,
    world_at,
)
from .agent_moves import apply_moves, network_part
from .continuous_time.event_loop import open_events, take_events
from .continuous_time.prefetch import use_large_pages
from .deliveries.agent_pulses import pass_pulse, pass_register
from .deliveries.contact_tracing import trace_ahead
from .demography.life_events import bring_in, draw_life_event, grow_older, pass_life_event, populate, schedule_everyone
from .demography.newborns import give_birth
from .group_rates import load_row, work_out_rates
from .interpreter import work_out_many
from .layout import DIRECTED, NONE, PARTNERS, POOL, PULL, PUSH, RANDOM, UNDIRECTED, WHOLESTEP
from .partnerships.pair_formation import renew_ties
from .partnerships.tie_lists import spread
from .strain_competition import apply_competing_moves
from .transmission.infection_laws import race_of
from .transmission.mixing_pools import mix
from .transmission.random_networks import give_stubs, meet
from .transmission.static_networks import pull, push
from .whole_step_exits import propose_exits

_WORLD_WORDS, _LOG_WIDTH = records.World.dtype.itemsize // 8, len(layout.LOG)


@compiled
def _degrees(world: Any, blocks: int) -> int:
    total = 0
    for i in range(size_of(world, blocks)):
        total += words(kept(world, block_at(world, item(world, blocks, i)).degrees_at))[0]
    return total


@compiled
def _has_sources(world: Any, contagion: Any) -> bool:
    plan = plan_of(world)
    for i in range(size_of(world, contagion.links)):
        counts = block_at(world, item(world, link_at(world, item(world, contagion.links, i)).blocks, 0)).counts
        for group in range(plan.groups):
            if floats(kept(world, plan.counts_at))[counts + group]:
                return True
    return False


@compiled
def _transmit(world: Any, disease: Any) -> int:
    """Propose the infections that are drawn for a whole step. Returns whether static ties pushed or pulled, or 0."""
    chosen, used = plan_of(world).transmission, 0
    if chosen == layout.AUTO:
        chosen = PUSH if _degrees(world, disease.sources) <= world.kappa * _degrees(world, disease.targets) else PULL
    for i in range(size_of(world, disease.contagions)):
        offset = item(world, disease.contagions, i)
        kind = contagion_at(world, offset).kind
        if contagion_at(world, offset).is_continuous:
            used = used or (PUSH if kind in (UNDIRECTED, DIRECTED) else 0)
            continue
        world.has_proposals |= disease.step != WHOLESTEP
        used = chosen if kind == UNDIRECTED else used or (PULL if kind == DIRECTED else 0)
        if _has_sources(world, contagion_at(world, offset)):
            race = race_of(world, offset)
            if kind == POOL:
                mix(world, race)
            elif kind == RANDOM:
                meet(world, race)
            elif kind >= PARTNERS:
                spread(world, race)
            elif kind == UNDIRECTED and chosen == PUSH:
                push(world, race)
            else:
                pull(world, race)
    return used


@compiled
def _read_report(world: Any, offset: int) -> None:
    report, plan, seed = report_at(world, offset), plan_of(world), seed_of(world, offset, world.step)
    for group in range(plan.groups):
        due = floats(kept(world, report.due_at))[world.step * plan.groups + group]
        if report.stay != NONE:
            due = floats(kept(world, report.level_at))[group] = floats(kept(world, report.level_at))[group] + due
        scale = value(world, report.scale, group)
        extra = binomial_quantile(due, scale - np.floor(scale), uniform(seed, group))
        floats(world.values)[report.output + group] = due * np.floor(scale) + extra


@compiled
def _take_census(world: Any, offset: int) -> None:
    census, values = census_at(world, offset), floats(world.values)
    for group in range(plan_of(world).groups):
        values[census.output + group] = 0.0
    for first in range(0, agents_made(world), layout.AT_ONCE):
        count = min(layout.AT_ONCE, agents_made(world) - first)
        own = work_out_many(world, census.formula, first, count)
        for k in range(count):
            values[census.output + group_of(world, first + k)] += own[k] if is_alive(world, first + k) else 0.0


@compiled
def _pass_pulses(world: Any, pulses: int) -> None:
    is_changed = False
    for i in range(0 if world.failure else size_of(world, pulses)):
        is_changed |= pass_pulse(world, item(world, pulses, i))
    if is_changed:
        work_out_rates(world, floats(kept(world, plan_of(world).counts_at)))


@compiled
def _keep_stubs(world: Any) -> None:
    """A random network whose ties are read later is drawn whether or not anyone is infectious."""
    recalled = plan_of(world).recalled
    for i in range(size_of(world, recalled)):
        give_stubs(world, item(world, recalled, i))


@compiled
def _renew_all_ties(world: Any) -> None:
    partnerships = plan_of(world).partnerships
    for i in range(0 if world.failure else size_of(world, partnerships)):
        renew_ties(world, item(world, partnerships, i))


@compiled
def _catch_up(world: Any, start: Any, stage: int) -> None:
    """Bring the run to a stage, if it is not there yet, and work out the rates for its present step."""
    plan, header, world.now = plan_of(world), words(world.kept), world.step
    if header[layout.STAGE] == layout.EMPTY:
        work_out_rates(world, start)
        populate(world, start)
        header[layout.STAGE] = layout.MADE
    if header[layout.STAGE] == layout.MADE and stage > layout.MADE and not world.failure:
        work_out_rates(world, floats(kept(world, plan.counts_at)))
        _pass_pulses(world, plan.openings)
        world.step = -1
        _renew_all_ties(world)
        _keep_stubs(world)
        world.step, header[layout.STAGE] = 0, layout.SEEDED
    if header[layout.STAGE] == layout.SEEDED and stage > layout.SEEDED and not world.failure:
        work_out_rates(world, floats(kept(world, plan.counts_at)))
        header[layout.STAGE] = layout.RUNNING
        for i in range(size_of(world, plan.diseases)):
            schedule_everyone(world, item(world, plan.diseases, i))
    work_out_rates(world, floats(kept(world, plan.counts_at)))


@compiled
def _take_diseases(world: Any, modes: Any, row: int) -> None:
    plan, diseases = plan_of(world), size_of(world, plan_of(world).diseases)
    _keep_stubs(world)
    if plan.has_events:
        open_events(world)
    world.now = world.step + 0.5
    for i in range(0 if plan.is_midstep else size_of(world, plan.life)):
        draw_life_event(world, item(world, plan.life, i))
    for i in range(diseases):
        disease = disease_at(world, item(world, plan.diseases, i))
        for code in range(size_of(world, disease.blocks) if disease.step == WHOLESTEP else 0):
            propose_exits(world, disease, item(world, disease.blocks, code))
        modes[disease.index] = _transmit(world, disease)
    if plan.has_events:
        take_events(world)
    if world.slots:
        load_row(world, row)
        work_out_rates(world, floats(kept(world, plan.counts_at)))
    world.now = world.step + 1.0
    apply_competing_moves(world, world.step)
    for i in range(diseases):
        if disease_at(world, item(world, plan.diseases, i)).step == WHOLESTEP:
            apply_moves(world, item(world, plan.diseases, i), world.step)


@compiled
def _take_demography(world: Any) -> None:
    """At the end of a whole step."""
    plan = plan_of(world)
    for i in range(size_of(world, plan.life)):
        pass_life_event(world, item(world, plan.life, i))
    for i in range(size_of(world, plan.inflows)):
        bring_in(world, item(world, plan.inflows, i))


@compiled
def _pass_registers(world: Any) -> None:
    transports = plan_of(world).transports
    for i in range(size_of(world, transports)):
        pass_register(world, item(world, transports, i))


@compiled
def _step(world: Any, modes: Any, row: int) -> None:
    plan = plan_of(world)
    if plan.is_midstep and size_of(world, plan.transports):
        _pass_registers(world)
        work_out_rates(world, floats(kept(world, plan.counts_at)))
    _pass_pulses(world, plan.pulses)
    if world.failure:
        return
    _take_diseases(world, modes, row)
    if not plan.is_midstep:
        _take_demography(world)
    for i in range(size_of(world, plan.births)):
        give_birth(world, item(world, plan.births, i))
    if plan.aging != NONE and not plan.is_midstep:
        grow_older(world)
    if not plan.is_midstep:
        _pass_registers(world)
    for i in range(size_of(world, plan.pulses)):
        if pulse_at(world, item(world, plan.pulses, i)).follow_up != NONE:
            trace_ahead(world, pulse_at(world, item(world, plan.pulses, i)).follow_up)
    _renew_all_ties(world)
    for i in range(size_of(world, plan.reports)):
        _read_report(world, item(world, plan.reports, i))


@compiled
def _fill(address: int, source: int, count: int, blank: int) -> None:
    """Copy 32-bit words or, with no source, write blanks."""
    if source:
        for i in range(count):
            ints(address)[i] = ints(source)[i]
    else:
        for i in range(count):
            ints(address)[i] = blank


@compiled
def _resume(world: Any, is_lent: bool) -> None:
    """Take up the memory of an earlier call, if there was one. What is not cleared is written before it is read."""
    frame, lane, plan = world.frame, world.lane, plan_of(world)
    is_resumed = length(argument(frame, layout.KEPT), 1) > 0
    earlier, old_log = lane_of(argument(frame, layout.KEPT), lane, 4), lane_of(argument(frame, layout.OLD_LOG), lane, 4)
    if not is_lent:
        _fill(world.kept, earlier * is_resumed, 2 * (plan.kept_words if is_resumed else plan.zeroed_at), 0)
    _fill(world.log, old_log * is_resumed, _LOG_WIDTH * plan.log_rows, NONE)
    _fill(world.scratch, 0, 2 * plan.zeroed_in, 0)
    for i in range(plan.registers):
        floats(world.values)[i] = 1.0 * (plan.ones <= i < plan.ones_end)
    _fill(world.values + 8 * plan.counters, kept(world, plan.saved_at), 2 * (plan.counters_end - plan.counters), 0)
    for i in range(size_of(world, plan.undirected)):
        words(scratch(world, 0))[i] = network_part(world, item(world, plan.undirected, i), 0)


@compiled
def _run(world: Any) -> None:
    """Take the steps; or, if the clock names a stage before RUNNING, only reach that and carry out Python's orders."""
    frame, lane, plan = world.frame, world.lane, plan_of(world)
    clock, start = (
        ints(lane_of(argument(frame, layout.CLOCK), lane, 4)),
        floats(lane_of(argument(frame, layout.START), lane, 8)),
    )
    first, stage = clock[0], clock[1]
    series, modes = result(frame, layout.SERIES), lane_of(result(frame, layout.MODES), lane, 4)
    values, diseases, width = floats(world.values), size_of(world, plan.diseases), plan.states * plan.groups
    ends = argument(frame, layout.SLOT_ENDS)
    world.slots, world.slot_ends, world.first_slot_row = length(ends, 1), lane_of(ends, lane, 8), length(series, 1)
    _fill(modes, 0, length(series, 1) * diseases, 0)
    for slot in range(length(series, 1)):
        world.step = first + slot
        if is_interrupted() or not 0 <= world.step < plan.steps:
            fail(world, layout.BAD_VALUE)
        if not world.failure:
            load_row(world, slot)
            _catch_up(world, start, stage)
            if stage == layout.RUNNING:
                _step(world, ints(modes + 4 * slot * diseases), slot)
            else:
                _pass_pulses(world, plan.orders)
        for i in range(size_of(world, plan.censuses) if stage > layout.MADE and not world.failure else 0):
            _take_census(world, item(world, plan.censuses, i))
        row = floats(lane_of(series, lane, 8) + 8 * slot * length(series, 2))
        for i in range(width):
            row[i] = floats(kept(world, plan.counts_at))[i] * world.scale
        for i in range(plan.counters, plan.counters_end):
            row[width + i - plan.counters] = values[i] * world.scale
            values[i] = 0.0 if stage == layout.RUNNING else values[i]
    # What happened before a step is counted in it.
    _fill(kept(world, plan.saved_at), world.values + 8 * plan.counters, 2 * (plan.counters_end - plan.counters), 0)


def agents_kernel(frame: int, first: int, stop: int) -> int:
    """A run that nobody will continue keeps its agents in memory of its own, so a batch holds only a thread's worth."""
    for lane in range(first, stop):
        fields = np.zeros(_WORLD_WORDS, np.int64)
        world, limits = world_at(as_word(fields.ctypes.data)), floats(lane_of(argument(frame, layout.LIMITS), lane, 8))
        world.frame, world.lane, world.table = frame, lane, lane_of(argument(frame, layout.TABLE), lane, 4)
        world.plan = world.table + 4 * ints(world.table)[0]
        world.seed = generator.scrambled(pair(lane_of(argument(frame, layout.KEY), lane, 4), 0))
        world.dt, world.scale, world.slack, world.kappa = limits[0], limits[1], limits[2], limits[3]
        plan, is_kept = plan_of(world), length(result(frame, layout.NEW_KEPT), 1) > 0
        memory = np.empty(plan.registers + plan.scratch_words + plan.kept_words * (not is_kept), np.int64)
        world.values = as_word(memory.ctypes.data)
        use_large_pages(world.values, memory.nbytes * plan.has_events)
        world.scratch = world.values + 8 * plan.registers
        own = world.scratch + 8 * plan.scratch_words
        world.kept = lane_of(result(frame, layout.NEW_KEPT), lane, 4) if is_kept else own
        is_lent = length(result(frame, layout.NEW_KEPT), 1) == layout.LENT
        if is_lent:
            address = lane_of(argument(frame, layout.KEPT), lane, 4)
            _fill(world.kept, address, layout.LENT, 0)
            world.kept = as_word(pair(address, 0))
        world.log = lane_of(result(frame, layout.NEW_LOG), lane, 4)
        _resume(world, is_lent)
        world.failure = words(world.kept)[layout.FAILED]
        _run(world)
        ints(lane_of(result(frame, layout.FAILURE), lane, 4))[0] = words(world.kept)[layout.FAILED] = world.failure
        keep_alive(fields, memory)
    return 0
