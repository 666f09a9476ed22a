"""The ODE of a plain renewal process, which needs no integrator: within a step, the force of infection is constant."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...backend.arrays import Value, varying_like
from ...program.dynamics import as_counts, blocks_of, stacked
from ...program.nodes import Environment, Node, Varies, evaluate, slower_parts, tabulate, walk
from ...program.program import Program
from ...program.shapes import ByGroup, StepNumber
from ...program.time_leaves import at_times, step_index
from ..base import Advanced
from ..ode import OdeState
from ..status import Status
from ..stochastic.held_values import counted, jumps_within, middles, varies_smoothly
from .renewal_start import INFECTIOUS, REMOVED, SUSCEPTIBLE, WAITING, renewals

# Gauss's two points, as fractions of a step from its middle.
_OFFSETS = np.array([-0.5, 0.5]) / 3**0.5


def _is_everyone(node: Node) -> bool:
    nodes = list(walk([node]))
    return all(x.op in ("add", "count") for x in nodes) and sum(x.op == "count" for x in nodes) == REMOVED + 1


@functools.lru_cache(maxsize=256)
def is_recurrence(program: Program) -> bool:
    """Whether a program is one renewal process, whose one hazard is an infection that is constant within a step."""
    if len(program.diseases) > 1 or not renewals(program) or jumps_within(program, program.rates):
        return False
    hazards = [flow for flow in program.flows if flow.timing != "release"]
    if len(program.flows) != 3 or len(hazards) != 1 or any(flow.shift or flow.taken for flow in program.flows):
        return False
    changing = {WAITING} if hazards[0].spares_source else {SUSCEPTIBLE, WAITING}
    read = walk([hazards[0].rate], lambda node: not _is_everyone(node))
    if any(x.op == "flow" or (x.op == "count" and x.data[1] in changing) for x in read):
        return False
    return not any(x.op == "count" for x in walk(program.counters))


def _coefficients(program: Program, env: Environment, rate: Node, times: Value) -> tuple[list[Node], list[Value]]:
    """What a rate reads that changes in time, and its mean over each step."""
    nodes = [node for node in slower_parts([rate], Varies.WITH_COUNTS) if node.varies > Varies.NEVER]
    offsets = _OFFSETS * program.timeline.dt if varies_smoothly(nodes) else [0.0]
    tables = [tabulate(nodes, env, at_times(program, env, times + offset)) for offset in offsets]
    return nodes, [sum(each) / len(each) if len(each) > 1 else each[0] for each in zip(*tables, strict=True)]


def advance(program: Program, env: Environment, state: OdeState, first: StepNumber, steps: int) -> Advanced:
    """Take steps of the recurrence, with everything that can be worked out ahead outside the loop."""
    (disease,), conveyor, dt = program.diseases, renewals(program)[0], program.timeline.dt
    ((infection, flow),) = ((i, x) for i, x in enumerate(program.flows) if x.timing == "hazard")
    indices, times = first + np.arange(steps), middles(program, first, steps)
    nodes, columns = _coefficients(program, env, flow.rate, times)
    leaving = jnp.asarray(evaluate(conveyor.leaving, env))

    def step(now: tuple[Any, ...], row: tuple[Value, list[Value]]) -> tuple[tuple[Any, ...], tuple[ByGroup, ...]]:
        susceptible, waiting, infectious, removed = now
        counts = as_counts(program, [(susceptible, waiting.sum(0), infectious, removed)])
        amount = evaluate(flow.rate, env | counts | dict(zip(nodes, row[1], strict=True))) * dt
        if flow.spares_source:
            new = jnp.broadcast_to(amount, disease.shape)
        else:
            new = -susceptible * jnp.expm1(-amount)
            susceptible = susceptible - new
        waiting = jnp.concatenate([waiting[:1] + new, waiting[1:]])
        going = waiting * leaving
        later = jnp.concatenate([jnp.zeros_like(waiting[:1]), (waiting - going)[:-1]])
        # As a product, the sum is quicker.
        due = jnp.tensordot(leaving.ravel(), waiting, 1) if leaving.size == len(leaving) else going.sum(0)
        after, moved = (later, due, removed + infectious), (due, infectious)
        if conveyor.steps > 1:
            ends = conveyor.ends_period(program.timeline, row[0])
            after = jax.tree.map(functools.partial(jnp.where, ends), after, (waiting, infectious, removed))
            moved = jax.tree.map(lambda each: ends * each, moved)
        return (susceptible, *after), (
            susceptible,
            jnp.tensordot(np.ones(len(later)), after[0], 1),
            *after[1:],
            new,
            *moved,
        )

    blocks = blocks_of(disease, state.counts[0])
    start = blocks[SUSCEPTIBLE], blocks[WAITING][:-2], blocks[INFECTIOUS][0], blocks[REMOVED]
    end, rows = lax.scan(step, varying_like(start, (start, list(env.values()))), (indices, columns))
    none = jnp.zeros((2, *disease.shape))
    counts = stacked(disease, [end[0], jnp.concatenate([end[1], none]), jnp.concatenate([end[2][None], none]), end[3]])
    events = {i: rows[5 if x.source == WAITING else 6] for i, x in enumerate(program.flows)} | {infection: rows[4]}
    clock = at_times(program, env, times) | {step_index(program.timeline): indices}

    def totals(moment: list[Value], each: dict[int, ByGroup]) -> tuple[ByGroup, ...]:
        return counted(program, env | dict(zip(clock, moment, strict=True)), each, dt)

    by_step = jax.vmap(totals)(list(map(jnp.asarray, clock.values())), events)
    is_finite = jnp.isfinite(counts).all()
    failure = jnp.where(is_finite, 0, Status.TOLERANCE_NOT_MET.failure)
    return Advanced(state._replace(counts=(counts,)), (rows[:4],), by_step, failure)
