"""From a solver's counts and counters to the arrays of each result."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.polynomial import legendre

from ..backend.arrays import Value, clipped_at_zero, share_of
from ..program.leaves import counter_node, outcome_node
from ..program.nodes import ONE, TIME, Environment, Node, evaluate, tabulate
from ..program.outcome_timing import is_constant
from ..program.program import Delay, Outcome, Program
from ..program.shapes import ByStep, Moments
from ..program.thinning import Thinning
from ..program.time_leaves import at_times
from ..solvers.base import Advanced
from .delays import Delayed, delayed, delayed_exactly, no_pending
from .outcome_draws import OutcomeDraws, with_total

# Of a series' peak. The estimate of a delay's error is about twice the truth, which the ODE holds to 1e-4.
_TOLERANCE = 2e-4
# Between two delays of a sum, a flow has this many more moments than were counted.
_MORE_MOMENTS = 2

_Waiting = tuple[Float[Array, "lags moments *groups"], ...]


class Pending(NamedTuple):
    """What a delayed outcome carries from one call to the next. Each is empty or None where it is not needed.

    Attributes:
        arrivals: The events still to be reported, in each part of the delay.
        departures: Those whose stay is still to end, in each part of it.
        present: How many of each group are in it now.
        peak: Its peak so far, against which its error is judged.
    """

    arrivals: _Waiting
    departures: _Waiting
    present: Float[Value, "*groups"]
    peak: Value


def moments_out(outcome: Outcome) -> tuple[list[int], list[int]]:
    """How many moments come out of each of an outcome's delays, and of each of its stays."""

    def counts(delays: tuple[Delay, ...], last: int) -> list[int]:
        return [outcome.moment_count + _MORE_MOMENTS] * (len(delays) - 1) + [last] if delays else []

    is_read_on = outcome.stay or outcome.is_followed
    return counts(outcome.delays, outcome.moment_count if is_read_on else 1), counts(outcome.stays, 1)


