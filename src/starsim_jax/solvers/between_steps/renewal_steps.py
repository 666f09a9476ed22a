"""The ODE of a plain renewal process, which needs no integrator: within a step, the force of infection is constant."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...backend.arrays import Value, varying_like
from ...backend.loops import one_loop, reversible_loop
from ...program.dynamics import as_counts, blocks_of, stacked
from ...program.nodes import Environment, Node, Varies, evaluate, slower_parts, tabulate, walk
from ...program.program import Flow, Program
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


class _Problem(NamedTuple):
    """What the loop reads.

    Attributes:
        start: The susceptible, the conveyor's first slot, its later ones, the infectious and the removed.
        leaving: The conveyor's chances.
        constants: What the rate of infection reads that never changes.
        columns: For each step, what else it reads but the counts.
        indices: The number of each step.
    """

    start: tuple[Value, ...]
    leaving: Value
    constants: list[Value]
    columns: list[Value]
    indices: Value


def _loop(program: Program, flow: Flow, nodes: list[Node], problem: _Problem) -> Any:
    """The last state; and for each step, the four states and the people who made each transition."""
    conveyor, leaving, staying = renewals(program)[0], problem.leaving, 1 - problem.leaving[:-1]

    def step(now: tuple[Any, ...], row: tuple[Value, list[Value]]) -> tuple[tuple[Any, ...], tuple[ByGroup, ...]]:
        susceptible, fresh, older, infectious, removed = now
        env = as_counts(program, [(susceptible, fresh + older.sum(0), infectious, removed)])
        env |= dict(zip(nodes, [*problem.constants, *row[1]], strict=True))
        amount = evaluate(flow.rate, env) * program.timeline.dt
        if flow.spares_source:
            new = jnp.broadcast_to(amount, susceptible.shape)
        else:
            new = -susceptible * jnp.expm1(-amount)
            susceptible -= new
        fresh += new
        # As a product, a sum is quicker.
        is_shared = leaving.size == len(leaving)
        due = jnp.tensordot(leaving[1:].ravel(), older, 1) if is_shared else (leaving[1:] * older).sum(0)
        due += leaving[0] * fresh
        later = jnp.concatenate([fresh[None], older[:-1]]) * staying
        after, moved = (0 * fresh, later, due, removed + infectious), (due, infectious)
        if conveyor.steps > 1:
            ends = conveyor.ends_period(program.timeline, row[0])
            after = jax.tree.map(functools.partial(jnp.where, ends), after, (fresh, older, infectious, removed))
            moved = jax.tree.map(lambda each: ends * each, moved)
        waiting = after[0] + jnp.tensordot(np.ones(len(later)), after[1], 1)
        return (susceptible, *after), (susceptible, waiting, *after[2:], new, *moved)

    return lax.scan(step, varying_like(problem.start, problem), (problem.indices, problem.columns))


def _pulled_back(loop: Callable[[_Problem], Any], problem: _Problem, _: Any, cotangent: Any, wanted: Any) -> Any:
    """The loop is run again beside its transpose, so that the two are one kernel."""
    is_none = functools.partial(operator.is_, None)

    def read(moving: Any) -> Any:
        outputs = loop(eqx.combine(moving, problem))
        return jax.tree.map(lambda weight, x: None if weight is None else x, cotangent, outputs, is_leaf=is_none)

    return jax.vjp(read, wanted)[1](cotangent)[0]


def advance(
    program: Program, env: Environment, state: OdeState, first: StepNumber, steps: int, forward: bool
) -> Advanced:
    """Take steps of the recurrence, with everything that can be worked out ahead outside the loop."""
    (disease,), dt = program.diseases, program.timeline.dt
    ((infection, flow),) = ((i, x) for i, x in enumerate(program.flows) if x.timing == "hazard")
    indices, times = first + np.arange(steps), middles(program, first, steps)
    constant = [node for node in slower_parts([flow.rate], Varies.WITH_COUNTS) if node.varies == Varies.NEVER]
    changing, columns = _coefficients(program, env, flow.rate, times)
    blocks = blocks_of(disease, state.counts[0])
    start = blocks[SUSCEPTIBLE], blocks[WAITING][0], blocks[WAITING][1:-2], blocks[INFECTIOUS][0], blocks[REMOVED]
    leaving, *constants = (evaluate(node, env) for node in (renewals(program)[0].leaving, *constant))
    problem = jax.tree.map(jnp.asarray, _Problem(start, leaving, constants, columns, indices))
    loop = functools.partial(_loop, program, flow, constant + changing)
    if forward:
        end, rows = one_loop(loop, problem)
    else:
        end, rows = reversible_loop(lambda each: (loop(each), ()), functools.partial(_pulled_back, loop), problem)
    none = jnp.zeros((2, *disease.shape))
    counts = stacked(
        disease, [end[0], jnp.concatenate([end[1][None], end[2], none]), jnp.concatenate([end[3][None], none]), end[4]]
    )
    events = {i: rows[5 if x.source == WAITING else 6] for i, x in enumerate(program.flows)} | {infection: rows[4]}
    clock = at_times(program, env, times) | {step_index(program.timeline): indices}

    def totals(moment: list[Value], each: dict[int, ByGroup]) -> tuple[ByGroup, ...]:
        return counted(program, env | dict(zip(clock, moment, strict=True)), each, dt)

    by_step = jax.vmap(totals)(list(map(jnp.asarray, clock.values())), events)
    is_finite = jnp.isfinite(counts).all()
    failure = jnp.where(is_finite, 0, Status.TOLERANCE_NOT_MET.failure)
    return Advanced(state._replace(counts=(counts,)), (rows[:4],), by_step, failure)
