"""The state of a run, and taking steps from it: the solver advances, the values are checked, and results are read."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..backend.arrays import Value, clipped_at_zero, nan_unless, varying_like
from ..backend.stacking import with_like_operations_stacked
from ..io.display import number
from ..program.dynamics import as_counts, state_counts
from ..program.held_steps import steps_held
from ..program.leaves import census_node, outcome_node
from ..program.nodes import Environment, Node, Varies
from ..program.program import Program
from ..program.reproduction.next_generation import at_start
from ..program.shapes import Key, StepNumber
from ..program.time_leaves import at_times
from ..program.value_checks import first_failure
from ..results.outcome_draws import OutcomeDraws
from ..results.overview import has_numbers
from ..results.recording import by_declared_step, summed_by_step, weighted_totals
from ..results.reporting import Pending, counted, nothing_pending, read_out
from ..results.results import Results
from .abm import abm, resumable
from .base import BEFORE_START, Advanced, earliest
from .between_steps import stepping
from .between_steps.renewal_start import earlier_totals, renewals
from .forward_or_reverse import may_be_fused, most_forward, with_best_derivative
from .status import OK, PAST_STOP, Status, status_of
from .stochastic.held_values import middles
from .stochastic.random_moves import Mode
from .stochastic.random_solver import sampler_between_steps

if TYPE_CHECKING:
    from .model import Model

# A run whose compartments times steps pass this is differentiated in chunks, with memory as the root of its length.
CHECKPOINT_ABOVE = 2**22
# From this many flows, or values that change on their own dates, like operations are stacked. Fewer compile soon
# enough, and run faster, one at a time.
STACK_FROM = 32
# With fewer groups than this, gathering the ODE's like flows costs more than their arithmetic.
_FEW_GROUPS = 4
# For each declared step: the levels at its end, the flows and outcomes, and the log chance of its draws.
_Rows = tuple[Environment, Environment, Value]


class RunState(eqx.Module):
    """A run, `step` steps in. `pars` are the values given to `init`, which stand in for the model's own."""

    step: Int[Array, ""]
    status: Int[Array, ""]
    solver: stepping.Stepped
    pending: tuple[Pending, ...]
    pars: dict[str, Array]
    made_for: Any = eqx.field(static=True)

    def __repr__(self) -> str:
        return f"RunState(step {number(np.asarray(self.step)) if has_numbers(self.step) else 'not known'})"

    @property
    def counts(self) -> tuple[Array, ...]:
        """For each disease, an array shaped (compartments, *groups)."""
        return self.solver.counts


def state_layout(model: Model) -> Any:
    """Models can share a state only if this is equal. Native code would read past the end of another's."""
    solver = model.solver
    return solver.name, model.program if solver.is_random else None, getattr(solver, "capacity", None)


def initial_state(
    model: Model, pars: dict[str, Value], env: Environment, key: Key, is_pathwise: bool = False
) -> RunState:
    """The state before the first step, which is that of any burn-in."""
    program, env = model.program.stepped, at_start(model.program.stepped, env)
    solver, pending = stepping.start(model.solver, program, env, key), tuple(map(nothing_pending, program.outcomes))
    state = RunState(jnp.zeros((), int), jnp.full((), OK, int), solver, pending, pars, state_layout(model))
    return _with_earlier_reports(model, env, state, is_pathwise) if _has_earlier_reports(program) else state


def _has_earlier_reports(program: Program) -> bool:
    return bool(renewals(program)) and any(outcome.delay or outcome.stay for outcome in program.outcomes)


def _with_earlier_reports(model: Model, env: Environment, state: RunState, is_pathwise: bool) -> RunState:
    """The first state, with what outcomes have yet to report of a renewal process before the start."""
    program, own = model.program.stepped, state.solver.own
    totals, log_chance = earlier_totals(model.solver, program, env, own)
    steps, is_scored = len(totals[0]), getattr(model.solver, "mode", None) is Mode.SCORED
    drawn = _drawn_outcomes(model, is_pathwise, is_scored)
    draws = _outcome_draws(model, state, BEFORE_START - steps, steps, False) if drawn else None
    held = state_counts(program, own.counts) | {switch.node: env[switch.node] for switch in program.switches}
    now = {node: jnp.broadcast_to(value, (steps, *node.shape)) for node, value in held.items()}
    now |= at_times(program, dict(env), np.full(steps, program.timeline.start))
    leaves = {node: value for node, value in env.items() if node.varies == Varies.NEVER}
    earlier = Advanced(None, (), totals, 0)
    pending = counted(program, leaves, earlier, state.pending, now, dict.fromkeys(drawn, draws), False)[1]
    if is_scored:
        own = own._replace(log_chance=own.log_chance + log_chance + (draws.log_chance.sum() if draws else 0.0))
    return dataclasses.replace(state, solver=state.solver._replace(own=own), pending=pending)


