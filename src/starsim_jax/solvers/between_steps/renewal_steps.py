"""The ODE of a plain renewal process, which needs no integrator: within a step, the force of infection is constant."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...backend.arrays import Value
from ...backend.loops.scan_with_history import Recurrence, scan_with_history
from ...program.dwell_times.generation_times import chances_of
from ...program.dynamics import as_counts, blocks_of, stacked
from ...program.leaves import LAST_STEP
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


class _State(NamedTuple):
    """The four states; of those waiting, this period's infections, and any who have outlasted every generation time."""

    susceptible: ByGroup
    waiting: ByGroup
    infectious: ByGroup
    removed: ByGroup
    fresh: ByGroup
    overdue: ByGroup


def _step(
    program: Program, flow: Flow, nodes: list[Node], constants: Any, now: _State, row: Any, sums: list[ByGroup]
) -> tuple[_State, ByGroup, tuple[ByGroup, ...]]:
    """The next state, the period's infections so far, and the four states with those who made each transition.

    The `sums` are those of earlier periods who are due at the end of this one, and those who still wait.
    """
    (first_chance, fixed), (ends, length, changing) = constants, row
    env = as_counts(program, [now[:4]]) | dict(zip(nodes, [*fixed, *changing], strict=True))
    amount = evaluate(flow.rate, env) * (program.timeline.dt if length is None else length)
    new = jnp.broadcast_to(amount, now.fresh.shape) if flow.spares_source else -now.susceptible * jnp.expm1(-amount)
    susceptible, fresh = now.susceptible if flow.spares_source else now.susceptible - new, now.fresh + new
    due, done = ends * (first_chance * fresh + sums[0] + now.overdue), ends * now.infectious
    infectious, removed = now.infectious - done + due, now.removed + done
    after = _State(
        susceptible, now.waiting + new - due, infectious, removed, (1 - ends) * fresh, (1 - ends) * now.overdue
    )
    # The running total serves as part of the population, but loses its digits as an epidemic dies away.
    waiting = fresh + sums[1] + now.overdue - due
    return after, fresh, (susceptible, waiting, infectious, removed, new, due, done)


def advance(
    program: Program, env: Environment, state: OdeState, first: StepNumber, steps: int, forward: bool
) -> Advanced:
    """Take steps of the recurrence, on the infections of each earlier period, which the conveyor's slots imply."""
    (disease,), dt, conveyor = program.diseases, program.timeline.dt, renewals(program)[0]
    ((infection, flow),) = ((i, x) for i, x in enumerate(program.flows) if x.timing == "hazard")
    indices, times = first + np.arange(steps), middles(program, first, steps)
    constant = [node for node in slower_parts([flow.rate], Varies.WITH_COUNTS) if node.varies == Varies.NEVER]
    changing, columns = _coefficients(program, env, flow.rate, times)
    blocks = blocks_of(disease, state.counts[0])
    chances, staying = chances_of(evaluate(conveyor.leaving, env))
    riding, is_reached = blocks[WAITING][:-2], staying > jnp.finfo(staying.dtype).eps ** 2
    earlier = (riding / jnp.where(is_reached, staying, 1.0) * is_reached)[:0:-1]
    overdue = (riding * ~is_reached).sum(0)
    start = _State(blocks[SUSCEPTIBLE], riding.sum(0), blocks[INFECTIOUS][0], blocks[REMOVED], riding[0], overdue)
    phase = (first - program.timeline.unrecorded) % conveyor.steps if conveyor.steps > 1 else 0
    periods = (phase + np.arange(steps + 1)) // conveyor.steps
    # Nobody is infected after a run's last step, so nothing can overflow there.
    lengths = dt * (indices < env[LAST_STEP]) if LAST_STEP in env else None
    recurrence = Recurrence(
        (chances[0], [evaluate(node, env) for node in constant]),
        start,
        (1.0 * (periods[1:] - periods[:-1]), lengths, columns),
        jnp.concatenate([earlier, jnp.zeros((steps // conveyor.steps + 2, *disease.shape))]),
        [chances[:0:-1], staying[:0:-1]],
        jnp.asarray(periods[:-1]),
    )
    step = functools.partial(_step, program, flow, constant + changing)
    end, history, rows = scan_with_history(step, recurrence, forward)
    older = lax.dynamic_slice_in_dim(history, periods[-1], len(earlier))[::-1] * staying[1:]
    older = older.at[-1].add(end.overdue)
    none = jnp.zeros((2, *disease.shape))
    waiting, infectious = jnp.concatenate([end.fresh[None], older, none]), jnp.concatenate([end.infectious[None], none])
    counts = stacked(disease, [end.susceptible, waiting, infectious, end.removed])
    events = {i: rows[5 if x.source == WAITING else 6] for i, x in enumerate(program.flows)} | {infection: rows[4]}
    clock = at_times(program, env, times) | {step_index(program.timeline): indices}

    def totals(moment: list[Value], each: dict[int, ByGroup]) -> tuple[ByGroup, ...]:
        return counted(program, env | dict(zip(clock, moment, strict=True)), each, dt)

    by_step = jax.vmap(totals)(list(map(jnp.asarray, clock.values())), events)
    is_finite = jnp.isfinite(counts).all()
    failure = jnp.where(is_finite, 0, Status.TOLERANCE_NOT_MET.failure)
    return Advanced(state._replace(counts=(counts,)), (rows[:4],), by_step, failure)
