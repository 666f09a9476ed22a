"""What a stochastic solver holds still for a while: values that vary in time, noise, and the weights of outcomes."""

import math
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.polynomial.legendre import leggauss

from ...backend.arrays import Value, without_gradient
from ...backend.native import draws
from ...model.timeline import ON_POINT, Timeline
from ...program.nodes import TIME, Environment, Node, Varies, evaluate, slower_parts, tabulate, walk
from ...program.program import Program
from ...program.shapes import ByGroup, ByStep, Key, Scalar, StepNumber
from ...program.time_leaves import at_time, at_times, passed, step_index

QUARTERS = 4
_MOST_PARTS = 256
_DATE_OF_CHANGE = (
    "A stochastic solver reads a series at fixed times, so it has no gradient in the date of a jump. Fix the date, "
    "give the change a slope (ss.timeseries without step=True), or use solver='ode'."
)
# Noise with less variance than this is left out: its draws would all round to 1.
_LEAST_VARIANCE = 1e-14


def parts_of_step(timeline: Timeline) -> int:
    """An even number of equal parts, in which a step is followed: quarters of it, or of a day if those are shorter."""
    quarter_days = QUARTERS * timeline.dt * 365.25 / timeline.year
    return min(max(2 * math.ceil(quarter_days / 2 - ON_POINT), QUARTERS), _MOST_PARTS)


def _changing(nodes: Iterable[Node]) -> list[Node]:
    return list(walk(nodes, lambda node: node.varies > Varies.NEVER and node.op != "noise"))


def jumps_within(program: Program, nodes: Iterable[Node], parts: int = 1) -> bool:
    """Whether any of these may jump or bend inside one of the equal `parts` of a step."""
    timeline = program.timeline
    for times in (node.args[0] for node in _changing(nodes) if node.op == "piece"):
        if times.op != "static":
            return True
        position = np.clip((evaluate(times, {}) - timeline.start) / timeline.dt, 0, timeline.steps) * parts
        if (abs(position - position.round()) > ON_POINT * parts).any():
            return True
    return False


def varies_smoothly(nodes: Iterable[Node]) -> bool:
    return TIME in _changing(nodes)


def varies_within(program: Program, nodes: Iterable[Node], parts: int = 1) -> bool:
    nodes = list(nodes)
    return varies_smoothly(nodes) or jumps_within(program, nodes, parts)


def next_change(program: Program, env: Environment, step: StepNumber, fraction: Scalar | float) -> Scalar:
    """The fraction of a step at which any value next jumps or bends, after this one; or 1."""
    timeline, soonest = program.timeline, jnp.ones(())
    for node in (x for x in _changing(program.rates) if x.op == "piece" and jumps_within(program, [x])):
        times = (lax.stop_gradient(evaluate(node.args[0], dict(env))) - timeline.start) / timeline.dt
        later = jnp.append(times, jnp.inf)[passed(times, step + fraction + ON_POINT)] - step
        soonest = jnp.minimum(soonest, jnp.where(later < 1 - ON_POINT, later, 1.0))
    return soonest


def middles(program: Program, first: StepNumber, steps: int, parts: int = 1) -> Float[Value, " parts"]:
    """The time at the middle of each part of these steps."""
    return program.timeline.start + program.timeline.dt * (first + (np.arange(steps * parts) + 0.5) / parts)


def with_constants(program: Program, env: Environment) -> Environment:
    """`env`, with what never changes worked out, so that loops need not."""
    env = dict(env)
    for node in (node for node in walk(program.rates) if node.op == "jumps"):
        without_gradient(_DATE_OF_CHANGE)(evaluate(node, env))
    for node in slower_parts(program.rates, Varies.IN_STEPS):
        evaluate(node, env)
    return env


def at_moment(program: Program, env: Environment, step: StepNumber, fraction: Scalar | float) -> Environment:
    """`env`, at a fraction of the way through a step."""
    timeline = program.timeline
    time = jnp.asarray(timeline.start + timeline.dt * (step + fraction), float)
    return env | at_time(program, dict(env), time) | {step_index(timeline): step}