def _drawn_outcomes(model: Model, is_pathwise: bool, is_scored: bool) -> set[int]:
    drawn = {i for i, outcome in enumerate(model.program.stepped.outcomes) if outcome.drawing}
    return drawn if not is_pathwise else drawn - model.undrawn if is_scored else set()


def _present(program: Program, state: RunState) -> Environment:
    """Those who are in an outcome at the start, which only the earlier reports of a renewal process put there."""
    held = enumerate(zip(program.outcomes, state.pending, strict=True)) if renewals(program) else ()
    return {outcome_node(i, x.shape): pending.present for i, (x, pending) in held if x.stay}


@jax.jit
def first_state(model: Model, key: Key) -> RunState:
    """The state before any burn-in. Its agents, if it has any, are still to be made."""
    state = initial_state(model, {}, model.env(), key)
    return dataclasses.replace(state, step=state.step - model.program.stepped.timeline.declared.unrecorded)


@jax.jit
def resolved_state(model: Model, state: RunState, stage: Value) -> RunState:
    """The state once its agents have reached a stage and obeyed any orders from Python, with no step taken."""
    program, solver = model.program.stepped, cast(abm, model.solver)
    env = model.env() | {
        switch.node: x for switch, x in zip(program.switches, state.solver.control.switches, strict=True)
    }
    step = jnp.maximum(state.step * program.timeline.inner + program.timeline.unrecorded, 0)
    own, failure = solver.settle(program, env, state.solver.own, step, stage)
    status = jnp.where(failure > 0, status_of(failure), state.status)
    return dataclasses.replace(state, solver=state.solver._replace(own=own), status=status)


@jax.jit
def results_at_start(model: Model, state: RunState) -> tuple[RunState, dict[str, Any]]:
    """A state that has taken no step, watched afresh, and the arrays of its results."""
    program, env = model.program.stepped, model.env()
    solver = stepping.watched_from(model.solver, program, at_start(program, env), state.solver.own)
    start = state_counts(program, solver.counts)
    start |= {node: jnp.zeros(node.shape) for op in ("counter", "outcome") for node in program.nodes(op)}
    start |= _present(program, state)
    start |= dict(zip((switch.node for switch in program.switches), solver.control.switches, strict=True))
    start |= {census_node(i, x.shape): x for i, x in enumerate(solver.census)}
    columns = {node: jnp.asarray(value)[None] for node, value in start.items()}
    return dataclasses.replace(state, solver=solver), read_out(program, env, program.timeline.points[:1], columns)


def with_lasting_agents(model: Model, state: stepping.Stepped) -> stepping.Stepped:
    return state._replace(own=resumable(model.solver, model.program.stepped, state.own))


@functools.partial(jax.jit, static_argnums=2)
def advance_state(model: Model, state: RunState, steps: int) -> tuple[RunState, Results]:
    def run(inputs: tuple[Model, RunState], forward: bool, is_pathwise: bool) -> tuple[RunState, Results]:
        model, state = inputs
        first = state.step + model.program.stepped.timeline.declared.unrecorded
        return take_steps(model, model.env(state.pars), state, first, steps, forward, is_pathwise)[:2]

    return differentiable(model, run, (model, state))