def nothing_pending(outcome: Outcome) -> Pending:
    arrivals, departures = (
        tuple(no_pending(delay, count, outcome.shape) for delay, count in zip(delays, counts, strict=True))
        for delays, counts in zip((outcome.delays, outcome.stays), moments_out(outcome), strict=True)
    )
    return Pending(
        arrivals,
        departures,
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
    after, passed_on = [], list[Moments]()
    for index, (outcome, before) in enumerate(zip(program.outcomes, pending, strict=True)):
        drawing, own, node = outcome.drawing, draws.get(index), outcome_node(index, outcome.shape)
        flows = [_share(program, env, now, passed_on[source], share) for source, share in outcome.sources]
        flows += [jnp.stack([totals[counter] for counter in outcome.moments], 1)] if outcome.moments else []
        flow = sum(flows[1:], flows[0])
        if drawing and own:
            kept = [_kept(own, f"{outcome.name} {i}", x, env, columns) for i, x in enumerate(drawing.terms)]
            for i, (source, share) in enumerate(outcome.sources):
                events = passed_on[source][:, 0]
                mean = evaluate(share, env) if is_constant(share) else share_of(flows[i][:, 0], events)
                whole, chance = jnp.floor(mean), mean - jnp.floor(mean)
                kept.append(own.kept(f"{outcome.name} after {i}", events * whole, events * chance, events * chance**2))
            flow, values, later = _drawn(outcome, env, dt, with_total(flow, sum(kept)), before, own)
        else:
            flow, values, later, is_off = _expected(outcome, env, dt, flow, before, lateness.get(index), is_whole)
            is_coarse |= is_off
        passed_on.append(flow)
        if drawing and drawing.scale is not ONE and own:
            values = _kept(own, f"{outcome.name} scale", Thinning.of(node, drawing.scale), env, now | {node: values})
        elif drawing and drawing.scale is not ONE:
            values = tabulate(node * drawing.scale, env, now | {node: values})
        columns[node] = clipped_at_zero(values)
        after.append(later)
    return columns, tuple(after), is_coarse


def _share(program: Program, env: Environment, now: Environment, flow: Moments, share: Node) -> Moments:
    """A share of an outcome's events, taken at the time of each."""
    if is_constant(share):
        return evaluate(share, env) * flow
    (steps, count, *groups), timeline = flow.shape, program.timeline
    points, weights = legendre.leggauss(count + 1)
    times = jnp.maximum(now[TIME][:, None] + points * timeline.dt / 2, timeline.start)
    shares = tabulate(share, env, at_times(program, env, times.ravel()))
    polynomials = legendre.legvander(points, count - 1)
    density = jnp.einsum("qk,sk...->sq...", polynomials * (2 * np.arange(count) + 1), flow)
    density *= shares.reshape(steps, len(points), *(share.shape or [1] * len(groups)))
    return jnp.einsum("qk,sq...->sk...", polynomials * weights[:, None] / 2, density)


def _kept(draws: OutcomeDraws, name: str, events: Thinning, env: Environment, columns: Environment) -> ByStep:
    return draws.kept(name, *tabulate((events.certain, events.chances, events.squares), env, columns))


def _drawn(
    outcome: Outcome, env: Environment, dt: float, flow: Moments, before: Pending, draws: OutcomeDraws
) -> tuple[Moments, ByStep, Pending]:
    """The events after their delay, the outcome's values, and what is then pending."""

    def through(role: str, delays: tuple[Delay, ...], flow: Moments, waiting: _Waiting) -> tuple[Moments, _Waiting]:
        later = list(waiting)
        for i, delay in enumerate(delays):
            flow, later[i] = draws.delayed(f"{outcome.name} {role}{' then' * i}", delay, env, dt, flow, waiting[i])
        return flow, tuple(later)

    arrivals, departures, present, peak = before
    flow, arrivals = through("delay", outcome.delays, flow, arrivals)
    values = flow[:, 0]
    if outcome.stay:
        leaving, departures = through("dur", outcome.stays, flow, departures)
        values = present + jnp.cumsum(values - leaving[:, 0], 0)
        present = values[-1]
    return flow, values, Pending(arrivals, departures, present, peak)


def _expected(
    outcome: Outcome,
    env: Environment,
    dt: float,
    flow: Moments,
    before: Pending,
    lateness: Float[Array, "steps values *groups"] | None,
    is_whole: bool,
) -> tuple[Moments, ByStep, Pending, Value]:
    """As `_drawn`, for expected values; and whether their error may be too large."""
    (arrivals, departures, present, peak), errors = before, []

    def through(
        delays: tuple[Delay, ...], flow: Moments, waiting: _Waiting, weight: Value, periods: tuple[int, int]
    ) -> tuple[Moments, _Waiting, Delayed]:
        later = list(waiting)
        for i, delay in enumerate(delays):
            is_last = i == len(delays) - 1
            if lateness is None:
                part = delayed(delay, env, dt, flow, waiting[i].shape[1], weight if i == 0 else 1.0)
                errors.append(part.error())
            else:
                part = delayed_exactly(delay, env, dt, flow[:, 0], lateness, weight)
            if is_whole:
                flow = part.whole_run(*periods) if is_last else part.whole_run()
            else:
                flow, later[i] = part.arrivals(waiting[i])
        return flow, tuple(later), part

    weight = evaluate(outcome.weight, env)
    if outcome.delay:
        flow, arrivals, reports = through(outcome.delays, flow, arrivals, weight, outcome.periods)
        peak = jnp.maximum(peak, reports.near_peak()) if lateness is None else peak
    elif outcome.weight is not ONE:
        flow = weight * flow
    values = flow[:, 0]
    if outcome.stay:
        leaving, departures, _ = through(outcome.stays, flow, departures, 1.0, (1, 0))
        values = present + jnp.cumsum(values - leaving[:, 0], 0)
        present = values[-1]
    # A whole run's reports do not set its peak, so that it is judged alike whichever of them are worked out.
    if errors and (outcome.stay or not is_whole):
        seen = values if is_whole else jnp.concatenate([values, *(each[:, 0] for each in arrivals)])
        peak = jnp.maximum(peak, lax.stop_gradient(seen).reshape(len(seen), -1).sum(1).max())
    is_off = bool(errors) and sum(errors) > _TOLERANCE * peak
    return flow, values, Pending(arrivals, departures, present, peak), is_off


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