def noise_columns(
    program: Program, env: Environment, key: Key, first: StepNumber, steps: int, is_scored: bool = False
) -> tuple[Environment, Float[Array, " steps"]]:
    """The draws of each `ss.noise` in these steps. If `is_scored`, only each step's log chance has a derivative."""
    columns, log_chance = {}, jnp.zeros(steps)
    # Noise is declared by the step, so all the inner steps of one have the same draw.
    timeline, indices = program.timeline.declared, program.timeline.declared_step(first + np.arange(steps))
    for node in program.nodes("noise"):
        std = tabulate(node.args[0], env, at_times(program, env, timeline.start + timeline.dt * (indices + 0.5)))
        variance = jnp.reshape(std**2 / timeline.dt, (steps, 1, math.prod(node.shape)))
        is_quiet = variance < _LEAST_VARIANCE
        variance = jnp.where(is_quiet, 1.0, variance)
        held = lax.stop_gradient(variance) if is_scored else variance
        draw = jax.vmap(draws.gamma, (draws.Stream(None, 0, None, None), None, 0))
        values = held * draw(draws.Stream(key, jnp.asarray(indices)), draws.addresses([node.data]), 1 / held)
        columns[node] = jnp.where(is_quiet, 1.0, values).reshape((steps, *node.shape))
        if is_scored:
            of_draws = jnp.where(is_quiet, 0.0, _log_density_of_noise(values, 1 / variance)).sum((1, 2))
            log_chance += jnp.where(program.timeline.is_declared(first + np.arange(steps)), of_draws, 0.0)
    return columns, log_chance


def _log_density_of_noise(
    values: Float[Array, "steps 1 cells"], shape: Float[Array, "steps 1 cells"]
) -> Float[Array, "steps 1 cells"]:
    """The log density of gamma noise, up to a constant.

    A draw that underflowed is given the mean logarithm of those that do.
    """
    tiny = jnp.finfo(values.dtype).tiny
    logs = jnp.where(values > tiny, jnp.log(values), jnp.log(tiny) - 1 / lax.stop_gradient(shape))
    return shape * (logs - values + jnp.log(shape)) - lax.lgamma(shape)


def counted(
    program: Program, env: Environment, events: Mapping[int, ByGroup], length: Scalar | float
) -> tuple[ByGroup, ...]:
    """Each counter's total for some `events` by flow, spread evenly over `length` about the time in `env`."""
    env = {node: value for node, value in env.items() if node.varies < Varies.SMOOTHLY or not node.args}
    env |= {x: events.get(x.data, jnp.zeros(x.shape)) for x in walk(program.counters) if x.op == "flow"}
    if TIME not in _changing(program.counters):
        return tuple(evaluate(counter, env) for counter in program.counters)
    offsets, weights = leggauss(max([2, *(len(outcome.moments) // 2 for outcome in program.outcomes)]))
    values = tabulate(program.counters, env, {TIME: env[TIME] + offsets * length / 2})
    is_smooth = [TIME in _changing([counter]) for counter in program.counters]
    return tuple(
        (x * weights.reshape((-1,) + (1,) * (x.ndim - 1))).sum(0) / 2 if smooth else x[0]
        for x, smooth in zip(values, is_smooth, strict=True)
    )


def with_shrunk_moments(program: Program, totals: tuple[ByStep, ...]) -> tuple[ByStep, ...]:
    """The counters' totals, with the moments of each outcome shrunk so that no report is negative.

    A few events in one step have moments that no positive polynomial has, so a delay would make negative reports.

    Shrinking the higher moments until the polynomial is sure to be positive keeps each step's total.
    """
    tamed = list(totals)
    for total, *higher in (outcome.moments for outcome in program.outcomes if len(outcome.moments) > 1):
        swing = sum((2 * order + 3) * jnp.abs(totals[counter]) for order, counter in enumerate(higher))
        is_wild = swing > jnp.maximum(totals[total], 0)
        shrink = jnp.where(is_wild, totals[total] / jnp.where(is_wild, swing, 1.0), 1.0)
        for counter in higher:
            tamed[counter] = totals[counter] * shrink
    return tuple(tamed)