def take_steps(
    model: Model,
    env: Environment,
    state: RunState,
    first: StepNumber,
    steps: int,
    forward: bool,
    is_pathwise: bool = False,
) -> tuple[RunState, Results, Value]:
    """Advance and report. A whole run, whose `first` is the Python 0, also reports its start, after any burn-in.

    If it `is_pathwise`, it is being differentiated, and its outcomes are expected values unless its draws are scored.
    """
    program, timeline = model.program.stepped, model.program.stepped.timeline.declared
    after, (levels, flows, log_chance) = _in_parts(model, env, state, first, steps, forward, is_pathwise)
    columns, indices, status = levels | flows, first + np.arange(1, steps + 1), after.status
    if isinstance(first, int):
        switches, at_first = [switch.node for switch in program.switches], state.solver.census
        start, indices = state_counts(program, state.counts), np.arange(steps + 1)
        start |= {node: jnp.zeros(node.shape) for node in flows} | _present(program, state)
        start |= dict(zip(switches, state.solver.control.switches, strict=True))
        start |= {census_node(index, program.diseases[0].shape): value for index, value in enumerate(at_first)}
        if burn_in := timeline.unrecorded:
            stocks = [outcome_node(i, outcome.shape) for i, outcome in enumerate(program.outcomes) if outcome.is_level]
            start |= {
                node: column[burn_in - 1] for node, column in columns.items() if node not in flows or node in stocks
            }
            columns, indices = {node: column[burn_in:] for node, column in columns.items()}, indices[burn_in:]
            if log_chance is not None:
                log_chance = log_chance[burn_in:].at[0].add(log_chance[:burn_in].sum())
        columns = {node: jnp.concatenate([start[node][None], column]) for node, column in columns.items()}
    times = model.program.timeline.start + timeline.dt * (indices - timeline.unrecorded)
    arrays = jax.tree.map(functools.partial(nan_unless, status == OK), read_out(program, dict(env), times, columns))
    results = Results(
        jnp.asarray(times, float),
        status,
        arrays,
        model.pars | state.pars,
        model.constants,
        model.program,
        stepping.records(model.solver, program, after.solver),
    )
    return after, results, log_chance


def _recorded(
    model: Model, env: Environment, state: RunState, first: StepNumber, steps: int, forward: bool, is_pathwise: bool
) -> tuple[RunState, _Rows]:
    """Some declared steps, all of whose inner ones are held at once."""
    program = model.program.stepped
    inner, begun = program.timeline.inner, program.timeline.inner_step(first)
    advanced = _in_chunks(model, env, state.solver, begun, steps * inner, forward)
    counts = as_counts(program, jax.tree.map(clipped_at_zero, advanced.counts))
    switches, log_chance = [switch.node for switch in program.switches], summed_by_step(advanced.log_chance, inner)
    held = dict(zip(switches, advanced.switches, strict=True))
    censuses = [census_node(index, program.diseases[0].shape) for index in range(len(advanced.census))]
    held |= dict(zip(censuses, advanced.census, strict=True))
    status = first_failure(program, dict(env), begun, steps * inner, counts | held)
    drawn = _drawn_outcomes(model, is_pathwise, log_chance is not None)
    draws = _outcome_draws(model, state, begun, steps * inner, forward) if drawn else None
    now = counts | held | at_times(program, dict(env), middles(program, begun, steps * inner))
    drawing, is_whole = dict.fromkeys(drawn, draws), isinstance(first, int) and not _has_earlier_reports(program)
    flows, pending, is_coarse = counted(program, dict(env), advanced, state.pending, now, drawing, is_whole)
    if draws and log_chance is not None:
        log_chance += summed_by_step(draws.log_chance, inner)
    failure = advanced.failure
    if model.solver.accuracy == "tolerance" and program.outcomes:
        failure = jnp.where((failure == 0) & is_coarse, Status.COARSE_DELAY.failure, failure)
    status = jnp.where((status == OK) & (failure > 0), status_of(failure), status)
    status = jnp.where(first + steps > program.timeline.declared.steps, PAST_STOP, status)
    status = jnp.where(state.status == OK, status, state.status).astype(int)
    flows |= weighted_totals(program, dict(env), begun, steps * inner, counts | flows | held)
    after = RunState(state.step + steps, status, advanced.state, pending, state.pars, state.made_for)
    return after, (by_declared_step(program, counts | held, ()), by_declared_step(program, flows, flows), log_chance)


