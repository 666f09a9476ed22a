"""From a solver's counts and counters to the arrays of each result."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..backend.arrays import Value, clipped_at_zero
from ..program.leaves import counter_node, outcome_node
from ..program.nodes import ONE, Environment, evaluate, tabulate
from ..program.program import Outcome, Program
from ..program.shapes import ByStep, Moments
from ..program.thinning import Thinning
from ..program.time_leaves import at_times
from ..solvers.base import Advanced
from .delays import delayed, delayed_exactly, no_pending
from .outcome_draws import OutcomeDraws, with_total

# Of a series' peak. The estimate of a delay's error is about twice the truth, which the ODE holds to 1e-4.
_TOLERANCE = 2e-4


class Pending(NamedTuple):
    """What a delayed outcome carries from one call to the next. Each is None where the outcome has no need of it.

    Attributes:
        arrivals: The events still to be reported.
        departures: Those whose stay is still to end.
        present: How many of each group are in it now.
        peak: Its peak so far, against which its error is judged.
    """

    arrivals: Float[Value, "lags moments *groups"]
    departures: Float[Value, "lags moments *groups"]
    present: Float[Value, "*groups"]
    peak: Value


def nothing_pending(outcome: Outcome) -> Pending:
    return Pending(
        outcome.delay and no_pending(outcome.delay, len(outcome.moments) if outcome.stay else 1, outcome.shape),
        outcome.stay and no_pending(outcome.stay, 1, outcome.shape),
        outcome.stay and jnp.zeros(outcome.shape),
        (outcome.delay or outcome.stay) and jnp.zeros(()),
    )


def counted(
    program: Program,
    env: Environment,
    advanced: Advanced,
    pending: Any,
    now: Environment,
    draws: Mapping[int, OutcomeDraws | None],
    is_whole: bool,
) -> tuple[Environment, tuple[Pending, ...], Value]:
    """The columns of the counters and the outcomes over some steps, and what is pending after them.

    Also whether some flow changed too fast within a step for its delay to be applied within the ODE's tolerance.
    `now` has the columns that a scale may read. An outcome with no `draws` is an expected value. If the steps
    are a whole run, what would be pending after it is not worked out.
    """
    dt, totals, lateness, is_coarse = program.timeline.dt, advanced.totals, advanced.lateness or {}, jnp.array(False)
    columns = {counter_node(i, node.shape): clipped_at_zero(totals[i]) for i, node in enumerate(program.counters)}
    after = []
    for index, (outcome, before) in enumerate(zip(program.outcomes, pending, strict=True)):
        flow, node = jnp.stack([totals[counter] for counter in outcome.moments], 1), outcome_node(index, outcome.shape)
        drawing, own = outcome.drawing, draws.get(index)
        if drawing and own:
            kept = (_kept(own, f"{outcome.name} {i}", x, env, columns) for i, x in enumerate(drawing.terms))
            values, later = _drawn(outcome, env, dt, with_total(flow, sum(kept)), before, own)
        else:
            values, later, is_off = _expected(outcome, env, dt, flow, before, lateness.get(index), is_whole)
            is_coarse |= is_off
        if drawing and drawing.scale is not ONE and own:
            values = _kept(own, f"{outcome.name} scale", Thinning.of(node, drawing.scale), env, now | {node: values})
        elif drawing and drawing.scale is not ONE:
            values = tabulate(node * drawing.scale, env, now | {node: values})
        columns[node] = clipped_at_zero(values)
        after.append(later)
    return columns, tuple(after), is_coarse


def _kept(draws: OutcomeDraws, name: str, events: Thinning, env: Environment, columns: Environment) -> ByStep:
    return draws.kept(name, *tabulate((events.certain, events.chances, events.squares), env, columns))


def _drawn(
    outcome: Outcome, env: Environment, dt: float, flow: Moments, before: Pending, draws: OutcomeDraws
) -> tuple[ByStep, Pending]:
    arrivals, departures, present, peak = before
    if outcome.delay:
        flow, arrivals = draws.delayed(f"{outcome.name} delay", outcome.delay, env, dt, flow, arrivals)
    values = flow[:, 0]
    if outcome.stay:
        leaving, departures = draws.delayed(f"{outcome.name} dur", outcome.stay, env, dt, flow, departures)
        values = present + jnp.cumsum(values - leaving[:, 0], 0)
        present = values[-1]
    return values, Pending(arrivals, departures, present, peak)


def _expected(
    outcome: Outcome,
    env: Environment,
    dt: float,
    flow: Moments,
    before: Pending,
    lateness: Float[Array, "steps values *groups"] | None,
    is_whole: bool,
) -> tuple[ByStep, Pending, Value]:
    (arrivals, departures, present, peak), errors = before, []
    weight = evaluate(outcome.weight, env)
    if outcome.delay:
        if lateness is None:
            reports = delayed(outcome.delay, env, dt, flow, arrivals.shape[1], weight)
            errors.append(reports.error())
            peak = jnp.maximum(peak, reports.near_peak())
        else:
            reports = delayed_exactly(outcome.delay, env, dt, flow[:, 0], lateness, weight)
        flow, arrivals = (reports.whole_run(*outcome.periods), arrivals) if is_whole else reports.arrivals(arrivals)
    elif outcome.weight is not ONE:
        flow = weight * flow
    values = flow[:, 0]
    if outcome.stay:
        stays = delayed(outcome.stay, env, dt, flow, 1)
        errors.append(stays.error())
        leaving, departures = (stays.whole_run(), departures) if is_whole else stays.arrivals(departures)
        values = present + jnp.cumsum(values - leaving[:, 0], 0)
        present = values[-1]
    # A whole run's reports do not set its peak, so that it is judged alike whichever of them are worked out.
    if errors and (outcome.stay or not is_whole):
        seen = values if arrivals is None or is_whole else jnp.concatenate([values, arrivals[:, 0]])
        peak = jnp.maximum(peak, lax.stop_gradient(seen).reshape(len(seen), -1).sum(1).max())
    return values, Pending(arrivals, departures, present, peak), bool(errors) and sum(errors) > _TOLERANCE * peak


def read_out(program: Program, env: Environment, times: Float[Value, " times"], columns: Environment) -> dict[str, Any]:
    """Each result's (parts, factors). A value that multiplies a flow is taken at the middle of the step."""
    arrays = {}
    for is_flow in (False, True):
        readouts = [readout for readout in program.readouts if (readout.kind == "flow") == is_flow]
        clock = at_times(program, env, times - program.timeline.declared.dt / 2 * is_flow)
        nodes = [(readout.parts, readout.factors) for readout in readouts]
        values = tabulate(nodes, env, columns | clock)
        for readout, (parts, factors) in zip(readouts, values, strict=True):
            shape = (len(times), *(len(program.dimensions[axis]) for axis in readout.axes))
            arrays[readout.full_name] = (tuple(part.reshape(shape) for part in parts), factors)
    return arrays