def _in_parts(
    model: Model, env: Environment, state: RunState, first: StepNumber, steps: int, forward: bool, is_pathwise: bool
) -> tuple[RunState, _Rows]:
    """The state and the rows of some declared steps, a part at a time if the inner steps are too many to hold."""
    length = steps_held(model.program.stepped, steps)
    if length == steps:
        return _recorded(model, env, state, first, steps, forward, is_pathwise)
    # Nodes have no order, so they cannot be the keys of a pytree.
    nodes: list[list[Node]] = []

    def part(state: RunState, start: StepNumber) -> tuple[RunState, Any]:
        state, (levels, flows, log_chance) = _recorded(model, env, state, start, length, forward, is_pathwise)
        nodes[:] = list(levels), list(flows)
        return state, (list(levels.values()), list(flows.values()), log_chance)

    each = part if forward or not model.solver.has_adjoint else jax.checkpoint(part, prevent_cse=False)
    state = varying_like(state, (state, list(env.values())))
    state, rows = jax.lax.scan(each, state, first + length * jnp.arange(steps // length))
    *columns, log_chance = jax.tree.map(lambda values: values.reshape((steps, *values.shape[2:])), rows)
    levels, flows = (dict(zip(*both, strict=True)) for both in zip(nodes, columns, strict=True))
    return state, (levels, flows, log_chance)


def _outcome_draws(model: Model, state: RunState, first: StepNumber, steps: int, forward: bool) -> OutcomeDraws:
    sampler = functools.partial(sampler_between_steps, model.solver, state.solver.own)
    return OutcomeDraws(sampler, first + np.arange(steps), forward)


def _gains_by_stacking(model: Model) -> bool:
    program = model.program.stepped
    flows, dated = len(program.flows), len(program.nodes("piece"))
    if model.solver.accuracy == "tolerance":
        # These wait for twice as many, as a fit would lose more than compiling gains: stacked flows of few groups run
        # at half the speed, and a stacked gradient is not one kernel.
        has_few_groups = max(math.prod(disease.shape) for disease in program.diseases) < _FEW_GROUPS
        flows, dated = flows // 2 if has_few_groups else flows, dated // 2
    return max(flows, dated) >= STACK_FROM and not may_be_fused(model.solver, program)


def differentiable(model: Model, run: Callable[..., Any], inputs: Any) -> Any:
    """Call `run(inputs, forward, is_pathwise)`, with the derivative that suits the model's solver."""

    def stacked(inputs: Any, forward: bool, is_pathwise: bool) -> Any:
        return with_like_operations_stacked(lambda inputs: run(inputs, forward, is_pathwise), inputs, forward=forward)

    chosen = stacked if _gains_by_stacking(model) else run
    pathwise, plain = (functools.partial(chosen, is_pathwise=each) for each in (True, False))
    return with_best_derivative(pathwise, inputs, most_forward(model.solver, model.program.stepped), plain)


def _in_chunks(model: Model, env: Environment, state: Any, first: StepNumber, steps: int, forward: bool) -> Advanced:
    """The solver's steps. A long run is differentiated a chunk at a time."""
    program = model.program.stepped
    is_long = sum(counts.size for counts in state.counts) * steps > CHECKPOINT_ABOVE
    length = math.isqrt(steps) if is_long and model.solver.has_adjoint and not forward else steps

    def chunk(count: int, state: Any, start: StepNumber) -> tuple[Any, Any]:
        advanced = stepping.advance(model.solver, program, dict(env), state, start, count, forward)
        return advanced.state, advanced._replace(state=None, failure=advanced.failure[None])

    if length == steps:
        state, outputs = chunk(steps, state, first)
    else:
        state = with_lasting_agents(model, state)
        each, state = functools.partial(chunk, length), varying_like(state, (state, list(env.values())))
        starts = first + length * jnp.arange(steps // length)
        state, outputs = jax.lax.scan(jax.checkpoint(each, prevent_cse=False), state, starts)
        outputs = jax.tree.map(lambda values: values.reshape((-1, *values.shape[2:])), outputs)
        if rest := steps % length:
            state, last = chunk(rest, state, first + steps - rest)
            outputs = jax.tree.map(lambda *values: jnp.concatenate(values), outputs, last)
    return outputs._replace(state=state, failure=earliest(outputs.failure))
